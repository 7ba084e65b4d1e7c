"""Reads the figures in the manual's tables."""

import re

from pkb._tools import ROOT

DOCS = ROOT / "docs"


def read_table(heading: str, number: int = 0, page: str = "performance.md") -> list[list[str]]:
    """Returns the rows of a table under a heading. An empty first cell repeats the one above."""
    section = (DOCS / page).read_text().split(f"## {heading}\n")[1].split("\n## ")[0]
    rows: list[list[str]] = []
    for line in re.findall(r"(?:^\|.*\n)+", section, re.MULTILINE)[number].splitlines()[2:]:
        first, *rest = (cell.strip() for cell in line.split("|")[1:-1])
        rows.append([first or rows[-1][0], *rest])
    return rows
