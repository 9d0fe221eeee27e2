"""What a caller may choose for an agent. `spawn`, `respawn` and `start-run` share these params."""

from typing import Annotated

from msgspec import Meta

from hydra_daemon.api.operation import Params, about
from hydra_daemon.model import RestartPolicy

DEFAULT_AGENT = "claude"

Restarts = Annotated[int, Meta(ge=0, le=1_000_000)]
Dollars = Annotated[float, Meta(gt=0, le=1e9)]
Tokens = Annotated[int, Meta(ge=1, le=2**53)]
Tools = str | list[str] | None


class Options(Params, kw_only=True):
    """The settings of an agent.

    None means that the caller did not choose, so a respawn keeps the old value.
    """

    prompt: str | None = None
    command: list[str] | None = None
    agent: Annotated[str | None, about(f"Default: {DEFAULT_AGENT}.", "PROFILE")] = None
    args: Annotated[list[str] | None, about("One more argument for the agent.", "ARGUMENT")] = None
    cwd: Annotated[str | None, about("Where it runs. Default: here.", "DIRECTORY")] = None
    env: dict[str, str] | None = None
    model: Annotated[str | None, about(placeholder="MODEL")] = None
    effort: Annotated[str | None, about(placeholder="EFFORT")] = None
    permission_mode: Annotated[str | None, about("Default: the agent's own.", "MODE")] = None
    tools: Annotated[Tools, about("The only built-in tools that it has.", "LIST")] = None
    allowed_tools: Annotated[Tools, about("Tools that need no permission.", "LIST")] = None
    disallowed_tools: Annotated[Tools, about("Tools that it does not get.", "LIST")] = None
    resume: Annotated[str | None, about("Carry on an earlier conversation.", "CONVERSATION")] = None
    unattended: Annotated[bool | None, about("Deny permission requests at once.")] = None
    answer_within: Annotated[
        str | float | None, about("Deny a question that has waited this long.", "TIME")
    ] = None
    restart: Annotated[RestartPolicy | None, about("Default: on-failure.", "POLICY")] = None
    max_cost: Annotated[Dollars | None, about("Stop it once it has cost this much.", "USD")] = None
    max_tokens: Annotated[Tokens | None, about("Stop it once it has used this many.", "N")] = None
    max_restarts: Annotated[Restarts | None, about("The restart budget.", "N")] = None


class WorktreeOptions(Options, kw_only=True):
    worktree: Annotated[bool, about("Work in a new git worktree, on a new branch.")] = False
    base: Annotated[str | None, about("Where that branch starts. Default: HEAD.", "REF")] = None
    setup: Annotated[str | None, about("Run in the new worktree first, as in 'npm ci'.", "COMMAND")] = None
