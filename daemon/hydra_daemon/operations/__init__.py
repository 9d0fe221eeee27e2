"""Every use case, once: the handlers of the operations that `api` lists."""
