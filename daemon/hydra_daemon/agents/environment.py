"""Decides which environment variables an agent, or the daemon, inherits from whoever started it."""

import fnmatch
import os
import re
from collections.abc import Mapping

from hydra_daemon.agents.kinds import KINDS
from hydra_daemon.base.paths import StateDir
from hydra_daemon.host.ssh_agent import with_lasting_ssh_agent

# These say who the caller is, when the caller is itself an agent.
_IDENTITY = (
    *("DAEMON_SOCK", "HYDRA_THREAD_ID", "HYDRA_DEBUG_LOG", "HYDRA_AGENT_PID", "HYDRA_ROLE", "HYDRA_URL"),
    *("HYDRA_TOKEN", "HYDRA_RESTRICTED", "HYDRA_WRITE_CONFINED", "HYDRA_READ_ONLY", "AI_AGENT"),
    *("HYDRA_SESSION_*", "HYDRA_LIFE*", "HYDRA_PASS_*"),
    *(pattern for kind in KINDS.values() for pattern in kind.identity_variables),
)
# These describe the caller's terminal and shell, and the agent has its own.
_TERMINAL = {
    *("TMUX", "TMUX_PANE", "STY", "TERM", "TERM_PROGRAM", "TERM_PROGRAM_VERSION", "TERMCAP"),
    *("COLUMNS", "LINES", "PWD", "OLDPWD", "SHLVL", "_"),
}
_DAEMONS_SECRETS = {"HYDRA_NOTIFY", "HYDRA_NTFY", "HYDRA_NTFY_TOKEN"}
_WITHHELD = re.compile("|".join(map(fnmatch.translate, (*_IDENTITY, *_TERMINAL, *_DAEMONS_SECRETS))))


def inheritable(environment: Mapping[str, str]) -> dict[str, str]:
    """Returns the environment without the caller's identity, its terminal and the daemon's secrets."""
    return {name: value for name, value in environment.items() if not _WITHHELD.match(name)}


def daemon_environment(state: StateDir) -> dict[str, str]:
    """Returns the environment to start the daemon in.

    If an agent starts the daemon, that agent's identity is left out, or the daemon would count as its
    descendant.
    """
    own = {name: os.environ[name] for name in _DAEMONS_SECRETS if name in os.environ}
    return inheritable(with_lasting_ssh_agent(os.environ, state)) | own | {"HYDRA_STATE_DIR": str(state.root)}
