"""Traces code whose lengths depend on data, with no read by the host.

An integer that the code reads from a tensor becomes a `Count`, which stays on the device. A tensor
of such a length is *padded*: it has a static capacity, and its elements from the count on are
arbitrary. Two modes turn what the code does with them into static ops: `calls` where it is
written, and `ops` below autograd. What they do not know, they refuse.
"""

from pkb._capture.counted.calls import Calls, counting
from pkb._capture.counted.counts import Count

__all__ = ["Calls", "Count", "counting"]
