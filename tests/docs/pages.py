"""Reads the repository's Markdown: its headings, links and blocks of code."""

import re
import subprocess
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from support.repository import ENVIRONMENT

ROOT = Path(__file__).parents[2]
GUIDES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

_FENCE = r"^ *```(?P<language>\w*)\n(?P<code>(?s:.*?))^ *```$"
_HEADING_OR_FENCE = re.compile(rf"^#+ (?P<heading>.*)$|{_FENCE}", re.MULTILINE)
_CODE_SPAN = re.compile(r"(`+)(.+?)\1", re.DOTALL)


@dataclass(frozen=True)
class Block:
    page: Path
    section: str
    """The anchor of the heading above it."""
    line: int
    language: str
    code: str

    def __str__(self):
        return f"{self.page.relative_to(ROOT)}:{self.line}"


def repository_files():
    command = [
        "git",
        "-c",
        "safe.directory=*",
        "ls-files",
        "-z",
        "--cached",
        "--others",
        "--exclude-standard",
    ]
    names = subprocess.check_output(command, cwd=ROOT, env=ENVIRONMENT, text=True).split("\0")
    return sorted({ROOT / name for name in names if (ROOT / name).is_file()})


def markdown_files():
    return [path for path in repository_files() if path.suffix == ".md"]


def anchor_of(heading):
    """Returns the anchor that GitHub gives a heading."""
    return re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")


def anchors(page):
    headings = (each["heading"] for each in _HEADING_OR_FENCE.finditer(page.read_text()))
    counts = Counter(anchor_of(heading) for heading in headings if heading)
    return {f"{anchor}-{n}" if n else anchor for anchor, count in counts.items() for n in range(count)}


def blocks(page):
    text, section, found = page.read_text(), "", []
    for each in _HEADING_OR_FENCE.finditer(text):
        if each["heading"]:
            section = anchor_of(each["heading"])
        else:
            line = text.count("\n", 0, each.start()) + 1
            found.append(Block(page, section, line, each["language"], each["code"]))
    return found


def printed(page, words):
    """Returns the code of the one block in that page of docs/ which holds these words."""
    [code] = [block.code for block in blocks(ROOT / "docs" / page) if words in block.code]
    return code


def prose(page):
    return re.sub(_FENCE, "", page.read_text(), flags=re.MULTILINE)


def code_spans(page):
    return [" ".join(code.split()) for _, code in _CODE_SPAN.findall(prose(page))]


def links(page):
    text = _CODE_SPAN.sub("code", prose(page))
    return re.findall(r"\]\(([^)\s]+)", text) + re.findall(r"^\[[^]]+\]: +(\S+)", text, re.MULTILINE)
