from support.peers import bridges, door, inbox, unix

__all__ = ["bridges", "door", "inbox", "unix"]
