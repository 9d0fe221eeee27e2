"""Every link in the repository's Markdown, and every page that another file names, leads somewhere."""

import re

import pytest

from docs.pages import ROOT, anchors, links, markdown_files, repository_files


def fault_of(link, folder, page=None):
    name, _, anchor = link.partition("#")
    target = folder / name if name else page
    if not target.exists():
        return "there is no such file"
    if anchor and anchor not in anchors(target):
        return "there is no such heading"
    return None


def local_links(page):
    return [link for link in links(page) if not re.match(r"https?://", link)]


@pytest.mark.parametrize("page", markdown_files(), ids=lambda page: str(page.relative_to(ROOT)))
def test_each_link_leads_to_a_file_and_a_heading(page):
    assert {link: fault for link in local_links(page) if (fault := fault_of(link, page.parent, page))} == {}


def test_each_page_that_a_file_names_exists():
    named = {
        (str(path.relative_to(ROOT)), link)
        for path in repository_files()
        for link in re.findall(r"(?<![\w/])docs/[\w/-]+\.md(?:#[\w-]+)?", path.read_text(errors="replace"))
    }
    assert named and {each for each in named if fault_of(each[1], ROOT)} == set()


def test_each_page_can_be_reached_from_the_readme():
    reached, waiting = set(), [ROOT / "README.md"]
    while waiting:
        if (page := waiting.pop()) not in reached and page.suffix == ".md" and page.exists():
            reached.add(page)
            waiting += [(page.parent / link.partition("#")[0]).resolve() for link in local_links(page)]
    assert set((ROOT / "docs").rglob("*.md")) - reached == set()


def test_a_broken_link_is_found_and_code_is_not_taken_for_a_link_or_a_heading(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# The `hydra` daemon's log\n[a](#the-hydra-daemons-log) [b](#comment) ![c](gone.png) `[d](e)`\n"
        "```sh\n# comment\n[f](g)\n```\n"
    )
    faults = [fault_of(link, tmp_path, page) for link in links(page)]
    assert faults == [None, "there is no such heading", "there is no such file"]
