"""The command line as a person at a terminal meets it."""

import re
import shlex

import click
import pytest

from hydra_daemon import __version__
from hydra_daemon.cli.main import hydra as group
from support.hydra import eventually

COMMANDS = group.list_commands(click.Context(group))
LONG_COMPLAINT = "a long complaint " * 8 + "and its end"


@pytest.fixture
def terminal(hydra):
    """Runs a command in a window of its own, and returns a function that reads the window."""

    def run(*command, width=80):
        variables = [f"{name}={value}" for name, value in hydra.env.items()]
        line = shlex.join(["env", *variables, *command]) + "; echo; echo DONE; sleep 1000"
        pane = hydra.tmux(
            "new-session", "-dP", "-F", "#{pane_id}", "-x", str(width), "-y", "30", "sh", "-c", line
        )

        def screen(*flags, showing="DONE"):
            def capture():
                return hydra.tmux("capture-pane", "-p", "-J", *flags, "-t", pane.strip())

            eventually(lambda: showing in capture(), capture)
            return capture()

        return screen

    return run


@pytest.fixture
def broken(hydra):
    hydra.bash("broken", f"echo '{LONG_COMPLAINT}' >&2; exit 3", restart="never")
    hydra.until("broken", state="failed")


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_an_example(name):
    context = click.Context(group)
    command = group.get_command(context, name)
    example = " ".join(command.get_help(context).partition("Example")[2].split())
    assert re.search(rf"hydra {name}(?![\w-])", example)


def test_version(hydra):
    assert hydra.cli("--version").stdout == f"hydra {__version__}\n"


@pytest.mark.parametrize("width", [60, 120])
def test_a_table_fits_the_width_and_loses_no_word(terminal, broken, width):
    lines = terminal("hydra", "list", width=width)().splitlines()
    assert max(len(line.rstrip()) for line in lines) <= width
    assert LONG_COMPLAINT in " ".join(" ".join(lines).split())


def test_colour_is_for_a_terminal_without_no_color(hydra, terminal, broken):
    red = "\x1b[31m"
    assert red in terminal("hydra", "list")("-e")
    assert red not in terminal("NO_COLOR=1", "hydra", "list")("-e")
    assert "\x1b" not in hydra.cli("list").stdout


def test_list_watch_redraws_in_place(hydra, terminal):
    hydra.bash("first", "sleep 1000")
    screen = terminal("hydra", "list", "--watch")
    screen(showing="first")
    hydra.bash("second", "sleep 1000")
    assert screen(showing="second").count("first") == 1


@pytest.mark.parametrize("command", ["list", "status one", "why one", "logs one", "events", "thread one"])
def test_escapes_in_an_agents_text_never_reach_the_terminal(hydra, command):
    text = r"\e]0;title\a\e]52;c;eA==\a\e[2J\r\b\eP[bold]words\rover"
    hydra.bash("one", f"printf '{text}' >&2; exit 3", restart="never")
    hydra.until("one", state="failed")
    printed = hydra.cli(*command.split(), text=False).stdout
    assert b"[bold]words" in printed
    assert not set(printed) & set(b"\x1b\a\r\b")


def test_a_misspelt_name_gets_a_suggestion(hydra):
    hydra.bash("backend", "sleep 1000")
    assert "Did you mean backend?" in hydra.cli("status", "bakend", code=1).stderr


def test_bash_completes_session_names(hydra):
    for name in ("backend", "frontend"):
        hydra.bash(name, "sleep 1000")
    typed = {"_HYDRA_COMPLETE": "bash_complete", "COMP_WORDS": "hydra attach ba", "COMP_CWORD": "2"}
    assert hydra.cli(env=typed).stdout.split() == ["plain,backend"]


def test_a_reader_that_leaves_early_causes_no_traceback(hydra):
    hydra.up()
    printer = hydra.background("events", "--follow")
    printer.stdout.readline()
    printer.stdout.close()
    hydra.bash("one", "sleep 1000")
    assert printer.stderr.read() == ""
