"""Every Python block of the manual runs: a page's blocks in order, in one process and in an empty folder."""

import re
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
LINK = re.compile(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)")
CODE = re.compile(r"```.*?```|`[^`]*`", re.DOTALL)


def script_of(text):
    """A page with all but its Python blanked, so that a traceback gives the page's own line numbers."""
    script = ""
    for block in BLOCK.finditer(text):
        script += "\n" * (text.count("\n", 0, block.start(2)) - script.count("\n")) + textwrap.dedent(block[2])
    return script


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def test_blocks_keep_their_line_numbers():
    page = "# Title\n```python\na = 1\n```\n```text\nno\n```\n- item\n  ```python\n  b = a\n  ```\n"
    assert script_of(page).splitlines() == ["", "", "a = 1", "", "", "", "", "", "", "b = a"]


@pytest.mark.parametrize("page", [page for page in PAGES if script_of(page.read_text("utf-8"))], ids=name_of)
def test_python_blocks_run(page, python):
    process = python.start(script_of(page.read_text("utf-8")), MPLBACKEND="agg")
    _, complaints = process.communicate(timeout=600)  # progress bars write to standard error
    assert process.returncode == 0, complaints


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_to_files_and_headings(page):
    for name, anchor in LINK.findall(CODE.sub("", page.read_text("utf-8"))):
        target = page.parent / name if name else page
        assert target.exists(), name
        headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], name
