"""Writes ATen ops as graph ops, with the meaning that they have in eager PyTorch.

`lower` handles one node. An op that has no rule here is either in `DECOMPOSITIONS`, so that tracing
replaces it with ops that have, or is left whole for PyTorch to run.
"""

# Importing a module registers its rules.
from pkb._lowering import (  # noqa: F401
    arithmetic,
    attention,
    complex_numbers,
    convolutions,
    factories,
    functions,
    indexing,
    interpolation,
    layouts,
    norms,
    ordering,
    padding,
    products,
    recurrences,
    reductions,
    softmax,
    strides,
    subscripts,
)
from pkb._lowering.call import Number
from pkb._lowering.checks import require
from pkb._lowering.decompositions import DECOMPOSITIONS
from pkb._lowering.dtypes import element_type, stored_type
from pkb._lowering.fourier import is_bare_transform
from pkb._lowering.optimisers import FUSED_STEPS
from pkb._lowering.registry import lower

__all__ = [
    "DECOMPOSITIONS",
    "FUSED_STEPS",
    "Number",
    "element_type",
    "is_bare_transform",
    "lower",
    "require",
    "stored_type",
]
