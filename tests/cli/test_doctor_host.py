"""What `doctor` says of a machine, given what it is like."""

from dataclasses import replace
from pathlib import Path

import pytest

from hydra_daemon.cli.doctor_host import HostFacts, check_host

LINUX = HostFacts(
    system="Linux",
    release="6.1.0",
    environment={},
    state=Path("/people/me/.local/state/hydra"),
    home=Path("/people/me"),
    mounts={"/": "ext4", "/people/mean": "nfs4"},
    directories=["/people/me/Documents/project"],
    has_service=True,
    tmux_began_over_ssh=True,
)
MAC = replace(LINUX, system="Darwin", has_service=False, tmux_began_over_ssh=None)
SSH = {"SSH_CONNECTION": "a login"}


@pytest.mark.parametrize(
    ("host", "warnings"),
    [
        (LINUX, []),
        (replace(LINUX, release="5.15.167.4-microsoft-standard-WSL2"), ["WSL"]),
        (replace(LINUX, mounts={"/": "ext4", "/people": "nfs4"}), ["disk"]),
        (replace(LINUX, mounts={"/people": "nfs", "/people/me/.local": "ext4"}), []),
        (MAC, []),
        (replace(MAC, environment=SSH), ["Keychain"]),
        (replace(MAC, environment=SSH, tmux_began_over_ssh=False), []),
        (replace(MAC, tmux_began_over_ssh=True), ["Keychain"]),
        (replace(MAC, has_service=True), ["folders"]),
        (replace(MAC, has_service=True, directories=["/people/me/code"]), []),
    ],
)
def test_each_trap_is_named_with_a_remedy(host, warnings):
    assert [each.check for each in check_host(host) if each.status == "warning" and each.remedy] == warnings


def test_tmux_server_remembers_that_it_began_over_ssh(hydra):
    hydra.env |= SSH
    hydra.bash("job", "true")
    assert hydra.tmux("display", "-p", "#{@over-ssh}") == "1\n"
