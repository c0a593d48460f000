"""Stage 2: what that means for the job. It changes nothing."""
