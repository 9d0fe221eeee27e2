"""Running the repository's commit hooks for a commit that Hydra makes."""

import os
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from hydra_daemon.base.config import Config
from hydra_daemon.base.text import harmless, last_lines, one_line
from hydra_daemon.changes.git import Git, GitError
from hydra_daemon.errors import HydraError
from hydra_daemon.host.checks import run_check


class CommitRefused(HydraError):
    """The author can mend it."""


class MessageRefused(CommitRefused):
    pass


def own_messages(subject: str) -> list[str]:
    """Returns wordings for a commit that nobody is there to name. The last two suit conventional commits."""
    return [
        subject,
        *(one_line(f"{kind}: {subject[:1].lower()}{subject[1:]}", 72) for kind in ("chore", "feat")),
    ]


@dataclass(frozen=True, slots=True)
class Hooks:
    git: Git
    env: Mapping[str, str]
    owner: str
    config: Config
    secrets: Mapping[str, str]
    message_file: str = "COMMIT_EDITMSG"

    async def among(self, *names: str) -> list[str]:
        """Returns those that the repository has."""
        folder = await self.git.file("hooks")
        configured = await self.git.run("config", "--get-regexp", r"^hook\..*\.event$", fine=(0, 1))
        return [name for name in names if os.access(folder / name, os.X_OK) or name in configured.split()]

    async def run(self, name: str, *arguments: str) -> str | None:
        """Returns the hook's complaint, if it fails."""
        command = shlex.join(self.git.command("hook", "run", name, "--", *arguments))
        env, cwd = {**self.env, "GIT_EDITOR": ":"}, self.git.directory
        done = await run_check(
            command, owner=self.owner, cwd=cwd, env=env, config=self.config, secrets=self.secrets
        )
        return None if done.passed else f"The {name} hook {done.result}:\n{last_lines(done.output, 40)}"

    async def accepted(self, messages: Iterable[str]) -> str:
        """Returns the first message that the hooks accept, as they leave it."""
        hooks, refusals = await self.among("prepare-commit-msg", "commit-msg"), []
        for message in dict.fromkeys(harmless(each).strip() for each in messages):
            if not hooks:
                return message
            file = await self.git.file(self.message_file)
            try:
                await file.write_text(f"{message}\n", encoding="utf-8")
                for hook in hooks:
                    if refusal := await self.run(hook, str(file), *["message"] * (hook != "commit-msg")):
                        refusals.append(f"The message {one_line(message, 100)!r} was refused. {refusal}")
                        break
                else:
                    return await file.read_text(encoding="utf-8", errors="replace")
            except OSError as error:
                raise GitError(f"Cannot use {file}: {error.strerror}.") from None
        raise MessageRefused(refusals[0])
