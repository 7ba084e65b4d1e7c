"""An op that fails the call on the device, where PyTorch would raise on the host."""

import torch

from pkb._lowering.call import Call
from pkb._lowering.registry import rule
from pkb._lowering.terms import Term

_library = torch.library.Library("pkb_checks", "DEF")
_library.define("require(Tensor x, Tensor condition, str message) -> Tensor")
torch.library.register_fake("pkb_checks::require", lambda x, *_: x.new_empty(x.shape), lib=_library)

require = torch.ops.pkb_checks.require.default


@rule(require)
def _require(call: Call, x: Term, condition: Term, message: str) -> Term:
    return x.like(x.g.require(x.value, condition.value, message))
