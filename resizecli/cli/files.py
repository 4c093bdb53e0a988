"""Reading and writing single files, for the commands that are not batches."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from resizecli import formats
from resizecli.batch import limits
from resizecli.batch.failures import describe
from resizecli.batch.inputs import Finder, Input
from resizecli.batch.local import interruptibly
from resizecli.cli import console
from resizecli.cli.streams import Pipes
from resizecli.errors import UsageError
from resizecli.formats import catalogue
from resizecli.formats.options import ReadOptions, WriteOptions
from resizecli.formats.paths import refuse_special
from resizecli.formats.write_rule import WriteRule
from resizecli.imaging.image import MOST_CHANNELS, Image
from resizecli.imaging.samples import Samples
from resizecli.threads import usable_cores

_COPIES_HELD = 4


def read_header(path: Path, options: ReadOptions | None = None) -> Image:
    """With no target to say, a bare array is a volume if its third axis is too long for a picture's channels."""
    options = options or ReadOptions()
    image = formats.read(path, options)
    shape = image.samples.shape[:: -1 if image.column_major else 1]
    if image.format == "npy" and len(shape) > 2 and shape[2] > MOST_CHANNELS:
        return formats.read(path, replace(options, array_rank=3))
    return image


def inputs_named(names: list[str], pipes: Pipes) -> Iterator[Input]:
    """Yield the inputs in order. Folders stand for the files in them."""
    for name in names:
        yield from sorted(Finder().find([pipes.source(name)]))


def headers(inputs: Iterable[Input], pipes: Pipes) -> Iterator[tuple[str, Image | str]]:
    """Yield each input's name, and its image or what is wrong with it."""
    for found in inputs:
        try:
            yield pipes.shown(found.path), found.error or read_header(found.path)
        except Exception as error:
            yield pipes.shown(found.path), describe(error, found.path)


def load(path: Path, name: str, options: ReadOptions | None = None) -> Image:
    with console.blaming(name):
        refuse_special(path)
        image = formats.read(path, options) if options else read_header(path)
        limits.check_memory(_COPIES_HELD * image.samples.nbytes, limits.default_budget(), "holding it")
        return replace(image, samples=Samples.of(image.samples.read()))


def check_output(path: Path, rule: WriteRule) -> None:
    if not catalogue.by_name(path.name):
        raise UsageError(f"{path} has no format's suffix; add one, such as .png")
    rule.check(path)


def save(image: Image, path: Path, rule: WriteRule) -> None:
    options = WriteOptions(threads=usable_cores())
    with console.blaming(path, path):
        adapted = formats.adapt(image, path.name, options)
        interruptibly(lambda: formats.write(adapted, path, options, rule))
    for note in adapted.notes[len(image.notes) :]:
        console.tell(f"note: {path}: {note}")
