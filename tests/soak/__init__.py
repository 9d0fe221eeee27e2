"""The chaos soak. docs/contributing/soak.md has its method."""
