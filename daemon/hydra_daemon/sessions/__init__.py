"""Sessions: keeping each agent alive, and saying why it ended."""
