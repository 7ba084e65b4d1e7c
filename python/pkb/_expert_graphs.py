"""Graphs of experts and of 8-bit floats at any size, for the tests and the benchmarks.

Weights are stored as (experts, out, in).
"""

from pkb._builder import Graph, Value, share

PASSES = ("forward", "input_gradient", "weight_gradient")
SCALINGS = ("by_tensor", "by_row")


def scaled_gemm(scaling: str, m: int, n: int, k: int) -> Graph:
    """y = x @ weight.T in bf16, from e4m3 with a scale for each tensor or row."""
    g = Graph("scaled_gemm")
    x, weight = (
        (
            g.argument((rows, k), "f8E4M3FN", name),
            g.argument((rows if scaling == "by_row" else 1, 1), "f32", f"{name}_scales"),
        )
        for name, rows in (("x", m), ("weight", n))
    )
    g.result(g.scaled_gemm(x, weight), "y")
    return g


def grouped_gemm(kind: str, groups: int, rows: int, n: int, k: int) -> Graph:
    """One of the passes of a linear layer from k to n, with `rows` in all its groups together."""
    g = Graph(kind)
    shapes = {"x": (rows, k), "dy": (rows, n), "weight": (groups, n, k)}
    left, right, layout = {
        "forward": ("x", "weight", "nt"),
        "input_gradient": ("dy", "weight", "nn"),
        "weight_gradient": ("dy", "x", "tn"),
    }[kind]
    sizes = g.argument((groups,), "i32", "sizes")
    a, b = (g.argument(shapes[name], "bf16", name) for name in (left, right))
    g.result(g.grouped_gemm(a, b, sizes, layout), "y")
    return g


def _weights(g: Graph, experts: int, inner: int, hidden: int) -> list[Value]:
    shapes = {"w_gate": (inner, hidden), "w_up": (inner, hidden), "w_down": (hidden, inner)}
    return [g.argument((experts, *shape), "bf16", name) for name, shape in shapes.items()]


def _mlp(g: Graph, x: Value, sizes: Value, inner: int) -> Value:
    w_gate, w_up, w_down = _weights(g, sizes.dims[0], inner, x.dims[1])
    gate, up = g.grouped_gemm(x, w_gate, sizes), g.grouped_gemm(x, w_up, sizes)
    return g.grouped_gemm(g.map("arith.mulf", g.silu(gate), up), w_down, sizes)


def mlp_forward(groups: int, rows: int, inner: int, hidden: int) -> Graph:
    """A SwiGLU MLP for each group of rows."""
    g = Graph("mlp_forward")
    sizes, x = g.argument((groups,), "i32", "sizes"), g.argument((rows, hidden), "bf16", "x")
    g.result(_mlp(g, x, sizes, inner), "y")
    return g


def mlp_backward(groups: int, rows: int, inner: int, hidden: int) -> Graph:
    """All its gradients, from what the forward pass saved."""
    g = Graph("mlp_backward")
    sizes = g.argument((groups,), "i32", "sizes")
    x, dy = (g.argument((rows, hidden), "bf16", name) for name in ("x", "dy"))
    gate, up, h = (g.argument((rows, inner), "bf16", name) for name in ("gate", "up", "h"))
    w_gate, w_up, w_down = _weights(g, groups, inner, hidden)

    def times(a: Value, b: Value) -> Value:
        return g.map("arith.mulf", a, b)

    dh, gate, up = (g.cast(v, "f32") for v in (g.grouped_gemm(dy, w_down, sizes, "nn"), gate, up))
    one = g.constant(1, gate)
    exp = g.map("math.exp", g.map("arith.negf", gate))
    sigmoid = g.map("arith.divf", one, g.map("arith.addf", one, exp))
    slope = times(sigmoid, g.map("arith.addf", one, times(gate, g.map("arith.subf", one, sigmoid))))
    d_gate = g.cast(times(times(dh, up), slope), "bf16")
    d_up = g.cast(times(dh, times(gate, sigmoid)), "bf16")

    terms = [g.grouped_gemm(d, w, sizes, "nn") for d, w in ((d_gate, w_gate), (d_up, w_up))]
    g.result(g.map("arith.addf", *terms), "dx")
    for name, d, source in ("dw_gate", d_gate, x), ("dw_up", d_up, x), ("dw_down", dy, h):
        g.result(g.grouped_gemm(d, source, sizes, "tn"), name)
    return g


def _rows(g: Graph, table: Value, indices: Value) -> Value:
    return g.take(table, g.broadcast(indices, (*indices.dims, table.dims[1]), [1]))


def _argsort(g: Graph, keys: Value) -> Value:
    return g.sort(keys, 0)[1]


def _count(g: Graph, predicate: str, rows: Value, columns: Value, axis: int) -> Value:
    """Compares each of `rows` with each of `columns`, and counts along `axis`."""
    shape = (*rows.dims, *columns.dims)
    holds = g.compare(predicate, g.broadcast(rows, shape, [1]), g.broadcast(columns, shape, [0]))
    return g.reduce(g.cast(holds, "i32"), [axis])


def layer(world: int, experts: int, top: int, tokens: int, inner: int, hidden: int) -> Graph:
    """The layer of `examples/moe.py` after its router, with `tokens` on each rank."""
    g, own, slots = Graph("layer", world), share(experts, world), tokens * top
    chosen = g.reshape(g.argument((tokens, top), "i32", "chosen"), (slots,))
    scores = g.argument((tokens, top), "f32", "scores")
    x = g.argument((tokens, hidden), "bf16", "x")

    leaving = _count(g, "eq", chosen, g.iota((experts,)), 0)
    arriving = g.all_to_all(leaving)
    order = _argsort(g, chosen)
    rows = _rows(g, x, g.map("arith.divsi", order, g.constant(top, order)))
    rows, received = g.ragged_all_to_all(rows, g.reduce(g.reshape(leaving, (world, own)), [1]))

    # Rows arrive by rank, and the products need them by expert. Unused ones stay last.
    run = _count(g, "sge", g.iota(rows.dims[:1]), g.cumsum(arriving, 0), 1)
    is_used = g.compare("slt", run, g.constant(experts, run))
    expert = g.map("arith.remsi", run, g.constant(own, run))
    regroup = _argsort(g, g.select(is_used, expert, g.constant(own, run)))
    sizes = g.reduce(g.reshape(arriving, (world, own)), [0])
    y = _mlp(g, _rows(g, rows, regroup), sizes, inner)

    y, _ = g.ragged_all_to_all(_rows(g, y, _argsort(g, regroup)), received, capacity=slots)
    y = g.cast(g.reshape(_rows(g, y, _argsort(g, order)), (tokens, top, hidden)), "f32")
    y = g.reduce(g.map("arith.mulf", y, g.broadcast(scores, y.dims, [2])), [1])
    g.result(g.cast(y, "bf16"), "y")
    return g
