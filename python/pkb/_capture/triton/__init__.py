"""Keeps a user's Triton kernel whole, as an op that runs between our kernels.

Nothing here imports Triton: a function that can reach a kernel has done so.
"""

from pkb._capture.triton.stand_ins import is_from_triton, stand_in_for

__all__ = ["is_from_triton", "stand_in_for"]
