"""The daemon's side of its connections: the Unix socket, the WebSocket, and one frame handler under both."""
