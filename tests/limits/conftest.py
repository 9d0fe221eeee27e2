import resource
import sys

import pytest

from support.hydra import alive

MEMORY_CAP = 256 << 20


@pytest.fixture(autouse=True)
def capped_daemon(hydra):
    """The kernel refuses the daemon more heap than the cap. It and a bystander must come to no harm."""
    if sys.platform != "linux":
        pytest.skip("needs Linux's prlimit")
    daemon = hydra.up()["pid"]
    bystander = hydra.agent("bystander", "--acks")
    resource.prlimit(daemon, resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    yield
    assert hydra.request("health")["pid"] == daemon
    assert hydra.request("deliver", session="bystander", message="hello", wait=True)["delivery"] == "received"
    assert hydra.request("status", name="bystander")["generation"] == bystander["generation"]
    assert alive(bystander["pid"])
