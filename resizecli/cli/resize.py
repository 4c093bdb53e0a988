"""The options of `resizecli resize`: those that Python has too, and those of batches."""

from typing import Annotated, Any

import typer

from resizecli.api import options
from resizecli.api.options import Option
from resizecli.api.parsing import as_is
from resizecli.cli.option_table import with_options

_BATCHES = (
    Option("name", "Output names in a folder (default {stem}{ext}).", as_is, "TEMPLATE"),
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


@with_options(_GROUPS)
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
      resizecli resize photos -r -o 224 --size 224 --match torch --kernel linear
    """
    values = options.parsed(given, {each.name: each for group in _GROUPS.values() for each in group})
    from resizecli.cli.resize_run import run_resize

    return run_resize(inputs or [], output, values)
