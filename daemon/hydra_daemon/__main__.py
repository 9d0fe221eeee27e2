"""The `hydra` command."""

import sys


def main() -> None:
    if sys.argv[1:2] == ["bridge"] and not {"-h", "--help"} & set(sys.argv):
        # Every agent runs one, so it does without the command line's libraries.
        from hydra_daemon.bridge.main import serve

        serve()
    else:
        from hydra_daemon.cli.main import hydra

        hydra(prog_name="hydra")


if __name__ == "__main__":
    main()
