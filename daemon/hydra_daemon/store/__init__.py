"""Everything that must survive the daemon is kept in one SQLite database, which this package owns."""
