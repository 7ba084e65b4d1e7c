"""Trains a layer of experts that are spread over the ranks, through pkb.compile.

    torchrun --standalone --nproc-per-node=2 examples/moe.py
    torchrun --standalone --nproc-per-node=2 examples/moe.py --eager   # the same, without pkb

The routing is written as usual, with `.tolist()` for the splits of each exchange. Compiled, those
numbers stay on the device. Without a GPU for each rank, pkb runs its kernels in the simulator.
"""

import argparse
import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn

import pkb


class Exchange(torch.autograd.Function):
    """Sends `sent[r]` rows to each rank r, and returns the `received[r]` from each."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, sent: list[int], received: list[int]) -> Tensor:
        ctx.splits = sent, received
        result = rows.new_empty(sum(received), rows.shape[1])
        dist.all_to_all_single(result, rows.contiguous(), received, sent)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        sent, received = ctx.splits
        return Exchange.apply(gradient, received, sent), None, None


class Experts(nn.Module):
    """Each rank holds the same router, and `own` of the experts."""

    def __init__(self, width: int, own: int, top: int, capacity: int | None) -> None:
        super().__init__()
        self.top, self.capacity = top, capacity
        self.router = nn.Linear(width, own * dist.get_world_size(), bias=False)
        self.gate, self.up, self.down = (
            nn.Parameter(torch.randn(own, width, width) / width**0.5) for _ in range(3)
        )

    def forward(self, x: Tensor) -> Tensor:
        ranks, own = dist.get_world_size(), len(self.gate)
        scores, chosen = self.router(x).float().softmax(-1).topk(self.top)

        # Each rank learns how many tokens are on their way to each of its experts.
        leaving = torch.bincount(chosen.flatten(), minlength=ranks * own)
        arriving = torch.empty_like(leaving)
        dist.all_to_all_single(arriving, leaving)
        sent = leaving.view(ranks, own).sum(1).tolist()
        received = arriving.view(ranks, own).sum(1).tolist()
        if self.capacity:
            # Without a bound, there is room for all tokens of all ranks.
            torch._check(sum(received) <= self.capacity)

        order = chosen.flatten().argsort(stable=True)
        tokens = Exchange.apply(x[order // self.top], sent, received)

        # They arrive by rank, and the products need them by expert.
        experts = torch.arange(own, device=x.device).repeat(ranks)
        regroup = experts.repeat_interleave(arriving, output_size=len(tokens)).argsort(stable=True)
        ends = arriving.view(ranks, own).sum(0).cumsum(0, dtype=torch.int32)

        def multiply(rows: Tensor, weights: Tensor) -> Tensor:
            return torch._grouped_mm(rows, weights.transpose(1, 2), offs=ends)

        tokens = tokens[regroup]
        y = multiply(F.silu(multiply(tokens, self.gate)) * multiply(tokens, self.up), self.down)
        y = Exchange.apply(y[regroup.argsort()], received, sent)
        y = y[order.argsort()].view(len(x), self.top, -1)
        return (y * scores[..., None]).sum(1).to(x.dtype)


def step(model: Experts, x: Tensor, rate: float) -> Tensor:
    """Learns to imitate a ReLU, and returns the loss."""
    loss = F.mse_loss(model(x).float(), x.relu().float()) / dist.get_world_size()
    loss.backward()
    with torch.no_grad():
        dist.all_reduce(model.router.weight.grad)
        for parameter in model.parameters():
            parameter -= rate * parameter.grad
            parameter.grad = None
        dist.all_reduce(loss)
    return loss.detach()


def train(options: argparse.Namespace, device: torch.device) -> Iterator[float]:
    """Yields the loss of each step."""
    torch.manual_seed(0)
    model = Experts(options.width, options.experts, options.top, options.capacity)
    model.to(device, torch.bfloat16)
    run = step if options.eager else pkb.compile(step, strict=True)
    torch.manual_seed(1 + dist.get_rank())
    for _ in range(options.steps):
        x = torch.randn(options.tokens, options.width).to(device, torch.bfloat16)
        yield run(model, x, options.rate).item()


def parse(arguments: Sequence[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--eager", action="store_true", help="run in PyTorch alone")
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--rate", type=float, default=8.0, help="the learning rate")
    parser.add_argument("--width", type=int, default=32, help="a multiple of 8")
    parser.add_argument("--tokens", type=int, default=96, help="on each rank")
    parser.add_argument("--experts", type=int, default=3, help="on each rank")
    parser.add_argument("--top", type=int, default=2, help="experts for each token")
    parser.add_argument("--capacity", type=int, help="the most rows that a rank's experts take")
    return parser.parse_args(arguments)


def main() -> None:
    options = parse()
    if "LOCAL_RANK" not in os.environ:
        sys.exit("error: start this with torchrun; see --help")
    device = torch.device("cpu")
    if torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"]):
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    is_first = dist.get_rank() == 0

    for number, loss in enumerate(train(options, device), 1):
        if is_first and (number in (1, options.steps) or number % 10 == 0):
            print(f"step {number:3}: loss {loss:.4f}", flush=True)

    pkb.check()
    for report in pkb.reports() if is_first else []:
        kernels, workspace = len(report["kernels"]), report["workspace_bytes"]
        print(f"{report['status']}, in {kernels} kernels, with {workspace} bytes of workspace")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
