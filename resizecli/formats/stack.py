"""Files of one slice each, read as a single volume."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from resizecli.arrays import Array, Region
from resizecli.errors import ResizeError
from resizecli.formats.corrections import in_index_order
from resizecli.formats.failures import errors_prefixed_with
from resizecli.formats.volumes.affines import unplaced
from resizecli.model.axes import AxesGuess
from resizecli.model.raster import Metadata, Raster
from resizecli.notes import Note
from resizecli.sources.cache import Filler
from resizecli.sources.source import UNLIMITED, Resources
from resizecli.sources.stored import Chunked
from resizecli.threads import for_each

_NUMBER = re.compile(r"([0-9]+)")
_MOST_NAMED = 3


def in_natural_order(paths: Iterable[Path]) -> tuple[Path, ...]:
    """Return the paths once each and absolute, with z2 before z10."""

    def key(path: Path) -> tuple[list[list[str | int]], str]:
        parts = (_NUMBER.split(part.casefold()) for part in path.parts)
        return [[int(text) if at % 2 else text for at, text in enumerate(part)] for part in parts], str(path)

    return tuple(sorted({path.absolute() for path in paths}, key=key))


def common_folder(paths: Sequence[Path]) -> Path:
    """Return the folder that stands for a stack in names and messages: the deepest that holds all its slices."""
    folders = {path.parent for path in paths}
    try:
        return Path(os.path.commonpath(list(folders)))
    except ValueError:  # some are absolute and some are not, or they lie on several drives
        return paths[0].parent


def read(paths: Sequence[Path], read_file: Callable[[Path], Raster]) -> Raster:
    """Check every slice's header, and return the volume. A slice is decoded when a region needs it."""
    first = _slice(paths[0], read_file)
    facts, spacing = _facts(first), _spacing(first)
    notes, lossless, memory = dict.fromkeys(_notes_on_names(paths)), True, 0

    def checked(path: Path) -> Raster:
        image = _slice(path, read_file)
        if _facts(image) != facts:
            cause = f"the slice {path.name} is {_facts(image)}, but {paths[0].name} is {facts}"
            raise ResizeError(f"{cause}; leave out the files that do not belong")
        return image

    for path in paths:  # only the first header is kept, so that memory does not grow with the stack
        image = checked(path)
        notes |= dict.fromkeys(image.notes)
        lossless &= image.lossless
        memory = max(memory, image.samples.plan(UNLIMITED, in_one_slab=True).memory)
        if any(spacing) and _spacing(image) != spacing:
            cause = f"{path.name} and {paths[0].name} differ in spacing, so none is used"
            notes[Note("spacings-disagree", cause)] = None
            spacing = [0, 0]
    if first.geometry and first.geometry.placed:
        notes[Note("position-ignored", "the slices are ordered by name, and their own positions are not used")] = None
    if first.header and (lost := first.header.format_only_metadata):
        notes[Note("metadata-dropped", f"not kept in a stack: {', '.join(lost)}")] = None

    @contextmanager
    def opener(resources: Resources) -> Iterator[Filler]:
        def fill(region: Region, into: Array) -> None:
            def decode(at: int) -> None:
                path = paths[region[0][at]]
                samples = checked(path).samples
                with errors_prefixed_with(path.name):
                    into[at] = samples.read(Resources(max(1, resources.threads // len(into)), note=resources.note))

            for_each(decode, range(len(into)), resources.threads)

        yield fill

    shape, old = first.samples.shape, first.metadata
    return Raster(
        Chunked((len(paths), *shape), first.samples.dtype, (1, *shape), opener, memory),
        "Z" + first.axes,
        first.format,
        colour=first.colour,
        alpha=first.alpha,
        visible_bands=first.visible_bands,
        palette=first.palette,
        metadata=Metadata(icc=old.icc, gamma=old.gamma, chromaticities=old.chromaticities),
        lossless=lossless,
        geometry=unplaced(spacing),
        labels=first.labels,
        rescale=first.rescale,
        nodata=first.nodata,
        window=first.window,
        guess=first.guess and AxesGuess.of_array((len(paths), *shape), "ZYX", None),
        header_warnings=first.header_warnings,
        notes=tuple(notes),
    )


def _slice(path: Path, read_file: Callable[[Path], Raster]) -> Raster:
    """Read a slice's header, and give it no z."""
    with errors_prefixed_with(path.name):
        image = read_file(path)
        if image.further_pages:
            raise ResizeError("it has several pages, and so is not one slice; leave it out of the stack")
        if image.size.get("Z", 1) > 1 or not {"X", "Y"} <= image.size.keys():
            raise ResizeError(f"it is {_size(image)}, and so not one slice; leave it out of the stack")
    if image.bare:
        image = replace(in_index_order(image), bare=False)
    return image.arranged(image.axis_layout([at for at, axis in enumerate(image.axes) if axis != "Z"]))


def _size(image: Raster) -> str:
    return "x".join(map(str, image.size.values()))


def _facts(image: Raster) -> str:
    """Say all that the slices of a stack must share."""
    facts = [f"{_size(image)} {image.samples.dtype}"]
    if image.axes != "YX":
        facts.append(f"axes {image.axes} {tuple(map(int, image.samples.shape))}")
    if image.colour == "cmyk":
        facts.append("CMYK")
    if image.rescale != (1, 0):
        facts.append(f"slope {image.rescale[0]}, intercept {image.rescale[1]}")
    return ", ".join(facts)


def _spacing(image: Raster) -> list[float]:
    known = image.geometry.spacing if image.geometry else {}
    return [float(f"{known.get(axis, 0):.12g}") for axis in "XY"]


def _notes_on_names(paths: Sequence[Path]) -> Iterator[Note]:
    """Point out names that suggest that a slice is missing, or that the files are not one stack."""
    runs: dict[tuple[object, ...], list[Path]] = {}
    for path in paths:
        runs.setdefault((path.parent, *_NUMBER.split(path.name.casefold())[::2]), []).append(path)
    longest = max(runs.values(), key=len)
    if len({path.parent for path in paths}) > 1:
        yield Note("slice-names", "the slices of several folders are joined into one volume")
    elif len(runs) > 1 and len(longest) > 1:
        others = [path.name for run in runs.values() if run is not longest for path in run]
        yield Note("slice-names", f"taken as slices, though not named like {longest[0].name}: {_some(others)}")
    for run in runs.values():
        columns = zip(*(map(int, _NUMBER.findall(path.name)) for path in run), strict=True)
        numbers = next((column for column in columns if len(set(column)) > 1), ())
        steps = [after - before for before, after in pairwise(numbers)]
        pairs = [f"{one.name} and {other.name}" for one, other in pairwise(run)]
        if 0 in steps:
            cause = f"{pairs[steps.index(0)]} share a number, so they may be channels or times"
            yield Note("slice-names", f"{cause}; they are taken as slices")
        elif len(set(steps)) > 1:
            usual = min(steps)
            gaps = [pair for pair, step in zip(pairs, steps, strict=True) if step > usual]
            missing = _some([f"between {pair}" for pair in gaps])
            yield Note("slice-names", f"the numbers have a gap {missing}; the slices are taken as evenly spaced")


def _some(texts: Sequence[str]) -> str:
    more = f", and {len(texts) - _MOST_NAMED} more" if len(texts) > _MOST_NAMED else ""
    return ", ".join(texts[:_MOST_NAMED]) + more
