"""The kind for any command, and for the profiles that users write from scratch.

Hydra knows nothing of such an agent. It only fills in placeholders, such as {prompt}, in the profile's
commands.
"""

import re

from hydra_daemon.agents.kind import Kind
from hydra_daemon.agents.launch import COMMAND, LaunchSettings, Profile, require_program
from hydra_daemon.agents.prompts import PROMPT_FILE, prompt_argument
from hydra_daemon.errors import HydraError
from hydra_daemon.model import PromptOnResume
from hydra_shell.files import SessionFiles
from hydra_shell.script import Value

_PLACEHOLDER = re.compile(r"\{(prompt|prompt_file|conversation|model|effort)\}")


class Plain(Kind):
    name = "plain"

    def check(self, launch: LaunchSettings) -> None:
        if (
            launch.permission_mode
            or launch.tools is not None
            or launch.allowed_tools
            or launch.disallowed_tools
        ):
            raise HydraError(
                f"Hydra cannot set the permissions or tools of the agent {launch.agent!r}."
                " Pass the agent's own flags after `--`."
            )
        if launch.fork_from:
            raise HydraError(f"Hydra cannot fork a conversation of the agent {launch.agent!r}.")
        for command in (launch.profile.start, launch.profile.resume):
            if command:
                require_program(command[0], launch)

    def ignores(self, profile: Profile) -> list[str]:
        used = _used_by(*profile.start, *(profile.resume or ()), *profile.args)
        return [name for name in ("prompt", "model", "effort") if name not in used]

    def prompt_on_resume(self, profile: Profile) -> PromptOnResume:
        resume_command = profile.resume or profile.start
        return "always" if "prompt" in _used_by(*resume_command, *profile.args) else "never"

    def prepare(self, launch: LaunchSettings, files: SessionFiles) -> dict[str, Value]:
        profile = launch.profile
        values = {
            "prompt": prompt_argument(launch.prompt, files),
            "prompt_file": str(files / PROMPT_FILE),
            "conversation": launch.conversation,
            "model": launch.model or "",
            "effort": launch.effort or "",
        }

        def fill(template: tuple[str, ...]) -> list[str]:
            if launch.agent == COMMAND:
                return [*template, *launch.args]
            words = (word for word in (*template, *profile.args) if launch.prompt or word != "{prompt}")
            filled = (_PLACEHOLDER.sub(lambda match: values[match[1]], word) for word in words)
            return [*filled, *launch.args]

        resume = fill(profile.resume or profile.start)
        return {"start_command": resume if launch.resumed else fill(profile.start), "resume_command": resume}


def _used_by(*words: str) -> set[str]:
    """Returns the settings that have a placeholder in these words of a profile."""
    return {name.removesuffix("_file") for word in words for name in _PLACEHOLDER.findall(word)}
