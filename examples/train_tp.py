"""Trains a small model with tensor and sequence parallelism, through torch.compile and pkb.

    torchrun --standalone --nproc-per-node=2 examples/train_tp.py
    torchrun --standalone --nproc-per-node=2 examples/train_tp.py --eager   # the same, without pkb

Each rank takes a GPU if there is one for each. Otherwise the tensors are on CPUs, and pkb runs its
kernels in the simulator.
"""

import argparse
import os
import sys
from collections.abc import Iterator, Sequence

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import DTensor, Replicate, Shard
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    PrepareModuleInput,
    RowwiseParallel,
    SequenceParallel,
    parallelize_module,
)

import pkb


class MLP(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gate = nn.Linear(width, 4 * width, bias=False)
        self.up = nn.Linear(width, 4 * width, bias=False)
        self.down = nn.Linear(4 * width, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(F.silu(self.gate(x)) * self.up(x))


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.RMSNorm(width, eps=1e-5)
        self.mlp = MLP(width)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.mlp(self.norm(x))


# Activations are [batch, tokens, width]. A rank norms its share of the tokens, and multiplies all
# tokens by its share of the weights. So an all-gather comes before the MLP and a reduce-scatter
# after it, and the backward pass mirrors them. pkb fuses each with the GEMMs beside it.
BY_TOKEN = Shard(1)
PLAN = {
    "norm": SequenceParallel(),
    "mlp": PrepareModuleInput(input_layouts=BY_TOKEN, desired_input_layouts=Replicate()),
    "mlp.gate": ColwiseParallel(),
    "mlp.up": ColwiseParallel(),
    "mlp.down": RowwiseParallel(output_layouts=BY_TOKEN),
}


def measure_loss(model: nn.Module, x: Tensor, target: Tensor, mesh: DeviceMesh) -> Tensor:
    error = model(x).float() - target.float()
    return DTensor.from_local(error, mesh, [BY_TOKEN]).square().mean().full_tensor()


def update(parameters: list[nn.Parameter], rate: float) -> None:
    """This too communicates: each rank has only its own tokens' part of a norm's gradient."""
    for parameter in parameters:
        parameter.sub_(rate * parameter.grad)


def train(options: argparse.Namespace, mesh: DeviceMesh) -> Iterator[float]:
    """Yields the loss of each step."""
    place = {"device": mesh.device_type, "dtype": getattr(torch, options.dtype)}

    # All ranks draw the same model, so each can keep its shards without asking another.
    torch.manual_seed(0)
    model = nn.Sequential(*(Block(options.width) for _ in range(options.blocks)))
    for block in model.bfloat16().to(**place):
        parallelize_module(block, mesh, PLAN, src_data_rank=None)

    run_forward, run_update = measure_loss, update
    if not options.eager:
        # With these two flags, it is an error if PyTorch has to run any part.
        flags = {"fullgraph": True, "options": {"strict": True}}
        run_forward = torch.compile(measure_loss, backend="pkb", **flags)
        run_update = torch.compile(update, backend="pkb", **flags)

    torch.manual_seed(1 + mesh.get_rank())
    for step in range(options.steps):
        # The task is to imitate a ReLU, on fresh random tokens.
        x = torch.randn(options.batch, options.tokens // mesh.size(), options.width).bfloat16()
        x = x.to(**place)
        loss = run_forward(model, x, x.relu(), mesh)
        loss.backward()
        with torch.no_grad():
            # The rate changes at each step, which costs no compile.
            run_update(list(model.parameters()), options.rate * (1 - step / options.steps))
        model.zero_grad()
        yield loss.item()


def parse(arguments: Sequence[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--eager", action="store_true", help="run in PyTorch alone")
    parser.add_argument("--device", choices=["cpu", "cuda"], help="with cuda, ranks may share GPUs")
    parser.add_argument("--dtype", choices=["bfloat16", "float32"], default="bfloat16")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--rate", type=float, default=6.0, help="the first learning rate")
    parser.add_argument("--blocks", type=int, default=2)
    parser.add_argument("--width", type=int, default=48)
    parser.add_argument("--batch", type=int, default=2)
    parser.add_argument("--tokens", type=int, default=48, help="in a sequence, over all ranks")
    return parser.parse_args(arguments)


def main() -> None:
    options = parse()
    if "LOCAL_RANK" not in os.environ:
        sys.exit("error: start this with torchrun; see --help")
    ranks, gpus = int(os.environ["WORLD_SIZE"]), torch.cuda.device_count()
    if options.tokens % ranks or 4 * options.width % ranks:
        sys.exit(f"error: {ranks} ranks must divide the tokens and four times the width")
    device = options.device or ("cuda" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "cpu")
    if device == "cuda":
        if not gpus:
            sys.exit("error: there is no GPU")
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % gpus)
    dist.init_process_group("nccl" if device == "cuda" else "gloo")
    is_first = dist.get_rank() == 0

    for step, loss in enumerate(train(options, init_device_mesh(device, (ranks,))), 1):
        if is_first and (step in (1, options.steps) or step % 10 == 0):
            print(f"step {step:3}: loss {loss:.4f}", flush=True)

    pkb.check()
    for report in pkb.reports() if is_first else []:
        kinds = ", ".join(collective["kind"] for collective in report["collectives"])
        print(f"{report['status']}, in {len(report['kernels'])} kernels: {kinds}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
