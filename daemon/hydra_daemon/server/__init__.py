"""The two transports: the Unix socket and the WebSocket."""
