"""What can be asked of the daemon, said once. Begin with table.py. Clients import this, so it has no trio."""
