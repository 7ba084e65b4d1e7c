"""Softmax, and the losses on probabilities."""

from typing import Any

import torch

from pkb._builder import resized
from pkb._lowering.call import Call
from pkb._lowering.dtypes import math_type, number_type
from pkb._lowering.reductions import axes_of
from pkb._lowering.registry import aten, rule
from pkb._lowering.terms import Term, compare, iota, maximum, where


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


@rule(aten.binary_cross_entropy.default)
def _binary_cross_entropy(
    call: Call, x: Term, target: Term, weight: Term | None = None, reduction: int = _MEAN
) -> Term:
    x, target = x.widened(), target.widened().reshape(x.shape)
    wrong, right = (maximum(log, -100) for log in ((-x).apply("log1p"), x.apply("log")))
    losses = (target - 1) * wrong - target * right
    losses = losses * weight.to(x.dtype) if weight else losses
    if reduction == _NONE:
        return losses
    return losses.mean(range(x.ndim)) if reduction == _MEAN else losses.sum(range(x.ndim))
