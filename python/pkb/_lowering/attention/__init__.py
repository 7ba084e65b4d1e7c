"""PyTorch's fused kernels for attention: written out if small, and otherwise as a graph's op."""

from pkb._lowering.attention import fused  # noqa: F401
from pkb._lowering.attention.written_out import decompositions

__all__ = ["decompositions"]
