"""Turns a call of a PyTorch function into a functional graph, and code that repeats the call.

1. `state` finds every tensor, number and flag that the function can reach, and guards it.
2. `tracer` runs the function on stand-ins for those, and records its ATen ops.
3. `results` works out how to rebuild what it returned and what it did to its state.
4. `functional` replays the ops without their mutations, on operands that `layouts` chooses.
5. `assembly` merges the graphs, if those steps were taken for each `path` through some branches.
6. `gradients` splits off the backward graph, if the caller may want gradients.
"""

from pkb._capture.capture import Capture, capture
from pkb._capture.inputs import History

__all__ = ["Capture", "History", "capture"]
