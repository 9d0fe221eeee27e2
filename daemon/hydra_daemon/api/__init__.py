"""Defines all that can be asked of the daemon. Begin with table.py.

Clients import this package, so it must not import trio.
"""
