"""Writes the text of a graph op by op.

Each method adds one op, with the constants that it needs, and works out the result's type.
Nothing is verified here, so tests can also write graphs that must be refused.
"""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count

from pkb._scalars import BITS, FLOATS, FP8S, identity_of, is_float, spell_number

Shape = tuple[int, ...]
Groups = Sequence[Sequence[int]] | None
Pairs = Sequence[Sequence[int]]

# The op of each kind of reduction, on floats, integers and i1.
_COMBINERS = {
    "sum": ("addf", "addi", "addi"),
    "product": ("mulf", "muli", "muli"),
    "max": ("maximumf", "maxsi", "ori"),
    "min": ("minimumf", "minsi", "andi"),
}
_PLAIN_BYTES = frozenset(range(ord(" "), ord("~") + 1)) - set(b'"\\')


@dataclass(frozen=True)
class Value:
    """An SSA value. A scalar has no shape."""

    name: str
    shape: Shape | None
    dtype: str

    def __str__(self) -> str:
        return self.name

    @property
    def dims(self) -> Shape:
        assert self.shape is not None, f"{self.name} is a scalar"
        return self.shape

    @property
    def type(self) -> str:
        return _type(self.shape, self.dtype)


@dataclass(frozen=True)
class Scores:
    """How attention scales its scores, and which it hides. `causal` is a diagonal."""

    scale: float
    causal: int | None = None
    mask: Value | None = None
    lengths: Value | None = None

    def __str__(self) -> str:
        tensors = {"mask": self.mask, "lengths": self.lengths}
        clauses = [f"{name}({x} : {x.type})" for name, x in tensors.items() if x]
        diagonal = [] if self.causal is None else [f"causal {self.causal}"]
        return " ".join([f"scale {self.scale:.8e}", *diagonal, *clauses])


class Graph:
    """One function, for `ranks` or all of `world`. `str()` gives a module that holds it alone."""

    def __init__(self, name: str, world: int = 1, ranks: Sequence[int] | None = None) -> None:
        self.name = name
        self.world = world
        self.ranks = ranks
        self.arguments: dict[str, Value] = {}
        self.results: dict[str, Value] = {}
        self.replicated: set[str] = set()
        # Further attributes of an argument, by its value, and of a result, by its name.
        self._attributes: dict[Value | str, dict[str, str]] = {}
        # The location of the ops that follow, as "file.py:12".
        self.line: str | None = None
        self._lines: list[str] = []
        self._numbers: Iterator[object] = count()

    def __str__(self) -> str:
        return str(Module(self))

    def function(self) -> list[str]:
        """Returns the lines of the `func.func`."""

        def named(name: str, value: Value, key: Value | str) -> str:
            texts = {"pkb.name": _quoted(name), **self._attributes.get(key, {})}
            flags = ["pkb.replicated"] * (key is value and name in self.replicated)
            return f"{value.type} {{{', '.join([*map(' = '.join, texts.items()), *flags])}}}"

        separator = ",\n      "
        arguments = separator.join(f"{v}: {named(n, v, v)}" for n, v in self.arguments.items())
        results = separator.join(named(n, v, n) for n, v in self.results.items())
        ranks = "" if self.ranks is None else f" attributes {{pkb.ranks = {list(self.ranks)}}}"
        returned = list(self.results.values())
        return [
            f"func.func @{self.name}({arguments})",
            f"    -> ({results}){ranks} {{",
            *(f"  {line}" for line in self._lines),
            f"  return {_names(returned)} : {_types(returned)}" if returned else "  return",
            "}",
        ]

    def argument(
        self, shape: Sequence[int], dtype: str, name: str | None = None, replicated: bool = False
    ) -> Value:
        default = f"arg{len(self.arguments)}"
        value = Value(f"%{default}", tuple(shape), dtype)
        self.arguments[name or default] = value
        if replicated:
            self.replicated.add(name or default)
        return value

    def annotate(self, argument: Value, attribute: str, text: str) -> None:
        self._attributes.setdefault(argument, {})[attribute] = text

    def result(
        self, value: Value, name: str | None = None, attributes: dict[str, str] | None = None
    ) -> None:
        name = name or f"result{len(self.results)}"
        self.results[name] = value
        self._attributes[name] = attributes or {}

    def op(self, text: str, shape: Shape | None, dtype: str) -> Value:
        """Adds an op whose text ends with the result's type, which `text` leaves out."""
        return self._add(f"{text} {_type(shape, dtype)}", shape, dtype)

    def _add(self, text: str, shape: Shape | None, dtype: str) -> Value:
        return self._add_several(text, (shape, dtype))[0]

    def _add_several(self, text: str, *types: tuple[Shape | None, str]) -> list[Value]:
        values = [Value(f"%{next(self._numbers)}", shape, dtype) for shape, dtype in types]
        self._write(f"{_names(values)} = {text}")
        return values

    def _write(self, text: str) -> None:
        self._lines.append(f"{text} loc({_location(self.line)})" if self.line else text)

    # Collectives. `by` is "sum", "mean", "product", "min" or "max", and `root` a place in a group.

    def rank(self) -> Value:
        return self.op("pkb.rank :", None, "i32")

    def all_gather(self, x: Value, axis: int = 0, groups: Groups = None) -> Value:
        shape = self._joined(x.dims, axis, groups)
        return self._reshard(f"all_gather {x} axis {axis}", x, shape, groups)

    def reduce_scatter(
        self, x: Value, axis: int = 0, groups: Groups = None, by: str = "sum"
    ) -> Value:
        shape = self._split(x.dims, axis, groups)
        return self._reshard(f"reduce_scatter {x} axis {axis}{_by(by)}", x, shape, groups)

    def all_reduce(self, x: Value, groups: Groups = None, by: str = "sum") -> Value:
        return self.op(f"pkb.all_reduce {x}{_by(by)}{_spell(groups)} :", x.shape, x.dtype)

    def all_to_all(self, x: Value, split: int = 0, concat: int = 0, groups: Groups = None) -> Value:
        shape = self._joined(self._split(x.dims, split, groups), concat, groups)
        return self._reshard(f"all_to_all {x} split {split} concat {concat}", x, shape, groups)

    def uneven_all_to_all(
        self,
        x: Value,
        sizes: Sequence[Sequence[int]],
        axis: int = 0,
        groups: Groups = None,
        capacity: int | None = None,
    ) -> Value:
        """Member i sends sizes[i][j] indices to j. `capacity` is by default the most received."""
        shape = resized(x.dims, axis, capacity or max(map(sum, zip(*sizes, strict=True))))
        text = f"all_to_all {x} split {axis} concat {axis} sizes {_table(sizes)}"
        return self._reshard(text, x, shape, groups)

    def ragged_all_to_all(
        self, x: Value, sizes: Value, groups: Groups = None, capacity: int | None = None
    ) -> list[Value]:
        """Returns the rows, and how many came from each member. By default any number fits."""
        shape = resized(x.dims, 0, capacity or x.dims[0] * sizes.dims[0])
        types = f"{_types([x, sizes])} -> {_type(shape, x.dtype)}"
        text = f"pkb.ragged_all_to_all {x} sizes {sizes}{_spell(groups)} : {types}"
        return self._add_several(text, (shape, x.dtype), (sizes.shape, sizes.dtype))

    def broadcast_from(self, x: Value, root: int = 0, groups: Groups = None) -> Value:
        return self.op(f"pkb.broadcast {x} root {root}{_spell(groups)} :", x.shape, x.dtype)

    def reduce_to(self, x: Value, root: int = 0, groups: Groups = None, by: str = "sum") -> Value:
        return self.op(f"pkb.reduce {x} root {root}{_by(by)}{_spell(groups)} :", x.shape, x.dtype)

    def scatter(self, x: Value, axis: int = 0, root: int = 0, groups: Groups = None) -> Value:
        shape = self._split(x.dims, axis, groups)
        return self._reshard(f"scatter {x} axis {axis} root {root}", x, shape, groups)

    def gather(self, x: Value, axis: int = 0, root: int = 0, groups: Groups = None) -> Value:
        shape = self._joined(x.dims, axis, groups)
        return self._reshard(f"gather {x} axis {axis} root {root}", x, shape, groups)

    def permute(self, x: Value, pairs: Pairs) -> Value:
        return self.op(f"pkb.permute {x} pairs {_table(pairs)} :", x.shape, x.dtype)

    def send_to(self, x: Value, pairs: Pairs) -> None:
        self._write(f"pkb.send_to {x} pairs {_table(pairs)} : {x.type}")

    def receive_from(self, shape: Sequence[int], dtype: str, pairs: Pairs) -> Value:
        return self.op(f"pkb.receive_from pairs {_table(pairs)} :", tuple(shape), dtype)

    def barrier(self, groups: Groups = None) -> None:
        self._write(f"pkb.barrier{_spell(groups)}")

    def _joined(self, shape: Shape, axis: int, groups: Groups) -> Shape:
        return resized(shape, axis, shape[axis] * (len(groups[0]) if groups else self.world))

    def _split(self, shape: Shape, axis: int, groups: Groups) -> Shape:
        return resized(shape, axis, share(shape[axis], len(groups[0]) if groups else self.world))

    def _reshard(self, text: str, x: Value, shape: Shape, groups: Groups) -> Value:
        return self.op(f"pkb.{text}{_spell(groups)} : {x.type} ->", shape, x.dtype)

    # Pointwise ops.

    def map(self, op: str, *operands: Value) -> Value:
        """Applies an op such as "arith.addf", whose result is typed as its last operand."""
        return self.op(f"{op} {_names(operands)} :", operands[-1].shape, operands[-1].dtype)

    def classify(self, op: str, x: Value) -> Value:
        """Applies an op such as "math.isnan"."""
        return self._add(f"{op} {x} : {x.type}", x.shape, "i1")

    def compare(self, predicate: str, a: Value, b: Value) -> Value:
        op = "arith.cmpf" if is_float(a.dtype) else "arith.cmpi"
        return self._add(f"{op} {predicate}, {a}, {b} : {a.type}", a.shape, "i1")

    def select(self, condition: Value, a: Value, b: Value) -> Value:
        return self.op(f"arith.select {condition}, {a}, {b} : {condition.type},", a.shape, a.dtype)

    def constant(self, number: float, like: Value) -> Value:
        return self.full(number, like.shape, like.dtype)

    def full(self, number: float, shape: Shape | None, dtype: str) -> Value:
        """A constant tensor, or a scalar if there is no shape."""
        text = spell_number(number, dtype)
        text = text if shape is None else f"dense<{text}>"
        return self.op(f"arith.constant {text} :", shape, dtype)

    def convert(self, op: str, x: Value, dtype: str) -> Value:
        """Applies an op such as "arith.bitcast"."""
        return self.op(f"{op} {x} : {x.type} to", x.shape, dtype)

    def cast(self, x: Value, dtype: str) -> Value:
        """Converts as PyTorch's `to` does, with the ops that the pair of types needs."""
        if x.dtype == dtype:
            return x
        widens, signed = BITS[dtype] > BITS[x.dtype], x.dtype != "i1"
        if x.dtype in FP8S and dtype not in FLOATS:
            return self.cast(self.cast(x, "f32"), dtype)
        if dtype == "i1":
            return self.compare("une" if is_float(x.dtype) else "ne", x, self.constant(0, x))
        if is_float(x.dtype) and is_float(dtype):
            if BITS[dtype] == BITS[x.dtype]:
                return self.cast(self.cast(x, "f32"), dtype)
            op = "extf" if widens else "truncf"
        elif is_float(x.dtype):
            op = "fptosi"
        elif dtype in FP8S:
            return self.cast(self.cast(x, "f32"), dtype)
        elif is_float(dtype):
            op = "sitofp" if signed else "uitofp"
        else:
            op = "trunci" if not widens else "extsi" if signed else "extui"
        return self.convert(f"arith.{op}", x, dtype)

    # Layout.

    def splat(self, scalar: Value, shape: Shape) -> Value:
        return self.op(f"tensor.splat {scalar} :", shape, scalar.dtype)

    def fill(self, scalar: Value, shape: Shape) -> Value:
        operands = self._into_empty(scalar, shape)
        return self.op(f"linalg.fill {operands} ->", shape, scalar.dtype)

    def broadcast(self, x: Value, shape: Shape, added_axes: Sequence[int]) -> Value:
        text = f"linalg.broadcast {self._into_empty(x, shape)} dimensions = {list(added_axes)}"
        return self._add(text, shape, x.dtype)

    def transpose(self, x: Value, permutation: Sequence[int] = (1, 0)) -> Value:
        shape = tuple(x.dims[axis] for axis in permutation)
        text = f"linalg.transpose {self._into_empty(x, shape)} permutation = {list(permutation)}"
        return self._add(text, shape, x.dtype)

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        literal = list(shape) if shape else ""
        sizes = self.op(f"arith.constant dense<{literal}> :", (len(shape),), "i64")
        text = f"tensor.reshape {x}({sizes}) : ({_types([x, sizes])}) ->"
        return self.op(text, tuple(shape), x.dtype)

    def collapse(self, x: Value, runs: Sequence[Sequence[int]]) -> Value:
        """Each run of neighbouring axes becomes one axis."""
        shape = tuple(math.prod(x.dims[axis] for axis in run) for run in runs)
        return self.op(f"tensor.collapse_shape {x} {_table(runs)} : {x.type} into", shape, x.dtype)

    def expand(self, x: Value, factors: Sequence[Sequence[int]]) -> Value:
        """Axis i becomes axes of the sizes factors[i]."""
        axes = count()
        runs = [[next(axes) for _ in sizes] for sizes in factors]
        shape = [size for sizes in factors for size in sizes]
        text = f"tensor.expand_shape {x} {runs} output_shape {shape} : {x.type} into"
        return self.op(text, tuple(shape), x.dtype)

    def slice(
        self, x: Value, offsets: Sequence[int], sizes: Sequence[int], steps: Sequence[int] = ()
    ) -> Value:
        box = f"{list(offsets)} {list(sizes)} {list(steps) or [1] * len(sizes)}"
        return self.op(f"tensor.extract_slice {x}{box} : {x.type} to", tuple(sizes), x.dtype)

    def insert(self, part: Value, x: Value, offsets: Sequence[int]) -> Value:
        box = f"{list(offsets)} {list(part.dims)} {[1] * len(offsets)}"
        text = f"tensor.insert_slice {part} into {x}{box} : {part.type} into"
        return self.op(text, x.shape, x.dtype)

    def concat(self, parts: Sequence[Value], axis: int = 0) -> Value:
        shape = resized(parts[0].dims, axis, sum(part.dims[axis] for part in parts))
        text = f"tensor.concat dim({axis}) {_names(parts)} : ({_types(parts)}) ->"
        return self.op(text, shape, parts[0].dtype)

    def pad(self, x: Value, low: Sequence[int], high: Sequence[int], number: float = 0) -> Value:
        filler = self.full(number, None, x.dtype)
        indices = ", ".join(f"%i{axis}: index" for axis in range(len(low)))
        body = f"{{ ^bb0({indices}): tensor.yield {filler} : {filler.type} }}"
        shape = tuple(map(sum, zip(low, x.dims, high, strict=True)))
        text = f"tensor.pad {x} low{list(low)} high{list(high)} {body} : {x.type} to"
        return self.op(text, shape, x.dtype)

    def _into_empty(self, x: Value, shape: Shape) -> str:
        return _ins_and_outs(x, self.op("tensor.empty() :", shape, x.dtype))

    # Reductions, products and norms.

    def reduce(
        self, x: Value, axes: Sequence[int], by: str = "sum", init: Value | None = None
    ) -> Value:
        """Drops `axes`. `by` is "sum", "product", "min" or "max"."""
        shape = tuple(size for axis, size in enumerate(x.dims) if axis not in axes)
        init = init or self.full(identity_of(by, x.dtype), shape, x.dtype)
        op = _COMBINERS[by][0 if is_float(x.dtype) else 2 if x.dtype == "i1" else 1]
        text = f"linalg.reduce {{ arith.{op} }} {_ins_and_outs(x, init)}"
        return self._add(f"{text} dimensions = {sorted(axes)}", shape, x.dtype)

    def softmax(self, x: Value, axis: int) -> Value:
        text = f"linalg.softmax dimension({axis}) {self._into_empty(x, x.dims)} ->"
        return self.op(text, x.shape, x.dtype)

    def gemm(self, a: Value, b: Value, layout: str = "nt", unrounded: bool = False) -> Value:
        """`layout` has a letter for each operand: `t` if its last two axes are swapped."""
        left, right = (letter == "t" for letter in layout)
        operands = f"{a}{' transposed' * left}, {b}{' transposed' * right}"
        operands += " {pkb.unrounded}" * unrounded
        shape = (*(a.dims[:-2] or b.dims[:-2]), a.dims[left - 2], b.dims[-1 - right])
        return self.op(f"pkb.gemm {operands} : {a.type}, {b.type} ->", shape, a.dtype)

    def convolution(
        self, x: Value, weight: Value, strides: Sequence[int], dilations: Sequence[int]
    ) -> Value:
        """Both have their channels on axis 1. Nothing is padded."""
        axes = zip(x.dims[2:], weight.dims[2:], strides, dilations, strict=True)
        counts = [(size - (taps - 1) * gap - 1) // stride + 1 for size, taps, stride, gap in axes]
        zeros = self.full(0, (x.dims[0], weight.dims[0], *counts), x.dtype)
        count, letters = len(counts), "dhw"[-len(counts) :]
        steps = ", ".join(
            f"{name} = dense<{list(numbers)}> : tensor<{count}xi64>"
            for name, numbers in (("strides", strides), ("dilations", dilations))
        )
        operands = f"ins({x}, {weight} : {_types([x, weight])}) outs({zeros} : {zeros.type})"
        text = f"linalg.conv_{count}d_nc{letters}_fc{letters} {{{steps}}} {operands} ->"
        return self.op(text, zeros.shape, x.dtype)

    def grouped_gemm(self, a: Value, b: Value, sizes: Value, layout: str = "nt") -> Value:
        """The groups are rows if `b` has a matrix for each, and otherwise runs of K."""
        left, right = (letter == "t" for letter in layout)
        operands = f"{a}{' transposed' * left}, {b}{' transposed' * right} sizes {sizes}"
        shape = (*sizes.dims[len(b.dims) - 2 :], a.dims[left], b.dims[-1 - right])
        return self.op(f"pkb.grouped_gemm {operands} : {_types([a, b, sizes])} ->", shape, a.dtype)

    def scaled_gemm(
        self,
        a: tuple[Value, Value],
        b: tuple[Value, Value],
        dtype: str = "bf16",
        layout: str = "nt",
        sizes: Value | None = None,
        unrounded: bool = False,
    ) -> Value:
        """Each operand is its bytes and their scales."""
        left, right = (letter == "t" for letter in layout)
        text = f"{a[0]}{' transposed' * left} by {a[1]}, {b[0]}{' transposed' * right} by {b[1]}"
        text += (f" sizes {sizes}" if sizes else "") + " {pkb.unrounded}" * unrounded
        types = _types([*a, *b, *([sizes] if sizes else [])])
        shape = a[0].dims[left], b[0].dims[-1 - right]
        return self.op(f"pkb.scaled_gemm {text} : {types} ->", shape, dtype)

    def norm(
        self,
        kind: str,
        x: Value,
        weight: Value | None = None,
        bias: Value | None = None,
        epsilon: float = 1e-5,
        axes: int = 1,
    ) -> Value:
        """`kind` is "rms_norm" or "layer_norm"."""
        clauses = _norm_clauses(weight, bias, epsilon, axes)
        return self.op(f"pkb.{kind} {x}{clauses} :", x.shape, x.dtype)

    def norm_backward(
        self,
        kind: str,
        dy: Value,
        x: Value,
        weight: Value | None = None,
        epsilon: float = 1e-5,
        axes: int = 1,
    ) -> list[Value]:
        """Returns dx and dw, and db for a "layer_norm"."""
        text = f"pkb.{kind}_backward {dy}, {x}{_norm_clauses(weight, None, epsilon, axes)}"
        vectors = [(x.dims[-axes:], x.dtype)] * (1 + (kind == "layer_norm"))
        return self._add_several(f"{text} : {x.type}", (x.shape, x.dtype), *vectors)

    # Indexing.

    def iota(self, shape: Sequence[int], axis: int = 0, dtype: str = "i32") -> Value:
        return self.op(f"pkb.iota axis {axis} :", tuple(shape), dtype)

    def take(self, x: Value, indices: Value, axis: int = 0) -> Value:
        text = f"pkb.take {x}[{indices}] axis {axis} : {_types([x, indices])} ->"
        return self.op(text, indices.shape, x.dtype)

    def put(
        self, updates: Value, x: Value, indices: Value, axis: int = 0, by: str | None = None
    ) -> Value:
        text = f"pkb.put {updates} into {x}[{indices}] axis {axis}{f' by {by}' if by else ''}"
        return self._add(f"{text} : {_types([updates, x, indices])}", x.shape, x.dtype)

    def require(self, x: Value, condition: Value, message: str) -> Value:
        text = f"pkb.require {x} if {condition} {_quoted(message)} : {_types([x, condition])}"
        return self._add(text, x.shape, x.dtype)

    def cumsum(self, x: Value, axis: int) -> Value:
        return self.op(f"pkb.cumsum {x} axis {axis} :", x.shape, x.dtype)

    def recurrence(
        self,
        domain: Sequence[int],
        states: Sequence[Value],
        inputs: Sequence[Value],
        outputs: Sequence[tuple[Shape, str]],
        step: str,
        reverse: bool = False,
    ) -> list[Value]:
        """`step` comes from `Step.finish`. Returns the last states, and then the outputs."""
        types = [*((x.dims, x.dtype) for x in states), *outputs]
        lists = {"states": states, "inputs": inputs}
        operands = " ".join(f"{name}({_names(x)} : {_types(x)})" for name, x in lists.items() if x)
        results = ", ".join(_type(*each) for each in types)
        text = f"pkb.recurrence {list(domain)}{' reverse' * reverse} {operands} -> {results}"
        return self._add_several(f"{text} {{\n{step}\n    }}", *types)

    def attention(self, heads: Sequence[Value], scores: Scores) -> list[Value]:
        """Takes the query, the key and the value. Returns the output and the log-sum-exp."""
        q = heads[0]
        text = f"pkb.attention {_names(heads)} {scores} : {_types(heads[:2])}"
        return self._add_several(text, (q.shape, q.dtype), (q.dims[:-1], "f32"))

    def attention_backward(
        self, grad: Value, heads: Sequence[Value], results: Sequence[Value], scores: Scores
    ) -> list[Value]:
        """Takes the `results` of `attention`, and returns a gradient for each of `heads`."""
        operands = f"{grad}, {_names(heads)} gave {_names(results)}"
        text = f"pkb.attention_backward {operands} {scores} : {_types(heads[:2])}"
        return self._add_several(text, *((x.shape, x.dtype) for x in heads))

    def sort(
        self, x: Value, axis: int, descending: bool = False, index_dtype: str = "i32"
    ) -> list[Value]:
        """Returns the values and their indices."""
        types = f"{x.type}, {_type(x.shape, index_dtype)}"
        text = f"pkb.sort {x} axis {axis}{' descending' * descending} : {types}"
        return self._add_several(text, (x.shape, x.dtype), (x.shape, index_dtype))

    def top_k(self, x: Value, k: int, axis: int, index_dtype: str = "i32") -> list[Value]:
        """Returns the values and their indices."""
        shape = resized(x.dims, axis, k)
        types = f"{x.type} -> {_type(shape, x.dtype)}, {_type(shape, index_dtype)}"
        text = f"pkb.top_k {x} axis {axis} : {types}"
        return self._add_several(text, (shape, x.dtype), (shape, index_dtype))

    # Common runs of ops.

    def silu(self, x: Value) -> Value:
        """Computes in f32 and rounds once, as PyTorch does."""
        wide = self.cast(x, "f32")
        exp = self.map("math.exp", self.map("arith.negf", wide))
        denominator = self.map("arith.addf", self.constant(1, wide), exp)
        return self.cast(self.map("arith.divf", wide, denominator), x.dtype)

    def mlp(self, x: Value, inner: int, suffix: str = "") -> Value:
        """Adds the block of `examples/tp_mlp.mlir`, with its weights as new arguments."""
        hidden, own = x.dims[1], share(inner, self.world)
        w_norm = self.argument((hidden,), x.dtype, f"w_norm{suffix}")
        w_gate = self.argument((own, hidden), x.dtype, f"w_gate{suffix}")
        w_up = self.argument((own, hidden), x.dtype, f"w_up{suffix}")
        w_down = self.argument((hidden, own), x.dtype, f"w_down{suffix}")
        tokens = self.all_gather(self.norm("rms_norm", x, w_norm))
        gate, up = self.gemm(tokens, w_gate), self.gemm(tokens, w_up)
        partial = self.gemm(self.map("arith.mulf", self.silu(gate), up), w_down)
        return self.map("arith.addf", x, self.reduce_scatter(partial))


class Step(Graph):
    """The body of a recurrence. Its values are tensors of one element, written as scalars."""

    def __init__(self) -> None:
        super().__init__("step")
        self._numbers = (f"step{number}" for number in count())

    def element(self, dtype: str, shape: Shape = ()) -> Value:
        """Adds the argument for the next state or input."""
        name = f"%{next(self._numbers)}"
        self.arguments[name] = Value(name, shape, dtype)
        return self.arguments[name]

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        return Value(x.name, tuple(shape), x.dtype)

    def reduce_row(self, x: Value, by: str = "sum") -> Value:
        return self.op(f"pkb.reduce_row {by} {x} :", x.shape, x.dtype)

    @property
    def is_pointwise(self) -> bool:
        """Whether a recurrence can hold all its ops."""
        return all(re.search(r" = (arith\.|math\.|pkb\.reduce_row)", line) for line in self._lines)

    def finish(self, yielded: Sequence[Value]) -> str:
        arguments = ", ".join(f"{x}: {x.type}" for x in self.arguments.values())
        lines = [*self._lines, f"pkb.yield {_names(yielded)} : {_types(yielded)}"]
        text = "\n      ".join([f"    ^bb0({arguments}):", *lines])
        return re.sub(r"(?:tensor<(?:1x)*|dense<)([^>]*)>", r"\1", text)


class Module:
    """Functions that hold each rank of their world once. `str()` gives the MLIR."""

    def __init__(self, *functions: Graph) -> None:
        self.functions = functions
        self.world = functions[0].world

    def __str__(self) -> str:
        return module_text(self.world, [g.function() for g in self.functions])

    def function_of(self, rank: int) -> Graph:
        return next(g for g in self.functions if g.ranks is None or rank in g.ranks)


def module_text(world: int, functions: Sequence[Sequence[str]]) -> str:
    """Each function is given as the lines that `Graph.function` returns."""
    body = "".join(f"  {line}\n" for lines in functions for line in lines)
    return f"module attributes {{pkb.world_size = {world} : i32}} {{\n{body}}}\n"


def share(size: int, ranks: int) -> int:
    if size % ranks:
        raise ValueError(f"{size} does not divide among {ranks} ranks")
    return size // ranks


def resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _type(shape: Shape | None, dtype: str) -> str:
    return dtype if shape is None else f"tensor<{'x'.join([*map(str, shape), dtype])}>"


def _quoted(text: str) -> str:
    """An MLIR string, whose escapes are of bytes."""
    data = text.encode(errors="backslashreplace")
    return '"' + "".join(chr(c) if c in _PLAIN_BYTES else f"\\{c:02X}" for c in data) + '"'


def _location(line: str) -> str:
    path, _, number = line.rpartition(":")
    return f"{_quoted(path)}:{int(number)}:0" if number.isdecimal() else _quoted(line)


def _names(values: Sequence[Value]) -> str:
    return ", ".join(value.name for value in values)


def _types(values: Sequence[Value]) -> str:
    return ", ".join(value.type for value in values)


def _table(rows: Sequence[Sequence[int]]) -> str:
    return str([list(row) for row in rows])


def _spell(groups: Groups) -> str:
    return f" groups {_table(groups)}" if groups else ""


def _by(kind: str) -> str:
    return "" if kind == "sum" else f" by {kind}"


def _ins_and_outs(x: Value, init: Value) -> str:
    return f"ins({x} : {x.type}) outs({init} : {init.type})"


def _norm_clauses(weight: Value | None, bias: Value | None, epsilon: float, axes: int) -> str:
    affine = (f" weight {weight}" if weight else "") + (f" bias {bias}" if bias else "")
    return f"{affine} epsilon {epsilon:.8e}" + (f" axes {axes}" if axes != 1 else "")
