"""The table from an op to the function that writes it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from torch import fx

from pkb._builder import Graph, Value
from pkb._errors import Unsupported

Lowered = Value | Sequence[Value | None]
_Lowering = TypeVar("_Lowering", bound=Callable[..., Lowered])

LOWERINGS: dict[object, Callable[..., Lowered]] = {}


@dataclass(frozen=True)
class Number:
    """A Python number that is known only at the call. `value` is a 0-d tensor of f64 or i64."""

    value: Value


def lowers(*overloads: object) -> Callable[[_Lowering], _Lowering]:
    """Registers a function of a graph, a node and the node's arguments, as `lower` gets them."""

    def register(lowering: _Lowering) -> _Lowering:
        for overload in overloads:
            assert overload not in LOWERINGS, f"{overload} has two lowerings"
            LOWERINGS[overload] = lowering
        return lowering

    return register


def lower(g: Graph, node: fx.Node, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Lowered:
    """Adds the ops of `node` to `g`, and returns its result or a list of its results.

    Among the arguments and the results, a tensor is a Value, or None if it has no elements.
    `Unsupported` may leave ops in `g` that the compiler refuses.
    """
    if node.target not in LOWERINGS:
        raise Unsupported(f"pkb has no kernel for {node.target}")
    return LOWERINGS[node.target](g, node, *args, **kwargs)
