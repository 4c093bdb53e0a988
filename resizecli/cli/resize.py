"""The options of `resizecli resize`: those that Python has too, and those of batches."""

from itertools import product
from typing import Annotated, Any

import typer

from resizecli.cli.option_table import with_options
from resizecli.messages import UsageError, option
from resizecli.paths import TARGET_FIELDS, fields_in
from resizecli.run import options
from resizecli.run.options import Option
from resizecli.run.parsing import as_is, pattern

_BATCHES = (
    Option(
        "name",
        "Output names in a folder (default {stem}{ext}); also {dir}, {width}, {height}, {factor}, {series}.",
        as_is,
        "TEMPLATE",
    ),
    options.RECURSIVE._replace(help="Look in subfolders, and mirror the tree."),
    options.EXCLUDE,
    Option(
        "copy",
        "Copy the other files that match, such as '*.txt', as they are; it may be repeated.",
        pattern,
        "PATTERN",
        adds_up=True,
    ),
    Option("files_from", "Take inputs from a list; - is standard input.", as_is, "FILE"),
    Option("null", "The list is NUL-separated.", short="-0", needs=("files_from",)),
    Option("skip_existing", "Leave outputs that are whole and up to date. With --overwrite, make the others again."),
    Option("dry_run", "Say what would be written, from headers alone."),
    Option("scheduler", "Run on this Dask scheduler's workers.", as_is, "ADDRESS"),
)
_MESSAGES = (
    Option("json", "Print a JSON line for each output."),
    Option("report", "Write a page that shows the run, and the cases that need a look.", as_is, "PAGE.html"),
    Option("quiet", "Print only errors.", short="-q", excludes=("verbose",)),
    Option("verbose", "Show each file's plan, and name what is passed over.", short="-v"),
)
# The options of a filter, each with the options that give it work when there is no target.
_USES_BESIDE_TARGETS = {
    **dict.fromkeys(
        ("kernel", "sigma", "antialias", "padding", "align_corners", "clamp", "linear_light"), ("pyramid",)
    ),
    "match": ("pyramid", "colour", "dtype", "window", "fill"),
    "draft": (),
}
# The help lists the options of batches after the targets, their limits and writing.
_EVERYDAY = dict(list(options.GROUPS.items())[:3]) | {"Batches": _BATCHES}
_GROUPS = _EVERYDAY | options.GROUPS | {"Messages": _MESSAGES}


@with_options(_GROUPS, repeatable=options.TARGETS)
def resize(
    context: typer.Context,
    output: Annotated[
        str, typer.Option("-o", "--output", metavar="OUT", help="A file, a folder, or - for standard output.")
    ],
    inputs: Annotated[
        list[str] | None, typer.Argument(metavar="INPUT...", help="Files, folders, or - for standard input.")
    ] = None,
    **given: Any,
) -> int:
    """Resize pictures, volumes and folders of them.

    Sizes are width first for pictures, and x, y, z for volumes; one value serves all axes.

    \b
    Examples:
      resizecli resize photo.jpg -o small.jpg --fit 1600
      resizecli resize HR -o LR --scale 1/4 --modcrop 4 --name 'X4/{stem}x4{ext}'
      resizecli resize ct.nii.gz -o ct_1mm.nii.gz --spacing 1
      resizecli resize mask.nii.gz -o mask_1mm.nii.gz --like ct_1mm.nii.gz
      resizecli resize slices -o cells.ome.tif --stack --input-spacing 0.3x0.3x2um
      resizecli resize photos -r -o 224 --short-side 256 --canvas 224 --colour rgb
      resizecli resize photos -o web --size 400x --size 800x --name '{stem}-{width}{ext}'
    """
    table = {each.name: each for group in _GROUPS.values() for each in group}
    targets = _for_each_target(given, table)
    _refuse_idle_options(targets[0])
    from resizecli.cli.resize_run import run_resize

    return run_resize(inputs or [], output, targets, context.obj)


def _refuse_idle_options(values: dict[str, Any]) -> None:
    """Refuse options for a filter that will not run. In Python, a later `save` may still make a pyramid with them."""
    has_target = "deoblique" in values or any(each.name in values for each in options.TARGETS)
    for name, others in () if has_target else _USES_BESIDE_TARGETS.items():
        if name in values and values.keys().isdisjoint(others):
            raise UsageError(option(name), " applies only with a target, such as --scale or --size")


def _for_each_target(given: dict[str, Any], table: dict[str, Option]) -> list[dict[str, Any]]:
    """Parse the options once for each value of the target option."""
    texts = {each.name: given.pop(each.name) or [None] for each in options.TARGETS}
    targets: list[dict[str, Any]] = []
    for combination in product(*texts.values()):
        if (values := options.parsed(given | dict(zip(texts, combination, strict=True)), table)) not in targets:
            targets.append(values)
    if len(targets) > 1 and fields_in(given["name"] or "").isdisjoint(TARGET_FIELDS):
        name = max(texts, key=lambda name: len(texts[name]))
        field = "x{factor}" if name == "scale" else "-{width}"
        advice = f"for an output from each, name a folder and add --name '{{stem}}{field}{{ext}}'"
        raise UsageError(option(name), f" is given {len(targets)} times; {advice}")
    return targets
