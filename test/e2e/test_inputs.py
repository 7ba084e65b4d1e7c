"""Random inputs, tensor files, and what pkb-run says when they or its flags are wrong."""

import json
import struct

import numpy as np
import pytest
from harness import DTYPES, assert_same_bits, random_inputs
from safetensors.numpy import save_file

from pkb import _graphs
from pkb._graphs import Graph, Module

BASELINE = "--evaluate=baseline"
GATHER = _graphs.collective("all_gather", 2, (4, 8), "f16")


def identity(world, **arguments):
    g = Graph("identity", world)
    for name, (shape, dtype) in arguments.items():
        g.result(g.argument(shape, dtype, name), name)
    return g


def test_random_inputs_differ_by_rank_argument_call_and_seed(runner):
    g = identity(2, a=((4096,), "f32"), b=((4096,), "f32"))
    runs = [runner.run(g, BASELINE, flag) for flag in ("--seed=0", "--seed=1", "--repeat=2")]
    assert_same_bits(runner.run(g, BASELINE), runs[0])
    tensors = np.array([x for ranks in runs for rank in ranks for x in rank.values()])
    np.testing.assert_allclose(tensors.mean(axis=1), 0, atol=0.1)
    np.testing.assert_allclose(np.cov(tensors), np.eye(12), atol=0.1)


def test_random_inputs_keep_a_chain_of_gemms_finite(runner):
    g = Graph("chain", 2)
    x = g.argument((16, 256), "f16")
    for _ in range(8):
        x = g.gemm(x, g.all_gather(g.argument((128, 256), "f16")))
    g.result(x, "y")
    for rank in runner.run(g, BASELINE):
        assert 0.5 < rank["y"].astype(np.float64).std() < 2


def test_random_integers_have_every_size(runner):
    (out,) = runner.run(identity(1, wide=((4096,), "i64"), flags=((4096,), "i1")), BASELINE)
    assert {int(x).bit_length() for x in out["wide"]} == set(range(64))
    assert 0.4 < (out["wide"] < 0).mean() < 0.6
    assert 0.4 < out["flags"].mean() < 0.6


def test_random_indices_are_in_range(runner):
    first, second = Graph("first", 3, [0]), Graph("second", 3, [1, 2])
    sent = first.argument((500,), "i64", "i")
    first.send_to(first.cast(sent, "i8"), [[0, 1]])
    first.result(sent, "i")
    summed = second.argument((500,), "i32", "i")
    table = second.argument((300,), "f32")
    second.result(
        second.take(table, second.cast(second.receive_from((500,), "i8", [[0, 1]]), "i32"))
    )
    second.result(second.take(table, second.all_reduce(summed, [[1, 2]])))
    second.result(summed, "i")
    out = runner.run(Module(first, second), BASELINE)
    for rank, most in (0, 127), (2, 149):
        assert 0 <= out[rank]["i"].min() < most - 9 < out[rank]["i"].max() <= most


def test_replicated_arguments(runner):
    g = Graph("replicated", 3)
    g.result(g.argument((64,), "f32", "w", replicated=True), "w")
    out = runner.run(g, BASELINE)
    assert_same_bits(out, [out[0]] * 3)
    assert_same_bits(runner.run(g, BASELINE, inputs=out), out)
    out[2] = {"w": -out[2]["w"]}
    assert "'w' is marked pkb.replicated, but ranks 0 and 2" in runner.refuse(g, inputs=out)


def test_ranks_have_their_own_files(runner):
    first, second = Graph("first", 2, [0]), Graph("second", 2, [1])
    first.send_to(first.argument((3,), "i16", "x"), [[0, 1]])
    second.result(second.receive_from((3,), "i16", [[0, 1]]), "y")
    x = np.array([1, -2, 3], np.int16)
    out = runner.run(Module(first, second), BASELINE, "--check", inputs=[{"x": x}])
    assert_same_bits(out, [{}, {"y": x}])


def test_boolean_that_is_neither(runner):
    inputs = [{"x": np.array([1, 2], np.uint8).view(bool)}]
    assert "neither 0 nor 1" in runner.refuse(identity(1, x=((2,), "i1")), inputs=inputs)


def test_files_round_trip(runner):
    names = {'layers.0/"w"': ((3, 5), "bf16"), "b": ((7,), "f16"), "scalar": ((), "f32")}
    g = identity(3, **names, **{dtype: ((5,), dtype) for dtype in DTYPES})
    inputs = random_inputs(g)
    folder = runner.write_inputs(inputs)
    others = {**inputs[0], "unused": np.arange(3)}
    save_file(others, folder / "rank0.safetensors", metadata={"format": "pt"})
    assert_same_bits(runner.run(g, BASELINE, inputs=folder), inputs)


def test_default_names(runner):
    text = "func.func @f(%x: tensor<2xf32>) -> tensor<2xf32> { return %x : tensor<2xf32> }"
    x = np.array([1, 2], np.float32)
    assert_same_bits(runner.run(text, BASELINE, inputs=[{"arg0": x}]), [{"result0": x}])


def with_entry(**changes):
    entry = {"dtype": "F16", "shape": [4, 8], "data_offsets": [0, 64], **changes}
    header = json.dumps({"x": entry}).encode()
    return lambda path: path.write_bytes(struct.pack("<Q", len(header)) + header + bytes(64))


def rewritten(change):
    return lambda path: path.write_bytes(change(path.read_bytes()))


BAD_FILES = {
    "No such file": lambda path: path.unlink(),
    "not a safetensors file": rewritten(lambda data: b"PK\x03\x04" + bytes(60)),
    "not a safetensors": rewritten(lambda data: b""),
    "cut short inside its header": rewritten(lambda data: data[:20]),
    "cut short: tensor 'x' lacks 3 bytes": rewritten(lambda data: data[:-3]),
    "damaged header": rewritten(lambda data: data.replace(b":", b";")),
    "no tensor is named 'x'; the file holds [z]": rewritten(lambda d: d.replace(b'"x"', b'"z"')),
    "has dtype BF16, but the graph takes F16": with_entry(dtype="BF16"),
    "has shape [8, 4], but the graph takes [4, 8]": with_entry(shape=[8, 4]),
    "takes 64 bytes, but its offsets are [64, 0]": with_entry(data_offsets=[64, 0]),
    "x.data_offsets[0]": with_entry(data_offsets=[-64, 0]),
    "x.shape": with_entry(shape="4x8"),
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_bad_tensor_file(runner, message):
    folder = runner.write_inputs(random_inputs(GATHER))
    BAD_FILES[message](folder / "rank1.safetensors")
    error = runner.refuse(GATHER, inputs=folder)
    assert message in error
    assert "rank1.safetensors" in error


def test_outputs_that_cannot_be_written(runner):
    folder = runner.new_path("outputs")
    (folder / "rank1.safetensors").mkdir(parents=True)
    done = runner.invoke(GATHER, BASELINE, f"--outputs={folder}")
    assert (done.returncode, done.stdout) == (1, "")
    assert "rank1.safetensors': Is a directory" in done.stderr
    assert [path.name for path in folder.iterdir()] == ["rank1.safetensors"]


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--repeat=0", "--repeat must be at least 1"),
        ("--timeout=0", "--timeout must be a positive number"),
        ("--timeout=nan", "--timeout must be a positive number"),
        ("--inputs=", "--inputs needs a folder"),
        ("--sim-late-rank=2", "must be a rank from 0 to 1"),
        ("--target=sm_70", "unknown target 'sm_70'"),
    ],
)
def test_bad_flag(runner, flag, message):
    assert message in runner.refuse(GATHER, flag)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "with a function"),
        ("func.func @f() { return } func.func @g() { return }", "must say which ranks run each"),
        ("func.func private @f()", "with a body"),
        ("func.func @f(%x: tensor<4xi7>) { return }", "'arg0' to be a statically shaped"),
        ("func.func @f(%x: tensor<?xf32>) { return }", "'arg0' to be a statically shaped"),
        (str(GATHER).replace("8x8", "9x8"), "pkb.all_gather"),
    ],
    ids=["empty", "no_ranks", "declaration", "element", "dynamic", "invalid"],
)
def test_bad_graph(runner, text, message):
    assert message in runner.refuse(text)


def test_reserved_name(runner):
    assert "reserves the name" in runner.refuse(identity(1, __metadata__=((2,), "f32")))


def test_graph_too_large_for_the_host(runner):
    g = identity(1, x=((1 << 30, 1 << 28), "f32"))
    assert "out of host memory" in runner.refuse(g, BASELINE)


def test_fused_graph_runs_but_cannot_be_checked(runner):
    fused = runner.fuse(GATHER, "transport=nccl")
    assert_same_bits(runner.run(fused), runner.run(GATHER, BASELINE))
    assert "before fusion" in runner.refuse(fused, "--check")


def test_several_programs(runner, device):
    bad = Graph("bad")
    x = bad.argument((4,), "f32")
    bad.result(bad.take(x, bad.iota((5,))))
    alone = identity(1, x=((4,), "f32"))
    paths = [runner.path_of(g) for g in (GATHER, GATHER, bad, alone)]
    done = runner.invoke(*paths, "--check", device=device)
    verdicts = zip(["passed", "passed", "failed", "passed"], paths, strict=True)
    assert done.stdout.splitlines() == [f"{verdict}: {path}" for verdict, path in verdicts]
    assert (done.returncode, done.stderr.count("error: ")) == (1, 1)
    assert f"index out of range in take at {paths[2].name}:" in done.stderr
    assert runner.invoke(*paths[:2], device=device).returncode == 0
    assert "--outputs takes only one program" in runner.refuse(*paths)


def test_missing_program(runner):
    assert "No such file" in runner.refuse(runner.new_path("missing"))


def test_bad_use_of_an_artifact(runner):
    path = runner.compile(GATHER, "--transport=peer").path
    assert "already compiled" in runner.refuse(path, "--no-fuse")
    assert "--transport=peer only" in runner.refuse(path, "--transport=nccl")
    data = path.read_bytes()
    for damaged in data[:-100], data.replace(b"all_gather", b"all_gathex"):
        path.write_bytes(damaged)
        assert "damaged" in runner.refuse(path)


def test_nccl_needs_a_process_for_each_rank(runner):
    assert "torchrun or mpirun" in runner.refuse(GATHER, "--transport=nccl", device="cuda")


@pytest.mark.parametrize(
    "env",
    [
        {"RANK": "0", "WORLD_SIZE": "3"},
        {"OMPI_COMM_WORLD_RANK": "0", "OMPI_COMM_WORLD_SIZE": "3"},
    ],
)
def test_launch_with_the_wrong_number_of_ranks(runner, env):
    error = runner.refuse(GATHER, device="auto", env=env)
    assert "world size of 2, but the launcher's is 3" in error


def test_without_a_gpu(runner):
    hidden = {"CUDA_VISIBLE_DEVICES": ""}
    error = runner.refuse(GATHER, device="cuda", env=hidden)
    assert "CUDA driver" in error
    assert "in the simulator" in runner.invoke(GATHER, device="auto", env=hidden).stdout
