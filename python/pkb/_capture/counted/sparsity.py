"""Bounds the elements of a mask that can be true, by the ops that made it.

A router's mask has a place for each token and expert, but only `top` of a token's are set. Rows
that it selects need room for those alone.
"""

from torch import fx

from pkb._capture.tracer import Tracer

# A zero stays a zero, and no element is read twice.
_KEEPING = """
    alias clone detach permute reshape select slice squeeze t transpose unsqueeze view _unsafe_view
    _to_copy sum any amax
"""


def most_nonzeros(tracer: Tracer, node: fx.Node) -> int:
    x, name = node.meta["val"], _name(tracer, node)
    most = size = int(x.numel())
    if name in _KEEPING.split() or (name in ("ne", "gt") and node.args[1] == 0):
        most = most_nonzeros(tracer, node.args[0])
    elif name == "expand" and size:
        most = most_nonzeros(tracer, node.args[0]) * (size // node.args[0].meta["val"].numel())
    elif name == "eq" and any(_is_one_hot(tracer, *node.args[::order]) for order in (1, -1)):
        most = size // x.shape[-1]
    elif name == "scatter" and _name(tracer, node.args[0]) in ("zeros", "zeros_like", "new_zeros"):
        most = node.args[2].meta["val"].numel()
    return min(most, size)


def _name(tracer: Tracer, node: fx.Node) -> str | None:
    """The op that gave the node its present values, if one did."""
    layout = node.meta.get("layout")
    if not layout or layout.storage in tracer.writes or node.op != "call_function":
        return None
    is_plain = getattr(node.target, "namespace", None) == "aten"
    return node.target._opname if is_plain and node.target._overloadname != "dtype" else None


def _is_one_hot(tracer: Tracer, indices: object, classes: object) -> bool:
    """Whether each index is compared with a row of different integers."""
    if not (isinstance(indices, fx.Node) and isinstance(classes, fx.Node)):
        return False
    x, row = indices.meta["val"], classes.meta["val"]
    return bool(
        _name(tracer, classes) == "arange"
        and row.numel()
        and all(not each.is_floating_point() and each.itemsize >= 4 for each in (x, row))
        and x.shape[-1:].numel() == 1
    )
