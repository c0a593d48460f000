"""Runs passes, and carries their plans out."""
