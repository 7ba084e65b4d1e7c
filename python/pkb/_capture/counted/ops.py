"""Follows padding through the ops that reach the dispatcher, those of a backward pass included."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from pkb._capture.counted.extents import DEPENDS, Extent, Extents
from pkb._capture.elements import WHOLE
from pkb._capture.recorder import is_composite, name_arguments
from pkb._capture.refusals import refuse

aten = torch.ops.aten


class Op:
    """A call that has a padded operand. Its rule may change `named`, and then runs it."""

    def __init__(self, mode: "Padding", op: Any, named: dict[str, Any]) -> None:
        self.extents, self.is_backward = mode.extents, mode.is_backward()
        self.op, self.named = op, named

    def run(self, extent: Extent | None = None, axis: int | None = None) -> Any:
        """The results have the padding of `extent`, along `axis` if that is another."""
        results = self.op(**self.named)
        if extent:
            for x in tree_leaves(results):
                if x is not None and x.numel() and not self.extents.of(x):
                    self.extents.pad(x, extent.count, extent.axis if axis is None else axis)
        return results

    def refuse(self) -> NoReturn:
        refuse(f"pkb has no {self.op._opname}() for this use of {DEPENDS}")

    def extent(self, name: str) -> Extent | None:
        return self.extents.of(self.named.get(name))

    def only(self, *names: str) -> None:
        """No other operand may be padded."""
        others = [value for name, value in self.named.items() if name not in names]
        if any(map(self.extents.of, tree_leaves(others))):
            self.refuse()

    def join(self, *sides: tuple[Tensor, int]) -> Extent | None:
        """The extent that the given axes of some operands share, if any of them is padded."""
        found = [(self.extents.of(x), x, axis) for x, axis in sides]
        first = next((extent for extent, _, axis in found if extent and extent.axis == axis), None)
        if first is None:
            return None
        for extent, x, axis in found:
            if extent and extent.axis == axis:
                message = f"the operands of {self.op._opname}() differ in length"
                self.extents.ledger.require_equal(extent.count, first.count, message)
            # Autograd's formulas start from tensors of zeros, in the shapes that they have seen.
            elif extent or (axis >= 0 and x.shape[axis] > 1 and not self.is_backward):
                self.refuse()
        return first

    def fill(self, name: str, extent: Extent, axis: int, filler: Any) -> None:
        """Replaces what lies past the count in an operand."""
        x = self.named[name]
        self.named[name] = torch.where(replace(extent, axis=axis).used(x), x, filler).to(x.dtype)


Rule = Callable[[Op], Any]
_RULES: dict[str, Rule] = {}


def _rule(names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(names.split(), rule))
        return rule

    return register


class Padding(TorchDispatchMode):
    def __init__(self, extents: Extents) -> None:
        super().__init__()
        self.extents = extents
        self._callers_task = torch._C._current_graph_task_id()

    def is_backward(self) -> bool:
        return bool(torch._C._current_graph_task_id() != self._callers_task)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunction():
            return self._dispatch(op, args, kwargs or {})

    def _dispatch(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name = op._opname
        if op.namespace == "prim" or name == "wait_tensor" or not self.extents.is_checking:
            return op(*args, **kwargs)
        named = name_arguments(op, args, kwargs)
        written = [a.name for a in op._schema.arguments if a.alias_info and a.alias_info.is_write]
        for x in filter(torch.is_tensor, tree_leaves([*map(named.get, written)])):
            self.extents.require_writable(x)
        if not [*filter(self.extents.of, tree_leaves(named))]:
            return op(*args, **kwargs)
        if is_composite(op):
            with self:
                return op._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)

        call = Op(self, op, named)
        if op.is_view or name == "_unsafe_view" or torch.Tag.inplace_view in op.tags:
            rule: Rule | None = _view
        else:
            rule = _pointwise if torch.Tag.pointwise in op.tags else _RULES.get(name.rstrip("_"))
        if rule is None or op.namespace != "aten" or written not in ([], ["self"]):
            call.refuse()
        return rule(call)


def _view(call: Op) -> Any:
    if call.op._opname.startswith("as_strided"):
        call.refuse()
    results = call.run()
    for x in tree_leaves(results):
        call.extents.of(x)
    return results


@_rule("_to_copy copy fill zero masked_fill empty_like zeros_like ones_like full_like floor_divide")
def _pointwise(call: Op) -> Any:
    operands = [x for x in tree_leaves(call.named) if isinstance(x, Tensor)]
    axes = max(x.dim() for x in operands)
    [axis, *_] = (e.axis + axes - x.dim() for x in operands if (e := call.extents.of(x)))
    extent = call.join(*((x, axis - axes + x.dim()) for x in operands))
    if call.op._schema.is_mutable and not (call.extent("self") or call.is_backward):
        call.refuse()
    return call.run(extent, axis)


@_rule("new_empty new_zeros new_ones new_full new_empty_strided")
def _new(call: Op) -> Any:
    return call.run()


@_rule("mm addmm _grouped_mm")
def _product(call: Op) -> Any:
    names = ("mat1" if "mat1" in call.named else "self"), "mat2"
    a, b = (call.named[name] for name in names)
    call.only("self", *names)
    left, right = map(call.extent, names)
    inner = a.dim() - 1, b.dim() - 2
    if (left and left.axis == inner[0]) or (right and right.axis == inner[1]):
        extent = call.join((a, inner[0]), (b, inner[1]))
        assert extent
        call.only(*names)
        # Groups end within the count, and ignore what lies past them.
        if "offs" not in call.named:
            for name, axis in zip(names, inner, strict=True):
                call.fill(name, extent, axis, 0)
        return call.run()

    extent, operand = left or right, a if left else b
    has_batches = operand.dim() > 2 or ("offs" in call.named and a.dim() == b.dim())
    if not extent or (left and right) or has_batches:
        call.refuse()
    if names[0] != "self":
        bias = call.named["self"]
        call.join((operand, extent.axis), (bias, extent.axis + bias.dim() - 2))
    return call.run(extent)


@_rule("_scaled_mm _scaled_grouped_mm")
def _scaled_product(call: Op) -> Any:
    call.only("self", "scale_a")
    a, scales = call.named["self"], call.named["scale_a"]
    extent = call.join((a, 0), (scales, 0 if scales.dim() else -1))
    if not extent or a.dim() + call.named["mat2"].dim() != 4 + ("offs" in call.named):
        call.refuse()
    return call.run(extent)


@_rule(
    "sum mean amax amin max min argmax argmin any all logsumexp linalg_vector_norm var cumsum "
    "_softmax _log_softmax _softmax_backward_data _log_softmax_backward_data topk sort cat stack"
)
def _along_axes(call: Op) -> Any:
    operands = [x for x in tree_leaves(call.named) if isinstance(x, Tensor)]
    x = next(filter(call.extents.of, operands))
    padded = call.extents.of(x)
    assert padded
    extent = call.join(*((each, padded.axis) for each in operands))
    assert extent
    defaults = {a.name: a.default_value for a in call.op._schema.arguments}
    dims = call.named.get("dim", defaults.get("dim"))
    axes = {d % x.dim() for d in ([dims] if isinstance(dims, int) else dims or range(x.dim()))}
    name = call.op._opname
    if name == "stack":
        return call.run(extent, extent.axis + (dims % (x.dim() + 1) <= extent.axis))
    if extent.axis not in axes:
        drops = "keepdim" in defaults and not call.named.get("keepdim")
        return call.run(extent, extent.axis - drops * sum(axis < extent.axis for axis in axes))
    if name in ("sum", "any", "all"):
        call.fill("self", extent, extent.axis, name == "all")
        return call.run()
    if name == "sort" and x.dtype in WHOLE:
        # Our sorts are stable, so the padding stays last even among equal keys.
        limits = torch.iinfo(x.dtype)
        last = limits.min if call.named.get("descending") else limits.max
        call.fill("self", extent, extent.axis, last)
    elif name != "cumsum":
        call.refuse()
    return call.run(extent)


@_rule("slice_backward select_backward")
def _embed(call: Op) -> Any:
    extent = call.extent("grad_output")
    assert extent
    dim = call.named["dim"] % len(call.named["input_sizes"])
    is_added = call.op._opname == "select_backward" and dim <= extent.axis
    return call.run(extent, extent.axis + is_added)


@_rule("native_layer_norm _fused_rms_norm")
def _norm(call: Op) -> Any:
    call.only("input")
    extent = call.extent("input")
    if not extent or extent.axis >= call.named["input"].dim() - len(call.named["normalized_shape"]):
        call.refuse()
    return call.run(extent)


def _confine(call: Op, table: Tensor, axis: int, index: Tensor, wraps: bool) -> Tensor:
    """Makes the indices in the padding harmless, and keeps the others off that of `table`."""
    source, own = call.extents.of(table), call.extents.of(index)
    if index.dtype not in WHOLE:
        call.refuse()
    if source and source.axis == axis:
        count = source.count.tensor().to(index.device)
        index = torch.where(index < 0, index + count, index) if wraps else index
        fits = (index >= 0) & (index < count)
        fits = fits | ~own.used(index) if own else fits
        call.extents.ledger.require(fits, f"index out of range in {call.op._opname}()")
    return torch.where(own.used(index), index, 0) if own else index


@_rule("index_select index embedding gather")
def _take(call: Op) -> Any:
    name = call.op._opname
    table = call.named["weight" if name == "embedding" else "self"]
    key = "index" if "index" in call.named else "indices"
    index, axis = call.named[key], call.named.get("dim", 0) % table.dim()
    if name == "index":
        *whole, index = index
        axis = len(whole)
        if any(each is not None for each in whole):
            call.refuse()
    source, own = call.extents.of(table), call.extents.of(index)
    safe = _confine(call, table, axis, index, wraps=name == "index")
    call.named[key] = [*[None] * axis, safe] if name == "index" else safe
    if source and source.axis != axis:
        if name == "gather":
            return call.run(call.join((table, source.axis), (index, source.axis)))
        if own or index.dim() != 1:
            call.refuse()
        return call.run(source)
    return call.run(own, own.axis + (0 if name == "gather" else axis) if own else None)


@_rule("index_add index_copy index_put _index_put_impl scatter scatter_add")
def _put(call: Op) -> Any:
    name, target = call.op._opname.strip("_"), call.named["self"]
    is_list, is_scatter = "indices" in call.named, name.startswith("scatter")
    index, *others = call.named["indices"] if is_list else [call.named["index"]]
    if others or index is None or "reduce" in call.named or not (is_scatter or index.dim() == 1):
        call.refuse()
    axis = call.named.get("dim", 0) % target.dim()
    places = _confine(call, target, axis, index, wraps=is_list)

    # The axes of the indices and of the updates that run along each other.
    sides = [(index, axis if is_scatter else 0)]
    key = next(filter(call.named.__contains__, ("source", "src", "values", "value")))
    if isinstance(updates := call.named[key], Tensor):
        sides.append((updates, axis + updates.dim() - target.dim()))
    operands = [target, *(x for x, _ in sides)]
    across = [e.axis for x in operands if (e := call.extents.of(x)) and e.axis != axis]
    if is_scatter and across:
        # Each row of the target gets updates of its own.
        call.named["index"] = places
        return call.run(call.join(*((x, across[0]) for x in operands)))
    room, extent = call.extents.of(target), call.join(*sides)
    if (room and room.axis != axis) or (not extent and any(map(call.extents.of, operands[1:]))):
        call.refuse()

    size = target.shape[axis]
    adds = name.endswith("add") or call.named.get("accumulate")
    if extent:
        used = replace(extent, axis=sides[0][1]).used(index)
        if adds:
            # Adding -0 changes nothing. Spread over the target, the padding makes no long sum.
            call.fill(key, extent, sides[1][1], -0.0 if target.is_floating_point() else 0)
            spread = torch.arange(extent.capacity, device=index.device, dtype=index.dtype) % size
            places = torch.where(used, places, spread.reshape(used.shape))
        else:
            # The padding goes to one more row.
            places = torch.where(places < 0, places + size, places) if is_list else places
            fits = (places >= 0) & (places < size)
            call.extents.ledger.require(fits | ~used, f"index out of range in {name}()")
            places = torch.where(used, places, size)
            call.named["self"] = torch.cat([target, target.narrow(axis, 0, 1)], axis)
    call.named |= {"indices": [places]} if is_list else {"index": places}
    result = call.run()
    if extent and not adds:
        result = result.narrow(axis, 0, size)
        result = target.copy_(result) if call.op._schema.is_mutable else result.clone()
    return call.extents.pad(result, room.count, axis) if room else result
