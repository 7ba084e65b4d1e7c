"""Trains a small Llama with FSDP2 on one axis of a mesh, and tensor parallelism on the other.

    torchrun --standalone --nproc-per-node=4 examples/train_fsdp.py
    torchrun --standalone --nproc-per-node=4 examples/train_fsdp.py --eager   # without pkb

pkb compiles what lies between FSDP's hooks: each block, the embedding and the loss. It runs the
collectives of tensor parallelism, and FSDP runs its own beside them.
"""

import argparse
import os
import sys
from collections.abc import Iterator, Sequence

import torch
import torch.distributed as dist
import torch.nn.functional as F
from llama import BLOCK_PLAN, BY_TOKEN, Block, Sizes, make_angles
from torch import Tensor, nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import Replicate
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    RowwiseParallel,
    SequenceParallel,
    loss_parallel,
    parallelize_module,
)

import pkb

VOCABULARY = 64

# Each rank has a share of the vocabulary, in the embedding and in the loss.
ENDS_PLAN = {
    "embedding.0": RowwiseParallel(input_layouts=Replicate(), output_layouts=BY_TOKEN),
    "loss.norm": SequenceParallel(),
    "loss.head": ColwiseParallel(input_layouts=BY_TOKEN, use_local_output=False),
}


class Loss(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.norm = nn.RMSNorm(sizes.width, sizes.epsilon)
        self.head = nn.Linear(sizes.width, VOCABULARY, bias=False)

    def forward(self, x: Tensor, targets: Tensor) -> Tensor:
        logits = self.head(self.norm(x)).flatten(0, 1).float()
        return F.cross_entropy(logits, targets.flatten()).to_local()


class Model(nn.Module):
    def __init__(self, sizes: Sizes, blocks: int, dropout: float) -> None:
        super().__init__()
        self.embedding = nn.Sequential(nn.Embedding(VOCABULARY, sizes.width))
        self.blocks = nn.ModuleList(Block(sizes, dropout) for _ in range(blocks))
        self.loss = Loss(sizes)

    def forward(self, tokens: Tensor, targets: Tensor, angles: Tensor) -> Tensor:
        x = self.embedding(tokens)
        for block in self.blocks:
            x = block(x, angles)
        return self.loss(x, targets)


def build(options: argparse.Namespace, sizes: Sizes, mesh: DeviceMesh) -> Model:
    # All ranks draw the same model, so each can keep its shards without asking another.
    torch.manual_seed(0)
    model = Model(sizes, options.blocks, options.dropout).to(mesh.device_type)
    parallelize_module(model, mesh["tensor"], ENDS_PLAN, src_data_rank=None)
    for index, block in enumerate(model.blocks):
        parallelize_module(block, mesh["tensor"], BLOCK_PLAN, src_data_rank=None)
        model.blocks[index] = checkpoint_wrapper(block) if options.checkpoint else block

    policy = MixedPrecisionPolicy(getattr(torch, options.dtype), reduce_dtype=torch.float32)
    for part in model.embedding, *model.blocks, model.loss:
        if not options.eager:
            # With fullgraph and strict, it is an error if PyTorch has to run any op.
            flags = {"strict": True, "capacity": options.tokens if options.ragged else None}
            part.forward = torch.compile(part.forward, backend="pkb", fullgraph=True, options=flags)
        fully_shard(part, mesh=mesh["data"], mp_policy=policy)
    fully_shard(model, mesh=mesh["data"], mp_policy=policy)
    return model


def train(options: argparse.Namespace, mesh: DeviceMesh) -> Iterator[float]:
    """Yields this rank's loss in each step."""
    size, device = options.head_size, mesh.device_type
    sizes = Sizes(width=4 * size, inner=8 * size, heads=4, key_heads=2, head_size=size)
    model = build(options, sizes, mesh)
    optimizer = torch.optim.AdamW(model.parameters(), options.rate)

    # The ranks that share a batch draw the same one, but each its own dropout.
    batches = torch.Generator().manual_seed(mesh["data"].get_local_rank())
    torch.manual_seed(1 + mesh.get_rank())
    for _ in range(options.steps):
        tokens = options.tokens
        if options.ragged:
            tokens -= 2 * int(torch.randint(tokens // 4 + 1, (), generator=batches))
        angles = make_angles(tokens, size).to(device)
        # The task is to count on from a random token.
        starts = torch.randint(VOCABULARY, (options.batch, 1), generator=batches)
        text = ((starts + torch.arange(tokens + 1)) % VOCABULARY).to(device)
        with loss_parallel():
            loss = model(text[:, :-1].contiguous(), text[:, 1:].contiguous(), angles)
            loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        yield loss.item()


def parse(arguments: Sequence[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--eager", action="store_true", help="run in PyTorch alone")
    parser.add_argument("--device", choices=["cpu", "cuda"], help="with cuda, ranks may share GPUs")
    parser.add_argument("--dtype", choices=["bfloat16", "float32"], default="bfloat16")
    parser.add_argument("--checkpoint", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--dropout", type=float, default=0.1)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--rate", type=float, default=0.003, help="the learning rate")
    parser.add_argument("--blocks", type=int, default=2)
    parser.add_argument("--head-size", type=int, default=16, help="a quarter of the width")
    parser.add_argument("--batch", type=int, default=2)
    parser.add_argument("--tokens", type=int, default=32, help="in a sequence")
    parser.add_argument("--ragged", action="store_true", help="shorten each step by up to half")
    return parser.parse_args(arguments)


def make_mesh(device: str) -> DeviceMesh:
    return init_device_mesh(
        device, (dist.get_world_size() // 2, 2), mesh_dim_names=("data", "tensor")
    )


def main() -> None:
    options = parse()
    if "LOCAL_RANK" not in os.environ:
        sys.exit("error: start this with torchrun; see --help")
    if int(os.environ["WORLD_SIZE"]) % 2 or options.tokens % 2 or options.head_size % 2:
        sys.exit("error: the ranks, the tokens and a head's size must be even")
    gpus = torch.cuda.device_count()
    device = options.device or ("cuda" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "cpu")
    if device == "cuda":
        if not gpus:
            sys.exit("error: there is no GPU")
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % gpus)
    dist.init_process_group("nccl" if device == "cuda" else "gloo")

    for step, loss in enumerate(train(options, make_mesh(device)), 1):
        if dist.get_rank() == 0 and (step in (1, options.steps) or step % 5 == 0):
            print(f"step {step:3}: loss {loss:.4f}", flush=True)
    pkb.check()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
