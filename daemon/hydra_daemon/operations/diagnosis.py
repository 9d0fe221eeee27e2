"""The control commands for what the command line reads from disk, and a browser cannot."""

import msgspec

from hydra_daemon.agents.profiles import load_profiles
from hydra_daemon.base.wire import Frame
from hydra_daemon.diagnosis.advice import advise, standing
from hydra_daemon.diagnosis.history import gather
from hydra_daemon.model import Data, Exit
from hydra_daemon.operations.dispatch import Params
from hydra_daemon.operations.sessions import OfLife
from hydra_daemon.server.daemon import Daemon

_EXCERPT_LINES = {"screen": 40, "stderr": 20, "debug": 12}


class Report(Data):
    standing: str
    advice: str
    exit: Exit | None
    """Of the life that was asked for, or else the latest."""
    occupation: str
    excerpts: dict[str, str]


def add_page_commands(daemon: Daemon) -> None:
    async def postmortem(params: OfLife) -> Report:
        session = daemon.fleet.find(params.name)
        found = await gather(daemon.state, session.id, daemon_is_up=True)
        view: Frame = msgspec.to_builtins(daemon.fleet.view(session))
        exit = next((each for each in reversed(found.exits) if params.life in (None, each.life)), None)
        report = Report(standing(found, view), advise(found, view), exit, "", {})
        if exit:
            report.occupation = found.occupation(exit)
            report.excerpts = {
                kind: found.ending(exit, kind, lines) for kind, lines in _EXCERPT_LINES.items()
            }
        return report

    daemon.commands.add("postmortem", OfLife, postmortem)
    daemon.commands.add("agents", Params, lambda _: list(load_profiles(daemon.state.profiles)))
