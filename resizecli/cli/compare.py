"""`resizecli compare`."""

import os
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from resizecli.cli import console
from resizecli.errors import ResizeError, UsageError
from resizecli.formats.failures import errors_prefixed_with
from resizecli.wording import for_command


def compare(
    a: Annotated[str, Argument(metavar="A", help="A file or folder: the reference.")],
    b: Annotated[str, Argument(metavar="B", help="Another; files in folders are paired by name.")],
    luma: Annotated[bool, Option("--luma", help="Compare studio-range Y, as super-resolution papers do.")] = False,
    border: Annotated[int, Option(metavar="N", min=0, help="First crop N samples from each edge.")] = 0,
    diff: Annotated[Path | None, Option(metavar="PICTURE", help="Draw the difference; a folder for folders.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an existing --diff picture.")] = False,
    json: Annotated[bool, Option("--json", help="Print a JSON line for each pair.")] = False,
) -> int:
    """Count differing values, and give the largest difference, PSNR and SSIM."""
    from resizecli.analysis import metrics
    from resizecli.cli.files import check_output, load, save
    from resizecli.cli.streams import Pipes
    from resizecli.formats.write_rule import WriteRule

    status, records = 0, []
    with Pipes() as pipes:
        pairs = list(_pairs(pipes.source(a), pipes.source(b), diff))
        rule = WriteRule(overwrite, other_inputs=[path for _, *paths in pairs for path in paths if path])
        drawings = _drawings([name for name, first, second in pairs if first and second], diff) if diff else {}
        for name, first, second in pairs:
            names = [path and pipes.shown(path) for path in (first, second)]
            record: dict[str, Any] = {"a": names[0], "b": names[1], "error": None}
            try:
                if first is None or second is None:
                    raise ResizeError(f"{first or second}: {b if first else a} has no file of that name")
                if drawing := drawings.get(name):
                    check_output(drawing, rule)
                images = load(first, pipes.shown(first)), load(second, pipes.shown(second))
                with errors_prefixed_with(f"{names[0]} and {names[1]}"):
                    record |= asdict(metrics.compare(*images, luma, border))
                if drawing:
                    save(metrics.difference_picture(*images, luma, border), drawing, rule)
                records.append(record)
            except UsageError:
                raise
            except ResizeError as error:
                status, record["error"] = 1, for_command(error.args)
                console.tell_error(record["error"])
            if json:
                console.output_json(record)
            elif not record["error"]:
                console.output(f"{names[0]} and {names[1]}: {_described(record)}")
    if len(records) > 1 and not json:
        means = {name: _mean([record[name] for record in records]) for name in ("psnr", "ssim")}
        console.output(f"mean of {len(records)} pairs: {_quality(means)}")
    return status


def _drawings(names: list[str], diff: Path) -> dict[str, Path]:
    """Give each pair the path of its difference picture, and refuse two pairs that would share one."""
    from resizecli.formats.paths import folded, replaces

    drawings = {name: diff / f"{name.removesuffix('.png')}.png" if name else diff for name in names}
    alike: dict[str, list[str]] = {}
    for name, drawing in drawings.items():
        others = alike.setdefault(folded(str(drawing)), [])
        for other in others:
            if replaces(drawing, drawings[other]):
                raise UsageError(f"{other} and {name} would both be drawn as {drawing}; compare them separately")
        others.append(name)
    return drawings


def _pairs(a: Path, b: Path, diff: Path | None) -> Iterator[tuple[str, Path | None, Path | None]]:
    """Each pair, with the name that they share when they come from folders."""
    first, second = _by_name(a, diff), _by_name(b, diff)
    if ("" in first) != ("" in second):
        raise UsageError("compare two files or two folders, not one of each")
    # The same name first, and otherwise the same stem in another format.
    spare = {stem: name for name, (stem, _) in second.items() if name not in first}
    for name, (stem, path) in sorted(first.items()):
        partner = second.pop(name if name in second else spare.pop(stem, name), None)
        yield name, path, partner and partner[1]
    for name, (_, path) in sorted(second.items()):
        yield name, None, path


def _by_name(path: Path, diff: Path | None) -> dict[str, tuple[str, Path]]:
    from resizecli.batch.inputs import Finder
    from resizecli.formats.registry import split_name

    found = {}
    for item in Finder(recursive=True, avoided=diff).find([path]):
        if item.error:
            raise ResizeError(f"{item.path}: {item.error}")
        name = "" if item.named or item.path == path else os.path.join(item.subfolder, item.path.name)
        found[name] = (split_name(name)[0], item.path)
    return found


def _mean(values: list[float | None]) -> float | None:
    return None if None in values else sum(filter(None, values)) / len(values)


def _quality(record: dict[str, Any]) -> str:
    psnr = "infinite" if record["psnr"] is None else f"{record['psnr']:.4f} dB"
    return f"PSNR {psnr}" + ("" if record["ssim"] is None else f", SSIM {record['ssim']:.6f}")


def _described(record: dict[str, Any]) -> str:
    if not record["differing"]:
        return f"identical, 0 of {record['total']:,} values differ"
    counts = f"{record['differing']:,} of {record['total']:,} values differ"
    return f"{counts}, by at most {record['max_difference']:g}, {_quality(record)}"
