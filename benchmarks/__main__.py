"""Run resizecli and each peer in turn, and print a Markdown table of times, ratios and peak memory."""

import argparse
from pathlib import Path

from benchmarks import (
    batches,
    commands,
    file_to_file,
    formats,
    growth,
    in_memory,
    options,
    slide_pyramid,
    tensors,
    zarr_pyramid,
)
from benchmarks.timing import Row
from resizecli.backends.cpu import native

SUITES = {
    suite.__name__: suite
    for suite in (
        *(in_memory.pictures, in_memory.small_pictures, in_memory.new_sizes, in_memory.variants),
        *(in_memory.premultiplied, in_memory.volumes, in_memory.labels, in_memory.operators),
        *(in_memory.splines, in_memory.long_line, tensors.tensors),
        *(file_to_file.turned, file_to_file.colours, file_to_file.oblique, file_to_file.missing_data),
        *(batches.small_jpegs, batches.small_pngs, commands.png_photos, commands.large_jpegs, commands.phone_photos),
        *(batches.tar_shard, commands.scans, commands.start_up, commands.first_run),
        *(zarr_pyramid.zarr_pyramid, slide_pyramid.slides, commands.several_outputs),
        *(options.photo_options, options.alpha_options, options.scan_options, options.label_options),
        *(formats.picture_decoders, formats.volume_decoders, formats.encoders),
        *(in_memory.scaling, batches.many_files, batches.serial_share, commands.streaming, growth.growth),
    )
}
GROUPS = {
    "targets": (
        *("small_jpegs", "small_pngs", "serial_share", "phone_photos", "png_photos", "scans", "start_up", "slides"),
        *("tar_shard", "turned", "colours", "oblique", "missing_data"),
        *("new_sizes", "small_pictures", "premultiplied", "labels", "long_line"),
    ),
    "small_files": ("small_jpegs", "small_pngs"),
    "folders": ("png_photos", "large_jpegs", "phone_photos"),
    "options": ("photo_options", "alpha_options", "scan_options", "label_options"),
    "formats": ("picture_decoders", "volume_decoders", "encoders"),
}
CHARTED = (
    *("pictures", "small_pictures", "new_sizes", "variants", "premultiplied", "volumes", "labels", "tensors"),
    *(*GROUPS["small_files"], *GROUPS["folders"], "scans"),
)
SURVEYS = (*GROUPS["options"], *GROUPS["formats"])
CLIFF = 1.5  # A survey has too many rows to read, so its ratios above this are bold.


def _time(seconds: float | None) -> str:
    if seconds is None:
        return ""
    factor, unit = (1e6, "µs") if seconds < 0.9995e-4 else (1e3, "ms") if seconds < 0.9995 else (1, "s")
    return f"{seconds * factor:.3g} {unit}"


def _verdict(row: Row) -> str:
    return "" if row.target is None else f"{row.target:.3g} {'met' if row.ratio <= row.target else 'MISSED'}"


def cells(row: Row, is_survey: bool = False) -> list[str]:
    times = map(_time, (row.our_seconds, row.peer_seconds))
    memory = f"{row.our_megabytes:.0f} / {row.peer_megabytes:.0f}" if row.our_megabytes else ""
    ratio = f"{row.ratio:.{2 if row.ratio > 0.1 else 3}f}"
    if is_survey and row.ratio > CLIFF:
        ratio = f"**{ratio}**"
    return [row.work, row.peer, *times, ratio, _verdict(row), _time(row.floor_seconds), memory]


def draw(rows: list[Row], path: Path) -> None:
    from matplotlib.figure import Figure

    fastest: dict[str, Row] = {}
    for row in sorted(rows, key=lambda row: row.ratio):
        fastest[row.work] = row
    shown = [fastest[work] for work in dict.fromkeys(row.work for row in reversed(rows))]
    figure = Figure(figsize=(9, 0.28 * len(shown) + 0.9), layout="constrained")
    axes = figure.subplots()
    colours = ["#2b7bba" if row.ratio <= 1 else "#d9822b" for row in shown]
    axes.barh([row.work for row in shown], [row.ratio - 1 for row in shown], left=1, color=colours)
    for at, row in enumerate(shown):
        axes.text(1.05 * max(row.ratio, 1), at, f"{row.ratio:.2f} of {row.peer}", va="center", fontsize=8)
    axes.axvline(1, color="grey", linewidth=1, zorder=0)
    axes.set(xscale="log", xlabel="resizecli's time over the fastest peer's; less is better")
    axes.set_xlim(right=8 * max(row.ratio for row in shown))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.margins(y=0.01)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    choices = f"any of {', '.join(SUITES)}, or of the groups {', '.join(GROUPS)}; all by default"
    parser.add_argument("suites", nargs="*", help=choices)
    parser.add_argument("--chart", type=Path, help="also draw the rows against other tools in this PNG")
    arguments = parser.parse_args()
    names = dict.fromkeys(name for given in arguments.suites or SUITES for name in GROUPS.get(given, [given]))
    if unknown := set(names) - set(SUITES):
        parser.error(f"no such suite: {', '.join(unknown)}")
    print(f"The kernels are compiled for {native.cpu()[0]}.\n")
    print("| work | beside | resizecli | other | ratio | target | floor | peak MB |")
    print("| --- | --- | --: | --: | --: | --: | --: | --: |")
    charted = []
    for name in names:
        for row in SUITES[name]():
            print(f"| {' | '.join(cells(row, name in SURVEYS))} |", flush=True)
            if name in CHARTED:
                charted.append(row)
    if arguments.chart:
        draw(charted, arguments.chart)


main()
