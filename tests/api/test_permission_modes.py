"""The daemon, the command line and the page each list the permission modes."""

import json
import re
from importlib.resources import files
from typing import get_args

from hydra_daemon.agents.launch import PermissionMode
from hydra_daemon.cli.starting import PERMISSION_MODES

ACCEPTED = sorted(get_args(PermissionMode))


def test_the_command_line_offers_what_the_daemon_accepts():
    assert sorted(PERMISSION_MODES) == ACCEPTED


def test_the_page_offers_them_too_but_for_the_alias_of_manual():
    script = (files("hydra_daemon.web") / "page/actions.js").read_text()
    offered = json.loads(re.search(r"const PERMISSION_MODES = (\[.*?]);", script, re.DOTALL)[1])
    assert sorted({*offered, "default"}) == ACCEPTED
