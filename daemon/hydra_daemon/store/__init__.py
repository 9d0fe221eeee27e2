"""What survives the daemon: one SQLite database."""
