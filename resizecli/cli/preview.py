"""`resizecli preview`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from resizecli.cli import console
from resizecli.cli.option_table import with_options
from resizecli.messages import ResizeError, UsageError
from resizecli.run import options

if TYPE_CHECKING:
    from resizecli.arrays import Array
    from resizecli.formats.files import Input
    from resizecli.model.raster import Raster

MOST_ROWS = 1000
_LOSSY_ERROR = 8  # of a flat colour in a JPEG or WebP sheet
_WINDOW = options.OPTIONS["window"]._replace(excludes=())
_GROUPS = {"Drawing": (_WINDOW,), "Reading": (*options.READING, options.RECURSIVE, options.EXCLUDE)}


@with_options(_GROUPS)
def preview(
    files: Annotated[list[str], Argument(metavar="FILE...", help="Files, folders, or - for standard input.")],
    output: Annotated[Path, Option("-o", "--output", metavar="SHEET.png", help="The picture to write.")],
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an existing sheet.")] = False,
    **given: Any,
) -> int:
    """Draw one sheet with a row for each file: pictures as they are, volumes as three slices, masks over scans."""
    from resizecli.analysis import drawing
    from resizecli.analysis.labels import fullest_slices
    from resizecli.analysis.pairing import Member, candidates, share_grid
    from resizecli.analysis.preview import row, sheet
    from resizecli.cli.files import Pipes, checked_rule, header_of, inputs_named, save
    from resizecli.failures import describe
    from resizecli.run import budget
    from resizecli.run.inspection import as_surveyed
    from resizecli.run.request import read_options

    values = options.parsed(given, {each.name: each for group in _GROUPS.values() for each in group})
    resources, rows, status = budget.resources_within(), list["Array"](), 0

    @contextmanager
    def telling_errors(name: str) -> Iterator[None]:
        nonlocal status
        try:
            yield
        except Exception as error:
            status = 1
            console.tell_error(f"{name}: {describe(error, name)}")

    with Pipes() as pipes:
        inputs = [found for found in inputs_named(files, pipes, values) if not _is_earlier_sheet(found.input, output)]
        if len(inputs) > MOST_ROWS:
            raise UsageError(f"a sheet has at most {MOST_ROWS} rows; name fewer files")
        rule = checked_rule([output], overwrite, (path for found in inputs for path in found.input.files))
        names = [found.input.shown(pipes.shown(found.input.location)) for found in inputs]
        images: dict[int, Raster] = {}
        for at, found in enumerate(inputs):
            with telling_errors(names[at]):
                if isinstance(image := header_of(found, values), str):
                    raise ResizeError(image)
                budget.check_memory(drawing.memory_for(image, resources), resources.memory, "reading it")
                images[at] = as_surveyed(image, found.input, read_options(values), resources)
        masks, scans = (
            {at: Member(names[at], len(each.size)) for at, each in images.items() if each.labels == kind}
            for kind in (True, False)
        )
        may_lie_on = dict(candidates(masks, scans))
        for at, image in images.items():
            with telling_errors(names[at]):
                others = [images[other] for other in may_lie_on.get(at, ())]
                scan = max(others, key=lambda other: share_grid(image.space, other.space), default=None)
                mask = scan and drawing.laid_on(image, scan)
                slices = fullest_slices(mask or image, resources) if image.labels and "Z" in image.size else None
                scene = drawing.Scene(scan if scan and mask else image, mask, slices, values.get("window"))
                rows.append(row(names[at], image, scene, resources))
    if rows:
        save(sheet(rows), output, rule)
    return status


def _is_earlier_sheet(source: "Input", output: Path) -> bool:
    """Tell whether an input is only the sheet that an earlier run wrote: it has that name, width and bottom margin."""
    import numpy as np

    from resizecli.analysis.preview import sheet
    from resizecli.cli.files import load
    from resizecli.paths import replaces

    if source.is_url or not replaces(output, source.path):
        return False
    try:
        samples = load(source, source.location).samples.read()
    except ResizeError:
        return False
    margin = sheet([]).samples.read()
    return samples.shape[1:] == margin.shape[1:] and np.allclose(samples[-1], margin[-1], rtol=0, atol=_LOSSY_ERROR)
