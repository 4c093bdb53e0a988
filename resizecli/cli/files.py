"""Finding, reading and writing the files that a command names.

Codecs want files that they can seek in, so piped data passes through a temporary folder.
"""

import codecs
import os
import stat
import sys
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from resizecli.cli import console
from resizecli.failures import describe, errors_prefixed_with
from resizecli.formats import files, registry
from resizecli.formats.companions import found_beside, output_files
from resizecli.formats.files import Input
from resizecli.formats.interface import ReadOptions, WriteOptions
from resizecli.formats.registry import is_archive_name
from resizecli.frozen import replace
from resizecli.messages import Note, ResizeError, UsageError, command_text
from resizecli.model.raster import Raster
from resizecli.paths import refuse_special
from resizecli.run import budget
from resizecli.run.request import read_options
from resizecli.run.scheduler import interruptibly
from resizecli.run.search import Finder, Found
from resizecli.run.task import Task
from resizecli.sources.stored import InMemory
from resizecli.storage.partial import Scratch
from resizecli.storage.write_rule import WriteRule

if TYPE_CHECKING:
    from resizecli.storage.archives import Stream

_BLOCK_BYTES = 1 << 20
_LONGEST_NAME = 1 << 16
_COPIES_HELD = 4


class Pipes(Scratch):
    """The scratch folder of a command. A tar file in a pipe that `may_stream` is left in `streams`, uncopied."""

    def __init__(self, may_stream: bool = False) -> None:
        super().__init__()
        self.streams: dict[str, Stream] = {}
        self._may_stream, self._has_read_input = may_stream, False
        console.at_abrupt_exit.append(self.remove)
        self.callback(console.at_abrupt_exit.remove, self.remove)

    def source(self, name: str) -> Input:
        """Return what to read: the file itself, or a copy of what a pipe holds."""
        if not name or "\0" in name:
            raise UsageError(f"{name!r} is not a file name; for a NUL-separated list, add -0")
        if name != "-" and not _is_pipe(name):
            return Input.at(name)
        if name == "-" and (self._has_read_input or sys.stdin.isatty()):
            raise UsageError("- reads standard input, once; pipe a file in")
        from resizecli.storage.archives import Stream, suffix_by_start

        self._has_read_input |= name == "-"
        with errors_prefixed_with(name):
            pipe = Stream(self.enter_context(open(0 if name == "-" else name, "rb", closefd=name != "-")))  # noqa: SIM115
            own = "stdin" if name == "-" else Path(name).name
            suffix = "" if registry.by_name(own) else suffix_by_start(pipe.peek(4096)) or ""
            if suffix == ".tar" and self._may_stream:
                self.streams[Input.at(name).location] = pipe
                return Input.at(name)
            copy = self.stand_in(name, own if is_archive_name(own) else own + suffix)
            with copy.open("wb") as file:
                file.writelines(iter(lambda: pipe.read(_BLOCK_BYTES), b""))
        return Input.at(copy)

    def only_source(self, name: str) -> Input:
        """Return the one image that a file, a pipe, an archive or a URL holds."""
        if not ((source := self.source(name)).is_url or is_archive_name(source.name)):
            return source
        from resizecli.run.unpacker import only_input

        with errors_prefixed_with(self.shown(source.location)):
            return only_input(source.address or source.location, self)

    def unpacked(self, found: Iterable[Found], finder: Finder, keeps: bool = True) -> Iterator[Found]:
        """Yield inputs that can be read as they are. Unless it `keeps` them, each is good only until the next."""
        for item in found:
            if item.packed:
                from resizecli.run.unpacker import Unpacker

                yield from Unpacker(finder, self, self.streams).unpacked(item, keeps=keeps)
            else:
                yield item

    def stand_in_for_output(self, suffix: str) -> Path:
        refuse_terminal()
        if registry.is_store_name(f"a{suffix}"):
            raise UsageError(f"{suffix} is a folder of files, and a pipe takes one; add --format tif")
        if len(output_files(Path(f"a{suffix}"))) > 1:
            raise UsageError(f"{suffix} is a pair of files, and a pipe takes one; add --format nii.gz")
        with errors_prefixed_with("-"):
            return self.stand_in("-", f"stdout{suffix}")


def refuse_terminal() -> None:
    if sys.stdout.isatty():
        raise UsageError("-o - would write binary data to the terminal; redirect it, or name a file")


def _is_pipe(name: str) -> bool:
    return os.path.exists(name) and stat.S_ISFIFO(os.stat(name).st_mode)


def send_to_output(path: Path) -> None:
    with path.open("rb") as file:
        while block := file.read(_BLOCK_BYTES):
            console.output_bytes(block)


def notes_on_companions(path: Path) -> list[Note]:
    """Return a note on the files that were made beside an output, and that cannot follow it into the pipe."""
    endings = ", ".join(file.name.removeprefix("stdout") for _, file in found_beside(path))
    return [Note("metadata-dropped", f"a pipe takes one file, so these are not kept: {endings}")] if endings else []


def listed_names(name: str, nul_separated: bool) -> Iterator[str]:
    """The names in a list of files. Lines may be saved as Windows saves them; NUL-separated names are exact."""
    with (
        errors_prefixed_with(f"--files-from {name}", kind=UsageError),
        open(0 if name == "-" else name, "rb", closefd=name != "-") as file,
    ):
        start = file.read(4)
        wide = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        blocks = chain([start], iter(lambda: file.read(_BLOCK_BYTES), b""))
        rest = ""
        for text in chain(
            codecs.iterdecode(blocks, "utf-16" if wide else "utf-8-sig", "surrogateescape"),
            ["\0" if nul_separated else "\n"],
        ):
            *names, rest = (rest + text).split("\0") if nul_separated else (rest + text).replace("\r", "\n").split("\n")
            if len(rest) > _LONGEST_NAME or (not nul_separated and "\0" in text):
                raise UsageError("this is not a list with a name on each line; for names that end in NUL, add -0")
            yield from filter(None, names if nul_separated else map(_tidied, names))


def _tidied(line: str) -> str:
    """Spaces and quotes round a name are dropped, unless they are part of a file's name."""
    return line if os.path.lexists(line) else line.strip().strip('"')


def inputs_named(names: list[str], pipes: Pipes, values: Mapping[str, Any], keeps: bool = True) -> Iterator[Found]:
    """Yield the inputs in order. Folders and plates stand for what is in them. `values` are the parsed options."""
    finder = Finder(values)
    for found in pipes.unpacked(finder.inputs(map(pipes.source, names), in_order=True), finder, keeps):
        images = () if found.error else files.images_in(found.input)
        yield from [found._replace(input=found.input._replace(part=image)) for image in images] or [found]
    for note in finder.advice():
        console.tell(f"note: {note}")


def header_of(found: Found, values: Mapping[str, Any]) -> Raster | str:
    """Return an input's image, or what is wrong with it."""
    try:
        return found.error or files.read_header(found.input, read_options(values))
    except Exception as error:
        return describe(error, found.input.location)


def load(source: Input, name: str, **reading: Any) -> Raster:
    """Return an image with its samples in memory. `name` is for errors, and `reading` has fields of `ReadOptions`."""
    with errors_prefixed_with(name):
        refuse_special(*source.files)
        image = files.read(source, ReadOptions(**reading)) if reading else files.read_header(source)
        if image.further_pages:
            raise ResizeError(
                "its pages or scenes differ in size, kind or spacing; split the file and take them one by one"
            )
        resources = budget.resources_to_hold(image.samples, budget.resources_within(), _COPIES_HELD)
        return replace(image, samples=InMemory(image.samples.read(resources)), levels=())


def check_output(path: Path, rule: WriteRule) -> None:
    if not registry.by_name(path.name):
        raise UsageError(f"{path} has no format's suffix; add one, such as .png")
    rule.check(path)


def checked_rule(outputs: Iterable[Path], overwrite: bool, inputs: Iterable[Path]) -> WriteRule:
    """Return the rule for writing some outputs, once it allows them all."""
    rule = WriteRule(overwrite, other_inputs=list(inputs))
    for path in outputs:
        check_output(path, rule)
    return rule


def save(image: Raster, path: Path, rule: WriteRule) -> None:
    with errors_prefixed_with(path, path):
        alone = replace(image, stored=None, companions=(), mask=None)
        task = Task(image, alone, path.name, WriteOptions(), budget.resources_within())
        interruptibly(lambda: task.run(path, rule))
    for note in task.image.notes[len(image.notes) :]:
        console.tell(f"note: {path}: {command_text(note)}")
