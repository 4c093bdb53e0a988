"""`resizecli blocks`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from resizecli.cli import console, values
from resizecli.errors import ResizeError, UsageError

if TYPE_CHECKING:
    from resizecli.formats.options import ReadOptions

blocks = Typer(help="Split a picture or volume into the phases of a block, or merge them again.", rich_markup_mode=None)

Block = Annotated[str, Option(metavar="WxH", help="Such as 2x2 or 2x2x2.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace existing outputs.")]

_PHASE = re.compile(r"(.*)_phase(\d+)of(\d+(?:x\d+)*)")
_KEEP_SAMPLES = ("png", "tiff", "pnm", "npy", "nifti", "mgh", "nrrd", "metaimage")


@blocks.command()
def split(
    source: Annotated[str, Argument(metavar="INPUT", help="A picture or volume.")],
    output: Annotated[Path, Option("-o", "--output", metavar="FOLDER", help="Gets a file for each phase.")],
    block: Block,
    overwrite: Overwrite = False,
) -> None:
    """Write every phase: every nth sample along each axis, from each start."""
    from resizecli.cli.files import check_output, load, save
    from resizecli.cli.streams import Pipes
    from resizecli.formats import catalogue
    from resizecli.imaging import phases

    sides, reading = _parsed(block)
    if catalogue.by_name(output.name) and not output.is_dir():
        raise UsageError(f"-o {output} names a file, but the phases go in a folder")
    with Pipes() as pipes:
        path = pipes.source(source)
        image = load(path, source, reading)
        suffix = catalogue.own_suffix(path)
    format = catalogue.by_name(f"a{suffix}")
    if not format or format.name not in _KEEP_SAMPLES:
        suffix = ".tif" if image.colour == "cmyk" else ".png"
    with console.blaming(source):
        by_axis = phases.block_by_axis(image, sides)
        parts = phases.split(image, by_axis)
    stem, digits = catalogue.split_name(path.absolute().name)[0], len(str(len(parts) - 1))
    paths = [output / f"{stem}_phase{number:0{digits}}of{_spelt(by_axis)}{suffix}" for number in range(len(parts))]
    for destination in paths:
        check_output(destination, overwrite)
    for part, destination in zip(parts, paths, strict=True):
        save(part, destination)


@blocks.command()
def merge(
    source: Annotated[Path, Argument(metavar="FOLDER", help="The phases that split wrote.")],
    output: Annotated[Path, Option("-o", "--output", metavar="OUT", help="A file, or a folder for it.")],
    block: Block,
    overwrite: Overwrite = False,
) -> None:
    """Restore a picture or volume exactly from its phases."""
    from resizecli.batch.inputs import Finder
    from resizecli.cli.files import check_output, load, save
    from resizecli.formats import catalogue
    from resizecli.imaging import phases

    sides, reading = _parsed(block)
    named = ((_PHASE.fullmatch(catalogue.split_name(item.path.name)[0]), item.path) for item in Finder().find([source]))
    found = sorted((name[1], name[3], int(name[2]), path) for name, path in named if name)
    if len({entry[:2] for entry in found}) != 1 or [entry[2] for entry in found] != list(range(len(found))):
        raise ResizeError(f"{source}: expected a folder with the phases of one file, as blocks split names them")
    stem, split_with, _, first = found[0]
    if not catalogue.by_name(output.name) or output.is_dir():
        output /= stem + catalogue.own_suffix(first)
    check_output(output, overwrite)
    parts = [load(path, str(path), reading) for *_, path in found]
    with console.blaming(source):
        by_axis = phases.block_by_axis(parts[0], sides)
        if _spelt(by_axis) != split_with:
            raise ResizeError(f"it was split with --block {split_with}")
        merged = phases.merge(parts, by_axis)
    save(merged, output)


def _parsed(block: str) -> "tuple[tuple[int, ...], ReadOptions]":
    from resizecli.formats.options import ReadOptions

    sides = values.parse_full_size("block", block)
    return sides, ReadOptions(array_rank=max(2, len(sides)))


def _spelt(block: dict[str, int]) -> str:
    return "x".join(str(block[axis]) for axis in sorted(block))
