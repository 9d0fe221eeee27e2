"""Keeps the evidence of an abnormal exit, apart from the logs that are rotated away."""

import json
import re
import shutil
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import msgspec

from hydra_daemon.base.text import well_formed
from hydra_daemon.model import Exit
from hydra_shell.files import SessionFiles, tail

CRASH_LOGS_KEPT = 20

_TAIL = 256 << 10
_FOLDER = re.compile(r"(\d{8}T[\d.]+Z)-rc\w+?-(.+)")
_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASS|CREDENTIAL|AUTH|DSN|WEBHOOK", re.IGNORECASE)
_URL_WITH_PASSWORD = re.compile(r"://[^/\s:]*:[^/\s@]+@")
_PLAIN_SETTING = re.compile(r"true|false|null|none|auto|\d{1,5}", re.IGNORECASE)


def redact(text: str, environment: Mapping[str, str], *, only_secrets: bool = False) -> str:
    """Writes `$NAME` for each value. Short values such as `1` stand in ordinary text, and are left."""
    names: dict[str, str] = {}
    for name, value in environment.items():
        named_as_secret = _SECRET_NAME.search(name) and not _PLAIN_SETTING.fullmatch(value)
        secret = named_as_secret or _URL_WITH_PASSWORD.search(value)
        if secret or not only_secrets:
            forms = (value, json.dumps(value)[1:-1], json.dumps(value, ensure_ascii=False)[1:-1])
            if len(value) >= (4 if secret else 8):
                names.update({form: name for form in forms if form in text})
            names.update({line: name for line in value.splitlines() if len(line) >= 16 and line in text})
    if not names:
        return text
    longest_first = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    return re.sub(longest_first, lambda found: f"${names[found[0]]}", text)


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
    """The session with the most gives up its oldest, so that one in a crash loop pushes out only its own."""
    owners = {
        folder: match[2] for folder in sorted(root.iterdir()) if (match := _FOLDER.fullmatch(folder.name))
    }
    while len(owners) > CRASH_LOGS_KEPT:
        counts = Counter(owners.values())
        oldest = max(owners, key=lambda folder: counts[owners[folder]])
        shutil.rmtree(oldest, ignore_errors=True)
        del owners[oldest]
