"""The manual names all of the public surface, and its links lead somewhere."""

import re
import subprocess

import pytest

import pkb
from pkb._tools import ROOT, bin_dir

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MANUAL = "".join(page.read_text() for page in PAGES)


def assert_named(names):
    assert names
    assert [name for name in names if not re.search(f"`{re.escape(name)}(?![\\w-])", MANUAL)] == []


def test_c_functions():
    header = (ROOT / "runtime/include/pkb/runtime.h").read_text()
    assert_named(re.findall(r"^PKB_API [^(]*?(\w+)\(", header, re.MULTILINE))


def test_python_names():
    assert_named([f"pkb.{name}" for name in pkb.__all__])


@pytest.mark.parametrize("tool", ["pkb-compile", "pkb-run"])
def test_flags(tool):
    usage = subprocess.check_output([bin_dir() / tool, "--help"], text=True)
    flags = set(re.findall(r"^  (--?[a-z-]+)", usage, re.MULTILINE))
    assert_named(flags - {"--help", "--help-list", "--version"})


def test_environment_variables():
    sources = [*(ROOT / "python/pkb").rglob("*.py"), *(ROOT / "runtime/src").glob("*.cpp")]
    names = set(re.findall(r'"(PKB_\w+)"', "".join(path.read_text() for path in sources)))
    assert_named(names - {"PKB_STORE_FILE"})  # From the benchmarks' launcher to its own ranks.


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"`[^`]*`", "", page.read_text())
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in list_anchors(target), f"{path}#{anchor}"
