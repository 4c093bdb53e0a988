"""The options of `resizecli resize`: those that Python has too, and those of batches."""

import re
from typing import Annotated, Any

import typer

from resizecli.api import options
from resizecli.api.options import Option
from resizecli.api.parsing import as_is
from resizecli.cli.option_table import with_options
from resizecli.formats.templates import TARGET_FIELDS, fields_in
from resizecli.wording import option

_BATCHES = (
    Option(
        "name",
        "Output names in a folder (default {stem}{ext}); also {width}, {height}, {factor}, {series}.",
        as_is,
        "TEMPLATE",
    ),
    Option("recursive", "Look in subfolders, and mirror the tree.", short="-r"),
    Option("files_from", "Take inputs from a list; - is standard input.", as_is, "FILE"),
    Option("null", "The list is NUL-separated.", short="-0", needs=("files_from",)),
    Option("skip_existing", "Leave existing outputs, to resume a run.", excludes=("overwrite",)),
    Option("dry_run", "Say what would be written, from headers alone."),
    Option("scheduler", "Run on this Dask scheduler's workers.", as_is, "ADDRESS"),
)
_MESSAGES = (
    Option("json", "Print a JSON line for each output."),
    Option("quiet", "Print only errors.", short="-q", excludes=("verbose",)),
    Option("verbose", "Show each file's plan.", short="-v"),
)
_GROUPS = options.GROUPS | {"Batches": _BATCHES, "Messages": _MESSAGES}


@with_options(_GROUPS, repeatable=(*options.TARGETS, options.OPTIONS["format"], options.OPTIONS["series"]))
def resize(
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
      resizecli resize mask.nii.gz -o mask_1mm.nii.gz --like ct_1mm.nii.gz --labels
      resizecli resize slices -o cells.ome.tif --stack --input-spacing 0.3x0.3x2um
      resizecli resize photos -r -o 224 --short-side 256 --canvas 224 --colour rgb
      resizecli resize photos -o web --size 400x --size 800x --name '{stem}-{width}{ext}'
    """
    table = {each.name: each for group in _GROUPS.values() for each in group}
    formats = _distinct(given["format"])
    given["format"] = formats[-1] if formats else None
    repeated = {each.name: texts for each in options.TARGETS if (texts := _distinct(given.pop(each.name)))}
    last = {name: texts[-1] for name, texts in repeated.items()}
    name, texts = next(iter(repeated.items()), ("", []))
    if len(texts) > 1 and fields_in(given["name"] or "").intersection(TARGET_FIELDS):
        targets, advice = [options.parsed(given | last | {name: text}, table) for text in texts], []
    else:
        targets, advice = [options.parsed(given | last, table)], _advice_on_target(name, texts)
    if len(formats) > 1:
        advice.append(f"only the last --format counts; for an output in each, give --format {','.join(formats)}")
    from resizecli.cli.resize_run import run_resize

    return run_resize(inputs or [], output, targets, advice)


def _distinct(texts: list[str] | None) -> list[str]:
    """Keep only the last of equal texts, so that the last one given stays last."""
    return list(dict.fromkeys(reversed(texts or ())))[::-1]


def _advice_on_target(name: str, texts: list[str]) -> list[str]:
    """Point out what looks like a wish for several outputs, but gives one."""
    flag, field = option(name).command, "x{factor}" if name == "scale" else "-{width}"
    template = f"--name '{{stem}}{field}{{ext}}'"
    if len(texts) > 1:
        return [f"only the last {flag} counts; for an output from each, name a folder and add {template}"]
    if (
        name == "scale"
        and (pair := re.fullmatch(r"\s*([\d./%]+)\s*,\s*([\d./%]+)\s*", texts[0]))
        and pair[1] != pair[2]
    ):
        likely = f"--scale {pair[1]} --scale {pair[2]} {template}"
        return [f"--scale {texts[0]} scales x by {pair[1]} and y by {pair[2]}; for two outputs, give {likely}"]
    return []
