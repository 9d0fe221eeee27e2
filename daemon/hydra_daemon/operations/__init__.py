"""The handlers of the operations that `api` lists. Commands, the page and agents' tools all share them."""
