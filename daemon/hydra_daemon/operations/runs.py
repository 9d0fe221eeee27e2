"""The control commands for runs."""

from hydra_daemon.operations.dispatch import Limit, Params, Seq
from hydra_daemon.operations.turns import add_run_tools
from hydra_daemon.run_model import Run
from hydra_daemon.runs.catalogue import list_protocols
from hydra_daemon.runs.request import StartRun, plan_run
from hydra_daemon.runs.runner import Services
from hydra_daemon.runs.runs import Runs
from hydra_daemon.server.daemon import Daemon


class OfRun(Params):
    run_id: str


class Listing(Params):
    run_id: str | None = None
    after: Seq = 0
    limit: Limit | None = None


def add_runs(daemon: Daemon) -> None:
    runs = Runs(Services(daemon.fleet, daemon.mailbox, daemon.hub), daemon.nursery)

    async def start(params: StartRun) -> Run:
        protocol = plan_run(params, daemon.state.protocols).protocol  # before a set-up that may take minutes
        async with daemon.worktrees.provide(params, protocol.name) as placed:
            return runs.start(placed).view()

    def listing(params: Listing) -> Run | list[Run]:
        return runs.page(params.after, params.limit) if params.run_id is None else runs.get(params.run_id)

    async def cancel(params: OfRun) -> Run:
        return await runs.cancel(params.run_id)

    daemon.commands.add("start-run", StartRun, start)
    daemon.commands.add("runs", Listing, listing)
    daemon.commands.add("cancel-run", OfRun, cancel)
    daemon.commands.add("protocols", Params, lambda _: list_protocols(daemon.state.protocols))
    daemon.before_down_all.append(runs.cancel_all)
    add_run_tools(daemon.toolbox, runs)
    runs.adopt_all()
