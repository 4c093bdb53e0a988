"""`resizecli compare`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from resizecli.cli import console
from resizecli.failures import errors_prefixed_with
from resizecli.messages import ResizeError, UsageError, command_text, for_command
from resizecli.run.options import EXCLUDE, parsed

if TYPE_CHECKING:
    from resizecli.cli.partners import Pair
    from resizecli.model.raster import Raster

_MOST_LABELS_SHOWN = 120


def compare(
    a: Annotated[str, Argument(metavar="A", help="A file or folder: the reference.")],
    b: Annotated[str, Argument(metavar="B", help="Another; files in folders are paired by name.")],
    name: Annotated[
        str | None, Option(metavar="TEMPLATE", help="The names in the folder B, made from A's: {stem}x4{ext}.")
    ] = None,
    exclude: Annotated[list[str] | None, Option(metavar=EXCLUDE.metavar, help=EXCLUDE.help)] = None,
    modcrop: Annotated[int, Option(metavar="N", min=1, help="First crop both to a multiple of N.")] = 1,
    border: Annotated[int, Option(metavar="N", min=0, help="Then crop N samples from each edge.")] = 0,
    luma: Annotated[bool, Option("--luma", help="Compare studio-range Y, as super-resolution papers do.")] = False,
    labels: Annotated[
        bool | None, Option("--labels/--no-labels", help="Give Dice and volumes (default: for label maps).")
    ] = None,
    diff: Annotated[Path | None, Option(metavar="PICTURE", help="Draw the difference; a folder for folders.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an existing --diff picture.")] = False,
    json: Annotated[bool, Option("--json", help="Print a JSON line for each pair.")] = False,
) -> int:
    """Count differing values, and give the largest difference, PSNR and SSIM, or Dice for label maps."""
    from resizecli.analysis import metrics
    from resizecli.cli.files import Pipes, check_output, load, save
    from resizecli.cli.partners import drawings_of, pairs_of
    from resizecli.run.search import Finder
    from resizecli.storage.write_rule import WriteRule

    if overwrite and not diff:
        raise UsageError("--overwrite applies only with --diff")
    if labels and luma:
        raise UsageError("--labels and --luma cannot be used together")
    finder = Finder(parsed({"exclude": exclude}, {"exclude": EXCLUDE}) | {"recursive": True}, diff or "")
    status, records, told = 0, [], set()
    with Pipes() as pipes:
        sides = pipes.source(a), pipes.source(b)
        pairs = list(pairs_of(*sides, name, finder, pipes))
        for advice in finder.advice():
            console.tell(f"note: {advice}")
        sources = [each for pair in pairs for each in (pair.a, pair.b) if each]
        rule = WriteRule(overwrite, other_inputs=[path for each in sources for path in each.files])
        drawings = drawings_of(pairs, diff) if diff else {}
        for pair in pairs:
            names = [each and pipes.shown(each.location) for each in (pair.a, pair.b)]
            both = f"{names[0]} and {names[1]}"
            record: dict[str, Any] = {"a": names[0], "b": names[1], "error": None, "notes": [], "note_codes": []}
            record |= dict.fromkeys(("dice", "label_volumes", "volume_unit"))
            try:
                if pair.a is None or pair.b is None:
                    lacking = f"no file {pair.sought}" if name else "no file of that name"
                    raise ResizeError(
                        f"{names[0] or names[1]}: {pipes.shown(sides[bool(pair.a)].location)} has {lacking}"
                    )
                if drawing := drawings.get(pair.name):
                    check_output(drawing, rule)
                first, second = (load(each, pipes.shown(each.location)) for each in (pair.a, pair.b))
                with errors_prefixed_with(both):
                    first, second = (metrics.modcropped(image, modcrop) for image in (first, second))
                    record |= asdict(metrics.compare(first, second, luma, border))
                    notes = metrics.notes_on(first, second, luma)
                    if maps := labels is not False and not luma and _label_maps(pair, (first, second), bool(labels)):
                        record |= metrics.compare_labels(
                            metrics.modcropped(maps[0], modcrop), metrics.modcropped(maps[1], modcrop), border
                        )
                if drawing:
                    save(metrics.difference_picture(first, second, luma, border), drawing, rule)
                records.append(record)
                record |= {"notes": list(map(command_text, notes)), "note_codes": [note.code for note in notes]}
                for note in (note for note in notes if note not in told):
                    console.tell(f"note: {both}: {command_text(note)}")
                    told.add(note)
                if not json:
                    console.output(f"{both}: {_described(record)}")
                    for line in _lines_on_labels(record) if len(pairs) == 1 else ():
                        console.output(line)
            except UsageError:
                raise
            except ResizeError as error:
                status, record["error"] = 1, for_command(error.args)
                console.tell_error(record["error"])
            if json:
                console.output_json(record)
    for line in _means(records) if len(records) > 1 and not json else ():
        console.output(line)
    return status


def _label_maps(pair: "Pair", images: Sequence["Raster"], is_sure: bool) -> list["Raster"]:
    """Return both images as label maps, or none if they are not. An empty one cannot be told by its samples."""
    from resizecli.analysis.labels import is_blank
    from resizecli.cli.files import load
    from resizecli.formats.interface import ReadOptions
    from resizecli.run.inspection import as_surveyed
    from resizecli.sources.source import UNLIMITED

    sides = [(source, image) for source, image in zip((pair.a, pair.b), images, strict=True) if source]
    found = [is_sure or as_surveyed(image, source, ReadOptions(), UNLIMITED).labels for source, image in sides]
    if not any(found) or not all(own or is_blank(image, UNLIMITED) for own, image in zip(found, images, strict=True)):
        return []
    return [load(source, source.location, labels=True) if image.hides_labels else image for source, image in sides]


def _means(records: Sequence[dict[str, Any]]) -> Iterator[str]:
    if others := [record for record in records if record["dice"] is None]:
        means = {measure: _mean([record[measure] for record in others]) for measure in ("psnr", "ssim")}
        yield f"mean of {console.counted(len(others), 'pair')}: {_quality(means)}"
    if scores := [record["dice"] for record in records if record["dice"]]:
        mean = fmean(fmean(own.values()) for own in scores)
        yield f"mean of {console.counted(len(scores), 'pair')} of label maps: Dice {mean:.4f}"
        by_label = defaultdict(list)
        for name, score in (each for own in scores for each in own.items()):
            by_label[name].append(score)
        yield from _some([f"  label {name}: Dice {fmean(own):.4f} in {len(own):,}" for name, own in by_label.items()])


def _lines_on_labels(record: dict[str, Any]) -> list[str]:
    lines = []
    for name, score in (record["dice"] or {}).items():
        a, b = record["label_volumes"][name].values()
        if not record["differing"] and a == b:
            continue
        change = f" ({b / a - 1:+.1%})" if a else ""
        lines.append(
            f"  label {name}: Dice {score:.4f}, volume {a:,.10g} and {b:,.10g} {record['volume_unit']}{change}"
        )
    return _some(lines)


def _some(lines: list[str]) -> list[str]:
    more = len(lines) - _MOST_LABELS_SHOWN
    return [*lines[:_MOST_LABELS_SHOWN], f"  and {more:,} more, which --json gives"] if more > 0 else lines


def _mean(values: list[float | None]) -> float | None:
    return None if None in values else sum(filter(None, values)) / len(values)


def _quality(record: dict[str, Any]) -> str:
    psnr = "infinite" if record["psnr"] is None else f"{record['psnr']:.4f} dB"
    return f"PSNR {psnr}" + ("" if record["ssim"] is None else f", SSIM {record['ssim']:.6f}")


def _described(record: dict[str, Any]) -> str:
    if not record["differing"]:
        verdict = "the grids differ" if "grids-differ" in record["note_codes"] else "identical"
        return f"{verdict}, 0 of {record['total']:,} values differ"
    counts = f"{record['differing']:,} of {record['total']:,} values differ"
    if record["dice"]:
        return f"{counts}, mean Dice {fmean(record['dice'].values()):.4f}"
    return f"{counts}, by at most {record['max_difference']:g}, {_quality(record)}"
