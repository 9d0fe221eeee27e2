"""Everything that Hydra knows of each kind of agent is in this package. Begin with kind.py."""
