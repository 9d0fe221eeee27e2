"""A git repository for a test."""

import subprocess

_ENVIRONMENT = {
    "PATH": "/usr/bin:/bin:/usr/local/bin",
    "GIT_CONFIG_NOSYSTEM": "1",
    **{f"GIT_{who}_NAME": "Tester" for who in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{who}_EMAIL": "tester@example.invalid" for who in ("AUTHOR", "COMMITTER")},
}


def git(directory, *arguments):
    command = ["git", "-C", directory, *arguments]
    return subprocess.run(
        command, env=_ENVIRONMENT, check=True, capture_output=True, text=True
    ).stdout.strip()


def write(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def commit(directory, files):
    write(directory, files)
    git(directory, "add", "--force", *files)
    git(directory, "commit", "--message", "A change")
    return git(directory, "rev-parse", "HEAD")


def make_repository(directory):
    directory.mkdir(parents=True, exist_ok=True)
    git(directory, "init", "--initial-branch=main")
    commit(directory, {"README": "first\n", "src/app.py": "pass\n"})
    return directory


def branches(directory):
    return git(directory, "branch", "--format=%(refname:short)").split()
