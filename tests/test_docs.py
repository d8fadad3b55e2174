"""The manual's examples run, and its links lead somewhere."""

import re
import sys
from pathlib import Path

import pytest

from layer_tests.results import known_failures

ROOT = Path(__file__).parents[1]
README, INDEX = ROOT / "README.md", ROOT / "docs" / "README.md"
PAGES = [README, *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(language):
    for page in PAGES:
        found = re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
        for number, text in enumerate(found):
            marks = [pytest.mark.gpu] if "custom_ops" in text else []
            # What imports nothing is a signature or a fragment.
            if language != "python" or re.search(r"^(import|from) ", text, re.MULTILINE):
                yield pytest.param(text, id=f"{page.stem}-{number}", marks=marks)


@pytest.mark.parametrize("text", list(blocks("python")))
def test_python_example(text, pytester):
    path = pytester.makepyfile(test_example=text)
    command = ["-m", "pytest"] if "def test_" in text else []
    assert pytester.run(sys.executable, *command, path).ret == 0


@pytest.mark.parametrize("text", list(blocks("toml")))
def test_known_failures_example(text, tmp_path):
    (tmp_path / "example.toml").write_text(text, encoding="utf-8")
    assert known_failures.load(tmp_path / "example.toml")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#\s]*)#?([^)\s]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def unlisted(pages, index):
    text = index.read_text(encoding="utf-8")
    return [page.name for page in pages if f"({page.relative_to(index.parent).as_posix()})" not in text]


def test_the_index_lists_every_page():
    assert unlisted(set(PAGES) - {README, INDEX}, INDEX) == []


def test_the_readme_lists_the_index_and_every_guide():
    assert unlisted(set(INDEX.parent.glob("*.md")) - {INDEX.parent / "architecture.md"}, README) == []
