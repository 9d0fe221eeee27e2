"""The suite gives the same results on any machine, however it is started."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

from support.hydra import lines
from support.repository import git, write

_INHERITED = ("HYDRA_URL", "TMUX", "TERM", "COLUMNS", "NO_COLOR", "BASH_ENV", "VIRTUAL_ENV", "https_proxy")
_SIGNALS = (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGTERM, signal.SIGPIPE, signal.SIGUSR1)


def test_a_test_and_its_daemon_start_from_plain_settings(hydra, repo):
    assert os.environ.keys().isdisjoint((*_INHERITED, "GIT_DIR", "XDG_CONFIG_HOME", "LC_ALL"))
    assert time.localtime(0).tm_hour == 0
    for number in _SIGNALS:
        assert (
            subprocess.run(["sh", "-c", f"ulimit -c 0; kill -{number} $$"], cwd=hydra.home).returncode
            == -number
        )

    question = 'echo "$(umask) $(git config odd.setting) $(git check-attr odd README)"'
    hydra.bash("asks", f"{question} >answer")
    answer = subprocess.check_output(["bash", "-c", question], cwd=repo, text=True).strip()
    assert [answer] == lines(repo / "answer", 1) == ["0022  README: odd: unspecified"]
    assert "odd" not in git(repo, "config", "--list") and not (repo / ".git/odd").exists()


def test_that_holds_on_an_odd_machine_and_in_the_background_of_a_script(tmp_path):
    settings = f"[odd]\nsetting = leaked\n[init]\ntemplateDir = {tmp_path}/template\n"
    # This git has a system configuration that it finds in any environment, as one in /etc would be.
    odd_git = f'#!/bin/sh\nGIT_CONFIG_SYSTEM={tmp_path}/.gitconfig exec {shutil.which("git")} "$@"\n'
    write(
        tmp_path,
        {".gitconfig": settings, "git/attributes": "* odd\n", "template/odd": "", "bin/git": odd_git},
    )
    (tmp_path / "bin/git").chmod(0o755)
    env = dict.fromkeys(_INHERITED, "1") | {
        **dict.fromkeys(("HOME", "XDG_CONFIG_HOME", "GIT_DIR"), str(tmp_path)),
        "PATH": f"{tmp_path}/bin:{os.environ['PATH']}",
        "LC_ALL": "C",
        "TZ": "ODD-9",
    }

    def ignore_and_block_signals():
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)

    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", __file__, "-k", "plain_settings"],
        cwd=Path(__file__).parents[1],
        env=env,
        umask=0o077,
        preexec_fn=ignore_and_block_signals,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "1 passed" in done.stdout, done.stdout + done.stderr
