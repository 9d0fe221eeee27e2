"""What lands is what was shown, in commits that the repository's hooks and settings accept."""

import subprocess

import pytest
import trio

from hydra_daemon.changes.hooks import CommitRefused, own_messages
from hydra_daemon.errors import HydraError
from support.hydra import alive, lines
from support.needs import needs
from support.repository import commit, files_at, git, hook, make_repository, write

WANTS_FEAT = "head -n 1 \"$1\" | grep -q '^feat: ' || { echo 'Begin with feat:'; exit 1; }"


@pytest.mark.parametrize("squash", [False, True])
@pytest.mark.parametrize("updated", [False, True])
async def test_what_the_user_amends_out_of_the_target_does_not_come_back(project, squash, updated):
    if not updated:
        commit(project.repo, {"secret": "made-up-key", "kept": ""})
    work = await project.open()
    await work.commit({"new": ""})
    if updated:
        commit(project.repo, {"secret": "made-up-key", "kept": ""})
        await work.worktree.catch_up("main"), await work.commit()
    git(project.repo, "rm", "secret"), git(project.repo, "commit", "--amend", "--no-edit")

    assert "secret" not in (await work.diff()).stat
    await work.land(squash=squash)

    assert files_at(project.repo, "main") == ["README", "kept", "new", "src/app.py"]
    assert git(project.repo, "log", "main", "--", "secret") == "" and (await work.release()).kept is None


async def test_nor_when_the_work_is_brought_up_to_date(project):
    commit(project.repo, {"secret": "made-up-key", "kept": ""})
    work = await project.open()
    await work.commit({"README": "ours\n"})
    write(project.repo, {"README": "theirs\n"}), git(project.repo, "rm", "secret")
    git(project.repo, "commit", "--all", "--amend", "--no-edit")

    assert (await work.worktree.catch_up("main"))[1] == ["README"]
    assert git(work.path, "status", "--porcelain", "README") == "UU README"
    await work.commit({"README": "both\n"}), await work.land()

    assert (
        git(project.repo, "log", "main", "--", "secret") == ""
        and (project.repo / "README").read_text() == "both\n"
    )


async def test_nor_when_the_user_has_reset_the_target_to_before_the_base(project):
    commit(project.repo, {"secret": "made-up-key", "README": "second\n"})
    work = await project.open()
    await work.commit({"README": "ours\n"}), git(project.repo, "reset", "--hard", "HEAD^")
    assert (await work.worktree.catch_up("main"))[1] == ["README"]
    await work.commit({"README": "both\n"}), await work.land()
    assert git(project.repo, "log", "main", "--", "secret") == "" and "secret" not in files_at(
        project.repo, "main"
    )


async def test_an_agent_that_amends_the_base_brings_none_of_it_again(project):
    commit(project.repo, {"old": ""})
    work = await project.open()
    (
        write(work.path, {"new": ""}),
        git(work.path, "add", "new"),
        git(work.path, "commit", "--amend", "--no-edit"),
    )
    git(project.repo, "rm", "old"), git(project.repo, "commit", "--message", "Delete it")
    await work.commit(), await work.land()
    assert files_at(project.repo, "main") == ["README", "new", "src/app.py"]


@pytest.mark.parametrize("how", ["merge", "rebase"])
async def test_what_an_agent_took_in_from_the_target_is_not_its_work(project, how):
    work = await project.open()
    await work.commit({"new": ""})
    (
        commit(project.repo, {"theirs": ""}),
        git(work.path, how, "main"),
        commit(project.repo, {"theirs": "later"}),
    )
    await work.commit()
    assert "theirs" not in (await work.diff()).stat
    await work.land()
    assert (project.repo / "theirs").read_text() == "later"


@pytest.mark.parametrize("reworded", [False, True])
@pytest.mark.parametrize("squash", [False, True])
async def test_a_deletion_after_a_squash_lands(project, reworded, squash):
    work = await project.open()
    await work.commit({"early": "", "kept": ""}), await work.land(squash=True)
    if reworded:
        git(project.repo, "commit", "--amend", "--message", "In my words")
    await work.commit({"early": None}, "Delete it")
    assert "kept" not in (await work.diff()).stat
    await work.land(squash=squash)
    assert (
        files_at(project.repo, "main") == ["README", "kept", "src/app.py"]
        and project.subjects()[0] == "Delete it"
    )


async def test_a_landing_that_the_user_has_reset_away_can_be_made_again(project):
    work = await project.open()
    await work.commit({"new": ""}), await work.land(squash=True)
    git(project.repo, "reset", "--hard", "HEAD^")
    assert (await work.land())[1] and (project.repo / "new").exists()


async def test_the_repositorys_rules_for_merging_hold(project):
    commit(project.repo, {".gitattributes": "NEWS merge=union\n", "NEWS": "first\n"})
    work = await project.open()
    (
        await work.commit({"NEWS": "first\nours\n"}),
        commit(project.repo, {"NEWS": "first\ntheirs\n"}),
        await work.land(),
    )
    assert (project.repo / "NEWS").read_text() == "first\ntheirs\nours\n"


@pytest.mark.parametrize("squash", [False, True])
async def test_no_commit_of_a_landing_fails_the_message_hook(project, squash):
    work = await project.open()
    commit(project.repo, {"theirs": ""}), hook(project.repo, "commit-msg", WANTS_FEAT)
    with pytest.raises(CommitRefused, match="Begin with feat:"):
        await work.commit({"one": ""})
    await work.commit({}, "feat: one"), await work.commit({"two": ""}, "feat: two")
    await work.land(squash=squash)
    assert project.subjects()[:-2] == (["feat: one"] if squash else ["feat: two", "feat: one"])


async def test_unfinished_work_passes_the_message_hook_or_stays_off_the_branch(project):
    work = await project.open()
    hook(project.repo, "commit-msg", WANTS_FEAT), write(work.path, {"half": ""})
    await work.worktree.keep_unfinished(own_messages("Unfinished: it"))
    hook(project.repo, "commit-msg", "grep -q SHOP-1 $1"), write(work.path, {"more": ""})
    kept, _ = await work.worktree.keep_unfinished(own_messages("Unfinished: it"))

    assert project.subjects("hydra/fix") == ["feat: unfinished: it", "A change"]
    assert git(project.repo, "rev-parse", "refs/hydra/shop-fix/work") == kept and "more" in files_at(
        project.repo, kept
    )


async def test_a_message_that_a_landing_cannot_find_is_asked_for(project):
    work = await project.open()
    (
        await work.commit({"new": ""}),
        hook(project.repo, "commit-msg", 'grep -q SHOP-1 "$1" && echo "Seen: yes" >>"$1"'),
    )
    with pytest.raises(HydraError, match="--message"):
        await work.land(squash=True)
    await work.land(squash=True, message="SHOP-1: it\n\n# A heading")
    assert git(project.repo, "log", "-1", "--format=%B") == "SHOP-1: it\n\n# A heading\nSeen: yes"


async def test_hooks_in_an_ignored_folder_run_and_are_not_work(project):
    write(
        project.repo,
        {".husky/_/.gitignore": "*", ".husky/_/pre-commit": "#!/bin/sh\n! git diff --cached | grep TODO"},
    )
    (
        (project.repo / ".husky/_/pre-commit").chmod(0o755),
        git(project.repo, "config", "core.hooksPath", ".husky/_"),
    )
    work = await project.open()
    with pytest.raises(CommitRefused, match="a TODO"):
        await work.commit({"new": "a TODO"})
    git(work.path, "clean", "-fdx")
    with pytest.raises(CommitRefused, match="a TODO"):
        await work.commit()
    await work.commit({"new": "done"})
    assert work.changed() == ["new"]


@needs("ssh-keygen", "openssh-client")
@pytest.mark.parametrize("setting", ["commit.gpgSign", "merge.verifySignatures"])
@pytest.mark.parametrize(("moved", "squash"), [(False, False), (True, False), (True, True)])
async def test_commits_are_signed_when_a_person_lands_them(project, setting, moved, squash):
    work, key = await project.open(), project.home / "key"
    before = commit(project.repo, {"theirs": ""}) if moved else "main@{1}"
    await trio.run_process(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key])
    write(project.home, {"signers": f"* {key.with_suffix('.pub').read_text()}"})
    settings = {
        "gpg.format": "ssh",
        "gpg.ssh.allowedSignersFile": project.home / "signers",
        "log.showSignature": "true",
    }
    for name, value in (settings | {setting: "true", "user.signingKey": project.home / "missing"}).items():
        git(project.repo, "config", name, value)
    await work.commit({"one": ""}), await work.commit({"two": ""})
    with pytest.raises(HydraError, match="signing failed"):
        await work.land(squash=squash)

    git(project.repo, "config", "user.signingKey", key)
    await work.land(squash=squash)

    signatures = git(project.repo, "log", "--no-show-signature", "--format=%G?", f"{before}..main").split()
    assert signatures == ["G"] * (1 if squash else 2 + moved)
    assert not (await work.land())[1] and (await work.release()).kept is None


async def test_a_job_that_a_post_merge_hook_leaves_is_neither_awaited_nor_ended(project):
    work, pid, go = await project.open(), project.folder / "pid", project.folder / "go"
    job = f"until test -e {go}; do sleep 0.02; done; echo Indexed.; echo >>{pid}"
    hook(project.repo, "post-merge", f"({job}) & echo $! >{pid}")
    try:
        await work.commit({"new": ""}), await work.land()
        assert alive(int(pid.read_text()))
    finally:
        go.touch()
    assert len(lines(pid, 2)) == 2


async def test_a_sparse_partial_clone_fetches_only_what_has_changed(project):
    origin = make_repository(project.folder / "origin")
    commit(origin, {f"far/{number}": str(number) for number in range(30)})
    git(origin, "config", "uploadpack.allowFilter", "true")
    git(project.folder, "clone", "--filter=blob:none", "--sparse", f"file://{origin}", "clone")
    project.repo = project.folder / "clone"
    work = await project.open()
    await work.commit({"README": "ours\n"}), commit(project.repo, {"theirs": ""})
    (
        await work.worktree.catch_up("main"),
        await work.commit(),
        await work.diff(),
        commit(project.repo, {"later": ""}),
    )

    await work.land(check="grep ours README")

    assert (await work.release()).kept is None and len(files_at(project.repo, "main")) == 34
    assert git(project.repo, "rev-list", "--objects", "--missing=print", "main").count("?") == 31


@pytest.mark.parametrize(
    "variables",
    [
        {"GIT_LITERAL_PATHSPECS": "1"},
        {"GIT_ICASE_PATHSPECS": "1"},
        {"GIT_GLOB_PATHSPECS": "1"},
        {"LANGUAGE": "de"},
    ],
)
async def test_no_habit_of_the_users_changes_an_answer(project, variables):
    project.env |= variables
    (
        commit(project.repo, {".gitignore": ".env\n", ".worktreeinclude": ".env\n"}),
        write(project.repo, {".env": ""}),
    )
    write(
        project.home,
        {".gitconfig": "[core]\nignoreStat=true\nautocrlf=input\nsafecrlf=true\n[color]\nui=always\n"},
    )
    work = await project.open()
    await work.commit({"README": "edited\r\n"}), await work.land(check="test -e .env")
    assert (project.repo / "README").read_text() == "edited\n"
    assert (
        await project.worktrees.join("r-1", "it", str(project.home), project.env, None)
        == "it works outside a git repository"
    )


async def test_nothing_lands_during_the_users_revert(project):
    work = await project.open()
    await work.commit({"new": ""})
    earlier, tip = commit(project.repo, {"README": "2"}), commit(project.repo, {"README": "3"})
    with pytest.raises(subprocess.CalledProcessError):
        git(project.repo, "revert", earlier)
    with pytest.raises(HydraError, match="a revert under way"):
        await work.land()
    assert git(project.repo, "rev-parse", "main") == tip


async def test_what_an_agent_took_in_and_the_user_then_amended_away_does_not_come_back(project):
    work = await project.open()
    await work.commit({"new": ""})
    commit(project.repo, {"secret": "", "kept": ""}), git(work.path, "rebase", "main"), await work.commit()
    git(project.repo, "rm", "secret"), git(project.repo, "commit", "--amend", "--no-edit")
    await work.land()
    assert git(project.repo, "log", "main", "--", "secret") == "" and (project.repo / "new").exists()


async def test_the_part_of_a_landing_that_was_reset_away_is_work_again(project):
    work = await project.open()
    await work.commit({"one": ""}), await work.commit({"two": ""}), await work.land()
    git(project.repo, "reset", "--hard", "HEAD^")
    assert (await work.release()).kept == "it has 1 unmerged commit" and "one" not in (await work.diff()).stat
    assert (await work.land())[1] and (project.repo / "two").exists()


async def test_commit_needs_no_identity_and_no_passphrase(project):
    git(project.repo, "config", "commit.gpgSign", "true")
    git(project.repo, "config", "gpg.program", "false")
    await project.committed({"new": ""})
    assert git(project.repo, "log", "-1", "--format=%an", "hydra/fix") == "Hydra"


async def test_agent_that_left_the_branch_still_has_its_work_on_it(project):
    work = await project.open()
    git(work.path, "switch", "--create", "its-own")
    commit(work.path, {"one": ""})
    await work.commit({"two": ""})
    assert {"one", "two"} < set(files_at(project.repo, "hydra/fix"))
