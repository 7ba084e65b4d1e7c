"""Rolls up the loops in a first trace that carry a state from step to step.

    for t in range(n):
        h = decay[t] * h + k[t][:, None] * v[t]         one op, in whose body all is scalar
        y[t] = q[t] @ h

A loop qualifies if its steps have only pointwise ops, and sums over the same axes. Then each place
on the other axes is a recurrence of its own, which a warp can keep in its registers.
"""

from pkb._capture.recurrences.rolling import Recurrence, find_recurrences

__all__ = ["Recurrence", "find_recurrences"]
