"""A loop that was rolled up, as one op whose step is already written."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pkb._lowering.call import Call
from pkb._lowering.dtypes import element_type
from pkb._lowering.registry import rule
from pkb._lowering.terms import Term

_library = torch.library.Library("pkb_loops", "DEF")
_library.define(
    "recur(Tensor[] states, Tensor[] inputs, int[] domain, int[] widths, str[] types,"
    " str step, bool reverse) -> Tensor[]"
)

recur = torch.ops.pkb_loops.recur.default
"""As `pkb.recurrence`. Each output has one of `types`, and one of `widths` on its last axis."""


def _find_results(
    states: Sequence[Tensor],
    inputs: Sequence[Tensor],
    domain: Sequence[int],
    widths: Sequence[int],
    types: Sequence[str],
    *_: object,
) -> list[Tensor]:
    outputs = (
        states[0].new_empty(*domain[:-1], width, dtype=getattr(torch, name.removeprefix("torch.")))
        for width, name in zip(widths, types, strict=True)
    )
    return [*(x.new_empty(x.shape) for x in states), *outputs]


torch.library.register_fake(recur, _find_results, lib=_library)


@rule(recur)
def _recur(
    call: Call,
    states: Sequence[Term],
    inputs: Sequence[Term],
    domain: Sequence[int],
    widths: Sequence[int],
    types: Sequence[str],
    step: str,
    reverse: bool,
) -> list[Term]:
    traced = [x for x in call.results if x is not None]
    outputs = [(tuple(x.shape), element_type(x.dtype)) for x in traced[len(states) :]]
    operands = [x.value for x in states], [x.value for x in inputs]
    values = call.g.recurrence(domain, *operands, outputs, step, reverse)
    return [Term(call.g, value, x.dtype) for value, x in zip(values, traced, strict=True)]
