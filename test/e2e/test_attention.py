"""Attention and its gradients: alone, beside collectives, and at its edges."""

import re

import numpy as np
import pytest
from harness import DTYPES, assert_same_bits, random_inputs

from pkb._builder import Graph, Module, Scores
from pkb._graphs import context_attention

NAMES = "y", "lse", "dq", "dk", "dv"


def declare_heads(g, batches, heads, tokens, size, dtype="bf16"):
    """`heads` and `tokens` are pairs, for the query and for the key."""
    query, key = ((batches, *sizes, size) for sizes in zip(heads, tokens, strict=True))
    return [g.argument(s, dtype, name) for s, name in zip((query, key, key), "qkv", strict=True)]


def add_all(g, heads, causal=None, mask=None, lengths=None):
    scores = Scores(heads[0].shape[-1] ** -0.5, causal, mask, lengths)
    results = g.attention(heads, scores)
    dy = g.argument(heads[0].shape, heads[0].dtype, "dy")
    results += g.attention_backward(dy, heads, results, scores)
    for name, result in zip(NAMES, results, strict=True):
        g.result(result, name)


def in_numpy(inputs, causal=None):
    q, k, v, dy = (inputs[name].astype(np.float64) for name in ("q", "k", "v", "dy"))
    sharing, scale = q.shape[1] // k.shape[1], q.shape[-1] ** -0.5
    k, v = (x.repeat(sharing, 1) for x in (k, v))
    scores = q @ k.mT * scale
    if (mask := inputs.get("mask")) is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    if causal is not None:
        scores = np.where(np.tri(*scores.shape[-2:], causal), scores, -np.inf)
    lse = np.logaddexp.reduce(scores, -1)
    p = np.exp(scores - np.where(np.isinf(lse), 0, lse)[..., None])
    ds = p * (dy @ v.mT - (dy * (p @ v)).sum(-1, keepdims=True)) * scale
    shared = (x.reshape(len(x), -1, sharing, *x.shape[2:]).sum(2) for x in (ds.mT @ q, p.mT @ dy))
    return dict(zip(NAMES, (p @ v, lse, ds @ k, *shared), strict=True))


def assert_near(results, expected, tolerance):
    for name, result in results.items():
        np.testing.assert_allclose(
            result.astype(np.float64), expected[name], 0, tolerance, True, name
        )


# Batches, heads, tokens and a head's size; the type; the diagonal.
CASES = {
    "one tile": ((1, (1, 1), (64, 64), 64), "bf16", None),
    "ragged": ((2, (2, 2), (70, 300), 64), "f16", None),
    "causal": ((1, (2, 2), (330, 330), 128), "bf16", 0),
    "more keys": ((1, (4, 2), (100, 290), 40), "bf16", 190),
    "fewer keys": ((1, (3, 1), (270, 90), 72), "f16", -180),
    "wide heads": ((1, (2, 1), (130, 200), 256), "bf16", 5),
    "three panels": ((1, (1, 1), (65, 129), 192), "f16", None),
    "one query": ((3, (8, 2), (1, 200), 128), "bf16", None),
}


@pytest.mark.parametrize("case", CASES)
def test_meets_the_accuracy_rule(runner, device, case):
    sizes, dtype, causal = CASES[case]
    g = Graph("heads")
    add_all(g, declare_heads(g, *sizes, dtype), causal)
    runner.run(g, "--check", device=device)


@pytest.mark.parametrize("size", [64, 128, 256])
@pytest.mark.parametrize("causal", [None, -70])
def test_tiles_of_two_warpgroups(runner, device, size, causal):
    """Eight ranks that share a GPU have few SMs each, and so get tall tiles at small sizes."""
    g = Graph("tall", 8, [0])
    add_all(g, declare_heads(g, 1, (6, 6), (140, 150), size), causal)
    rest = Graph("idle", 8, range(1, 8))
    module = Module(g, rest)
    assert "tile = array<i64: 128," in runner.fuse(module, "machine=h100-shared")
    runner.run(module, "--machine=h100-shared", "--check", device=device)


@pytest.mark.parametrize("flags", [(), ("--evaluate=truth",)])
@pytest.mark.parametrize(
    ("shape", "dtype", "causal"),
    [((2, 4, 90, 140), "i1", None), ((1, 1, 90, 140), "f32", 20), ((2, 1, 1, 140), "f16", -10)],
)
def test_masks_against_numpy(runner, device, flags, shape, dtype, causal):
    g = Graph("masked")
    heads = declare_heads(g, 2, (4, 2), (90, 140), 32, "f16")
    add_all(g, heads, causal, g.argument(shape, dtype, "mask"))
    [inputs] = random_inputs(g)
    # Some queries see nothing in their first step, and one sees nothing at all.
    hidden = False if dtype == "i1" else -np.inf
    inputs["mask"][0, 0, -1, :128] = hidden
    inputs["mask"][0, 0, 3:4] = hidden
    [results] = runner.run(g, *flags, inputs=[inputs], device=device)
    assert np.isinf(results["lse"]).any()
    assert_near(results, in_numpy(inputs, causal), 0.01)


def test_huge_scores_and_the_lowest_mask_stay_finite(runner, device):
    g = Graph("huge")
    heads = declare_heads(g, 1, (1, 1), (64, 200), 64)
    g.result(
        g.attention(heads, Scores(0.125, mask=g.argument((1, 1, 64, 1), "f32", "mask")))[0], "y"
    )
    [inputs] = random_inputs(g)
    inputs["q"][..., :32, :] *= DTYPES["bf16"](2.0**40)
    inputs["mask"][:] = 0
    inputs["mask"][..., 32:, :] = np.finfo(np.float32).min
    [results] = runner.run(g, inputs=[inputs], device=device)
    q, k, v = (inputs[name][0, 0].astype(np.float64) for name in "qkv")
    expected = np.vstack([v[(q[:32] @ k.T).argmax(1)], np.tile(v.mean(0), (32, 1))])
    assert_near(results, {"y": expected[None, None]}, 0.002)


@pytest.mark.parametrize(("dtype", "scale"), [("bf16", 0.11), ("f16", 0.6), ("bf16", 3.0)])
def test_scores_of_every_size_choose_the_best_key(runner, device, dtype, scale):
    """From row to row the scores double, past the size at which their scaling changes."""
    g = Graph("growing")
    y, lse = g.attention(declare_heads(g, 1, (1, 1), (64, 300), 64, dtype), Scores(scale))
    g.result(y, "y")
    g.result(lse, "lse")
    [inputs] = random_inputs(g)
    growth = 2.0 ** (np.arange(64) % (14 if dtype == "f16" else 64))
    inputs["q"] = (inputs["q"] * growth[:, None]).astype(DTYPES[dtype])
    inputs["k"] *= DTYPES[dtype](2**13)
    [results] = runner.run(g, inputs=[inputs], device=device)
    q, k, v = (inputs[name][0, 0].astype(np.float64) for name in "qkv")
    np.testing.assert_allclose(results["y"][0, 0].astype(np.float64), v[(q @ k.T).argmax(1)], 2**-7)
    np.testing.assert_allclose(results["lse"][0, 0], (q @ k.T).max(1) * scale, 1e-5)


def test_statistics_that_would_be_nan_past_the_last_query(runner, device):
    g = Graph("computed")
    heads = declare_heads(g, 1, (2, 2), (70, 70), 64)
    dy, y = (g.argument(heads[0].shape, "bf16") for _ in range(2))
    x = g.argument((1, 2, 70), "f32")
    log_sum_exp = g.map("arith.mulf", g.map("arith.divf", x, x), g.constant(5, x))
    for gradient in g.attention_backward(dy, heads, [y, log_sum_exp], Scores(0.125)):
        g.result(gradient)
    runner.run(g, "--check", device=device)


def ragged(g, batches, tokens):
    """A mask that hides what lies past each batch's length, of keys and of queries."""
    shape = (batches, 1, tokens, tokens)
    lengths = g.broadcast(g.argument((batches,), "i32", "lengths"), shape, [1, 2, 3])
    last = g.map("arith.maxsi", g.iota(shape, 2, "i32"), g.iota(shape, 3, "i32"))
    return g.compare("slt", last, lengths)


def test_a_mask_that_is_computed(runner, device):
    g = Graph("ragged")
    add_all(g, declare_heads(g, 3, (2, 2), (150, 150), 64, "f16"), 0, ragged(g, 3, 150))
    [inputs] = random_inputs(g)
    inputs["lengths"] = np.array([150, 0, 77], np.int32)
    mask = np.maximum.outer(*[np.arange(150)] * 2) < inputs["lengths"].reshape(3, 1, 1, 1)
    [results] = runner.run(g, inputs=[inputs], device=device)
    assert_near(results, in_numpy(inputs | {"mask": mask}, 0), 0.01)


@pytest.mark.parametrize("flags", [(), ("--evaluate=truth",)])
@pytest.mark.parametrize("causal", [None, 100])
def test_lengths(runner, device, flags, causal):
    lengths = np.array([300, 0, 77, 128, 257, -5, 2**31 - 1], np.int32)
    g = Graph("ragged")
    heads = declare_heads(g, len(lengths), (2, 1), (70, 300), 32, "f16")
    add_all(g, heads, causal, lengths=g.argument(lengths.shape, "i32", "lengths"))
    inputs = random_inputs(g)[0] | {"lengths": lengths}
    mask = np.arange(300) < lengths.reshape(-1, 1, 1, 1)
    [results] = runner.run(g, *flags, inputs=[inputs], device=device)
    assert_near(results, in_numpy(inputs | {"mask": mask}, causal), 0.01)


def test_steps_past_the_length_are_not_taken(runner, device):
    """A product with one of those values would give NaN."""
    g = Graph("short")
    heads = declare_heads(g, 1, (1, 1), (64, 1000), 64)
    y, _ = g.attention(heads, Scores(0.125, lengths=g.argument((1,), "i32", "lengths")))
    g.result(y, "y")
    inputs = random_inputs(g)[0] | {"lengths": np.array([200], np.int32)}
    expected = runner.run(g, inputs=[inputs], device=device)
    inputs["v"][..., 256:, :] = np.nan
    assert_same_bits(runner.run(g, inputs=[inputs], device=device), expected)


def test_memory_grows_with_the_tokens_and_not_their_square(runner):
    def measure(tokens):
        g = Graph("long")
        add_all(g, declare_heads(g, 2, (16, 16), (tokens, tokens), 64), 0, ragged(g, 2, tokens))
        report = runner.compile(g, "--transport=peer", "--emit=ptx").report
        assert len(report["kernels"]) <= 3
        return report["workspace_bytes"]

    short = measure(4096)
    # The output is kept for the backward pass.
    assert short <= 2 * 16 * 4096 * (64 * 2 + 16)
    assert measure(40960) <= 10 * short


def over_gathered_keys(g):
    q, k, v = declare_heads(g, 1, (2, 1), (70, 200), 64)
    add_all(g, [q, g.all_gather(k, 2), g.all_gather(v, 2)])
    for name in "dk", "dv":
        g.result(g.reduce_scatter(g.results[name], 2), name)


def up_to_a_common_length(g):
    q, k, v = declare_heads(g, 2, (2, 2), (70, 100), 64)
    lengths = g.all_reduce(g.argument((2,), "i32"))
    add_all(g, [q, g.all_gather(k, 2), g.all_gather(v, 2)], lengths=lengths)


def in_a_ring(g):
    """Each step's output and log-sum-exp are merged into those so far."""
    q, k, v = declare_heads(g, 1, (2, 2), (100, 100), 64)
    ring = [[rank, (rank + 1) % g.world] for rank in range(g.world)]
    y, lse = g.attention([q, k, v], Scores(0.125))
    y = g.cast(y, "f32")
    for _ in range(g.world - 1):
        k, v = g.permute(k, ring), g.permute(v, ring)
        part, own = g.attention([q, k, v], Scores(0.125))
        odds = g.map("math.exp", g.map("arith.subf", own, lse))
        total = g.map("arith.addf", odds, g.constant(1, odds))
        share = g.broadcast(g.map("arith.divf", odds, total), y.shape, [3])
        change = g.map("arith.subf", g.cast(part, "f32"), y)
        y = g.map("arith.addf", y, g.map("arith.mulf", change, share))
        lse = g.map("arith.addf", lse, g.map("math.log", total))
    g.result(g.cast(y, "bf16"))


def ulysses(g):
    """Tokens lie outside heads in memory, and the ranks trade the one for the other."""
    own = [g.argument((1, 50, 2 * g.world, 64), "bf16") for _ in "qkv"]
    heads = [g.transpose(g.all_to_all(x, 2, 1), [0, 2, 1, 3]) for x in own]
    y, _ = g.attention(heads, Scores(0.125, 0))
    g.result(g.all_to_all(g.transpose(y, [0, 2, 1, 3]), 1, 2))


@pytest.mark.parametrize("build", [over_gathered_keys, up_to_a_common_length, in_a_ring, ulysses])
@pytest.mark.parametrize("flags", [(), ("--no-fuse",)])
def test_context_parallelism(run, build, flags):
    g = Graph("context", 3)
    build(g)
    run(g, "--check", *flags)


@pytest.mark.parametrize("build", [over_gathered_keys, in_a_ring, ulysses])
def test_its_collectives_are_fused_and_keep_the_bits(runner, build):
    g = Graph("context", 3)
    build(g)
    report = runner.compile(g, "--transport=peer", "--emit=ptx").report
    assert all(each["fused"] and "attention" in each["reason"] for each in report["collectives"])
    peer = runner.run(g, "--transport=peer", "--sim-late-rank=2")
    assert_same_bits(runner.run(g, "--transport=nccl", "--sim-late-rank=0"), peer)


def test_a_rank_starts_on_its_own_keys_and_awaits_the_others_in_the_loop(runner):
    g = Graph("gathered", 4)
    q, k, v = declare_heads(g, 1, (2, 2), (256, 256), 64)
    g.result(g.attention([q, g.all_gather(k, 2), g.all_gather(v, 2)], Scores(0.125))[0])
    assert "starts = array<i32: 0, 256, 512, 768>" in runner.fuse(g)
    report = runner.compile(g, "--transport=peer", "--emit=ptx").report
    assert len(report["kernels"]) == 1
    for each in report["collectives"]:
        assert re.search("beside attention.*inside its loop over the tokens", each["reason"])


@pytest.mark.parametrize("kind", ["gathered", "ulysses"])
def test_heads_travel_one_after_another(runner, run, kind):
    g = context_attention(kind, 2, (1, 4, 1280, 64))
    rounds = re.findall(r"phase relay .* round = array<i64: (\d+), (\d+)>", runner.fuse(g))
    heads = 4 if kind == "gathered" else 2
    assert [int(part) // int(own) for own, part in rounds] == [heads] * (2 + (kind == "ulysses"))
    run(g, "--check")


def write_out(g, mask=None, filler=None, other_use=False):
    """A `mask` is added to the scores, or else puts `filler` in their place."""
    q, k, v = declare_heads(g, 2, (2, 2), (70, 130), 32)
    scores = g.cast(g.gemm(q, k), "f32")
    scores = g.map("arith.divf", scores, g.constant(32**0.5, scores))
    if mask:
        mask = g.broadcast(g.argument((2, 70, 130), mask, "mask"), scores.shape, [1])
        if filler is None:
            scores = g.map("arith.addf", mask, scores)
        else:
            scores = g.select(mask, g.constant(filler, scores), scores)
    weights = g.cast(g.softmax(scores, 3), "bf16")
    g.result(g.gemm(weights, v, "nn"), "y")
    if other_use:
        g.result(weights)


@pytest.mark.parametrize(
    ("options", "is_found"),
    [
        ({}, True),
        ({"mask": "f32"}, True),
        ({"mask": "i1", "filler": -np.inf}, True),
        ({"mask": "i1", "filler": -1e9}, True),
        ({"mask": "i1", "filler": -3}, False),
        ({"other_use": True}, False),
    ],
)
def test_the_form_that_is_written_out(runner, device, options, is_found):
    g = Graph("written")
    write_out(g, **options)
    assert ("pkb.attend" in runner.fuse(g)) == is_found
    [inputs] = random_inputs(g)
    if "mask" in inputs:
        inputs["mask"][0, 5] = True if "filler" in options else -np.inf
    [ours] = runner.run(g, inputs=[inputs], device=device)
    [truth] = runner.run(g, "--evaluate=truth", inputs=[inputs])
    assert_near({"y": ours["y"]}, {"y": truth["y"].astype(np.float64)}, 0.01)
    runner.run(g, "--check", device=device)


@pytest.mark.parametrize(("batches", "keys", "is_cut"), [(2, 2048, True), (3, 300, False)])
@pytest.mark.parametrize("predicate", ["slt", "sle"])
def test_few_queries_read_only_the_start_of_a_cache(runner, run, batches, keys, is_cut, predicate):
    g = Graph("decode")
    heads = declare_heads(g, batches, (8, 2), (1, keys), 64)
    shape = batches, 1, 1, keys
    ends = g.broadcast(g.argument([batches], "i32", "ends"), shape, [1, 2, 3])
    mask = g.compare(predicate, g.iota(shape, 3), ends)
    for name, result in zip(NAMES, g.attention(heads, Scores(0.125, mask=mask)), strict=False):
        g.result(result, name)
    [attend] = re.findall("pkb.attend .*", runner.fuse(g))
    assert "lengths(" in attend
    assert (f"x{keys}x64" not in attend) == is_cut
    for ends in [keys + 5, 1, 129], [700, 256, 0]:
        inputs = [random_inputs(g)[0] | {"ends": np.array(ends[:batches], np.int32)}]
        run(g, "--check", inputs=inputs)
