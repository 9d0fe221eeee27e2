"""The `hydra` command: a client of the daemon."""
