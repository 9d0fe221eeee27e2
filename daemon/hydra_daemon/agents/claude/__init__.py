"""Hydra's support for Claude Code. Begin with kind.py."""
