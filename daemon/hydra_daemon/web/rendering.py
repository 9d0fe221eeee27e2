"""The operations by which the page has agents' text parsed."""

from dataclasses import dataclass

import trio

from hydra_daemon.api import table
from hydra_daemon.api.params import OutputParams, Texts
from hydra_daemon.api.results import Markup, StyledText
from hydra_daemon.operations.dispatch import Caller, handles
from hydra_daemon.sessions.fleet import Fleet
from hydra_daemon.sessions.panes import Panes
from hydra_daemon.web import markup
from hydra_shell.files import tail

_STDERR_TAIL = 1 << 16


@dataclass(frozen=True, slots=True)
class RenderingOperations:
    fleet: Fleet
    panes: Panes

    @handles(table.MARKDOWN)
    async def markdown(self, _: Caller, params: Texts) -> list[list[Markup | str]]:
        return await trio.to_thread.run_sync(lambda: list(map(markup.markdown, params.texts)))

    @handles(table.OUTPUT)
    async def output(self, _: Caller, params: OutputParams) -> list[list[StyledText]]:
        session = self.fleet.find(params.name)
        if params.stderr:
            session.require_launch()
            text = tail(session.files.of_life(session.life, "stderr"), _STDERR_TAIL)
        else:
            text = await self.panes.screen(session, params.history, colours=True)
        return await trio.to_thread.run_sync(markup.spans, text)
