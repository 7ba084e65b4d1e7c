"""Layer, RMS, group and batch norms."""

import operator
from collections.abc import Sequence

import torch
from torch import fx

from pkb._errors import Unsupported
from pkb._lowering.call import Call
from pkb._lowering.registry import aten, rule
from pkb._lowering.terms import Term


def _row_axes(x: Term, row: Sequence[int]) -> range:
    return range(x.ndim - len(row), x.ndim)


def _inverse_rms(x: Term, axes: Sequence[int], epsilon: float) -> Term:
    """Has the steps of a graph's norms, so that the compiler can share them."""
    return 1 / ((x * x).sum(axes) * (1 / max(x.count(axes), 1)) + epsilon).apply("sqrt")


def _affine(x: Term, weight: Term | None, bias: Term | None) -> Term:
    x = x * weight.to(x.dtype) if weight else x
    return x + bias.to(x.dtype) if bias else x


def _fits_norm_op(epsilon: float, x: Term, *vectors: Term | None) -> bool:
    """A graph's norms have operands of one type, and an f32 epsilon that is not negative."""
    narrow = x.dtype in (torch.float32, torch.bfloat16, torch.float16)
    return (
        narrow
        and 0 <= epsilon <= 1
        and all(vector.dtype == x.dtype for vector in vectors if vector)
    )


@rule(aten.native_layer_norm.default)
def _layer_norm(
    call: Call, x: Term, row: Sequence[int], weight: Term | None, bias: Term | None, epsilon: float
) -> list[Term]:
    wide, axes = x.widened(), _row_axes(x, row)
    mean = wide.mean(axes)
    centred = wide - mean
    scale = _inverse_rms(centred, axes, epsilon)
    if not _fits_norm_op(epsilon, x, weight, bias):
        return [_affine(centred * scale, weight, bias), mean, scale]
    vectors = [vector.value if vector else None for vector in (weight, bias)]
    y = x.g.norm("layer_norm", x.value, vectors[0], vectors[1], epsilon, len(row))
    return [x.like(y), mean, scale]


@rule(aten._fused_rms_norm.default)
def _rms_norm(
    call: Call, x: Term, row: Sequence[int], weight: Term | None, epsilon: float | None
) -> list[Term]:
    wide = x.widened()
    epsilon = torch.finfo(wide.dtype).eps if epsilon is None else epsilon
    scale = _inverse_rms(wide, _row_axes(x, row), epsilon)
    if not _fits_norm_op(epsilon, x, weight):
        return [_affine(wide * scale, weight, None), scale]
    y = x.g.norm("rms_norm", x.value, weight.value if weight else None, None, epsilon, len(row))
    return [x.like(y), scale]


def _epsilon_of(forward: object, x: fx.Node, scale: fx.Node) -> float | None:
    """Finds what a graph's backward op needs in place of the statistics, if the graph has it."""
    x, scale = _unaliased(x), _unaliased(scale)
    norm = scale.args[0] if scale.target is operator.getitem else scale
    if norm.target is not forward or _unaliased(norm.args[0]) is not x:
        return None
    return norm.args[-1] if isinstance(norm.args[-1], float) else None


def _unaliased(node: fx.Node) -> fx.Node:
    is_alias = node.target in (aten.alias.default, aten.detach.default)
    return _unaliased(node.args[0]) if is_alias else node


def _norm_backward(
    epsilon: float | None,
    dy: Term,
    x: Term,
    row: Sequence[int],
    mean: Term | None,
    scale: Term,
    weight: Term | None,
) -> list[Term]:
    """The gradients of the input and the weight, and with a `mean` that of the bias."""
    if epsilon is not None and _fits_norm_op(epsilon, x, dy, weight):
        kind = "layer_norm" if mean else "rms_norm"
        vector = weight.value if weight else None
        gradients = x.g.norm_backward(kind, dy.value, x.value, vector, epsilon, len(row))
        return [x.like(gradient) for gradient in gradients]
    x, axes, rows = x.widened(), _row_axes(x, row), range(x.ndim - len(row))
    column = [*x.shape[: len(rows)], *[1] * len(row)]
    dy, scale = dy.to(x.dtype), scale.to(x.dtype).reshape(column)
    normal = (x - mean.to(x.dtype).reshape(column) if mean else x) * scale
    weighted = _affine(dy, weight, None)
    centred = weighted - weighted.mean(axes) if mean else weighted
    dx = (centred - normal * (weighted * normal).mean(axes)) * scale
    return [dx, (dy * normal).sum(rows), *([dy.sum(rows)] if mean else [])]


@rule(aten.native_layer_norm_backward.default)
def _layer_norm_backward(
    call: Call,
    dy: Term,
    x: Term,
    row: Sequence[int],
    mean: Term,
    scale: Term,
    weight: Term | None,
    bias: Term | None,
    wanted: Sequence[bool],
) -> list[Term]:
    epsilon = _epsilon_of(aten.native_layer_norm.default, call.node.args[1], call.node.args[4])
    return _norm_backward(epsilon, dy, x, row, mean, scale, weight)


@rule(aten._fused_rms_norm_backward.default)
def _rms_norm_backward(
    call: Call,
    dy: Term,
    x: Term,
    row: Sequence[int],
    scale: Term,
    weight: Term | None,
    wanted: Sequence[bool],
) -> list[Term]:
    epsilon = _epsilon_of(aten._fused_rms_norm.default, call.node.args[1], call.node.args[3])
    return _norm_backward(epsilon, dy, x, row, None, scale, weight)


@rule(aten.native_group_norm.default)
def _group_norm(
    call: Call,
    x: Term,
    weight: Term | None,
    bias: Term | None,
    batch: int,
    channels: int,
    pixels: int,
    groups: int,
    epsilon: float,
) -> list[Term]:
    per_channel = [groups, channels // groups, 1]
    x, axes = x.reshape([batch, groups, channels // groups, pixels]).widened(), [2, 3]
    weight, bias = (vector.reshape(per_channel) if vector else None for vector in (weight, bias))
    mean = x.mean(axes)
    centred = x - mean
    scale = _inverse_rms(centred, axes, epsilon)
    return [_affine(centred * scale, weight, bias), mean, scale]


@rule(aten.native_batch_norm.default)
def _batch_norm(
    call: Call,
    x: Term,
    weight: Term | None,
    bias: Term | None,
    mean: Term | None,
    variance: Term | None,
    training: bool,
    momentum: float,
    epsilon: float,
) -> list[Term]:
    if training and (mean or variance):
        raise Unsupported("a batch norm updates its running statistics")
    x, axes = x.widened(), [0, *range(2, x.ndim)]
    weight, bias, mean, variance = (
        vector.to(x.dtype).reshape([vector.numel, *[1] * (x.ndim - 2)]) if vector else None
        for vector in (weight, bias, mean, variance)
    )
    mean = mean or x.mean(axes)
    centred = x - mean
    scale = (
        (variance + epsilon).apply("rsqrt") if variance else _inverse_rms(centred, axes, epsilon)
    )
    return [_affine(centred * scale, weight, bias), mean, scale]
