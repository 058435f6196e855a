"""The manual's links resolve, and its lists of codes and states are complete."""

import re

import pytest

from robot_rl.robot.faults import FaultCode
from robot_rl.robot.ipc.messages import SafetyState
from tests.support.manual import MANUAL_PAGES, REPOSITORY_ROOT, read_page


def read_anchors(path):
    """The anchors that GitHub derives from a page's headings."""
    headings = re.findall(r"(?m)^#+ (.*)", read_page(path))
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", MANUAL_PAGES)
def test_links_resolve_to_files_and_headings(page):
    path = REPOSITORY_ROOT / page
    for file_name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", read_page(page)):
        target = path.parent / file_name if file_name else path
        assert target.exists()
        if anchor:
            assert anchor in read_anchors(target), file_name


def test_readme_links_to_every_page():
    readme = read_page("README.md")
    assert [page for page in MANUAL_PAGES if page != "README.md" and f"]({page})" not in readme] == []


@pytest.mark.parametrize(
    ("page", "enum"), [("docs/troubleshooting.md", FaultCode), ("docs/concepts/safety.md", SafetyState)]
)
def test_page_has_a_table_row_for_every_enum_member(page, enum):
    text = read_page(page)
    assert [member for member in enum if f"\n| `{member.value}` |" not in text] == []
