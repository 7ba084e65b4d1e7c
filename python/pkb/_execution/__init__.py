"""Takes a module's text to results: on a GPU through the runtime, on a CPU in the simulator."""

from pkb._execution.cuda import check
from pkb._execution.executable import Executable
from pkb._execution.loading import load, precompile
from pkb._execution.numbers import Numbers
from pkb._execution.team import Disagreement, Team
from pkb._execution.waiting import busy

__all__ = ["Disagreement", "Executable", "Numbers", "Team", "busy", "check", "load", "precompile"]
