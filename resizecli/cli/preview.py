"""`resizecli preview`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from resizecli.cli import console
from resizecli.errors import UsageError

MOST_ROWS = 1000


def preview(
    files: Annotated[list[str], Argument(metavar="FILE...", help="Files, folders, or - for standard input.")],
    output: Annotated[Path, Option("-o", "--output", metavar="SHEET.png", help="The picture to write.")],
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an existing sheet.")] = False,
) -> int:
    """Draw one sheet with a row for each file: pictures as they are, volumes as three slices."""
    from resizecli.batch import limits
    from resizecli.batch.failures import describe
    from resizecli.cli.files import check_output, headers, save
    from resizecli.cli.streams import Pipes
    from resizecli.errors import ResizeError
    from resizecli.imaging.preview import row, sheet
    from resizecli.imaging.samples import Array

    check_output(output, overwrite)
    rows: list[Array] = []
    status = 0
    with Pipes() as pipes:
        for name, image in headers(files, pipes):
            if len(rows) == MOST_ROWS:
                raise UsageError(f"a sheet has at most {MOST_ROWS} rows; name fewer files")
            try:
                if isinstance(image, str):
                    raise ResizeError(image)
                if not image.samples.streams:
                    limits.check_memory(2 * image.samples.nbytes, limits.default_budget(), "reading it")
                rows.append(row(name, image))
            except Exception as error:
                status = 1
                console.tell_error(f"{name}: {describe(error, Path(name))}")
    if rows:
        save(sheet(rows), output)
    return status
