"""Hydra keeps coding agents alive in tmux and says why each one ended."""

__version__ = "0.3.0"
