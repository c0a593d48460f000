"""Stage 4: the writes that make the cluster match the record."""
