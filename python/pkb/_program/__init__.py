"""Turns the graphs that the ranks of a team have captured into programs that fit each other."""

from pkb._program.build import build
from pkb._program.folding import settle
from pkb._program.program import Program, WrongGuess

__all__ = ["Program", "WrongGuess", "build", "settle"]
