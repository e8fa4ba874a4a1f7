"""The API reference says what the docstrings say."""

import runpy
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def test_the_api_reference_is_current():
    page = runpy.run_path(str(DOCS / "generate_api.py"))["page"]()
    assert (DOCS / "api.md").read_text("utf-8").splitlines() == page.splitlines(), "run python docs/generate_api.py"
