"""Reads the manual's pages, so that tests can run what they show."""

import re
import shlex
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[2]
MANUAL_PAGES = [
    "README.md",
    "CHANGELOG.md",
    "datasets/README.md",
    *sorted(str(path.relative_to(REPOSITORY_ROOT)) for path in REPOSITORY_ROOT.glob("docs/**/*.md")),
]


def read_page(page):
    """`page` is a path relative to the repository root."""
    return (REPOSITORY_ROOT / page).read_text(encoding="utf-8")


def read_code_blocks(page, language):
    """The contents of the page's fenced code blocks in that language."""
    return re.findall(rf"```{language}\n(.*?)```", read_page(page), re.DOTALL)


def read_commands(page):
    """The arguments of each command in the page's `sh` blocks."""
    lines = "".join(read_code_blocks(page, "sh")).splitlines()
    return [shlex.split(line, comments=True) for line in lines]
