"""Small helpers that any part of Hydra may use. Of the daemon's other modules they import only `errors`."""
