"""All that Hydra knows of each kind of agent. Begin with kind.py."""
