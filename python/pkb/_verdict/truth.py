"""Evaluates a PyTorch function in f64, op by op, beside its ordinary run.

The ordinary run is the baseline. It alone decides branches, lengths, integers and other choices, so
the truth follows the same path and keeps explicit quantisation. Each storage of floats gets a twin
in f64 when something is first computed into it, and views are taken of both alike. Data that is
only moved needs no twin, so a lookup in a huge table widens just the rows that it reads.
"""

import contextlib
import functools
import math
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.weak import WeakIdKeyDictionary

from pkb._verdict import choices

aten = torch.ops.aten
Arguments = dict[str, Any]

WIDE_TYPES = {
    **dict.fromkeys([torch.bfloat16, torch.float16, torch.float32, torch.float64], torch.float64),
    **dict.fromkeys([torch.complex64, torch.complex128], torch.complex128),
}

# What a twin holds where the baseline has an input or a constant that was at most moved. Ops that
# move data carry the mark along, even to other ranks.
_MOVED = float.fromhex("0x1.5eed5eed5eedp-1000")

_MOVES = {
    *(aten.clone, aten.copy, aten._to_copy, aten.cat, aten.stack, aten.repeat, aten.roll),
    *(aten.flip, aten.index, aten.index_select, aten.gather, aten.embedding, aten.masked_select),
    *(aten.index_put, aten.index_copy, aten.where, aten.scatter, aten.masked_fill, aten.fill),
    *(aten.zero, aten.constant_pad_nd, aten.tril, aten.triu),
}
_EXACT_ON_EXACT = {
    *(aten.abs, aten.neg, aten.amax, aten.amin, aten.max, aten.min, aten.maximum, aten.minimum),
    *(aten.clamp, aten.clamp_min, aten.clamp_max),
}
_READ_NO_VALUES = {
    *(aten.empty, aten.empty_strided, aten.zeros, aten.ones, aten.full, aten.scalar_tensor),
    *(aten.empty_like, aten.zeros_like, aten.ones_like, aten.full_like, aten._unsafe_view),
    *(aten.new_empty, aten.new_empty_strided, aten.new_zeros, aten.new_ones, aten.new_full),
    *(aten.unsafe_split, aten.unsafe_split_with_sizes),
}


@functools.cache
def _find_pure(op: Any) -> Any:
    """All overloads of the op, or of the one that does its work out of place."""
    name = op.overloadpacket.__name__.removesuffix("_")
    return getattr(aten, name, None) if op.namespace == "aten" else None


@functools.cache
def _find_written(op: Any) -> frozenset[str]:
    schema = op._schema.arguments
    if op.namespace == "c10d" and op is not torch.ops.c10d.send.default:
        return frozenset([schema[0].name])  # These schemas do not say so.
    return frozenset(a.name for a in schema if a.alias_info and a.alias_info.is_write)


def _name_arguments(op: Any, args: Any, kwargs: Arguments) -> Arguments:
    schema = op._schema.arguments
    defaults = {a.name: a.default_value for a in schema if a.has_default_value()}
    return defaults | {a.name: value for a, value in zip(schema, args, strict=False)} | kwargs


def _find_floats(tree: Any) -> list[Tensor]:
    return [t for t in tree_leaves(tree) if isinstance(t, Tensor) and t.dtype in WIDE_TYPES]


@contextlib.contextmanager
def _f64_by_default() -> Iterator[None]:
    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(default)


def _only_moves(op: Any, named: Arguments) -> bool:
    if _find_pure(op) not in _MOVES or named.get("accumulate") or named.get("reduce"):
        return False
    target = named["self"].dtype if op is aten.copy_.default else named.get("dtype")
    # A narrowing cast rounds.
    return target is None or all(
        torch.promote_types(tensor.dtype, target) == target for tensor in _find_floats(named)
    )


class Truth(TorchDispatchMode):
    """Run a function within the mode, on every rank, and then ask for the truth of its results.

    Choices fall as PyTorch makes them if `side` is None. Otherwise ties keep their order, and
    doubtful choices lean towards the sign of `side`.
    """

    def __init__(self, side: int | None = None) -> None:
        super().__init__()
        self._side = side
        self._twins = WeakIdKeyDictionary()  # For a storage, its type and its twin.
        self._messages: list[tuple[Arguments, Any]] = []
        self.has_unspecified_values = False  # Their truth is NaN.
        self.ops_without_truth: set[str] = set()  # The truth goes on from their baseline.

    def __exit__(self, *exception: Any) -> None:
        super().__exit__(*exception)
        while self._messages and not exception[0]:
            self._wait(*self._messages.pop())

    def read(self, tensor: Tensor) -> tuple[Tensor, Tensor] | None:
        """Returns the true values and which of them were only moved, or None if all were."""
        if (twin := self._find_twin(tensor)) is None:
            return None
        is_moved = twin.real.abs() == _MOVED
        return torch.where(is_moved, tensor, twin), is_moved

    def _find_twin(self, tensor: Tensor, create: bool = False) -> Tensor | None:
        if tensor.dtype not in WIDE_TYPES or tensor.layout != torch.strided:
            return None
        storage, part = tensor.untyped_storage(), tensor.dtype.to_real()
        count = storage.nbytes() // part.itemsize
        dtype, flat = self._twins.get(storage, (None, ()))
        # Bits that are read as another type have no truth but their own.
        if (dtype, len(flat)) != (part, count):
            if not create:
                return None
            flat = tensor.new_full([count], _MOVED, dtype=torch.float64)
            self._twins[storage] = part, flat
        if tensor.is_complex():
            flat = flat[: count // 2 * 2].view(torch.complex128)
        twin = flat.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
        return twin.conj() if tensor.is_conj() else twin

    def _widen(self, tensor: Tensor) -> Tensor:
        found = self.read(tensor)
        return found[0] if found else tensor.to(WIDE_TYPES.get(tensor.dtype, tensor.dtype))

    def _record(self, tensor: Tensor, truth: Tensor) -> None:
        if (twin := self._find_twin(tensor, create=True)) is not None:
            twin.copy_(truth)

    def _widen_arguments(self, op: Any, named: Arguments, moves: bool) -> Arguments:
        def to_read(tensor: Tensor) -> Tensor:
            if not moves or tensor.dtype not in WIDE_TYPES:
                return self._widen(tensor)
            if (twin := self._find_twin(tensor)) is not None:
                return twin
            mark = complex(_MOVED, _MOVED) if tensor.is_complex() else _MOVED
            return torch.full_like(tensor, mark, dtype=WIDE_TYPES[tensor.dtype])

        def to_write(tensor: Tensor) -> Tensor:
            twin = self._find_twin(tensor, create=True)
            if twin is None:
                return self._widen(tensor).clone()
            return twin if moves else twin.copy_(self._widen(tensor))

        wide = tree_map_only(torch.dtype, lambda dtype: WIDE_TYPES.get(dtype, dtype), named)
        wide |= dict.fromkeys(wide.keys() & {"half_to_float", "non_blocking", "async_op"}, False)
        written = _find_written(op)
        return {
            name: tree_map_only(Tensor, to_write if name in written else to_read, value)
            for name, value in wide.items()
        }

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Any = (), kwargs: Arguments | None = None
    ) -> Any:
        if any(kind is not Tensor for kind in types):
            return NotImplemented  # A subclass such as DTensor comes back with plain tensors.
        kwargs = kwargs or {}
        if op.is_view or torch.Tag.inplace_view in op.tags or op.overloadpacket in _READ_NO_VALUES:
            return op(*args, **kwargs)
        named = _name_arguments(op, args, kwargs)
        if op.namespace in ("c10d", "_c10d_functional"):
            return self._communicate(op, named)
        if (outcome := self._choose(op, named)) is not None:
            return outcome
        return self._compute(op, named)

    def _compute(self, op: Any, named: Arguments) -> Any:
        moves, floats, written = _only_moves(op, named), _find_floats(named), _find_written(op)
        is_exact = all(self._find_twin(tensor) is None for tensor in floats)
        if is_exact and (moves or _find_pure(op) in _EXACT_ON_EXACT):
            return op(**named)
        if is_exact and op is aten._to_copy.default:
            result = op(**named | {"non_blocking": False})
            if torch.equal(result.to(named["self"]), named["self"]):  # Nothing was rounded.
                return result
        if floats:
            truth = self._evaluate(op, named, moves)
            result = op(**named)
        else:  # Most ops on integers give integers, and need no second run.
            result = op(**named)
            if not _find_floats(result):
                return result
            with _f64_by_default():
                truth = self._evaluate(op, named, moves)
        if truth is NotImplemented:
            self.ops_without_truth.add(str(op.overloadpacket))
            for tensor in _find_floats([result, [named[name] for name in written]]):
                self._record(tensor, tensor)
        elif not written or "out" in written:  # An `out` that was resized has lost its twin.
            self._record_all(result, truth)
        return result

    def _evaluate(self, op: Any, named: Arguments, moves: bool) -> Any:
        """Returns NotImplemented for an op that draws random numbers or has no kernel for f64."""
        # Fused attention has this tag for its dropout alone.
        if torch.Tag.nondeterministic_seeded in op.tags and named.get("dropout_p") != 0:
            return NotImplemented
        wide = self._widen_arguments(op, named, moves)
        if op.overloadpacket in choices.KINKS:
            wide["self"] = named["self"].double()
        try:
            return op(**wide)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError:
            return NotImplemented

    def _record_all(self, results: Any, truths: Any) -> None:
        for result, truth in zip(tree_leaves(results), tree_leaves(truths), strict=True):
            if isinstance(result, Tensor):  # Lengths may depend on the data, as those of `unique`.
                self._record(result, truth if truth.shape == result.shape else result)

    def _doubt(self, tensor: Tensor) -> choices.Operand:
        if found := self.read(tensor):
            return choices.Operand.of(tensor, *found)
        return choices.Operand(tensor, torch.zeros_like(tensor, dtype=torch.float64))

    def _lean(self, value: Any, sign: int = 1) -> Any:
        if self._side and isinstance(value, Tensor) and self._find_twin(value) is not None:
            return self._doubt(value).lean(sign * self._side)
        return value

    def _quantise(self, value: Any, dtype: torch.dtype) -> Any:
        """What to cast to `dtype`. Whole numbers were rounded before, and that was the choice."""
        leaning = self._lean(value)
        if leaning is value or dtype == torch.bool or torch.equal(value, value.round()):
            return value
        return leaning

    def _choose(self, op: Any, named: Arguments) -> Any:
        """Runs `op` if it makes a choice, whose outcome the truth takes over. Else returns None."""
        x, pure = named.get("self"), _find_pure(op)
        if not isinstance(x, Tensor) or "out" in named:
            return None
        if op is aten._to_copy.default and (dtype := named["dtype"] or x.dtype) not in WIDE_TYPES:
            return op(**named | {"self": self._quantise(x, dtype)})
        if op is aten.copy_.default and x.dtype not in WIDE_TYPES:
            return x.copy_(self._quantise(named["src"], x.dtype))
        if x.dtype not in WIDE_TYPES or x.is_complex():
            return None
        if op in choices.ORDERINGS:
            return self._order(op, named)

        truth = None
        if pure in choices.COMPARISONS:
            outcome = pure(self._lean(x), self._lean(named["other"], -1))
        elif pure in choices.STEPS:
            outcome = pure(**named | {"self": self._lean(x)}).to(x.dtype)
        elif pure is aten.relu:  # Its backward op reads the choice from the result.
            leaning = self._lean(x)
            outcome = torch.where((leaning > 0) == (x > 0), x, leaning).relu().to(x.dtype)
            truth = self._widen(x).relu()
        else:
            return None
        if _find_written(op):
            outcome = x.copy_(outcome)
        if truth is not None:
            self._record(outcome, truth)
        elif (twin := self._find_twin(outcome)) is not None:
            twin.fill_(_MOVED)
        return outcome

    def _order(self, op: Any, named: Arguments) -> Any:
        keys, result = named["self"], op(**named)
        *values, indices = tree_leaves(result)
        if not keys.numel():
            return result
        if self._side is not None:
            doubt = self._doubt(keys).doubt * abs(self._side)
            indices.copy_(choices.order(op, named, doubt, self._side).reshape(indices.shape))
        if values:
            axis = choices.find_axis(named) or 0
            places = indices if indices.dim() == keys.dim() else indices.unsqueeze(axis)
            values[0].copy_(keys.gather(axis, places).view_as(indices))
            if (twin := self._find_twin(keys)) is not None:
                self._record(values[0], twin.gather(axis, places).view_as(indices))
        return result

    def _communicate(self, op: Any, named: Arguments) -> Any:
        """Runs a collective on the twins too. No rank may leave that out, whatever it holds."""
        name = op.overloadpacket.__name__
        if not _find_floats(named) or "wait" in name or "barrier" in name:
            return op(**named)
        wide = self._widen_arguments(op, named, moves="reduce" not in name)
        truth = op(**wide)
        if op.namespace != "c10d":
            wait = torch.ops._c10d_functional.wait_tensor
            truth = tree_map_only(Tensor, wait, truth)
        elif "tag" in named:
            # The peer may not be listening yet. This message arrives before the baseline's.
            self._messages.append((wide, truth))
        else:
            self._wait(wide, truth)

        result = op(**named)
        if not _find_written(op) and op.namespace != "c10d":
            self._record_all(result, truth)
        if op is torch.ops.c10d.reduce_.default:
            group = dist.ProcessGroup.unbox(named["process_group"])
            if group.rank() != named["root_rank"]:
                self.has_unspecified_values = True
                wide["tensors"][0].fill_(math.nan)
        return result

    @staticmethod
    def _wait(arguments: Arguments, returned: Any) -> None:
        """On a GPU the stream keeps the order, and there may be no work to wait for."""
        if _find_floats(arguments)[0].is_cpu:
            dist.Work.unbox(returned[-1] if isinstance(returned, tuple) else returned).wait()
