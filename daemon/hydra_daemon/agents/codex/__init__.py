"""Hydra's support for OpenAI's Codex CLI. Begin with kind.py."""
