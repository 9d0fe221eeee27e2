"""What runs in a pane: the restart loop and the hooks, their generator, and the reader of their records."""
