"""Runs the ```python blocks of each page, in order and in one namespace, and checks the pages' links."""

import re
import sys
import types
from pathlib import Path

import matplotlib
import pytest
from matplotlib import pyplot as plt

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@every_page
def test_code_blocks_run(page, tmp_path, monkeypatch):
    text, module = page.read_text("utf-8"), types.ModuleType("page")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "page", module)  # so that the classes of a page can be pickled
    matplotlib.use("Agg")
    try:
        for block in re.finditer(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
            padding = "\n" * text.count("\n", 0, block.start(1))  # tracebacks then show the page's lines
            exec(compile(padding + block[1], str(page), "exec", dont_inherit=True), vars(module))
    finally:
        plt.close("all")


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@every_page
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    links = re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)", prose)
    assert [target for target, _ in links if not (page.parent / target).exists()] == []
    assert [
        link for link in links if link[1] and link[1] not in anchors(page.parent / (link[0] or page.name))
    ] == []
