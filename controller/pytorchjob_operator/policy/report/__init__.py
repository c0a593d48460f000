"""Stage 5: all that people read. Nothing here changes what happens to a job."""
