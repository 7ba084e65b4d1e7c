"""Runs random graphs, and shrinks those that fail.

In the simulator, a graph must pass the protocol check and the accuracy rule, and give the same bits
on both transports. On a GPU it must meet the accuracy rule. The exit status is 1 if any fails.
"""

import argparse
import os
import re
import shlex
import sys
import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

from pkb._fuzz.batches import try_in_batches
from pkb._fuzz.generator import Sample, generate
from pkb._fuzz.trial import DEVICES, GRAPH_FILE, Failure, shrink, try_sample

_LINES_OF_A_MESSAGE = 12


def seeds(text: str) -> range:
    first, _, end = text.partition(":")
    return range(int(first), int(end) if end else int(first) + 1)


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="fuzz", description=__doc__)
    add = parser.add_argument
    add("seeds", nargs="+", type=seeds, metavar="SEEDS", help="N, or FIRST:END without END")
    add("--device", choices=DEVICES, default="sim", help="none only compiles (default: sim)")
    add("--steps", nargs="+", type=int, metavar="N", help="keep only these steps of a graph")
    add("--print", action="store_true", help="print the graphs instead of running them")
    add(
        "--shrink",
        type=int,
        default=1,
        metavar="N",
        help="how many failures of each kind to shrink and print (default: %(default)s)",
    )
    add(
        "--jobs",
        type=int,
        default=len(os.sched_getaffinity(0)),
        help="graphs that run at once (default: %(default)s)",
    )
    return parser.parse_args(arguments)


def count_features(samples: Iterable[Sample]) -> Counter[str]:
    """Counts the graphs that hold each op, kind of reduction, element type and world size."""
    pattern = re.compile(r"(?:^ *|= )(\w+\.\w+)|( by \w+| sizes)|[<x]((?:b?f|i)\d\w*)>", re.M)
    counts: Counter[str] = Counter()
    for sample in samples:
        counts.update({"".join(found).strip() for found in pattern.findall(str(sample.module))})
        counts.update([f"W={sample.module.world}", f"functions={len(sample.module.functions)}"])
    return counts


def describe(failure: Failure, device: str) -> str:
    """Gives the error, the graph, and two ways to run it again."""
    sample = failure.sample
    steps = " ".join(map(str, sample.steps))
    return "\n".join(
        [
            f"== tools/fuzz {sample.seed} --device {device} --steps {steps}",
            *failure.message.splitlines()[:_LINES_OF_A_MESSAGE],
            f"cat > {GRAPH_FILE} <<'END'\n{sample.module}END",
            *map(shlex.join, failure.commands),
        ]
    )


def _run(samples: Sequence[Sample], options: argparse.Namespace) -> int:
    kinds: dict[str, list[Failure]] = {}
    pool = ThreadPoolExecutor(max(options.jobs, 1))

    def report(failure: Failure) -> None:
        kinds.setdefault(failure.kind, []).append(failure)
        print(f"seed {failure.sample.seed} failed: {failure.headline}", flush=True)

    try:
        if options.device == "cuda":
            try_in_batches(samples, pool, report)
        else:
            for failure in filter(None, pool.map(lambda s: try_sample(s, options.device), samples)):
                report(failure)
        chosen = [failure for alike in kinds.values() for failure in alike[: options.shrink]]
        for failure in pool.map(lambda f: shrink(f, options.device), chosen):
            print(f"\n{describe(failure, options.device)}", flush=True)
    finally:
        pool.shutdown(cancel_futures=True)
    counts = sorted(count_features(samples).items())
    coverage = " ".join(f"{name.replace(' ', '_')}:{count}" for name, count in counts)
    print(f"\nGraphs with each feature:\n{textwrap.fill(coverage, 100)}")
    if warned := [sample for sample in samples if sample.warnings]:
        listed = " ".join(str(sample.seed) for sample in warned)
        print(f"{len(warned)} compiled with warnings: {listed}\n  {warned[0].warnings[0]}")
    failed = sum(map(len, kinds.values()))
    print(f"{len(samples) - failed} of {len(samples)} graphs passed")
    return 1 if failed else 0


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parse(arguments)
    samples = [generate(seed, options.steps) for run in options.seeds for seed in run]
    if options.print:
        print("// -----\n".join(str(sample.module) for sample in samples), end="")
        return 0
    try:
        return _run(samples, options)
    except OSError as error:
        print(f"fuzz: error: {error}", file=sys.stderr)
        return 1
