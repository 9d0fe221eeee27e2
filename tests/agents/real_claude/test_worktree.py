from support.repository import make_repository


def test_a_worktree_of_a_trusted_repository_starts_without_a_dialog_in_every_life(spawn, home):
    make_repository(home.project)
    claude = spawn("--worktree", "remember the word walnut")
    claude.wait_until_saved("walnut")
    claude.wait_until("idle")
    tree = claude.session["worktree"]
    assert not tree.startswith(str(home.project))
    assert f'"cwd":"{tree}"' in home.transcript(claude.conversation)
    claude.kill()
    claude.wait_until("idle")
    claude.wait_for_screen("walnut")
    trusted = [
        path for path, each in home.configuration()["projects"].items() if each["hasTrustDialogAccepted"]
    ]
    assert trusted == [str(home.project)]


def test_a_worktree_of_another_repository_still_asks(spawn, hydra, home):
    stranger = make_repository(home.root / "stranger")
    claude = spawn("--worktree", "--cwd", stranger, "say hello")
    claude.wait_for_screen("Trust this repository?")
    hydra.until(claude.name, activity="needs_input")


def test_a_fork_takes_its_conversation_into_a_worktree(spawn, home):
    make_repository(home.project)
    first = spawn("remember the word walnut", name="first")
    first.wait_until_saved("walnut")
    first.wait_until("idle")
    fork = spawn("--fork", "first", "--worktree", "and now hazel", name="fork")
    fork.wait_until_saved("hazel")
    fork.wait_until_saved("walnut")
    assert fork.session["cwd"] == fork.session["worktree"]
