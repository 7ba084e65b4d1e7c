"""How each op runs on padded tensors.

A rule gets operands whose padding is zero, and gives results whose padding is zero. So sums and
products over an axis that varies need no care, and most other ops only need their result cleared.
An op without a rule, or whose rule raises `Unsupported`, keeps the graph from being padded.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from pkb._backend.padding.lengths import Lengths, Size, tensors_in
from pkb._backend.padding.operation import Operation
from pkb._backend.padding.writer import along
from pkb._errors import Unsupported
from pkb._lowering import dropout
from pkb._lowering.attention import kernels, written_out
from pkb._lowering.decompositions import FROM_PYTORCH

aten = torch.ops.aten
_functional = torch.ops._c10d_functional

Rule = Callable[[Operation], Any]

_NO_END = 2**63 - 1

_rules: dict[Any, Rule] = {}


def find_rule(op: Any) -> Rule | None:
    tags = getattr(op, "tags", ())
    is_pointwise = torch.Tag.pointwise in tags and torch.Tag.nondeterministic_seeded not in tags
    found = _rules.get(op) or _rules.get(getattr(op, "overloadpacket", None))
    return found or (_pointwise if is_pointwise else None)


def find_decompositions() -> dict[Any, Any]:
    """Those that would be applied later anyway, of ops that have no rule as a whole."""
    return {op: parts for op, parts in FROM_PYTORCH.items() if not find_rule(op)}


def _rule(*ops: Any) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        _rules.update(dict.fromkeys(ops, function))
        return function

    return register


def _require(holds: object, cause: str = "it works along an axis whose size varies") -> None:
    if not holds:
        raise Unsupported(cause)


# Pointwise ops and products.


@_rule(aten.alias, aten.detach, aten.clone, aten._to_copy, aten.neg, aten.zeros_like)
@_rule(aten.t, aten.transpose, aten.permute, aten.unsqueeze, aten.squeeze, aten.stack, aten.cat)
@_rule(aten.mm.default, aten.bmm.default, aten.zeros, aten.new_zeros)
@_rule(aten.mv.default, aten.dot.default, aten._assert_tensor_metadata)
@_rule(_functional.all_gather_into_tensor, _functional.reduce_scatter_tensor)
@_rule(_functional.all_reduce, _functional.wait_tensor)
def _keeps_zeros(op: Operation) -> Any:
    return op.run()


@_rule(aten.addmm.default, aten.baddbmm.default, aten.cumsum.default, aten.expand)
@_rule(aten.ones, aten.ones_like, aten.new_ones, aten.full, aten.full_like, aten.new_full)
@_rule(aten.empty, aten.empty_like, aten.new_empty, aten.scalar_tensor, aten.fill)
@_rule(aten.copy.default, aten.masked_fill, aten.leaky_relu_backward, aten.rsub)
@_rule(aten._softmax_backward_data, aten._log_softmax_backward_data)
def _pointwise(op: Operation) -> Any:
    return op.clear(op.run())


def _varying_from_the_end(op: Operation, x: Any) -> list[int]:
    return [axis - x.ndim for axis in op.lengths.axes(x)] if isinstance(x, Tensor) else []


@_rule(aten.add.Tensor, aten.sub.Tensor, aten.mul.Tensor)
def _arithmetic(op: Operation) -> Any:
    axes = [_varying_from_the_end(op, x) for x in (op.result, op.first, op.traced["other"])]
    return op.run() if axes[0] == axes[1] == axes[2] else _pointwise(op)


@_rule(aten.div, aten.floor_divide, aten.remainder, aten.fmod)
def _divide(op: Operation) -> Any:
    divisor = op.traced["other"]
    if isinstance(divisor, Tensor):
        return op.clear(op.run(other=op.writer.fill(op.given["other"], divisor, 1)))
    return _pointwise(op)


# Layouts.


@_rule(aten.view.default, aten._unsafe_view.default, aten.reshape.default)
def _view(op: Operation) -> Any:
    def strides_of_runs(x: Tensor) -> list[int]:
        shape = op.lengths.padded_shape(x)
        return [math.prod(shape[axis + 1 :]) for axis in op.lengths.axes(x)]

    _require(
        strides_of_runs(op.first) == strides_of_runs(op.result),
        "a size that varies is not the innermost part of its axis",
    )
    return op.given["self"].reshape(op.lengths.padded_shape(op.result))


def _cuts_between_runs(op: Operation, bounds: Iterable[Any]) -> bool:
    return all(op.lengths.varies(x) or op.actual(x) in (None, 0, _NO_END) for x in bounds)


@_rule(aten.split.Tensor, aten.split_with_sizes.default)
def _split(op: Operation) -> Any:
    sizes = op.traced.get("split_sizes") or [op.traced["split_size"]]
    if op.varies_along(op.first, "dim"):
        _require(_cuts_between_runs(op, sizes))
    else:
        _require(not any(map(op.lengths.varies, sizes)))
    return op.run()


@_rule(_functional.all_to_all_single)
def _all_to_all(op: Operation) -> Any:
    for x, name in (op.first, "input_split_sizes"), (op.result, "output_split_sizes"):
        sizes = op.traced[name]
        if op.lengths.varies(x.shape[0]):
            _require(sizes and _cuts_between_runs(op, sizes))
        else:
            _require(not any(map(op.lengths.varies, sizes or ())))
    return op.run()


@_rule(aten.slice.Tensor, aten.slice_backward.default)
def _slice(op: Operation) -> Any:
    is_backward = "grad_output" in op.traced
    whole, part = (op.result, op.first) if is_backward else (op.first, op.result)
    start, end, step = (op.traced[name] for name in ("start", "end", "step"))
    _require(not op.lengths.varies(step))
    if op.varies_along(whole, "dim"):
        _require(op.actual(step) == 1 and _cuts_between_runs(op, [start, end]))
        return op.run()
    if not (op.lengths.varies(start) or op.lengths.varies(end)):
        return op.run()

    # The first rows of a table, such as that of positions.
    _require(not op.lengths.varies(start) and op.actual(start) in (None, 0))
    _require(op.actual(step) == 1 and op.varies_along(part, "dim"))
    axis = op.traced["dim"]
    rows = op.writer.indices(part.shape[axis], part.device)
    if is_backward:
        gradient = op.given["grad_output"]
        return gradient.new_zeros(op.lengths.padded_shape(whole)).index_add(axis, rows, gradient)
    return op.clear(op.given["self"].index_select(axis, rows))


@_rule(aten.select.int, aten.select_backward.default, aten.unbind.int)
def _select(op: Operation) -> Any:
    whole = op.result if "grad_output" in op.traced else op.first
    _require(not op.varies_along(whole, "dim") and not op.lengths.varies(op.traced.get("index")))
    return op.run()


@_rule(aten.tril, aten.triu)
def _triangle(op: Operation) -> Any:
    """Padding keeps the order of any two indices, but not their distance."""
    rows, columns, diagonal = *map(op.lengths.varies, op.first.shape[-2:]), op.traced["diagonal"]
    orders = (0, -1) if op.target.overloadpacket is aten.tril else (0, 1)
    _require(rows == columns and not op.lengths.varies(diagonal))
    _require(not rows or op.actual(diagonal) in orders)
    return op.run()


# Reductions.


@_rule(aten.sum, aten.any)
def _sum(op: Operation) -> Any:
    return op.run(**op.zeroed()) if op.varies_along(op.first, "dim") else op.run()


@_rule(aten.all)
def _all(op: Operation) -> Any:
    return op.clear(op.run(self=op.writer.fill(op.given["self"], op.first, 1)))


@_rule(aten.mean.default, aten.mean.dim)
def _mean(op: Operation) -> Any:
    if not op.varies_along(op.first, "dim"):
        return op.run()
    axes, dtype = op.axes(op.first, "dim"), op.result.dtype
    wide = torch.promote_types(dtype, torch.float32)
    total = op.zeroed()["self"].sum(axes, op.traced.get("keepdim", False), dtype=wide)
    return (total / op.writer.extent([op.first.shape[axis] for axis in axes])).to(dtype)


@_rule(aten.amax, aten.amin, aten._softmax, aten._log_softmax, aten.max.default, aten.min.default)
def _extreme(op: Operation) -> Any:
    if not op.varies_along(op.first, "dim"):
        return _pointwise(op)
    _require(op.first.is_floating_point())
    never = math.inf if op.target.overloadpacket in (aten.amin, aten.min) else -math.inf
    return op.clear(op.run(self=op.writer.fill(op.given["self"], op.first, never)))


@_rule(aten.var.correction, aten.var_mean.correction, aten.linalg_vector_norm, aten.logsumexp)
@_rule(aten.argmax, aten.argmin, aten.max.dim, aten.min.dim)
@_rule(aten.std.correction, aten.prod.dim_int, aten.sort, aten.index_select, aten.index_add)
def _along_fixed_axes(op: Operation) -> Any:
    _require(not op.varies_along(op.first, "dim"))
    return _pointwise(op)


@_rule(aten.topk.default)
def _top(op: Operation) -> Any:
    _require(not op.lengths.varies(op.traced["k"]))
    return _along_fixed_axes(op)


@_rule(aten.native_layer_norm, aten.native_layer_norm_backward)
@_rule(aten._fused_rms_norm, aten._fused_rms_norm_backward)
def _norm(op: Operation) -> Any:
    _require(not any(map(op.lengths.varies, op.traced["normalized_shape"])))
    return op.clear(op.run(**op.zeroed())) if "grad_out" in op.traced else _pointwise(op)


@_rule(aten.nll_loss_forward, aten.nll_loss_backward)
def _loss(op: Operation) -> Any:
    ignored = op.traced["ignore_index"]
    _require(not op.lengths.varies(op.traced["self"].shape[-1]) and isinstance(ignored, int))
    _require(op.traced["target"].dtype == torch.int64, "its targets are not int64")
    target = op.writer.fill(op.given["target"], op.traced["target"], ignored)
    return op.clear(op.run(**op.zeroed() | {"target": target}))


# Indices. Those in the padding are 0, and so in range.


@_rule(aten.arange.default, aten.arange.start, aten.arange.start_step)
def _arange(op: Operation) -> Any:
    start, step = op.traced.get("start", 0), op.traced.get("step", 1)
    _require(isinstance(start, int) and isinstance(step, int), "its start or its step varies")
    positions = op.writer.positions(op.result.shape[0], op.result.device)
    return op.clear((positions * step + start).to(op.result.dtype))


@_rule(aten.embedding.default)
def _embedding(op: Operation) -> Any:
    _require(not op.lengths.varies(op.first.shape[0]))
    return _pointwise(op)


@_rule(aten.embedding_dense_backward.default)
def _embedding_backward(op: Operation) -> Any:
    _require(not any(op.lengths.varies(op.traced[x]) for x in ("num_weights", "padding_idx")))
    _require(not op.traced["scale_grad_by_freq"], "it counts its indices")
    return op.run(**op.zeroed())


@_rule(aten.gather.default, aten.scatter.src, aten.scatter.value, aten.scatter_add.default)
def _gather_or_scatter(op: Operation) -> Any:
    operands = tensors_in([op.traced.get(name) for name in ("self", "index", "src")])
    _require(len({tuple(op.lengths.axes(x)) for x in operands}) == 1)
    _require(not op.varies_along(op.first, "dim"))
    return op.clear(op.run(**op.zeroed()))


@_rule(aten.index.Tensor, aten.index_put.default)
def _subscript(op: Operation) -> Any:
    indices: Sequence[fx.Node | None] = op.nodes["indices"]
    kinds = [node.meta["val"].dtype for node in indices if node]
    if kinds == [torch.bool] and "values" in op.traced and op.traced["values"].ndim == 0:
        return _pointwise(op)  # As in `x[mask] = 0`.
    slots, varying, harmless = [*op.given["indices"]], set[int](), set[int]()
    for axis, (node, size) in enumerate(zip(indices, op.first.shape, strict=False)):
        if node is None:
            continue
        index = node.meta["val"]
        _require(index.dtype in (torch.int32, torch.int64), "it selects by a mask")
        varying.update(_varying_from_the_end(op, index))
        if not op.lengths.varies(size):
            continue
        # Either way, an index in the padding points into the padding.
        harmless.update(_varying_from_the_end(op, index))
        if node.target is aten.arange.default and op.lengths.axes(index):
            slots[axis] = op.writer.slots(index.shape[0], index.device)
        else:
            found = op.writer.find_slots(slots[axis], size)
            slots[axis] = op.writer.fill(found, index, op.lengths.capacity - 1)
    _require("values" not in op.traced or varying <= harmless, "its padding would overwrite data")
    return op.clear(op.run(**op.zeroed(), indices=slots))


@_rule(dropout.keeps)
def _keeps(op: Operation) -> Any:
    """Gives the mask that the unpadded op would, so that a checkpoint finds it again."""
    counters, shape, device = None, op.result.shape, op.result.device
    for axis, size in enumerate(shape):
        positions = along(op.writer.positions(size, device), axis, len(shape))
        extent = op.writer.extent([size])
        extent = op.writer.call(aten.scalar_tensor, extent, dtype=torch.int64, device=device)
        counters = positions if counters is None else counters * extent + positions
    return op.clear(dropout.draw_at(counters + op.given["seed"], op.traced["p"]))


# Attention. Its tensors have the tokens along axis 2.


def can_attend(lengths: Lengths, query: Tensor, value: Tensor) -> bool:
    scores = math.prod(lengths.padded_shape(query)[:-1]) * lengths.padded(value.shape[-2])
    return written_out.can_compile(query, value, scores)


@_rule(*kernels.FORWARD, *kernels.BACKWARD)
def _attention(op: Operation) -> Any:
    query, key, is_causal = (op.traced[name] for name in ("query", "key", "is_causal"))
    queries, keys = query.shape[-2], key.shape[-2]
    _require(not op.traced["dropout_p"], "it has dropout")
    _require(can_attend(op.lengths, query, op.traced["value"]), "padding makes it too large")
    _require(all(set(op.lengths.axes(x)) <= {0, 2} for x in (query, key, op.traced["value"])))
    if not any(map(op.lengths.varies, (queries, keys) if is_causal else [keys])):
        return op.clear(op.run(**op.zeroed()))

    name = next((name for name in ("attn_mask", "attn_bias") if name in op.traced), None)
    if is_causal:
        _require(op.lengths.describe([queries]) == op.lengths.describe([keys]), "it is not square")
        if op.given.get(name or "") is None:
            if op.lengths.runs(keys) > 1:
                return _attend_packed(op, keys)
            return op.clear(op.run(**op.zeroed()))
    if name is None:
        raise Unsupported("this kernel has no mask to hide the padding with")
    is_padding = op.writer.is_padding(keys).view(1, 1, 1, -1)
    mask = op.given[name]
    mask = op.given["query"].new_zeros(()) if mask is None else mask
    return op.clear(op.run(**op.zeroed() | {name: torch.where(is_padding, -math.inf, mask)}))


def _attend_packed(op: Operation, tokens: Size) -> Any:
    """Moves all padding behind the last token, where no causal query sees it."""

    def has_tokens(x: Any) -> bool:
        return isinstance(x, Tensor) and 2 in op.lengths.axes(x)

    def clear(x: fx.Proxy, traced: Tensor) -> fx.Proxy:
        return x.masked_fill(along(op.writer.is_padding(tokens, is_packed=True), 2, traced.ndim), 0)

    device = op.first.device
    sources, places = op.writer.packing(tokens, device), op.writer.indices(tokens, device)
    packed = {
        name: clear(x.index_select(2, sources), op.traced[name])
        for name, x in op.zeroed().items()
        if has_tokens(op.traced[name])
    }
    results = op.run(**packed)
    return op.clear(
        [
            clear(results[index], x).index_select(2, places) if has_tokens(x) else results[index]
            for index, x in enumerate(op.result)
        ]
    )
