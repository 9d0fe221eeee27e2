"""The entry point of the `hydra` command. It turns a HydraError into a message and an exit code."""

import atexit
import gc
import sys

from hydra_daemon.base.text import harmless
from hydra_daemon.errors import HydraError


def main() -> None:
    try:
        _dispatch(sys.argv[1:])
    except HydraError as error:
        print(f"hydra: {harmless(str(error))}", file=sys.stderr)
        sys.exit(error.exit_code)
    except KeyboardInterrupt:
        sys.exit(130)


def _dispatch(words: list[str]) -> None:
    """Runs the command. A bridge and the daemon stay in memory, so they start without importing click."""
    if words[:1] == ["bridge"] and not {"-h", "--help"} & set(words):
        from hydra_daemon.bridge.main import serve

        serve()
    elif words == ["up", "--foreground"]:
        from hydra_daemon.app import run_daemon
        from hydra_daemon.base.paths import StateDir

        run_daemon(StateDir())
    else:
        # A quarter of a command's time would go to collecting garbage, among its imports and at its exit.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
        from hydra_daemon.cli.main import hydra

        hydra(prog_name="hydra")


if __name__ == "__main__":
    main()
