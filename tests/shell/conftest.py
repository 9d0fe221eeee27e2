import tempfile
from pathlib import Path

import pytest

from support.rig import Rig


@pytest.fixture
def rig():
    # Not tmp_path, which can be too long for a socket.
    with tempfile.TemporaryDirectory(prefix="loop", ignore_cleanup_errors=True) as root:
        rig = Rig(Path(root))
        yield rig
        rig.close()
