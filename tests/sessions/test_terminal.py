"""What `hydra attach` feels like, through a real tmux client on a pseudo-terminal."""

import base64
import os
import pty
import re
import select
import shlex
import subprocess
import sys
import termios
from contextlib import contextmanager, suppress

import pytest

from support.hydra import alive, eventually
from support.rig import TmuxServer

# Fills the history, then logs every byte that it is sent. `c` makes it copy a word, as agents do.
AGENT = r"""
import os, tty
print(*(f"line {number}" for number in range(5000)), sep="\n")
print("\x1b[38;2;1;2;3mcoloured\x1b[m", os.environ["COLORTERM"], flush=True)
tty.setraw(0)
with open("keys", "wb", buffering=0) as log:
    while keys := os.read(0, 100):
        log.write(keys)
        if keys == b"c":
            os.write(1, b"\x1b]52;c;d29yZA==\x07")
"""
DETACH = b"\x11"


class Terminal:
    def __init__(self, descriptor, client):
        self.descriptor, self.client, self.output = descriptor, client, b""

    def type(self, keys):
        os.write(self.descriptor, keys)

    def shows(self, pattern):
        def look():
            with suppress(OSError):  # the client has gone
                while select.select([self.descriptor], [], [], 0)[0] and (
                    more := os.read(self.descriptor, 65536)
                ):
                    self.output += more
            return re.search(pattern, self.output)

        return eventually(look, lambda: (pattern, self.output[-2000:]))


@contextmanager
def terminal_running(hydra, command):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(ours, (30, 100))
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    environment = hydra.env | {"TERM": "xterm-256color"}
    client = subprocess.Popen(command, env=environment, start_new_session=True, **streams)
    try:
        yield Terminal(ours, client)
    finally:
        client.kill()
        client.wait()
        os.close(ours)
        os.close(theirs)


ATTACH = [sys.executable, "-m", "hydra_daemon", "attach", "job"]


def start(hydra):
    hydra.spawn("job", [sys.executable, "-c", AGENT])
    eventually((hydra.work / "keys").exists)
    return hydra.until("job", state="running")


def receives(hydra, keys):
    path = hydra.work / "keys"
    eventually(lambda: path.read_bytes() == keys, path.read_bytes)


@pytest.fixture
def terminal(hydra):
    start(hydra)
    with terminal_running(hydra, ATTACH) as terminal:
        terminal.shows(b"coloured")
        yield terminal


def test_status_line_names_the_key_that_detaches(hydra, terminal):
    terminal.shows(rb"(?s)job.*Ctrl-q detaches")
    terminal.type(DETACH)
    assert terminal.client.wait(60) == 0
    assert alive(hydra.session("job")["pid"])


def test_true_colour_passes_through(terminal):
    terminal.shows(rb"38[;:]2[;:]+1[;:]2[;:]3m\s*coloured")
    terminal.shows(b"truecolor")


def test_shift_enter_and_ctrl_b_reach_the_agent(hydra, terminal):
    terminal.shows(rb"\x1b\[>4;[12]m")  # asks the terminal to tell Shift+Enter from Enter
    terminal.type(b"\x1b[13;2u" + b"\x1b[27;2;13~" + b"\x02" + b"\r")
    receives(hydra, b"\x1b[13;2u" * 2 + b"\x02\r")


def test_ctrl_s_does_not_freeze_a_plain_command(hydra):
    hydra.bash("job", "echo asking; read -r line; printf 'heard %q' \"$line\"; sleep 600")
    with terminal_running(hydra, ATTACH) as terminal:
        terminal.shows(b"asking")
        terminal.type(b"\x13\r")
        terminal.shows(rb"heard \$'\\023'")


def test_wheel_scrolls_through_a_long_history(hydra, terminal):
    terminal.shows(rb"\x1b\[\?1006h")
    terminal.type(b"\x1b[<64;10;10M" * 10)
    terminal.shows(b"line 495")
    assert hydra.tmux("capture-pane", "-p", "-S", "-").startswith("line 0\n")


def test_dragging_copies_to_the_clipboard(hydra, terminal):
    terminal.type(b"\x1b[<0;1;2M\x1b[<32;2;2M")
    eventually(lambda: hydra.tmux("display", "-p", "#{pane_in_mode}") == "1\n")
    terminal.type(b"\x1b[<32;30;2M\x1b[<0;30;2m")
    copied = terminal.shows(rb"\x1b\]52;\w*;([\w+/=]+)\x07")[1]
    assert re.fullmatch(rb"line 49\d\d\n?", base64.b64decode(copied))


def test_agent_can_copy_to_the_clipboard(terminal):
    terminal.type(b"c")
    terminal.shows(rb"\x1b\]52;\w*;d29yZA==")


def test_terminal_stays_attached_through_a_restart(hydra, terminal):
    terminal.output = b""
    os.kill(hydra.session("job")["loopPid"], 9)
    hydra.until("job", state="running", life=1)
    eventually(lambda: "coloured" in hydra.tmux("capture-pane", "-p"))
    terminal.shows(b"coloured")
    assert terminal.client.poll() is None


@pytest.mark.parametrize(
    ("key", "shown", "sent"), [("F12", b"F12", b"\x1b[24~"), ("M-d", b"Alt-d", b"\x1bd")]
)
def test_detach_key_and_look_can_be_changed_but_not_what_supervision_needs(hydra, key, shown, sent):
    hydra.env["HYDRA_DETACH_KEY"] = key
    hydra.state.create()
    (hydra.state.root / "tmux.conf").write_text("set -g status-left mine\nset -g destroy-unattached on\n")
    before = start(hydra)
    with terminal_running(hydra, ATTACH) as terminal:
        terminal.shows(b"(?s)mine.*" + shown + b" detaches")
        terminal.type(sent)
        assert terminal.client.wait(60) == 0
    assert hydra.tmux("list-panes", "-a", "-F", "#{pane_pid}") == f"{before['loopPid']}\n"


def test_attach_works_inside_the_users_own_tmux(hydra):
    start(hydra)
    outer = TmuxServer(hydra.root / "own.sock")
    variables = [f"{name}={value}" for name, value in hydra.env.items()]
    outer(
        "new-session", "-d", "bash", "-c", f"{shlex.join(['env', *variables, *ATTACH])}; echo back $?; read"
    )
    with terminal_running(hydra, ["tmux", "-u", "-S", outer.socket, "attach"]) as terminal:
        terminal.shows(b"Ctrl-q detaches")
        terminal.type(b"hello")
        receives(hydra, b"hello")
        terminal.type(b"\x1b[<64;10;10M" * 10)
        eventually(lambda: hydra.tmux("display", "-p", "#{pane_in_mode}") == "1\n")
        terminal.type(DETACH)
        terminal.shows(b"back 0")
