"""Operations that say what became of a session's lives."""

from contextlib import suppress
from dataclasses import dataclass

from hydra_daemon.api import table
from hydra_daemon.api.params import Exits, OfLife
from hydra_daemon.api.results import Logs, Postmortem
from hydra_daemon.diagnosis.history import SessionHistory
from hydra_daemon.diagnosis.postmortem import postmortem
from hydra_daemon.errors import HydraError
from hydra_daemon.model import Exit
from hydra_daemon.operations.dispatch import Caller, handles
from hydra_daemon.sessions.descendants import shared_servers_of
from hydra_daemon.sessions.fleet import Fleet
from hydra_daemon.sessions.panes import Panes
from hydra_daemon.sessions.session import TROUBLED_ACTIVITIES
from hydra_daemon.store.sessions import SessionStore
from hydra_shell.files import tail

_LOG_TAIL = 1 << 17


@dataclass(frozen=True, slots=True)
class DiagnosisOperations:
    fleet: Fleet
    stored: SessionStore
    panes: Panes

    @handles(table.WHY)
    def why(self, _: Caller, params: Exits) -> list[Exit]:
        exits = self.stored.exits(self.fleet.find(params.name).id)
        return [exit for exit in exits if exit.life > params.after][: params.limit]

    @handles(table.POSTMORTEM)
    async def postmortem(self, _: Caller, params: OfLife) -> Postmortem:
        session, screen = self.fleet.find(params.name), ""
        if session.doing.activity in TROUBLED_ACTIVITIES and session.pane:
            with suppress(HydraError):  # The rest of the report does not depend on tmux.
                screen = await self.panes.screen(session)
        exits = self.stored.exits(session.id)
        known = (session.row, session.launch, session.files, session.ledger, exits)
        history = SessionHistory(
            *known, self.fleet.name_or_id(session), session.launch_error, session.doing.remedy
        )
        report = postmortem(history, self.fleet.view(session), params.life, screen)
        report.spared = await shared_servers_of(session)
        return report

    @handles(table.LOGS)
    def logs(self, _: Caller, params: OfLife) -> Logs:
        session = self.fleet.find(params.name)
        session.require_launch()
        life = session.life if params.life is None else params.life
        stderr, debug = (session.files.of_life(life, kind) for kind in ("stderr", "debug"))
        if params.life is not None and not debug.exists():
            raise HydraError(f"{session.name} has no logs of life {life}. Its latest life is {session.life}.")
        return Logs(life, tail(stderr, _LOG_TAIL), tail(debug, _LOG_TAIL), str(stderr), str(debug))
