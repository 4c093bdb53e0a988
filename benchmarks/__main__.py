"""Run resizecli and each peer in turn, and print a Markdown table of times, ratios and peak memory."""

import argparse
from pathlib import Path
from statistics import geometric_mean

from benchmarks import commands, in_memory
from benchmarks.timing import Row

SUITES = {
    suite.__name__: suite
    for suite in (
        *(in_memory.pictures, in_memory.volumes, in_memory.variants, in_memory.operators, in_memory.splines),
        *(commands.folders, commands.scans, commands.start_up, in_memory.scaling),
        *(commands.several_outputs, commands.many_files, commands.streaming),
    )
}
CHARTED = ("pictures", "volumes", "variants", "operators", "folders", "scans")


def cells(row: Row) -> list[str]:
    times = [f"{s * 1000:.3g} ms" if s < 0.9995 else f"{s:.3g} s" for s in (row.our_seconds, row.peer_seconds)]
    memory = f"{row.our_megabytes:.0f} / {row.peer_megabytes:.0f}" if row.our_megabytes else ""
    return [row.work, row.peer, *times, f"{row.ratio:.{2 if row.ratio > 0.1 else 3}f}", memory]


def draw(rows: list[Row], path: Path) -> None:
    from matplotlib.figure import Figure

    fastest: dict[str, Row] = {}
    for row in sorted(rows, key=lambda row: row.ratio):
        fastest[row.work] = row
    shown = [fastest[work] for work in dict.fromkeys(row.work for row in reversed(rows))]
    figure = Figure(figsize=(9, 0.28 * len(shown) + 0.9), layout="constrained")
    axes = figure.subplots()
    colours = ["#2b7bba" if row.ratio <= 1 else "#d9822b" for row in shown]
    bars = axes.barh([row.work for row in shown], [row.ratio for row in shown], color=colours)
    axes.bar_label(bars, [f"{row.ratio:.2f} of {row.peer}" for row in shown], padding=3, fontsize=8)
    axes.axvline(1, color="grey", linewidth=1, zorder=0)
    axes.set(xlabel="resizecli's time over the fastest peer's; shorter is better", xlim=(0, 1.5 * axes.get_xlim()[1]))
    axes.margins(y=0.01)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}; all by default")
    parser.add_argument("--chart", type=Path, help="also draw the rows against other tools in this PNG")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"no such suite: {', '.join(unknown)}")
    print("| work | beside | resizecli | other | ratio | peak MB |\n| --- | --- | --: | --: | --: | --: |")
    charted = []
    for name in arguments.suites or SUITES:
        rows = []
        for row in SUITES[name]():
            print(f"| {' | '.join(cells(row))} |", flush=True)
            rows.append(row)
        if name in ("pictures", "volumes"):
            ratios = [row.ratio for row in rows if row.peer == rows[0].peer]
            print(f"| **{name}, geometric mean** | {rows[0].peer} | | | **{geometric_mean(ratios):.2f}** | |")
        charted += [row for row in rows if name in CHARTED or row.peer == "mogrify"]
    if arguments.chart:
        draw(charted, arguments.chart)


main()
