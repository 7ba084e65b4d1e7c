"""Kernels for test_triton.py. Triton decides on import whether it interprets them."""

import triton
import triton.language as tl


@triton.jit
def scale_rows(source, target, source_step, target_step, factor, width, BLOCK: tl.constexpr = 16):
    row, columns = tl.program_id(0), tl.arange(0, BLOCK)
    values = tl.load(source + row * source_step + columns, mask=columns < width)
    tl.store(target + row * target_step + columns, values * factor, mask=columns < width)


@triton.jit
def _bump(places, mask):
    tl.store(places, tl.load(places, mask=mask) + 1, mask=mask)


@triton.autotune(
    [triton.Config({"BLOCK": size}) for size in (4, 8)],
    key=["count"],
    restore_value=["counters"],
    do_bench=lambda run, quantiles: [1.0] * len(quantiles),
)
@triton.jit
def bump(counters, count, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    places = counters + offsets
    _bump(places, offsets < count)


@triton.jit
def clear_at(addresses):
    tl.store(tl.load(addresses).to(tl.pointer_type(tl.float32)), 0.0)
