"""Keeps the evidence of an abnormal exit in a folder of its own, apart from the rotated logs."""

import json
import re
import shutil
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import msgspec

from hydra_daemon.base.redaction import redact
from hydra_daemon.base.text import well_formed
from hydra_daemon.model import Exit
from hydra_shell.files import SessionFiles, tail

CRASH_LOGS_KEPT = 20

_TAIL = 256 << 10
_FOLDER = re.compile(r"(\d{8}T[\d.]+Z)-rc\w+?-(.+)")


def capture(
    root: Path,
    name: str,
    exit: Exit,
    files: SessionFiles,
    transcript: Path | None,
    call_site: Mapping[str, object],
    environment: Mapping[str, str],
) -> Path:
    """Writes the crash log of one exit below `root`, with secrets redacted, and returns its folder."""
    code = "none" if exit.exit_code is None else exit.exit_code
    folder = root / f"{re.sub('[-:]', '', exit.ended_at)}-rc{code}-{name}"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    contents = {
        "screen.txt": tail(files.of_life(exit.life, "screen"), _TAIL),
        "stderr.log": tail(files.of_life(exit.life, "stderr"), _TAIL),
        "debug.log": tail(files.of_life(exit.life, "debug"), _TAIL),
        "transcript.jsonl": tail(transcript, _TAIL) if transcript else "",
        "call-site.json": json.dumps({"v": 1, **call_site}, indent=2),
        "exit.json": json.dumps({"v": 1, **msgspec.to_builtins(exit)}, indent=2),
    }
    for file, text in contents.items():
        (folder / file).write_bytes(well_formed(redact(text, environment)).encode())
    return folder


def prune(root: Path) -> None:
    """Removes crash logs until no more than CRASH_LOGS_KEPT are left.

    The session with the most loses its oldest first, so that a session in a crash loop pushes out only its
    own.
    """
    owners = {
        folder: match[2] for folder in sorted(root.iterdir()) if (match := _FOLDER.fullmatch(folder.name))
    }
    while len(owners) > CRASH_LOGS_KEPT:
        counts = Counter(owners.values())
        # Among equals `max` takes the first, and the folders are sorted by time.
        oldest = max(owners, key=lambda folder: counts[owners[folder]])
        shutil.rmtree(oldest, ignore_errors=True)
        del owners[oldest]
