"""A program of an earlier version. The file in test/compatibility may not change."""

import runpy

from pkb._tools import ROOT

from . import harness


def run_program():
    runpy.run_path(str(ROOT / "test/compatibility/program.py"))["main"](harness.device())


def test_python_program(ranks):
    ranks(2).run(run_program)
