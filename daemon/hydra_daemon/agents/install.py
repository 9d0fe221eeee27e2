"""Writes the files in a session's directory that the loop runs from, given the launch settings."""

import os
import sys
from collections.abc import Mapping

from hydra_daemon.agents.kinds import exit_markers, kind_of
from hydra_daemon.agents.launch import LaunchSettings, full_environment
from hydra_daemon.agents.plain import Plain
from hydra_daemon.agents.prompts import PROMPT_FILE
from hydra_daemon.base import umask
from hydra_daemon.base.text import well_formed
from hydra_shell.files import SessionFiles
from hydra_shell.script import LoopPlan, script, write_loop


def install(
    launch: LaunchSettings, files: SessionFiles, identity: Mapping[str, str], tmux: str, *, has_run: bool
) -> None:
    """Writes the loop, its settings and the files of the agent's kind. No loop may be running meanwhile.

    `identity` holds the environment variables that identify the session. `has_run` says whether the agent has
    already started under these settings.
    """
    files.root.mkdir(mode=0o700, parents=True, exist_ok=True)
    for watched in ("ledger", "activity"):
        (files / watched).touch(0o600)
    _reset_for_new_request(launch, files)
    read_only = {"HYDRA_READ_ONLY": "1"} if launch.read_only else {}
    plan = LoopPlan(
        session_id=files.root.name,
        directory=launch.cwd,
        environment={**umask.without(full_environment(launch)), **identity, **read_only},
        agent_umask=umask.of(full_environment(launch)),
        tmux=tmux,
        policy=launch.restart,
        max_restarts=launch.max_restarts,
        restart_delay=launch.restart_delay,
        stable_after=launch.stable_after,
        stop_grace=launch.stop_grace,
        self_exit_marker="\n".join(exit_markers(launch.profile)),
        agent_script=launch.profile.kind,
        agent_values=kind_of(launch).prepare(launch, files),
        has_run=has_run,
        spared=launch.spared,
    )
    if kind_of(launch).takes_answers:  # A waiting hook asks tmux whether somebody is attached.
        files.write("tmux-path", os.fsencode(tmux))
    refresh_bridge_files(launch, files)
    write_loop(files, plan)


def refresh_bridge_files(launch: LaunchSettings, files: SessionFiles) -> None:
    """Points the session's next bridge at this installation, since Hydra may have moved since the launch.

    The files are replaced atomically, because a loop may be running.
    """
    if launch.profile.kind != Plain.name:
        files.replace("keep-bridge.sh", script("keep-bridge.sh"))
        files.replace("python", os.fsencode(sys.executable))


def _reset_for_new_request(launch: LaunchSettings, files: SessionFiles) -> None:
    """Clears what the hooks noted of an earlier prompt or conversation, if the launch has a new one.

    The file `request` says which ones the directory is set up for. It is written last, so this is safe to
    repeat after a crash.
    """
    conversation, _, request = files.read_text("request").rpartition(" ")
    if request != launch.request:
        files.remove("prompted", "prompt-offset", "turn", "background", "answered")
        files.write(PROMPT_FILE, well_formed(launch.prompt).encode())
    if conversation != launch.conversation or not files.conversation():
        files.write("conversation", os.fsencode(f"{launch.conversation}\n"))
        files.remove("began", "answered")
    if (conversation, request) != (launch.conversation, launch.request):
        files.replace("request", os.fsencode(f"{launch.conversation} {launch.request}"))
