"""The health poller: one `list-panes -a` each interval, as a backstop for whatever nothing else noticed."""

import logging
from contextlib import suppress

import trio

from hydra_daemon.host.tmux import Unanswered
from hydra_daemon.sessions import housekeeping
from hydra_daemon.sessions.fleet import Fleet
from hydra_daemon.sessions.lifecycle import Doubted

log = logging.getLogger(__name__)


async def poll_health(fleet: Fleet) -> None:
    while True:
        await trio.sleep(fleet.config.current.health_interval)
        try:
            fleet.config.reload_quietly()
            await _compare_with_tmux(fleet)
            fleet.save_ends()
            housekeeping.tidy(fleet)
        except Exception:
            log.exception("A fault in the health poll")


async def _compare_with_tmux(fleet: Fleet) -> None:
    """It only raises doubts. Each session's own probe decides."""
    with suppress(Unanswered):
        panes = await fleet.tmux.panes()
        for session in fleet:
            pane = panes.get(session.id)
            if not session.ended and (pane is None or pane.dead):
                fleet.tell(session, Doubted())
        for session_id, pane in panes.items():
            owner = fleet.get(session_id)
            if pane.dead and (owner is None or owner.ended):  # tmux did not answer when it ended
                await fleet.tmux.remove(session_id)
