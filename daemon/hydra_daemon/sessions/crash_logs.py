"""Keeps the evidence of an abnormal exit, apart from the logs that are rotated away."""

import json
import re
import shutil
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import msgspec

from hydra_daemon.model import Exit
from hydra_daemon.text import well_formed
from hydra_shell.files import SessionFiles, tail

CRASH_LOGS_KEPT = 20

_TAIL = 256 << 10
_FOLDER = re.compile(r"(\d{8}T[\d.]+Z)-rc\w+?-(.+)")
_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASS|CREDENTIAL|AUTH", re.IGNORECASE)


def redact(text: str, environment: Mapping[str, str], *, only_secrets: bool = False) -> str:
    """Writes `$NAME` for each value. Short values such as `1` stand in ordinary text, and are left."""
    for name, value in sorted(environment.items(), key=lambda item: -len(item[1])):
        secret = _SECRET_NAME.search(name)
        if len(value) >= (4 if secret else 8) and (secret or not only_secrets):
            text = text.replace(value, f"${name}").replace(json.dumps(value)[1:-1], f"${name}")
    return text


def log_tail(files: SessionFiles, life: int, kind: str, size: int) -> str:
    """The end of a life's log, also when most of that has just been rotated away."""
    newest = tail(files.of_life(life, kind), size)
    wanted = size // 2 - len(newest)
    return (tail(files.of_life(life, f"{kind}.1"), wanted) if wanted > 0 else "") + newest


def capture(
    root: Path,
    name: str,
    exit: Exit,
    files: SessionFiles,
    transcript: Path | None,
    call_site: Mapping[str, object],
    environment: Mapping[str, str],
) -> Path:
    code = "none" if exit.exit_code is None else exit.exit_code
    folder = root / f"{re.sub('[-:]', '', exit.ended_at)}-rc{code}-{name}"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    contents = {
        "screen.txt": log_tail(files, exit.life, "screen", _TAIL),
        "stderr.log": log_tail(files, exit.life, "stderr", _TAIL),
        "debug.log": log_tail(files, exit.life, "debug", _TAIL),
        "transcript.jsonl": tail(transcript, _TAIL) if transcript else "",
        "call-site.json": json.dumps({"v": 1, **call_site}, indent=2),
        "exit.json": json.dumps({"v": 1, **msgspec.to_builtins(exit)}, indent=2),
    }
    for file, text in contents.items():
        (folder / file).write_bytes(well_formed(redact(text, environment)).encode())
    return folder


def prune(root: Path) -> None:
    """The session with the most gives up its oldest, so that one in a crash loop pushes out only its own."""
    owners = {
        folder: match[2] for folder in sorted(root.iterdir()) if (match := _FOLDER.fullmatch(folder.name))
    }
    while len(owners) > CRASH_LOGS_KEPT:
        counts = Counter(owners.values())
        oldest = max(owners, key=lambda folder: counts[owners[folder]])
        shutil.rmtree(oldest, ignore_errors=True)
        del owners[oldest]
