"""Bridges: their connections, the tools they are offered, and the delivery of messages."""
