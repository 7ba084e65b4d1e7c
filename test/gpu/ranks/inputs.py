"""Scenarios of awkward inputs: where they lie, and what they hold."""

import functools
import math

import pytest
import torch

from pkb import _graphs
from pkb._ranks import barrier
from pkb._runtime import Error


def bits(tensor):
    return tensor.view({2: torch.int16, 4: torch.int32}[tensor.itemsize])


def shifted(tensor):
    """Returns a copy that starts one element into its storage."""
    return tensor.new_empty(tensor.numel() + 1)[1:].view(tensor.shape).copy_(tensor)


def misaligned(world):
    """After an aligned call, one on misaligned arguments and results gives the same bits."""
    graphs = [_graphs.gemm_ar(world.size, 4, 72, 1024 * world.size)]
    for width in 1024, 111, 3584:
        graphs.append(_graphs.norm("layer_norm", 4, width))
        graphs.append(_graphs.norm_backward("rms_norm", 4, width, "f32"))
        graphs.append(_graphs.collective("all_gather", world.size, (4, width)))
    for graph in graphs:
        graph.world = world.size
    wrong = []
    for index, artifact in enumerate(world.start(graphs)):
        program, device = world.load(artifact), world.group.device
        arguments = [torch.randn(t.shape, dtype=t.dtype, device=device) for t in program.arguments]
        aligned = program(arguments)
        results = [shifted(torch.full_like(result, math.nan)) for result in aligned]
        program([shifted(argument) for argument in arguments], results)
        world.group.check()
        if not all(map(torch.equal, results, aligned)):
            wrong.append(f"{index}, {graphs[index].name}")
    assert not wrong, wrong


def draw_special(tensor, world):
    """Returns what each rank holds. Any mix of the values meets somewhere, even all the same."""
    limits = torch.finfo(tensor.dtype)
    subnormals = [-limits.smallest_normal * limits.eps, -limits.smallest_normal / 2]
    numbers = [-0.0, 0.0, *subnormals, 1.0, math.inf, -math.inf, math.nan, math.nan]
    values = torch.tensor(numbers, dtype=tensor.dtype)
    bits(values)[-1] = -1  # A NaN with a sign and a payload.
    generator = torch.Generator().manual_seed(0)
    choices = torch.randint(len(values), (world.size, *tensor.shape), generator=generator)
    return bits(values)[choices].view(tensor.dtype).to(world.group.device)


def special_values(world):
    """No value is taken for a flag or flushed to zero, in one exchange or in two."""
    graphs = [
        _graphs.collective(kind, world.size, (size,), dtype)
        for kind in ("all_reduce", "all_gather")
        for size in (8192, 1 << 20)
        for dtype in ("bf16", "f32")
    ]
    wrong = []
    for graph, artifact in zip(graphs, world.start(graphs), strict=True):
        program = world.load(artifact)
        parts = draw_special(program.arguments[0], world)
        [y] = program([parts[world.rank]])
        world.group.check()
        if graph.name == "all_gather":
            right = bits(y) == bits(parts.flatten())
        else:
            total = functools.reduce(torch.add, parts.float()).to(y.dtype)
            right = (bits(y) == bits(total)) | (y.isnan() & total.isnan())
        if not right.all():
            wrong.append(f"{graph.name} of {y.dtype} {y.shape}: {int((~right).sum())} values")
    assert not wrong, wrong


def call_with_bad_index(world, op, bad):
    """Good indices work. Then one bad one, on the last rank, fails the call on every rank."""
    g = _graphs.Graph(op, world.size)
    x, indices = g.argument((100, 64), "f32"), g.argument((100, 64), "i64")
    g.result(g.all_reduce(g.take(x, indices) if op == "take" else g.put(x, x, indices)))
    [artifact] = world.start([g])
    program = world.load(artifact)

    rows = torch.arange(100, device=world.group.device)[:, None].repeat(1, 64)
    table, backwards = rows.float(), rows.flip(0)
    [y] = program([table, backwards])
    world.group.check()
    assert torch.equal(y, world.size * table.flip(0))

    barrier()  # An abort must not reach a rank that is still checking the good call.
    if world.rank == world.size - 1:
        backwards[57, 13] = bad
    with pytest.raises(Error, match="index"):
        program([table, backwards])
        world.group.check()
    torch.cuda.synchronize()  # An access out of bounds would have broken the context.


def bad_take(world):
    call_with_bad_index(world, "take", 1 << 40)


def bad_put(world):
    call_with_bad_index(world, "put", -1)
