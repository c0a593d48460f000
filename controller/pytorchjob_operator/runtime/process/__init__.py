"""The life of the process: its settings, its log, its HTTP server and its leadership."""
