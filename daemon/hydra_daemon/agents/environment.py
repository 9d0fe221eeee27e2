"""What an agent inherits from whoever started it."""

import os
from collections.abc import Mapping

# Read on import, before the daemon narrows it for its own files.
USERS_UMASK = os.umask(0o077)
os.umask(USERS_UMASK)

# These say who the caller is, when the caller is itself an agent.
_IDENTITY = {
    *("DAEMON_SOCK", "HYDRA_THREAD_ID", "HYDRA_DEBUG_LOG", "HYDRA_AGENT_PID", "HYDRA_ROLE", "HYDRA_URL"),
    *(
        "HYDRA_TOKEN",
        "HYDRA_RESTRICTED",
        "HYDRA_WRITE_CONFINED",
        "HYDRA_READ_ONLY",
        "CLAUDECODE",
        "CLAUDE_PID",
    ),
    *("CLAUDE_PROJECT_DIR", "CLAUDE_ENV_FILE", "CLAUDE_CODE_ENTRYPOINT"),
    *("CLAUDE_CODE_SSE_PORT", "CLAUDE_CODE_EXECPATH", "CODEX_THREAD_ID", "AI_AGENT", "CLAUDE_EFFORT"),
}
_IDENTITY_PREFIXES = (
    "HYDRA_SESSION_",
    "HYDRA_LIFE",
    "HYDRA_PASS_",
    "CLAUDE_CODE_SESSION_",
    "CLAUDE_CODE_MESSAGING_",
    "CLAUDE_CODE_CHILD_",
    "CLAUDE_CODE_STARTER_",
    "CLAUDE_CODE_PERSONS_",
)
# These describe the caller's terminal and shell, and the agent has its own.
_TERMINAL = {
    *("TMUX", "TMUX_PANE", "STY", "TERM", "TERM_PROGRAM", "TERM_PROGRAM_VERSION", "TERMCAP"),
    *("COLUMNS", "LINES", "PWD", "OLDPWD", "SHLVL", "_"),
}
DAEMONS_SECRETS = {"HYDRA_NOTIFY"}
_WITHHELD = _IDENTITY | _TERMINAL | DAEMONS_SECRETS


def inheritable(environment: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in environment.items()
        if name not in _WITHHELD and not name.startswith(_IDENTITY_PREFIXES)
    }
