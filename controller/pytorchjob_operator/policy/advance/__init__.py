"""Stage 3: the only one that changes the record in the status."""
