"""`hydra demo`: a tour that needs no account."""
