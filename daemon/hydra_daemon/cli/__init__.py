"""The `hydra` command, which is a client of the daemon. main.py says which module has each command."""
