"""What Codex's bridge shares with the daemon. For the bridge's sake it keeps to the standard library."""

from collections.abc import Sequence

FIND_CONVERSATION = '. ./settings.sh && . ./agent.sh && find_rollout && printf %s "$conversation"'
"""For bash, in a session's directory. It also notes the conversation there, for the daemon."""


def queue_command(codex: Sequence[str], conversation: str, text: str) -> list[str]:
    return [*codex, "queue", f"--thread={conversation}", f"--message={text}"]
