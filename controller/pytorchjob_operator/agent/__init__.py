"""What runs in a job's training containers. It needs only Python 3.8 and its standard library."""
