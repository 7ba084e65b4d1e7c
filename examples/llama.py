"""A Llama-style model in plain PyTorch, for train_fsdp.py, generate.py and tools/bench."""

from dataclasses import dataclass

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributed.tensor import Replicate, Shard
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    PrepareModuleInput,
    RowwiseParallel,
    SequenceParallel,
)

BY_TOKEN = Shard(1)

# Tensor and sequence parallelism, for parallelize_module.
BLOCK_PLAN = {
    "*_layernorm": SequenceParallel(),
    "self_attn": PrepareModuleInput(
        input_layouts=(BY_TOKEN, None), desired_input_layouts=(Replicate(), None)
    ),
    "self_attn.[qkv]_proj": ColwiseParallel(),
    "self_attn.o_proj": RowwiseParallel(output_layouts=BY_TOKEN),
    "mlp": PrepareModuleInput(input_layouts=BY_TOKEN, desired_input_layouts=Replicate()),
    "mlp.gate_proj": ColwiseParallel(),
    "mlp.up_proj": ColwiseParallel(),
    "mlp.down_proj": RowwiseParallel(output_layouts=BY_TOKEN),
}


@dataclass(frozen=True)
class Sizes:
    width: int
    inner: int
    heads: int
    key_heads: int
    head_size: int
    epsilon: float = 1e-5


def make_angles(tokens: int, head_size: int, base: float = 10000.0) -> Tensor:
    """Returns the cosines and the sines of the rotary embedding, for each position."""
    rates = base ** -(torch.arange(0, head_size, 2) / head_size)
    angles = torch.outer(torch.arange(tokens), rates).repeat(1, 2)
    return torch.stack([angles.cos(), angles.sin()])


def rotate(x: Tensor, angles: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return x * angles[0] + torch.cat([-second, first], -1) * angles[1]


class Attention(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.head_size = sizes.head_size
        queries, keys = (heads * sizes.head_size for heads in (sizes.heads, sizes.key_heads))
        self.q_proj = nn.Linear(sizes.width, queries, bias=False)
        self.k_proj = nn.Linear(sizes.width, keys, bias=False)
        self.v_proj = nn.Linear(sizes.width, keys, bias=False)
        self.o_proj = nn.Linear(queries, sizes.width, bias=False)

    def project(self, x: Tensor, angles: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Takes [batch, tokens, width], and gives [batch, heads, tokens, a head's size]."""
        q, k, v = (
            linear(x).unflatten(-1, (-1, self.head_size)).transpose(1, 2)
            for linear in (self.q_proj, self.k_proj, self.v_proj)
        )
        return rotate(q, angles), rotate(k, angles), v

    def join(self, heads: Tensor) -> Tensor:
        return self.o_proj(heads.transpose(1, 2).flatten(2))

    def forward(self, x: Tensor, angles: Tensor) -> Tensor:
        q, k, v = self.project(x, angles)
        return self.join(F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True))


class MLP(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.gate_proj = nn.Linear(sizes.width, sizes.inner, bias=False)
        self.up_proj = nn.Linear(sizes.width, sizes.inner, bias=False)
        self.down_proj = nn.Linear(sizes.inner, sizes.width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.down_proj(F.silu(self.gate_proj(x)) * self.up_proj(x))


class Block(nn.Module):
    """Its parameters have the names that they have in a checkpoint of Hugging Face."""

    def __init__(self, sizes: Sizes, dropout: float = 0.0) -> None:
        super().__init__()
        self.input_layernorm = nn.RMSNorm(sizes.width, sizes.epsilon)
        self.self_attn = Attention(sizes)
        self.post_attention_layernorm = nn.RMSNorm(sizes.width, sizes.epsilon)
        self.mlp = MLP(sizes)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, angles: Tensor) -> Tensor:
        x = x + self.dropout(self.self_attn(self.input_layernorm(x), angles))
        return x + self.dropout(self.mlp(self.post_attention_layernorm(x)))


def decode(
    block: Block, x: Tensor, cache: tuple[Tensor, Tensor], positions: Tensor, angles: Tensor
) -> Tensor:
    """Takes one token of each sequence through this rank's part of a block.

    `x` is [sequences, 1, width]. Its keys and values are added to the `cache`, whose two tensors
    are [sequences, heads, tokens, a head's size].
    """

    def add_up(part: Tensor) -> Tensor:
        if dist.is_initialized():
            dist.all_reduce(part)
        return part

    q, *new = block.self_attn.project(block.input_layernorm(x), angles[:, positions, None, None])
    for past, token in zip(cache, new, strict=True):
        past[torch.arange(len(x), device=x.device), :, positions] = token[:, :, 0]
    is_past = torch.arange(cache[0].shape[2], device=x.device) <= positions.view(-1, 1, 1, 1)
    heads = F.scaled_dot_product_attention(q, *cache, is_past, enable_gqa=True)
    x = x + add_up(block.self_attn.join(heads))
    return x + add_up(block.mlp(block.post_attention_layernorm(x)))
