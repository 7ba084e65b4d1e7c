"""--machine, --plan, and the estimates of --explain and --trace."""

import itertools
import json
import re
from pathlib import Path

import pytest
from test_compile import AG_GEMM, in_scratch_folder, refuse, run, succeed  # noqa: F401

from pkb import _graphs


def explain(graph, *flags):
    return run("pkb-compile", graph, "--for-simulator", "--explain", *flags).stdout.decode()


def estimates(graph, *flags):
    return list(
        map(
            float,
            re.findall(r"([\d.]+) us", re.search("estimate for .*", explain(graph, *flags))[0]),
        )
    )


def spans(path):
    return [event for event in json.loads(Path(path).read_text())["traceEvents"] if "ts" in event]


@pytest.fixture
def large():
    Path("large.mlir").write_text(str(_graphs.ag_gemm(4, 8192, 4096, 4096)))
    return "large.mlir"


class TestExplain:
    def test_sets_the_unfused_plan_beside_ours(self, large):
        fused, unfused = estimates(large)
        assert fused < 0.8 * unfused
        assert estimates(large, "--no-fuse") == [unfused]

    def test_names_the_decisions(self, large):
        assert "    gemm over 8192x1024 in tiles of 128x256, 4 stages" in explain(
            large, "--plan=rules"
        )

    def test_of_a_fused_graph_has_one_estimate(self, large):
        succeed(large, "--pkb-fuse", "-o", "fused.mlir", tool="pkb-opt")
        assert estimates("fused.mlir") == estimates(large, "--plan=rules")[:1]

    def test_across_hosts_is_of_the_mixed_transport(self, large):
        Path("pairs.json").write_text('{"ranks_per_host": 2}')
        assert "mixed transport" in explain(large, "--machine=pairs.json")
        assert "peer transport" in explain(large, "--machine=h100-hosts")


def plans(graph, *flags):
    """Returns the plan that was followed, and the estimate of each."""
    chosen, ranking = re.search(r"plan: (\S+), of (.*)", explain(graph, *flags)).groups()
    return chosen, {name: float(us) for name, us in re.findall(r"(\S+) \((\S+) us", ranking)}


class TestPlans:
    @pytest.fixture
    def thin(self):
        """Its GEMM waits for the link, so that smaller tiles leave a shorter tail."""
        Path("thin.mlir").write_text(str(_graphs.ag_gemm(8, 8192, 14336, 4096)))
        return "thin.mlir"

    def test_the_rules_stand_without_a_clear_gain(self, thin):
        chosen, times = plans(thin, "--machine=h100-pcie")
        assert chosen == "rules"
        assert times.keys() >= {"rules", "other-tiles", "unfused"}

    def test_the_model_departs_from_them(self, thin):
        chosen, times = plans(thin)
        assert times[chosen] == min(times.values()) < 0.92 * times["rules"]
        assert estimates(thin)[0] == times[chosen]
        assert estimates(thin, "--plan=rules")[0] == times["rules"]

    def test_a_departure_that_a_later_one_makes_needless_is_dropped(self):
        Path("odd.mlir").write_text(str(_graphs.ag_gemm(4, 4992, 3776, 3392)))
        chosen, times = plans("odd.mlir", "--machine=h100-shared")
        assert chosen == "no-relay"
        assert any(plan.endswith("+no-relay") for plan in times)

    def test_the_model_declines_to_fuse(self):
        """Each round of NCCL then costs more than the GEMM that it could hide."""
        Path("short.mlir").write_text(str(_graphs.gemm_rs(8, 1024, 4096, 1024)))
        assert plans("short.mlir", "--transport=nccl")[0] == "unfused"
        assert plans("short.mlir", "--transport=peer")[0] != "unfused"

    def test_an_artifact_keeps_its_plan(self):
        Path("two.mlir").write_text(str(_graphs.gemm_rs(2, 64, 64, 64)))
        succeed("two.mlir", "--plan=unfused+puts", "--trace=compiled.json")
        succeed("two.pkb", "--device=sim", "--trace=run.json", tool="pkb-run")
        succeed("two.mlir", "--trace=rules.json")
        ran, compiled, rules = (
            [span["ts"] for span in spans(f"{x}.json")] for x in ("run", "compiled", "rules")
        )
        assert ran == compiled != rules

    @pytest.mark.parametrize("plan", ["", "fast", "puts+", "rules+puts", "puts,unfused"])
    def test_an_unknown_one_is_refused(self, plan):
        assert "expected rules, or some of other-tiles, " in refuse("small.mlir", f"--plan={plan}")


class TestFile:
    def test_a_slow_link_sets_the_time(self, large):
        Path("slow.json").write_text('{"link_gb_per_s": 10}')
        transfer = 3 * 2048 * 4096 * 2 / 10e3
        assert transfer < estimates(large, "--machine=slow.json")[0] < 1.05 * transfer

    def test_saved_on_windows(self):
        Path("plain.json").write_text('{"sms": 8}')
        Path("mein Gerät.json").write_bytes(b'\xef\xbb\xbf{\r\n\t"sms": 8.0\r\n}\r\n')
        plain = estimates(AG_GEMM, "--machine=plain.json")
        assert estimates(AG_GEMM, "--machine=mein Gerät.json") == plain != estimates(AG_GEMM)

    def test_is_not_needed_to_rebuild_an_artifact(self):
        Path("few.json").write_text('{"sms": 2}')
        succeed("small.mlir", "--machine=few.json", "--trace=compiled.json")
        Path("few.json").unlink()
        succeed("small.pkb", "--device=sim", "--trace=run.json", tool="pkb-run")
        ran, compiled = ([span["ts"] for span in spans(f"{x}.json")] for x in ("run", "compiled"))
        assert ran == compiled

    @pytest.mark.parametrize(
        ("contents", "cause"),
        [
            (b"", "expected a JSON object"),
            (b"h100-shared", "expected a JSON object"),
            ('{"sms": 8}'.encode("utf-16"), "in UTF-8"),
            (b'{"sms": 8', "[1:9, byte=9]"),
            (b'{"SMs": 8}', "unknown field 'SMs'; expected one of sms,"),
            (b'{"sms": 1.5}', "'sms' to be a whole number from 1 to a million, found 1.5"),
            (b'{"tflops": "815"}', "'tflops' to be a number"),
            (b'{"link_gb_per_s": 0}', "'link_gb_per_s' to be a number from 0.001"),
            (b'{"shares_gpu": 1}', "true or false, found 1"),
            (b'{"sms":' + b"[" * 100_000, "expected a JSON object of numbers"),
        ],
        ids=range(10),
    )
    def test_refusals(self, contents, cause):
        Path("machine.json").write_bytes(contents)
        error = refuse("small.mlir", "--machine=machine.json")
        assert "'machine.json': " in error
        assert cause in error


class TestTrace:
    @pytest.mark.parametrize("transport", ["peer", "nccl"])
    def test_shows_transfers_beside_products(self, large, transport):
        flags = f"--transport={transport}"
        succeed(large, "--for-simulator", flags, "--trace=trace.json")
        found = spans("trace.json")
        ends = [span["ts"] + span["dur"] for span in found]
        assert max(ends) == pytest.approx(estimates(large, flags)[0], abs=0.1)
        for rank in range(4):
            own = [span for span in found if span["pid"] == rank + 1]
            sends = [span for span in own if span["name"] == "send"]
            assert sum(span["dur"] for span in sends) == pytest.approx(3 * 2**24 / 345e3, 1e-2)
            assert any(span["name"] == "multiply" and span["ts"] < sends[-1]["ts"] for span in own)
        assert any(span["cat"] == "wait" for span in found) == (transport == "peer")
        for a, b in itertools.pairwise(found):
            if (a["pid"], a["tid"]) == (b["pid"], b["tid"]):
                assert a["ts"] + a["dur"] <= b["ts"] + 1e-6

    @pytest.mark.parametrize("path", ["small.mlir", "small.pkb", "report.json"])
    def test_overwrites_nothing_else(self, path):
        assert path in refuse("small.mlir", "--report=report.json", f"--trace={path}")
