import subprocess

import pytest

from support.hydra import eventually
from support.needs import needs

LISTS_KEYS = "while :; do ssh-add -l > $0.new 2>&1; mv $0.new $0; sleep 0.05; done"

pytestmark = needs("ssh-agent", "openssh-client")


class Login:
    """A real ssh-agent, with one key that is named after it."""

    def __init__(self, root, name):
        self.env = {"SSH_AUTH_SOCK": str(root / f"{name}.sock")}
        self.agent = subprocess.Popen(
            ["ssh-agent", "-D", "-a", root / f"{name}.sock"], stdout=subprocess.PIPE
        )
        self.agent.stdout.readline()
        subprocess.run(
            ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", name, "-f", root / name], check=True
        )
        subprocess.run(["ssh-add", "-q", root / name], env=self.env, check=True)

    def end(self):
        self.agent.kill()  # which leaves its socket's file
        self.agent.communicate()


@pytest.fixture
def logins(hydra):
    both = Login(hydra.home, "monday"), Login(hydra.home, "tuesday")
    yield both
    for login in both:
        if login.agent.returncode is None:
            login.end()


def start(hydra, name, login):
    return hydra.json("exec", "--name", name, "--", "bash", "-c", LISTS_KEYS, name, env=login.env)


def sees(hydra, name, text):
    (hydra.work / name).unlink(missing_ok=True)
    eventually(lambda: (hydra.work / name).exists() and text in (hydra.work / name).read_text())


def test_a_running_agent_reaches_the_ssh_agent_of_a_new_login(hydra, logins):
    monday, tuesday = logins
    before = start(hydra, "a", monday)
    sees(hydra, "a", "monday")
    monday.end()
    sees(hydra, "a", "Error connecting")
    assert {"check": "ssh agent", "status": "warning"} in [
        {key: each[key] for key in ("check", "status")} for each in hydra.json("doctor")
    ]
    assert hydra.json("status", "a", env=tuesday.env)["pid"] == before["pid"]
    sees(hydra, "a", "tuesday")


def test_each_session_keeps_the_ssh_agent_it_was_given_while_that_lives(hydra, logins):
    monday, tuesday = logins
    start(hydra, "a", monday)
    start(hydra, "b", tuesday)
    start(hydra, "c", tuesday)
    sees(hydra, "b", "tuesday")
    sees(hydra, "a", "monday")
    assert len(list((hydra.state.root / "ssh").iterdir())) == 2


def test_a_caller_without_an_ssh_agent_gives_none(hydra, logins):
    start(hydra, "a", logins[0])
    hydra.cli("exec", "--name", "b", "--", "bash", "-c", '[ -z "${SSH_AUTH_SOCK+set}" ]')
    hydra.cli("wait", "b")
