"""The views between PyTorch's tensors and a graph's, which has no unsigned or complex type."""

import torch
from torch import fx

_SIGNED = {torch.uint8: torch.int8, torch.uint64: torch.int64}


def to_stored(graph: fx.Graph, x: fx.Node, dtype: torch.dtype) -> fx.Node:
    if dtype.is_complex:
        return graph.call_function(torch.view_as_real, (graph.call_method("resolve_conj", (x,)),))
    return graph.call_method("view", (x, _SIGNED[dtype])) if dtype in _SIGNED else x


def from_stored(graph: fx.Graph, x: fx.Node, dtype: torch.dtype) -> fx.Node:
    if dtype.is_complex:
        # A result that autograd took for a view could not be changed in place later.
        return graph.call_method("detach", (graph.call_function(torch.view_as_complex, (x,)),))
    return graph.call_method("view", (x, dtype)) if dtype in _SIGNED else x
