"""Graphs whose ops meet in awkward ways, and what fusion makes of them."""

import subprocess

import pytest
from harness import assert_same_bits

from pkb import _graphs
from pkb._graphs import Graph
from pkb._tools import bin_dir


def kernels(runner, graph, *flags):
    return len(runner.compile(graph, "--transport=peer", *flags).report["kernels"])


def test_layouts_of_what_arrives(run):
    g = Graph("layouts", 3)
    whole = g.all_gather(g.argument((70, 45), "f32"), 0)
    stepped = g.slice(whole, (3, 1), (69, 22), (3, 2))
    g.result(g.transpose(g.pad(stepped, (1, 0), (2, 5), 7.0), (1, 0)))
    g.result(g.map("arith.negf", g.reshape(whole, (45, 210))))
    joined = g.concat([whole, g.slice(whole, (0, 40), (210, 3)), whole], 1)
    g.result(g.slice(joined, (100, 2), (50, 30), (2, 3)))
    g.result(g.map("math.absf", g.reshape(joined, (210, 3, 31))))
    run(g, "--check")


def test_roots_in_other_frames_than_their_anchor(run, runner):
    g = Graph("frames", 2)
    product = g.gemm(g.argument((3, 70, 40), "bf16"), g.argument((3, 40, 72), "bf16"), "nn")
    g.result(g.all_gather(g.transpose(product, (1, 0, 2)), 1))
    g.result(g.transpose(product, (0, 2, 1)))
    g.result(g.reshape(product, (210, 72)))
    g.result(g.map("arith.negf", g.reshape(g.transpose(product, (1, 0, 2)), (70, 216))))
    run(g, "--check")
    assert kernels(runner, g) == 1


def test_a_square_tensor_does_not_confuse_rows_with_columns(run):
    g = Graph("square")
    x = g.argument((96, 96), "f32")
    sums = g.reduce(x, [1])
    for added in 0, 1:
        g.result(g.map("arith.addf", x, g.broadcast(sums, x.shape, [added])))
    centred = g.map("arith.subf", x, g.broadcast(sums, x.shape, [1]))
    g.result(g.map("arith.addf", centred, g.transpose(centred, (1, 0))))
    run(g, "--check")


def test_a_repeated_stencil_stays_small(run, runner):
    g = Graph("stencil", 2)
    x = g.argument((300,), "f32")
    for size in range(299, 259, -1):
        x = g.map("arith.maximumf", g.slice(x, (0,), (size,)), g.slice(x, (1,), (size,)))
    g.result(x)
    run(g, "--check")
    assert kernels(runner, g) <= 2


@pytest.mark.parametrize("kind", ["all_reduce", "all_to_all", "norm"])
def test_phases_that_take_turns(runner, device, kind):
    """Each rank has few SMs, so a modest tensor overflows its share of the cache."""
    g = Graph("turns", 8)
    x = g.argument((2048, 2048), "bf16")
    y = g.all_to_all(x, 0, 0) if kind == "all_to_all" else g.all_reduce(x)
    g.result(g.norm("rms_norm", y) if kind == "norm" else y)
    flags = "--machine=h100-shared", "--seed=1"
    assert "lag = " in runner.fuse(g, "machine=h100-shared")
    peer = runner.run(g, *flags, "--transport=peer", "--check", device=device)
    assert_same_bits(peer, runner.run(g, *flags, "--transport=nccl"))


def test_sorts_share_the_kernel_of_a_gemm(run, runner):
    g = Graph("sorts", 2)
    scores = g.all_reduce(g.gemm(g.argument((6, 64), "bf16"), g.argument((2100, 64), "bf16")))
    for columns in 2100, 1000, 500:
        g.result(g.top_k(g.slice(scores, (0, 0), (6, columns)), 3, 1)[1])
    run(g, "--check")
    assert kernels(runner, g) == 1


@pytest.mark.parametrize("dtype", ["bf16", "f32"])
def test_small_gemms_share_a_kernel(run, runner, dtype):
    """Each has another layout and another number of steps along K."""
    g = Graph("chain", 3)
    x = g.argument((200, 72), dtype)
    w = g.all_gather(g.argument((48, 72), dtype))
    hidden = g.gemm(x, w)
    g.result(g.reduce_scatter(g.gemm(hidden, x, "tn")))
    g.result(g.gemm(hidden, w, "nn"))
    run(g, "--check")
    assert kernels(runner, g) == 1


def test_a_constant_in_a_corner_keeps_a_phase_whole(run, runner):
    g = Graph("corner")
    x = g.argument((40, 70), "f32")
    shifted = g.map("arith.subf", x, g.broadcast(g.reduce(x, [1], "max"), x.dims, [1]))
    g.result(g.reduce(g.insert(g.full(1, (30, 2), "f32"), shifted, (10, 5)), [1], "max"))
    run(g, "--check")
    assert runner.fuse(g).count("pkb.phase") == 1


@pytest.mark.parametrize("collective", ["all_gather", "reduce_scatter"])
@pytest.mark.parametrize("axis", [0, 1])
def test_tiny_matrices_do_not_make_tiny_tiles(run, runner, collective, axis):
    g = Graph("heads", 2)
    x, scales = g.argument((300, 2, 8), "f32"), g.argument((300, 8), "f32")
    scaled = g.map("arith.mulf", x, g.broadcast(scales, x.dims, [1]))
    g.result(getattr(g, collective)(scaled, axis))
    run(g, "--check")
    assert "domain = array<i64: 2, 300, 8>" in runner.fuse(g)


@pytest.mark.parametrize("layout", ["nt", "tn"])
@pytest.mark.parametrize("family", [_graphs.ag_gemm, _graphs.gemm_rs, _graphs.gemm_ar])
def test_a_large_group_takes_few_rounds_over_nccl(runner, family, layout):
    world = 17
    graph = family(world, 72 * world, 8 * world, 8 * world, layout=layout)
    assert_same_bits(runner.run(graph, "--transport=nccl", "--check"), runner.run(graph))
    command = [bin_dir() / "pkb-opt", runner.path_of(graph), "--pkb-to-tile=transport=nccl"]
    assert subprocess.check_output(command, text=True).count("pkb_tile.transfer") <= 8 * world
