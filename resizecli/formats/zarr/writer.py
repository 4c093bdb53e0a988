"""Writing a store region by region. Local, resumed and cluster runs differ only in who makes which regions."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from resizecli.arrays import Array, Region, Shape, count_of, cut, extent_of, whole
from resizecli.formats import registry
from resizecli.formats.interface import Assignment, Destination, Folder, RegionMaker, WriteOptions, WritePlan
from resizecli.formats.zarr import replacing, storing
from resizecli.formats.zarr.layout import Layout, NewArray
from resizecli.formats.zarr.location import UNFINISHED
from resizecli.formats.zarr.nodes import StoredArray
from resizecli.messages import Note, ResizeError, option
from resizecli.model.raster import Raster
from resizecli.sources.source import UNSEEN, Resources, from_tiles

_TINY_CHUNK, _MOST_TINY_CHUNKS = 4096, 100_000  # samples in a chunk, and chunks in an array


def plan_write(image: Raster, options: WriteOptions, resources: Resources, disk: int) -> WritePlan:
    arrays = Layout(image, options, Path()).arrays
    for stored in (array.stored for array in arrays if options.chunks and not array.level):
        # Each chunk is a file, which takes far longer to make than the samples of a tiny one do.
        is_tiny = math.prod(stored.chunk) < min(_TINY_CHUNK, math.prod(image.size.values()))
        if is_tiny and (count := count_of(stored.shape, stored.file_extent)) > _MOST_TINY_CHUNKS:
            raise ResizeError(f"such small chunks would make {count:,} files; give larger ", option("chunks"))
    cuttings = [each.samples.plan(resources, chunk=each.unit) for each in arrays]
    samples, first = arrays[0].samples, cuttings[0]
    regions = count_of(samples.shape, _whole_files(first.slab, arrays[0].stored))
    opening = samples.cost(first.demand._replace(regions=0)).work  # what each process would repeat, as with a stream
    is_shareable = regions > 1 and opening * regions <= first.work
    return WritePlan(max(each.memory for each in cuttings), disk, image.format == "zarr", is_shareable)


def _whole_files(slab: Shape, array: StoredArray) -> Shape:
    """Return the least extent that holds a slab, and that a process can write without another."""
    return tuple(side * -(-length // side) for length, side in zip(slab, array.file_extent, strict=True))


def write(image: Raster, destination: Destination, options: WriteOptions, resources: Resources) -> None:
    replacing.check_nothing_lost(destination.path, image, options)
    described = [(location.key, name, value) for location, name, value in Layout(image, options, Path()).files]
    folder = destination.open_folder(repr(described))
    layout = Layout(image, options, folder.contents)
    arrays = {array.stored.location for array in layout.arrays}
    for location, name, value in layout.files:
        if location in arrays:
            location.write_json(name, value)
    if folder.is_resumed:
        resources.note(Note("resumed", "continued from the chunks that an earlier run had finished"))
    total = sum(math.prod(array.samples.shape) for array in layout.arrays)
    for number, array in enumerate(layout.arrays):
        _write_array(array, number, folder, resources, total, destination.region_maker)
    for parent, _, names in os.walk(folder.contents) if isinstance(folder.contents, Path) else ():
        for name in names:
            if name.endswith(UNFINISHED):
                os.unlink(os.path.join(parent, name))
    # A bucket has no renaming, so the groups come only now and the root last. Until then no store can be opened.
    for location, name, value in sorted(layout.files, key=lambda file: -len(file[0].key)):
        if location not in arrays:
            location.write_json(name, value)
    if options.in_place and registry.store_format(destination.path):
        for note in replacing.carry_over(destination.path, image, layout, options, Path(folder.contents)):
            resources.note(note)


def _write_array(
    array: NewArray, number: int, folder: Folder, resources: Resources, total: int, share: RegionMaker | None
) -> None:
    cutting = array.samples.plan(resources, chunk=array.unit)
    # One process takes its slabs in C order, which an input that is a stream needs.
    block = _whole_files(cutting.slab, array.stored) if share else cutting.slab
    # A smaller level is expected to lose labels, so none are watched.
    facts = {UNSEEN: np.empty(0, array.samples.dtype)} if array.level else {}

    def advance(region: Region) -> None:
        resources.advance(math.prod(extent_of(region)) / total)

    def unfinished() -> Iterator[Region]:
        for region in cut(whole(array.samples.shape), block):
            if region in progress:
                advance(region)
            else:
                yield region

    def on_disk(region: Region) -> None:
        progress.add(region)
        advance(region)

    with closing(Progress(folder.records / str(number), array.stored, facts)) as progress:
        shape = array.samples.shape
        assignment = Assignment(folder.contents, number, shape, cutting, block, unfinished(), progress.facts)
        notes = (share or partial(_make_regions, array))(assignment, resources, on_disk)
    group = array.stored.location.key.removesuffix("0/")
    for note in notes if array.level == 0 else ():
        resources.note(Note(note.code, f"in {group.rstrip('/')}, {note.message}") if group else note)


def write_regions(image: Raster, options: WriteOptions, assignment: Assignment, resources: Resources) -> list[Note]:
    array = Layout(image, options, assignment.store).arrays[assignment.number]
    return _make_regions(array, assignment, resources, lambda _: None)


def _make_regions(
    array: NewArray, assignment: Assignment, resources: Resources, on_disk: Callable[[Region], object]
) -> list[Note]:
    """Make regions in this process."""
    notes: list[Note] = []
    demand = assignment.cutting.demand
    with (
        array.samples.open(demand, resources._replace(note=notes.append, facts=assignment.facts)) as read,
        storing.writing(array.stored, array.fields, resources.threads, on_disk) as write,
    ):
        for region in assignment.regions:
            for slab in cut(region, assignment.cutting.slab):
                write(slab, from_tiles(read, slab, demand.extent, array.samples.dtype))
    return notes


class Progress:
    """What a resumed run need not do again for an array, in two files whose names start with `stem`.

    One has a byte for each chunk, so that a later run may cut its regions differently. The other has the facts about
    the whole image, which replace the given ones.
    """

    def __init__(self, stem: Path, array: StoredArray, facts: dict[str, Array]) -> None:
        self._chunk, self._grid = array.chunk, array.grid
        self._facts_path, self.facts = stem.with_suffix(".npz"), facts
        if self._facts_path.exists():
            with np.load(self._facts_path) as saved:
                self.facts = dict(saved)
        self._saved_shapes = self._shapes_of_facts()
        path = stem.with_suffix(".finished")
        self._finished = path.open("r+b" if path.exists() else "w+b", buffering=0)

    def close(self) -> None:
        self._finished.close()

    def __contains__(self, region: Region) -> bool:
        return all(self._finished.read(length) == b"\1" * length for length in self._rows(region))

    def add(self, region: Region) -> None:
        if self._shapes_of_facts() != self._saved_shapes:  # a fact only ever appears or shrinks
            self._save_facts()
        for length in self._rows(region):
            self._finished.write(b"\1" * length)

    def _rows(self, region: Region) -> Iterator[int]:
        """Move to each row of the region's chunks in turn, and yield its length."""
        *outer, row = (
            range(span.start // side, math.ceil(span.stop / side))
            for span, side in zip(region, self._chunk, strict=True)
        )
        for index in product(*outer):
            self._finished.seek(int(np.ravel_multi_index((*index, row.start), self._grid)))
            yield len(row)

    def _shapes_of_facts(self) -> dict[str, Shape]:
        return {name: np.shape(value) for name, value in self.facts.items()}

    def _save_facts(self) -> None:
        new = self._facts_path.with_suffix(".new")
        with new.open("wb") as file:
            np.savez(file, **self.facts)  # type: ignore[arg-type]
            file.flush()
            os.fsync(file.fileno())
        new.replace(self._facts_path)
        self._saved_shapes = self._shapes_of_facts()
