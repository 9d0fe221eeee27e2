"""What the bundled bridge needs to know of the agent that runs it. Only one kind offers these so far."""

from hydra_daemon.agents.claude.inside import CHANNEL, Inbox, introduce

__all__ = ["CHANNEL", "Inbox", "introduce"]
