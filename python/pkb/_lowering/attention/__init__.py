"""PyTorch's fused kernels for attention: written out if small, and otherwise as a graph's op."""

from pkb._lowering.attention.fused import attend_up_to, find_obstacle
from pkb._lowering.attention.written_out import decompositions

__all__ = ["attend_up_to", "decompositions", "find_obstacle"]
