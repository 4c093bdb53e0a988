"""The commands, put together. Importing this loads no array or file library."""

from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from resizecli import __version__
from resizecli.cli import console
from resizecli.cli.option_table import Command, summary_of
from resizecli.messages import ResizeError, UsageError, for_command

COMMANDS = ("resize", "info", "preview", "compare", "identify", "blocks")


def _show_version(wanted: bool) -> None:
    if wanted:
        console.output(f"resizecli {__version__}")
        raise typer.Exit


def _top(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


def _app(names: tuple[str, ...]) -> typer.Typer:
    app = typer.Typer(
        help="Resize pictures and medical volumes: by default exactly as MATLAB's imresize and imresize3 do.",
        callback=_top,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    for name in names:
        command = getattr(import_module(f"{__package__}.{name}"), name)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name, short_help=command.info.help)
        else:
            app.command(cls=Command, short_help=summary_of(command))(command)
    return app


def run(arguments: list[str]) -> int:
    """Run a command line, and return its exit status."""
    # Building the commands that were not asked for would slow every start.
    app = _app(tuple(name for name in COMMANDS if [name] == arguments[:1]) or COMMANDS)
    try:
        status = app(arguments or ["--help"], prog_name="resizecli", standalone_mode=False, obj=arguments)
    except typer.TyperException as error:
        console.tell_error(f"{' '.join(error.format_message().split()).rstrip('.')}; see --help")
        return 2
    except ResizeError as error:
        console.tell_error(for_command(error.args))
        return 2 if isinstance(error, UsageError) else 1
    except Exception as error:
        from resizecli.failures import describe

        console.tell_error(describe(error, Path()))
        return 1
    return int(status or 0) if arguments else 2
