"""The model of examples/llama.py: a block, training beside FSDP2, and generation."""

import re
import subprocess
import warnings
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor.parallel import parallelize_module

import pkb
from pkb import _execution
from pkb._accuracy import find_violation
from pkb._lowering.attention import written_out
from pkb._tools import bin_dir, import_example

from . import harness


def run_block(dtype, options=None, autocast=False, lengths=(64,)):
    """Returns the last result, the gradients, the bytes that were saved, and the reports."""
    llama, device = import_example("llama"), harness.device()
    torch.manual_seed(0)
    block = llama.Block(llama.Sizes(256, 256, 4, 2, 32)).bfloat16().to(device, dtype)
    mesh = init_device_mesh(device.type, (2,))
    parallelize_module(block, mesh, llama.BLOCK_PLAN, src_data_rank=None)
    torch.manual_seed(1 + dist.get_rank())

    torch.compiler.reset()
    earlier, saved = len(pkb.reports()), []
    run = torch.compile(block, backend="pkb", fullgraph=True, options=options) if options else block
    with (
        mock.patch.object(written_out, "_MAX_SCORES", 0),
        torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t),
    ):
        for length in lengths:
            x, dy = (torch.randn(2, length, 256).bfloat16().to(device, dtype) for _ in range(2))
            angles = llama.make_angles(2 * length, 32).bfloat16().to(device, dtype)
            with torch.autocast(device.type, torch.bfloat16, enabled=autocast):
                y = run(x.requires_grad_(), angles)
            y.backward(dy)
    results = [y.detach(), x.grad, *(each.grad.to_local() for each in block.parameters())]
    return results, sum(each.nbytes for each in saved), pkb.reports()[earlier:]


def check_block(dtype, autocast, lengths=(64,), **options):
    ours, saved, reports = run_block(dtype, {"strict": True, **options}, autocast, lengths)
    truth = run_block(torch.float64, lengths=lengths)[0]
    baseline = run_block(dtype, None, autocast, lengths)[0]
    for answers in zip(ours, truth, baseline, strict=True):
        assert find_violation(*answers) is None
    assert all(each["fused"] for report in reports for each in report["collectives"])
    kinds = ([each["kind"] for each in report["collectives"]] for report in reports)
    return saved, [(each.count("all_gather"), each.count("reduce_scatter")) for each in kinds]


def test_a_block_is_whole_with_every_collective_fused(ranks):
    [(saved, counts), _] = ranks(2).run(check_block, torch.bfloat16, False, gather_again=False)
    assert counts == [(2, 2), (2, 2)]
    [(less, counts), _] = ranks(2).run(check_block, torch.bfloat16, False)
    assert counts == [(2, 2), (4, 2)]
    assert less <= saved - 2 * 128 * 256 * 2


def test_a_block_under_autocast(ranks):
    assert ranks(2).run(check_block, torch.float32, True)[0][1] == [(2, 2), (4, 2)]


def test_one_block_serves_all_lengths(ranks):
    """The first call has programs of its own, since Dynamo takes its sizes for constants."""
    [(_, counts), _] = ranks(2).run(
        check_block, torch.bfloat16, False, (9, 128, 5, 70), capacity=512
    )
    assert counts == [(2, 2), (4, 2)] * 2


def list_products():
    """The phases that multiply, in the block's programs for all lengths."""
    with mock.patch.object(_execution, "load", wraps=_execution.load) as load:
        run_block(torch.bfloat16, {"strict": True, "capacity": 256}, lengths=(8, 9))
    graphs = [text for call in load.call_args_list if "pkb.capacity" in (text := call.args[1])]
    command = [bin_dir() / "pkb-opt", "--pkb-fuse"]
    fused = "".join(subprocess.check_output(command, input=each, text=True) for each in graphs)
    return re.findall("pkb.phase (?:gemm|attention).*", fused)


def test_no_product_of_a_block_works_on_padding(cpu_ranks):
    phases, _ = cpu_ranks(2).run(list_products)
    assert len(phases) > 15
    assert [phase for phase in phases if "padded_" not in phase] == []


def time_lengths(lengths, **options):
    """Returns the milliseconds of a step of Llama 3 8B's block, for each length of 2 sequences."""
    llama = import_example("llama")
    with harness.device():
        block = llama.Block(llama.Sizes(4096, 14336, 32, 8, 128)).bfloat16()
    parallelize_module(block, init_device_mesh("cuda", (2,)), llama.BLOCK_PLAN, src_data_rank=None)
    torch.compiler.reset()
    run, times = torch.compile(block, backend="pkb", options={"strict": True, **options}), []
    for length in lengths:
        x = torch.randn(2, length // 2, 4096, device="cuda").bfloat16().requires_grad_()
        angles, marks = llama.make_angles(length, 128).to(x), []
        for _ in range(12):
            torch.autograd.grad(run(x, angles), [x, *block.parameters()], x.detach())
            marks.append(torch.cuda.Event(enable_timing=True))
            marks[-1].record()
        torch.cuda.synchronize()
        times.append(marks[1].elapsed_time(marks[-1]) / 10)
    return times


@pytest.mark.gpu
def test_time_follows_the_count(cuda_ranks):
    times = cuda_ranks(2).run(time_lengths, [8192, 1024, 2048, 4096, 8192], capacity=8192)[0]
    print("exact at 8192 tokens, then padded at 1024, 2048, 4096 and 8192:", times)
    exact, eighth, *_, full = times
    assert eighth < full / 3
    assert full < 1.25 * exact


def train(*flags):
    """Returns the losses, the compiles, and the GPU memory in use after each step."""
    example, device = import_example("train_fsdp"), harness.device()
    torch.compiler.reset()
    earlier, losses, used = len(pkb.reports()), [], []
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "FSDP2-wrapped module")
        warnings.filterwarnings("error", "pkb compiles")
        for loss in example.train(example.parse(flags), example.make_mesh(device.type)):
            losses.append(loss)
            used.append(torch.cuda.memory_allocated() if device.type == "cuda" else 0)
    pkb.check()
    return torch.tensor(losses), len(pkb.reports()) - earlier, used


def test_training_beside_fsdp_follows_eager(ranks):
    flags = "--dropout=0", "--steps=6", "--ragged"
    eager = ranks(4).run(train, *flags, "--eager")
    for (losses, programs, _), (expected, *_) in zip(
        ranks(4).run(train, *flags), eager, strict=True
    ):
        torch.testing.assert_close(losses, expected, atol=0, rtol=2**-8)
        assert losses[-1] < 0.8 * losses[0]
        assert programs == 2 * 6, "the blocks share their two, and so do all later lengths"


@pytest.mark.gpu
def test_long_training_gives_the_same_bits_in_the_same_memory(cuda_ranks):
    runs = (cuda_ranks(4).run(train, "--steps=500") for _ in range(2))
    for (first, _, used), (second, *_) in zip(*runs, strict=True):
        assert torch.equal(first, second)
        assert first[-1] < first[0] / 10
        assert max(used[250:]) <= max(used[:10])


def generate(is_split):
    example = import_example("generate")
    folder = example.find_model(example.DEFAULT_MODEL)
    place = (dist.get_rank(), 2) if is_split else (0, 1)
    model = example.Model(folder, *place, torch.empty(0))
    prompt = example.Tokenizer.from_file(str(folder / "tokenizer.json")).compile().encode("One").ids
    if not is_split:
        return [*model.generate(prompt, 32)]
    torch.compiler.reset()
    earlier = len(pkb.reports())
    run = torch.compile(example.decode, backend="pkb", fullgraph=True, options={"strict": True})
    tokens = [*model.generate(prompt, 32, run)]
    assert len(pkb.reports()) == earlier + 1
    return tokens


def test_a_pretrained_model_gives_the_same_tokens(cpu_ranks):
    expected = generate(is_split=False)
    assert len(set(expected)) > 10
    assert cpu_ranks(2).run(generate, is_split=True) == [expected] * 2
