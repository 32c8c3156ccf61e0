"""The manual says what the code does."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from helpers import run

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_references_are_current():
    result = subprocess.run([sys.executable, ROOT / "scripts/references.py", "--check"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_help_fits_a_screen_and_has_a_long_form():
    short, long = (run("train", flag).stdout for flag in ("--help", "--help-all"))
    assert len(short.splitlines()) <= 36
    assert all(words in short for words in ("--data", "--time", "Examples"))
    assert all(
        words in long and words not in short for words in ("--dist-url", "--fold ", "warmup=0.05", "hidden=routed")
    )
    assert "published" not in long
