"""Generates text with a pretrained Llama-style model, whose layers are split among the ranks.

    pip install huggingface_hub safetensors "tokenizers>=1"
    torchrun --standalone --nproc-per-node=2 examples/generate.py "The capital of France is"

Each rank takes a GPU if there is one for each. Otherwise the tensors are on CPUs, and pkb runs its
kernels in the simulator. The cache has a fixed length, so one program serves every token.
"""

import argparse
import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn.functional as F
from huggingface_hub import snapshot_download
from llama import Block, Sizes, decode, make_angles
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch import Tensor

import pkb

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def find_model(name: str) -> Path:
    """`name` is a folder, or a model of Hugging Face."""
    files = ["config.json", "*.safetensors", "tokenizer.json"]
    return Path(name if Path(name).is_dir() else snapshot_download(name, allow_patterns=files))


class Model:
    """One rank's part of the blocks, with all of the embedding and the head."""

    def __init__(self, folder: Path, rank: int, ranks: int, like: Tensor) -> None:
        self.config = config = json.loads((folder / "config.json").read_text())
        if config["model_type"] != "llama" or config.get("rope_scaling"):
            raise ValueError("expected a model of the type llama, without rope_scaling")
        if ranks > config["num_key_value_heads"]:
            raise ValueError(f"expected at most {config['num_key_value_heads']} ranks")
        weights = {
            k: x for path in folder.glob("*.safetensors") for k, x in load_file(path).items()
        }

        # The heads of the keys need not divide evenly.
        keys, inner = (
            slice(count * rank // ranks, count * (rank + 1) // ranks)
            for count in (config["num_key_value_heads"], config["intermediate_size"])
        )
        sharing = config["num_attention_heads"] // config["num_key_value_heads"]
        size = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
        self.sizes = Sizes(
            *(config["hidden_size"], inner.stop - inner.start, sharing * (keys.stop - keys.start)),
            *(keys.stop - keys.start, size, config["rms_norm_eps"]),
        )
        of_keys, of_queries = (slice(keys.start * n, keys.stop * n) for n in (size, sharing * size))
        parts = {
            **dict.fromkeys(("k_proj", "v_proj"), of_keys),
            **dict.fromkeys(("gate_proj", "up_proj"), inner),
            **{"q_proj": of_queries, "o_proj": (..., of_queries), "down_proj": (..., inner)},
        }

        def load_block(index: int) -> Block:
            with torch.device("meta"):
                block = Block(self.sizes)
            own = {
                name: weights[f"model.layers.{index}.{name}"][parts.get(name.split(".")[-2], ...)]
                for name in block.state_dict()
            }
            block.load_state_dict({k: x.to(like).contiguous() for k, x in own.items()}, assign=True)
            return block

        self.blocks = [*map(load_block, range(config["num_hidden_layers"]))]
        self.embedding = weights["model.embed_tokens.weight"].to(like)
        self.norm = weights["model.norm.weight"].to(like)
        self.head = weights.get("lm_head.weight", self.embedding).to(like)

    @torch.no_grad()
    def generate(
        self, prompt: Sequence[int], count: int, run: Callable[..., Tensor] = decode
    ) -> Iterator[int]:
        """Yields the likeliest token, `count` times."""
        length, sizes, tokens = len(prompt) + count, self.sizes, [*prompt]
        angles = make_angles(length, sizes.head_size, self.config["rope_theta"]).to(self.norm)
        shape = 1, sizes.key_heads, length, sizes.head_size
        caches = [(self.norm.new_zeros(shape), self.norm.new_zeros(shape)) for _ in self.blocks]
        for index in range(length - 1):
            x = self.embedding[tokens[index]].view(1, 1, -1).clone()
            position = torch.tensor([index], device=x.device)
            for block, cache in zip(self.blocks, caches, strict=True):
                x = run(block, x, cache, position, angles)
            if index + 1 >= len(prompt):
                normed = F.rms_norm(x, [sizes.width], self.norm, sizes.epsilon)
                tokens.append(int(F.linear(normed, self.head).argmax()))
                yield tokens[-1]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("prompt")
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a name or a folder")
    parser.add_argument("--tokens", type=int, default=32, help="how many to generate")
    parser.add_argument("--dtype", choices=["bfloat16", "float32"], default="float32")
    parser.add_argument("--eager", action="store_true", help="run in PyTorch alone")
    options = parser.parse_args()
    if "LOCAL_RANK" not in os.environ:
        sys.exit("error: start this with torchrun; see --help")
    has_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
    if has_gpus:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if has_gpus else "gloo")

    like = torch.empty(0, dtype=getattr(torch, options.dtype), device="cuda" if has_gpus else "cpu")
    try:
        folder = find_model(options.model)
        model = Model(folder, dist.get_rank(), dist.get_world_size(), like)
    except (OSError, ValueError) as error:
        sys.exit(f"error: cannot load {options.model}: {error}")
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
    if not (prompt := tokenizer.encode(options.prompt).ids):
        sys.exit("error: the prompt is empty")
    run = decode if options.eager else torch.compile(decode, backend="pkb", fullgraph=True)
    tokens = [*model.generate(prompt, options.tokens, run)]
    pkb.check()
    if dist.get_rank() == 0:
        print(tokenizer.decode(prompt + tokens))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
