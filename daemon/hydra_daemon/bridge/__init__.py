"""The bundled MCP bridge. Every agent runs one, so it starts on the standard library alone."""
