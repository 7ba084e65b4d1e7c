"""The families of `examples/` at any world, size and type, for the tests and the benchmarks.

The graphs have the examples' argument names. Sizes are those of the whole problem, before it is
split over the ranks.
"""

from pkb._builder import Graph as Graph
from pkb._builder import Groups, Scores, Shape, Value, share
from pkb._builder import Module as Module

LAYOUTS = ("nn", "nt", "tn", "tt")
"""A letter for each operand of a GEMM: `t` if it is stored transposed."""


def operand_shapes(m: int, n: int, k: int, layout: str) -> tuple[Shape, Shape]:
    """Returns the shapes in which the operands of an m x n x k GEMM are stored."""
    return (k, m) if layout[0] == "t" else (m, k), (n, k) if layout[1] == "t" else (k, n)


def _operands(g: Graph, m: int, n: int, k: int, dtype: str, layout: str) -> tuple[Value, Value]:
    lhs, rhs = operand_shapes(m, n, k, layout)
    return g.argument(lhs, dtype, "x"), g.argument(rhs, dtype, "weight")


def gemm(m: int, n: int, k: int, dtype: str = "bf16", layout: str = "nt") -> Graph:
    """y = x @ weight, on one rank."""
    g = Graph("gemm")
    g.result(g.gemm(*_operands(g, m, n, k, dtype, layout), layout), "y")
    return g


def ag_gemm(world: int, m: int, n: int, k: int, dtype: str = "bf16", layout: str = "nt") -> Graph:
    """x is split along m and gathered; weight and y are split along n."""
    g = Graph("ag_gemm", world)
    x, weight = _operands(g, share(m, world), share(n, world), k, dtype, layout)
    g.result(g.gemm(g.all_gather(x, axis=int(layout[0] == "t")), weight, layout), "y")
    return g


def gemm_rs(world: int, m: int, n: int, k: int, dtype: str = "bf16", layout: str = "nt") -> Graph:
    """x and weight are split along k; the sum y is split along m."""
    g = Graph("gemm_rs", world)
    partial = g.gemm(*_operands(g, m, n, share(k, world), dtype, layout), layout)
    g.result(g.reduce_scatter(partial), "y")
    return g


def gemm_ar(world: int, m: int, n: int, k: int, dtype: str = "bf16", layout: str = "nt") -> Graph:
    """x and weight are split along k; every rank gets the whole sum y."""
    g = Graph("gemm_ar", world)
    partial = g.gemm(*_operands(g, m, n, share(k, world), dtype, layout), layout)
    g.result(g.all_reduce(partial), "y")
    return g


def tp_mlp(world: int, tokens: int, hidden: int, inner: int, dtype: str = "bf16") -> Graph:
    """x and y are split along the tokens, and the weights along `inner`."""
    g = Graph("tp_mlp", world)
    g.result(g.mlp(g.argument((share(tokens, world), hidden), dtype, "x"), inner), "y")
    return g


def collective(
    kind: str, world: int, shape: Shape, dtype: str = "bf16", axis: int = 0, groups: Groups = None
) -> Graph:
    """One "all_gather", "reduce_scatter", "all_reduce" or "all_to_all" of x, of `shape` a rank."""
    g = Graph(kind, world)
    x = g.argument(shape, dtype, "x")
    axes = {"all_reduce": (), "all_to_all": (axis, axis)}.get(kind, (axis,))
    g.result(getattr(g, kind)(x, *axes, groups), "y")
    return g


def norm(kind: str, rows: int, width: int, dtype: str = "bf16") -> Graph:
    """An "rms_norm" with a weight, or a "layer_norm" with a weight and a bias, on one rank."""
    g = Graph(kind)
    x = g.argument((rows, width), dtype, "x")
    weight = g.argument((width,), dtype, "weight")
    bias = g.argument((width,), dtype, "bias") if kind == "layer_norm" else None
    g.result(g.norm(kind, x, weight, bias), "y")
    return g


def norm_backward(kind: str, rows: int, width: int, dtype: str = "bf16") -> Graph:
    """All the gradients of `norm`."""
    g = Graph(f"{kind}_backward")
    dy, x = (g.argument((rows, width), dtype, name) for name in ("dy", "x"))
    gradients = g.norm_backward(kind, dy, x, g.argument((width,), dtype, "weight"))
    for name, gradient in zip(("dx", "dweight", "dbias"), gradients, strict=False):
        g.result(gradient, name)
    return g


def attention(is_backward: bool, shape: Shape, is_causal: bool, dtype: str = "bf16") -> Graph:
    """On one rank. Its `shape` is batches, heads, tokens and a head's size."""
    g = Graph("attention")
    heads = [g.argument(shape, dtype, name) for name in "qkv"]
    scores = Scores(shape[3] ** -0.5, 0 if is_causal else None)
    if not is_backward:
        g.result(g.attention(heads, scores)[0], "y")
        return g
    dy, y = (g.argument(shape, dtype, name) for name in ("dy", "y"))
    results = y, g.argument(shape[:3], "f32", "log_sum_exp")
    for name, x in zip("qkv", g.attention_backward(dy, heads, results, scores), strict=True):
        g.result(x, f"d{name}")
    return g


def context_attention(kind: str, world: int, shape: Shape, dtype: str = "bf16") -> Graph:
    """The tokens are split. "gathered" sends keys and values to all, and "ulysses" trades heads."""
    g = Graph(kind, world)
    batches, heads, tokens, size = shape
    q, k, v = (g.argument((batches, heads, share(tokens, world), size), dtype, n) for n in "qkv")
    if kind == "gathered":
        g.result(
            g.attention([q, g.all_gather(k, 2), g.all_gather(v, 2)], Scores(size**-0.5))[0], "y"
        )
    else:
        y, _ = g.attention([g.all_to_all(x, 1, 2) for x in (q, k, v)], Scores(size**-0.5))
        g.result(g.all_to_all(y, 2, 1), "y")
    return g


def allreduce_rmsnorm(world: int, tokens: int, hidden: int, dtype: str = "bf16") -> Graph:
    """new_residual = residual + the sum of x over the ranks, and y is its RMSNorm."""
    g = Graph("allreduce_rmsnorm", world)
    x = g.argument((tokens, hidden), dtype, "x")
    residual = g.argument((tokens, hidden), dtype, "residual", replicated=True)
    weight = g.argument((hidden,), dtype, "weight", replicated=True)
    new_residual = g.map("arith.addf", g.all_reduce(x), residual)
    g.result(g.norm("rms_norm", new_residual, weight), "y")
    g.result(new_residual, "new_residual")
    return g
