"""The health poll, a backstop for whatever nothing else noticed.

At each interval it reloads the settings, compares the sessions with one `list-panes -a`, stores what a full
disk refused, and does the housekeeping.
"""

from contextlib import suppress

import trio

from hydra_daemon.base.config import LiveConfig
from hydra_daemon.host.tmux import Tmux, Unanswered
from hydra_daemon.sessions.fleet import Fleet
from hydra_daemon.sessions.housekeeping import Housekeeper
from hydra_daemon.sessions.lifecycle import LossSuspected
from hydra_daemon.store.containment import contained


async def poll_health(fleet: Fleet, tmux: Tmux, config: LiveConfig, housekeeper: Housekeeper) -> None:
    while True:
        await trio.sleep(config.current.health_interval)
        with contained("the health poll"):
            config.reload_quietly()
            await _compare_with_tmux(fleet, tmux)
            fleet.save_ends()
            await housekeeper.tidy()


async def _compare_with_tmux(fleet: Fleet, tmux: Tmux) -> None:
    """Removes dead panes that are left over, and reports live sessions whose pane is dead or missing.

    A report is only a suspicion. The session's own probe decides.
    """
    with suppress(Unanswered):
        panes = await tmux.panes()
        for session in fleet:
            pane = panes.get(session.id)
            if not session.ended and (pane is None or pane.dead):
                fleet.tell(session, LossSuspected())
        for session_id, pane in panes.items():
            owner = fleet.get(session_id)
            if pane.dead and (owner is None or owner.ended):  # tmux did not answer when it ended.
                await tmux.remove(session_id)
