"""Reads the end of a failed container's log, under any launcher."""
