"""The chaos soak. docs/soak.md has its method."""
