"""Decides what a forward graph saves for the backward one."""

import operator
from typing import Any
from unittest import mock

import torch
from torch import fx
from torch._functorch import partitioners
from torch.utils.checkpoint import CheckpointPolicy

from pkb._capture.recorder import name_arguments

aten = torch.ops.aten
_functional = torch.ops._c10d_functional

_MOVES = (
    *(operator.getitem, _functional.wait_tensor.default),
    *(aten.cat.default, aten.clone.default, aten._to_copy.default, aten._unsafe_view.default),
)


def partition(gathers_again: bool | None, joint: fx.GraphModule, *args: Any, **kwargs: Any) -> Any:
    """A checkpoint saves what is random, which for dropout is only its seed.

    PyTorch would instead save the generator's state and draw again, even for attention that has no
    dropout, through ops that no trace can look into.
    """
    for node in filter(_draws, joint.graph.nodes):
        node.meta["recompute"] = CheckpointPolicy.MUST_SAVE
    # A backward pass without collectives may be run by only some of the ranks.
    if gathers_again is None:
        gathers_again = any(
            _communicates(node) and _is_backward(node) for node in joint.graph.nodes
        )
    for node in _find_gathered(joint.graph) if gathers_again else ():
        node.meta.update(recompute=CheckpointPolicy.MUST_RECOMPUTE, ac_graph_id=0)
    with (
        mock.patch.object(partitioners, "has_recomputable_rng_ops", lambda _: False),
        # What is recomputed for a GEMM goes in the workspace, which all layers share.
        torch._functorch.config.patch(ban_recompute_materialized_backward=False),
    ):
        return partitioners.min_cut_rematerialization_partition(joint, *args, **kwargs)


def _is_backward(node: fx.Node) -> bool:
    return bool(node.meta.get("partitioner_tag") == "is_backward")


def _communicates(node: fx.Node) -> bool:
    return node.target is _functional.wait_tensor.default


def _draws(node: fx.Node) -> bool:
    if torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ()):
        return False
    is_attention = "_scaled_dot_product" in str(node.target)
    return not is_attention or bool(
        name_arguments(node.target, node.args, node.kwargs).get("dropout_p")
    )


def _find_gathered(graph: fx.Graph) -> set[fx.Node]:
    """The all-gathers of the forward pass, and all that only rearranges their results."""
    found: set[fx.Node] = set()
    for node in graph.nodes:
        moves = node.target in _MOVES or getattr(node.target, "is_view", False)
        if not _is_backward(node) and (
            node.target is _functional.all_gather_into_tensor.default
            or (moves and not found.isdisjoint(node.all_input_nodes))
        ):
            found.add(node)
    return found
