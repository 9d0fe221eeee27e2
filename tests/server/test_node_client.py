"""The Unix socket under a strict client in Node."""

from pathlib import Path

import pytest

from support.hydra import eventually
from support.needs import needs

pytestmark = needs("node", "nodejs")

TEXTS = ["héllo 🐙", "lone \ud83d half", '\u2028\x00"\\\n', "🐙" * (1 << 18)]


@pytest.mark.parametrize("flags", [[], ["--older"]], ids=["newer", "older"])
def test_every_frame_passes_its_checks_and_text_comes_back_whole(hydra, flags):
    script = str(Path(__file__).with_name("strict_bridge.mjs"))
    hydra.spawn("node", ["node", script, *flags], restart="never")
    hydra.until("node", bridge="connected", description=None if flags else "has its tools")
    for text in TEXTS:
        hydra.request("deliver", session="node", message=text)

    def replies():
        assert hydra.session("node")["state"] == "running", hydra.request("logs", name="node")["stderr"]
        return [each["text"] for each in hydra.json("thread", "node") if each["from"] == "node"]

    eventually(lambda: len(replies()) == len(TEXTS))
    assert replies() == TEXTS
