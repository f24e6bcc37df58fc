"""Draws rdt-host against its peers, from the file that `tests/peers/run --json` saved."""

import argparse
import json
from pathlib import Path
from statistics import median
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes

import works
from peers import US

Repeats = list[dict[str, dict[str, Any]]]

# Each has its colour, and the peers whose best figure stands for it.
SYSTEMS = {
    "rdt-host": ("#d55e00", [US]),
    "Open MPI": ("#0072b2", ["open-mpi"]),
    "NIXL": ("#009e73", ["nixl"]),
    "Ray RDT": ("#cc79a7", ["ray-nixl", "ray-gloo"]),
    "Ray's store": ("#999999", ["ray-store"]),
    "gloo": ("#e69f00", ["torch"]),
}


def seconds(repeats: Repeats, work: str, column: str, peers: list[str]) -> float | None:
    """The median, over the repeats, of the best setting in each. An attempt that failed is a string, its cause."""
    bests = []
    for repeat in repeats:
        attempts = [repeat.get(work, {}).get(peer) for peer in peers]
        figures = [figure for attempt in attempts if isinstance(attempt, list) for figure in attempt]
        times = [figure["seconds"] for figure in figures if figure["column"] == column and not figure["aside"]]
        if times:
            bests.append(min(times))
    return median(bests) if bests else None


def draw_rates(axes: Axes, repeats: Repeats) -> None:
    for name, (colour, peers) in SYSTEMS.items():
        rates = {}
        for column in works.SIZES:
            if time := seconds(repeats, "sizes", column.name, peers):
                rates[column.name] = column.shown(time)
        if rates:
            axes.plot(list(rates), list(rates.values()), "o-", color=colour, label=name)
    axes.set(title="One to one (higher is better)", ylabel="GB/s", ylim=0)
    axes.legend(frameon=False)


def draw_times(axes: Axes, repeats: Repeats, work: str, column: str, title: str) -> None:
    for name, (colour, peers) in SYSTEMS.items():
        if time := seconds(repeats, work, column, peers):
            axes.bar_label(axes.barh(name, time * 1e3, color=colour), fmt="{:,.0f} ms", padding=3)
    axes.set(title=f"{title} (shorter is better)", xticks=[])
    axes.margins(x=0.2)
    axes.invert_yaxis()
    axes.spines["bottom"].set_visible(False)


def main() -> None:
    parser = argparse.ArgumentParser(prog="tests/peers/chart", description=__doc__)
    parser.add_argument("figures", type=Path, help="the JSON file")
    parser.add_argument("chart", type=Path, help="the file to write; its extension chooses the format")
    options = parser.parse_args()
    repeats: Repeats = json.loads(options.figures.read_text())["repeats"]

    plt.rcParams.update({"svg.fonttype": "none", "axes.spines.top": False, "axes.spines.right": False})
    figure, axes = plt.subplot_mosaic("AB;AC", figsize=(10, 4.4), layout="constrained")
    draw_rates(axes["A"], repeats)
    draw_times(axes["B"], repeats, "gpt2", works.MODEL, f"GPT-2 from 1 process to {works.RECEIVERS}")
    draw_times(axes["C"], repeats, "all-reduce", works.group_column(2, "64 MiB"), "All-reduce of 64 MiB between 2")
    figure.savefig(options.chart)


if __name__ == "__main__":
    main()
