"""Run resizecli and each peer in turn, and print a Markdown table of times, ratios and peak memory."""

import argparse
from pathlib import Path

from benchmarks import batches, commands, in_memory, slide_pyramid, tensors, zarr_pyramid
from benchmarks.timing import Row

SUITES = {
    suite.__name__: suite
    for suite in (
        *(in_memory.pictures, in_memory.new_sizes, in_memory.variants, in_memory.volumes, in_memory.labels),
        *(in_memory.operators, in_memory.splines, tensors.tensors),
        *(batches.small_files, commands.folders, commands.scans, commands.start_up),
        *(zarr_pyramid.zarr_pyramid, slide_pyramid.slides, commands.several_outputs),
        *(in_memory.scaling, batches.many_files, batches.serial_share, commands.streaming),
    )
}
CHARTED = ("pictures", "new_sizes", "variants", "volumes", "labels", "tensors", "small_files", "folders", "scans")


def _time(seconds: float | None) -> str:
    if seconds is None:
        return ""
    factor, unit = (1e6, "µs") if seconds < 0.9995e-4 else (1e3, "ms") if seconds < 0.9995 else (1, "s")
    return f"{seconds * factor:.3g} {unit}"


def cells(row: Row) -> list[str]:
    times = map(_time, (row.our_seconds, row.peer_seconds))
    memory = f"{row.our_megabytes:.0f} / {row.peer_megabytes:.0f}" if row.our_megabytes else ""
    return [
        row.work,
        row.peer,
        *times,
        f"{row.ratio:.{2 if row.ratio > 0.1 else 3}f}",
        _time(row.floor_seconds),
        memory,
    ]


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
    print("| work | beside | resizecli | other | ratio | floor | peak MB |")
    print("| --- | --- | --: | --: | --: | --: | --: |")
    charted = []
    for name in arguments.suites or SUITES:
        for row in SUITES[name]():
            print(f"| {' | '.join(cells(row))} |", flush=True)
            if name in CHARTED:
                charted.append(row)
    if arguments.chart:
        draw(charted, arguments.chart)


main()
