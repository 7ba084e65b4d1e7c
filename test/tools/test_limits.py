"""Past a limit, a tool refuses soon and in little memory."""

import resource
import subprocess

import pytest

from pkb._tools import bin_dir

VECTOR = "tensor<8xf32>"


def graph(body="", x=VECTOR, ranks=2, attributes=""):
    return f"""module attributes {{pkb.world_size = {ranks} : i32 {attributes}}} {{
      func.func @f(%x: {x}) -> {x} {{
        {body}
        %y = pkb.all_reduce %x : {x}
        return %y : {x}
      }}
    }}"""


def aliases(count, uses):
    lines = (f"#a{n + 1} = [{', '.join([f'#a{n}'] * uses)}]\n" for n in range(count))
    return "#a0 = [1]\n" + "".join(lines) + graph(attributes=f", my.note = #a{count}")


def nested(depth):
    return graph(attributes=", my.note = " + "[" * depth + "]" * depth)


def run(tmp_path, text, *command):
    def limit_memory():
        # A sanitizer's shadow memory needs more addresses than that.
        if "asan" not in str(bin_dir()):
            resource.setrlimit(resource.RLIMIT_AS, (8 * 10**9, 8 * 10**9))

    (tmp_path / "graph.mlir").write_text(text)
    tool, *flags = command
    return subprocess.run(
        [bin_dir() / tool, "graph.mlir", *flags],
        cwd=tmp_path,
        preexec_fn=limit_memory,
        timeout=10,
        capture_output=True,
        text=True,
        check=False,
    )


TOO_LARGE = {
    "bytes": (lambda: graph() + " " * (64 << 20), "above the limit of 64 MiB"),
    "brackets": (lambda: nested(100_000), "nested more than 1000"),
    "regions": (lambda: "module {" * 100_000 + "}" * 100_000, "nested more than 1000"),
    "a chain of aliases": (lambda: aliases(100_000, 1), "nested more than 1000"),
    "aliases that double": (lambda: aliases(60, 2), "aliases are written out"),
    "ops": (lambda: graph("pkb.barrier\n" * 250_000), "more than 250000 ops"),
    "ranks": (lambda: graph(ranks=1025), "1024"),
    "an axis": (lambda: graph(x=f"tensor<{2**30 + 1}xf32>"), "2^30"),
    "elements": (lambda: graph(x=f"tensor<{2**20}x{2**17}xf32>"), "2^36"),
    "tiles": (lambda: graph(x=f"tensor<{2**20}x{2**16}xf32>", ranks=1024), "2^28 tiles"),
}


@pytest.mark.parametrize("limit", TOO_LARGE)
def test_a_graph_past_a_limit(tmp_path, limit):
    make, cause = TOO_LARGE[limit]
    done = run(tmp_path, make(), "pkb-compile")
    assert (done.returncode, done.stderr.count("error: ")) == (1, 1)
    assert cause in done.stderr


def test_brackets_in_strings_and_comments_do_not_count(tmp_path):
    text = nested(900).replace("my.note", f'my.text = "\\" {"(" * 2000}", my.note')
    done = run(tmp_path, f"// {'<' * 2000}\n{text}", "pkb-run", "--device=sim", "--check")
    assert (done.returncode, done.stderr) == (0, "")


def test_tensors_that_the_simulator_has_no_memory_for(tmp_path):
    text = graph(x=f"tensor<{2**20}x{2**16}xf32>", ranks=8)
    done = run(tmp_path, text, "pkb-run", "--device=sim")
    assert done.returncode == 1
    assert "out of host memory: the simulator needs" in done.stderr
