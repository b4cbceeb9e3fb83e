"""Every Python block of the README and the manual runs."""

import re
from pathlib import Path

import pytest
from oracle import python

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PYTHON = re.compile(r"^```python\n(.*?)^```$", re.M | re.S)
OTHER = re.compile(r"^ *```(sh|text)\n.*?^ *```$", re.M | re.S)
BLOCKS = [
    pytest.param(block, id=f"{page.stem}-{number}")
    for page in PAGES
    for number, block in enumerate(PYTHON.findall(page.read_text("utf-8")))
]


@pytest.mark.parametrize("block", BLOCKS)
def test_a_block_runs(block, tmp_path):
    if "dask" in block:
        pytest.importorskip("distributed")
    (tmp_path / "block.py").write_text(block, "utf-8")
    assert python([tmp_path / "block.py"]).stderr == ""


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_block_is_run_or_says_that_it_is_no_python(page):
    rest = OTHER.sub("", PYTHON.sub("", page.read_text("utf-8")))
    assert re.findall(r"(?:```|~~~).*", rest) == [], "Fence it as python, sh or text."


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text("utf-8"), flags=re.S)
    targets = re.findall(r"\]\(([^)#:]+)[)#]", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
