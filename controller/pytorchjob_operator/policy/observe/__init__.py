"""Stage 1: what each rank is doing. Facts, and no prose."""
