"""Uses all of the Python package as it was at format version 3. Each rank calls `main`."""

import torch
import torch.distributed as dist

import pkb

FIELDS = {
    *("status", "world_size", "compiles", "kernels", "collectives"),
    *("fallback_ops", "link_bytes", "workspace_bytes"),
}


@pkb.compile
def add_up(x):
    y = x * 2
    dist.all_reduce(y)
    return y


def main(device):
    x, ranks = torch.ones(4, 8, device=device), dist.get_world_size()
    assert torch.equal(add_up(x), 2 * ranks * x)
    report = add_up.report()
    assert report.keys() >= FIELDS
    assert (report["status"], report["world_size"], report["fallback_ops"]) == ("whole", ranks, [])
    assert report["kernels"][0].keys() >= {"name", "ops"}
    assert report["collectives"][0].keys() >= {"kind", "transport", "fused", "reason"}
    assert "pkb.all_reduce" in add_up.mlir()

    layer = torch.nn.Linear(8, 2, device=device)
    fast = pkb.compile(fn=layer, group=dist.group.WORLD, strict=True)
    torch.testing.assert_close(fast(x), layer(x))
    assert fast.weight is layer.weight

    options = {"strict": True, "gather_again": True, "capacity": 16}
    compiled = torch.compile(layer, backend="pkb", options=options)
    for rows in 4, 3:
        torch.testing.assert_close(compiled(x[:rows]), layer(x[:rows]))
    try:
        compiled(x.repeat(5, 1))
        raise AssertionError("a length above the capacity was taken")
    except pkb.Error:
        pass

    assert issubclass(pkb.CompileError, Exception)
    assert callable(pkb.compile(group=None, strict=False)(torch.neg))
    assert all(each.keys() >= FIELDS for each in pkb.reports())
    pkb.check()
