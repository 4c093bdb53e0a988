"""The commands, put together. Importing this loads no array or file library."""

from typing import Annotated

import typer

from resizecli import __version__
from resizecli.cli import blocks, compare, console, identify, info, preview, resize
from resizecli.errors import ResizeError, UsageError

app = typer.Typer(
    help="Resize pictures and medical volumes: by default exactly as MATLAB's imresize and imresize3 do.",
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (resize.resize, info.info, preview.preview, compare.compare, identify.identify):
    app.command()(command)
app.add_typer(blocks.app, name="blocks")


def _show_version(wanted: bool) -> None:
    if wanted:
        console.output(f"resizecli {__version__}")
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


def run(arguments: list[str]) -> int:
    """Returns the exit status."""
    try:
        status = app(arguments or ["--help"], prog_name="resizecli", standalone_mode=False)
    except typer.TyperException as error:
        console.tell_error(f"{' '.join(error.format_message().split()).rstrip('.')}; see --help")
        return 2
    except ResizeError as error:
        console.tell_error(str(error))
        return 2 if isinstance(error, UsageError) else 1
    return int(status or 0) if arguments else 2
