"""Writes those parts of docs/reference that the code can give. Run it with `make manual`.

In a page, each such part stands between `<!-- make manual: NAME -->` and `<!-- end -->`.
"""

import re

from api import operation_tables
from docs import generated
from docs.pages import ROOT

PARTS = {
    "commands": generated.commands,
    "settings": generated.settings,
    "protocols": generated.protocols,
    "operations": lambda: generated.table(operation_tables.operations()),
    "shared params": lambda: generated.table(operation_tables.shared_params()),
    "tools": lambda: generated.table(operation_tables.tools()),
}
PAGES = sorted((ROOT / "docs/reference").glob("*.md"))
PART = re.compile(r"(<!-- make manual: ([\w ]+) -->\n).*?(<!-- end -->\n)", re.DOTALL)


def brought_up_to_date(text):
    return PART.sub(lambda found: f"{found[1]}\n{PARTS[found[2]]().strip()}\n\n{found[3]}", text)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(brought_up_to_date(page.read_text()))
