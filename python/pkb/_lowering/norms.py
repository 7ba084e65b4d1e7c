"""Softmax, normalisations and the loss that follows a log-softmax."""

from collections.abc import Sequence
from typing import Any

import torch

from pkb._builder import resized
from pkb._lowering.dtypes import math_type, number_type
from pkb._lowering.reductions import axes_of
from pkb._lowering.rules import Call, aten, rule
from pkb._lowering.terms import Term, compare, iota, where


@rule(aten._softmax.default)
def _softmax(call: Call, x: Term, dim: int, half_to_float: bool) -> Term:
    x = x.with_axis().to(number_type(call.dtype))
    return x.like(x.g.softmax(x.value, x.axis(dim)))


@rule(aten._log_softmax.default)
def _log_softmax(call: Call, x: Term, dim: int, half_to_float: bool) -> Term:
    x, axes = x.widened(), axes_of(x, dim)
    shifted = x - x.reduce("max", axes)
    return shifted - shifted.apply("exp").sum(axes).apply("log")


@rule(aten._softmax_backward_data.default)
def _softmax_backward(call: Call, dy: Term, y: Term, dim: int, input_dtype: Any) -> Term:
    dy, y = dy.widened(), y.widened()
    return y * (dy - (dy * y).sum(axes_of(y, dim)))


@rule(aten._log_softmax_backward_data.default)
def _log_softmax_backward(call: Call, dy: Term, y: Term, dim: int, input_dtype: Any) -> Term:
    dy, y = dy.widened(), y.widened()
    return dy - y.apply("exp") * dy.sum(axes_of(y, dim))


# Norms.


def _row_axes(x: Term, row: Sequence[int]) -> range:
    return range(x.ndim - len(row), x.ndim)


def _inverse_rms(x: Term, axes: Sequence[int], epsilon: float) -> Term:
    return ((x * x).mean(axes) + epsilon).apply("rsqrt")


def _affine(x: Term, weight: Term | None, bias: Term | None) -> Term:
    x = x * weight.to(x.dtype) if weight else x
    return x + bias.to(x.dtype) if bias else x


def _fits_norm_op(x: Term, *vectors: Term | None) -> bool:
    """A graph's norms have operands of one type, and an f32 epsilon."""
    narrow = x.dtype in (torch.float32, torch.bfloat16, torch.float16)
    return narrow and all(vector.dtype == x.dtype for vector in vectors if vector)


@rule(aten.native_layer_norm.default)
def _layer_norm(
    call: Call, x: Term, row: Sequence[int], weight: Term | None, bias: Term | None, epsilon: float
) -> list[Term]:
    wide, axes = x.widened(), _row_axes(x, row)
    mean = wide.mean(axes)
    centred = wide - mean
    scale = _inverse_rms(centred, axes, epsilon)
    if not _fits_norm_op(x, weight, bias):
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
    if not _fits_norm_op(x, weight):
        return [_affine(wide * scale, weight, None), scale]
    y = x.g.norm("rms_norm", x.value, weight.value if weight else None, None, epsilon, len(row))
    return [x.like(y), scale]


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


# The negative log-likelihood. The classes are on axis 1, or on the only axis.

_NONE, _MEAN = 0, 1


def _labels(x: Term, target: Term, ignored: int) -> tuple[int, Term, Term]:
    """The axis of the classes, each sample's class along it, and whether the sample counts."""
    axis = min(1, x.ndim - 1)
    target = target.to(torch.int64).reshape(resized(x.shape, axis, 1))
    counts = compare("ne", target, ignored)
    return axis, where(counts, target, 0), counts


def _weights_of(classes: Term, weight: Term | None, dtype: torch.dtype) -> Term:
    if not weight:
        return classes.full(1).to(dtype)
    return weight.take(0, classes.flatten()).reshape(classes.shape).to(dtype)


@rule(aten.nll_loss_forward.default, aten.nll_loss2d_forward.default)
def _nll_loss(
    call: Call, x: Term, target: Term, weight: Term | None, reduction: int, ignored: int
) -> list[Term]:
    axis, classes, counts = _labels(x, target, ignored)
    weights = where(counts, _weights_of(classes, weight, math_type(x.dtype)), 0)
    losses = where(counts, -x.take(axis, classes).widened() * weights, 0)
    if reduction == _NONE and x.ndim > 1:
        return [losses, losses.full(0, ())]
    total, total_weight = (terms.sum(range(x.ndim)) for terms in (losses, weights))
    return [total / total_weight if reduction == _MEAN else total, total_weight]


@rule(aten.nll_loss_backward.default, aten.nll_loss2d_backward.default)
def _nll_loss_backward(
    call: Call,
    dy: Term,
    x: Term,
    target: Term,
    weight: Term | None,
    reduction: int,
    ignored: int,
    total_weight: Term,
) -> Term:
    axis, classes, counts = _labels(x, target, ignored)
    dy = dy.widened().expand(classes.shape)
    dy = dy / total_weight.widened() if reduction == _MEAN else dy
    gradient = -dy * _weights_of(classes, weight, dy.dtype)
    is_target = iota(x.g, x.shape, axis, torch.int64).equals(classes) & counts
    return where(is_target, gradient.to(call.dtype), 0)
