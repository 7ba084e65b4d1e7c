"""Draws the manual's pictures from its tables, and from the time model. Needs Matplotlib."""

import json
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
from manual import DOCS, read_table
from matplotlib.patches import Patch

from pkb import _graphs
from pkb._tools import bin_dir

WORLDS = {"2": "#90cdf4", "4": "#4299e1", "8": "#2c5282"}
SPANS = {"multiply": "#2b6cb0", "compute": "#90cdf4", "transfer": "#dd6b20", "wait": "#cbd5e0"}


def draw_speed_ups() -> None:
    panels = [
        ("A GEMM with a collective", ", over its peers", -1),
        ("On a slow link", ", over --no-fuse", -1),
        ("A collective alone", ", at 2 MiB, over the best peer", 3),
    ]
    _, plots = plt.subplots(1, 3, figsize=(12, 3.2), sharey=True, width_ratios=[3, 3, 4.5])
    for plot, (heading, peer, column) in zip(plots, panels, strict=True):
        rows = read_table(heading)
        for place, (world, colour) in enumerate(WORLDS.items()):
            values = [float(re.findall(r"[\d.]+", r[column])[-1]) for r in rows if r[1] == world]
            places = [index + 0.27 * (place - 1) for index in range(len(values))]
            plot.bar(places, values, 0.25, color=colour, label=f"{world} ranks")
        names = [row[0].replace(" + ", "\n+ ") for row in rows[:: len(WORLDS)]]
        plot.set_xticks(range(len(names)), names, fontsize=8)
        plot.set_title(heading + peer, fontsize=10, loc="left")
        plot.axhline(1, color="black", linewidth=0.7)
    plots[0].set_ylabel("Speed-up; ranks share one H100")
    plots[0].legend(ncols=3, fontsize=8, frameon=False)


def draw_suite() -> None:
    rows = read_table("Each problem", page="parallelkernelbench.md")
    rows = sorted((r for r in rows if r[2] != "eager" and r[8]), key=lambda row: -float(row[8]))
    _, plot = plt.subplots(figsize=(12, 3.6))
    for world, column, marker in (4, 8, "o"), (8, 12, "s"):
        values = [float(row[column]) for row in rows]
        label = f"{world} ranks sharing one H100"
        plot.semilogy([row[0] for row in rows], values, marker, markersize=4, label=label)
    ticks = [1, 2, 5, 10, 20, 50]
    plot.set_yticks(ticks, map(str, ticks))
    plot.tick_params("x", labelsize=7, rotation=90)
    plot.set(xlabel="Problem", ylabel="Speed-up over the reference", xmargin=0.01)
    plot.axhline(1, color="black", linewidth=0.7)
    plot.legend()


def trace_mlp(*flags: str) -> dict[str, list[dict[str, Any]]]:
    """Returns the spans of rank 0, by the name of their track."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            [bin_dir() / "pkb-compile", "-", "-o", "mlp.pkb", "--trace=trace.json", *flags],
            input=str(_graphs.tp_mlp(4, 8192, 4096, 14336)).encode(),
            cwd=folder,
            check=True,
        )
        events = json.loads(Path(folder, "trace.json").read_text())["traceEvents"]
    own = [event for event in events if event["pid"] == 1]
    return {
        track["args"]["name"]: [e for e in own if "ts" in e and e["tid"] == track["tid"]]
        for track in own
        if track["name"] == "thread_name"
    }


def draw_timeline() -> None:
    _, plots = plt.subplots(2, figsize=(11, 4.6), sharex=True)
    for plot, flags in zip(plots, ([], ["--no-fuse"]), strict=True):
        tracks = trace_mlp(*flags)
        names = ["link", *sorted(name for name in tracks if re.match("block (0|66),", name))]
        for row, name in enumerate(names):
            spans = [(span["ts"], span["dur"]) for span in tracks[name]]
            colours = [SPANS.get(span["name"]) or SPANS[span["cat"]] for span in tracks[name]]
            plot.broken_barh(spans, (row - 0.4, 0.8), facecolors=colours)
        end = max(span["ts"] + span["dur"] for span in tracks["launches"])
        plot.set_title(f"{''.join(flags) or 'Fused'}: about {round(end, -1):.0f} µs", loc="left")
        plot.set_yticks(range(len(names)), names, fontsize=9)
        plot.invert_yaxis()
    plots[0].legend(handles=[Patch(color=c, label=n) for n, c in SPANS.items()], frameon=False)
    plots[1].set(xlabel="Estimated time, µs", xlim=(0, None))


def main() -> None:
    plt.rcParams.update({"axes.spines.top": False, "axes.spines.right": False})
    plt.rcParams["figure.constrained_layout.use"] = True
    pictures = {
        "performance": draw_speed_ups,
        "parallelkernelbench": draw_suite,
        "timeline": draw_timeline,
    }
    for name, draw in pictures.items():
        draw()
        plt.savefig(DOCS / f"{name}.png", dpi=100)


if __name__ == "__main__":
    main()
