"""Every example in the manual runs and prints what its page shows. ``pages.py`` has the conventions."""

import re
import subprocess
import sys

import pytest

from tests.project.pages import FENCE, blocks, run_page
from tests.support import ROOT, need

OUTSIDE = sorted(ROOT.glob("*.md"))
PAGES = [*OUTSIDE, *sorted((ROOT / "docs").rglob("*.md"))]


def name(page):
    return page.relative_to(ROOT).as_posix().removeprefix("docs/")


@pytest.mark.parametrize("page", [page for page in PAGES if any(blocks(page))], ids=name)
def test_the_examples_of_a_page_run_in_order(page, tmp_path):
    run_page(page, tmp_path)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("```python\n1 / 0\n```", "ZeroDivisionError"),
        ("```python\nprint(0.51)\n```\n```text\n0.5\n```", "but prints:\n *0.51"),
        ("```sh\nfalse && true\ntrue\n```", "line 1 failed"),
        ("```sh\ntrue\n```\n```sh\nfalse | cat\n```", "line 4 failed"),
        ("```text\n0.5\n```", "output of nothing"),
        ("```bash\ntrue\n```", "nothing runs"),
    ],
)
def test_a_wrong_example_fails(text, complaint, tmp_path):
    (tmp_path / "page.md").write_text(text)
    with pytest.raises(AssertionError, match=complaint):
        run_page(tmp_path / "page.md", tmp_path)


@pytest.mark.parametrize("page", OUTSIDE, ids=name)
def test_links_into_the_manual_lead_to_files_and_headings(page):
    """MkDocs checks the links inside it."""
    prose = FENCE.sub("", page.read_text("utf-8"))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def test_the_main_job_agrees_with_scikit_learn(tmp_path):
    need("sklearn")
    command = [sys.executable, ROOT / "examples" / "train_digits.py"]
    ours, theirs = re.findall(r"AP: +(\S+)", subprocess.check_output(command, cwd=tmp_path, text=True))
    assert ours == theirs and float(ours) > 0.8
