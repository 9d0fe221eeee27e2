import pytest

from hydra_daemon.agents.codex.arguments import without_collisions


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("codex -s workspace-write --search --sandbox=read-only", "codex --search --sandbox=read-only"),
        ("codex -mone --model two", "codex --model two"),
        ("codex --yolo --sandbox read-only", "codex --sandbox read-only"),
        ("codex -c a=1 -c b=2 --no-daemon --no-daemon", "codex -c a=1 -c b=2 --no-daemon"),
    ],
)
def test_of_two_flags_that_codex_refuses_together_the_later_is_kept(given, kept):
    assert without_collisions(given.split()) == kept.split()
