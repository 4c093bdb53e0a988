"""`resizecli blocks`."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from resizecli.cli import console
from resizecli.cli.option_table import Command, summary_of
from resizecli.failures import errors_prefixed_with
from resizecli.formats import registry
from resizecli.messages import ResizeError, UsageError
from resizecli.run import parsing

if TYPE_CHECKING:
    from resizecli.formats.files import Input

blocks = Typer(help="Split a picture or volume into the phases of a block, or merge them again.", rich_markup_mode=None)

Block = Annotated[str, Option(metavar="WxH", help="Such as 2x2 or 2x2x2.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace existing outputs.")]

_PHASE = re.compile(r"(.*)_phase(\d+)of(\d+(?:x\d+)*)")


def split(
    source: Annotated[str, Argument(metavar="INPUT", help="A picture or volume.")],
    output_name: Annotated[str, Option("-o", "--output", metavar="OUT", help="A folder, or a file for all phases.")],
    block: Block,
    overwrite: Overwrite = False,
) -> None:
    """Write every phase: every nth sample along each axis, from each start."""
    from resizecli.analysis import phases
    from resizecli.cli.files import Pipes, checked_rule, load, save

    sides = parsing.full_size("block", block)
    output, is_file = _parsed_output(output_name)
    with Pipes() as pipes:
        given = pipes.only_source(source)
        if is_file:
            _rearrange(given, source, output, sides, overwrite, undo=False)
            return
        image = load(given, source, array_rank=max(2, len(sides)))
        suffix = given.own_suffixes()[0]
    if not _keeps_samples(f"a{suffix}"):
        suffix = ".tif" if image.colour == "cmyk" else ".png"
    with errors_prefixed_with(source):
        by_axis = phases.block_by_axis(image, sides)
        parts = phases.split(image, by_axis)
    stem, digits = registry.split_name(given.absolute().name)[0], len(str(len(parts) - 1))
    paths = [output / f"{stem}_phase{number:0{digits}}of{_spelt(by_axis)}{suffix}" for number in range(len(parts))]
    rule = checked_rule(paths, overwrite, given.files)
    for part, destination in zip(parts, paths, strict=True):
        save(part, destination, rule)


def merge(
    source: Annotated[Path, Argument(metavar="INPUT", help="The folder or file that split wrote.")],
    output_name: Annotated[str, Option("-o", "--output", metavar="OUT", help="A file, or a folder for it.")],
    block: Block,
    overwrite: Overwrite = False,
) -> None:
    """Restore a picture or volume exactly from its phases."""
    from resizecli.analysis import phases
    from resizecli.cli.files import checked_rule, load, save
    from resizecli.formats.files import Input
    from resizecli.run.search import Finder

    output, is_file = _parsed_output(output_name)
    sides = parsing.full_size("block", block)
    if source.is_file():
        destination = output if is_file else output / source.name
        _rearrange(Input.at(source), str(source), destination, sides, overwrite, undo=True)
        return
    inputs = (item.input for item in Finder({}).find([Input.at(source)]))
    named = ((_PHASE.fullmatch(registry.split_name(each.name)[0]), each.path) for each in inputs)
    found = sorted((name[1], name[3], int(name[2]), path) for name, path in named if name)
    if len({entry[:2] for entry in found}) != 1 or [entry[2] for entry in found] != list(range(len(found))):
        raise ResizeError(f"{source}: expected a folder with the phases of one file, as blocks split names them")
    stem, split_with, _, first = found[0]
    if not is_file:
        output /= stem + registry.own_suffixes(first)[0]
    rule = checked_rule([output], overwrite, (path for *_, path in found))
    parts = [load(Input.at(path), str(path), array_rank=max(2, len(sides))) for *_, path in found]
    with errors_prefixed_with(source):
        by_axis = phases.block_by_axis(parts[0], sides)
        if _spelt(by_axis) != split_with:
            raise ResizeError(f"it was split with --block {split_with}")
        merged = phases.merge(parts, by_axis)
    save(merged, output, rule)


def _rearrange(source: "Input", name: str, output: Path, sides: tuple[int, ...], overwrite: bool, undo: bool) -> None:
    """To or from one file that holds the phases side by side."""
    from resizecli.analysis import phases
    from resizecli.cli.files import check_output, load, save
    from resizecli.storage.write_rule import WriteRule

    if not undo and not _keeps_samples(output.name):
        raise UsageError(f"{output} might not hold every sample exactly; use .png, .tif, .npy or a volume format")
    rule = WriteRule(overwrite, source)
    check_output(output, rule)
    image = load(source, name, array_rank=max(2, len(sides)))
    with errors_prefixed_with(name):
        result = phases.tiled(image, phases.block_by_axis(image, sides), undo)
    if image.geometry and not undo:
        console.tell(f"note: {output}: its header is the original's, and is true again once it is merged")
    save(result, output, rule)


def _parsed_output(name: str) -> tuple[Path, bool]:
    """Return the path in -o, and whether it names a file."""
    from resizecli.run.naming import check_written_suffix

    check_written_suffix(name, is_one_input=True)
    return Path(name), registry.by_name(os.path.basename(name)) is not None and not os.path.isdir(name)


def _keeps_samples(name: str) -> bool:
    format = registry.by_name(name)
    return format is not None and format.keeps_samples


def _spelt(block: dict[str, int]) -> str:
    return "x".join(str(block[axis]) for axis in sorted(block))


for _command in (split, merge):
    blocks.command(cls=Command, short_help=summary_of(_command))(_command)
