"""The pictures of some cases, before and after.

They are drawn from the files once the run is over. Only then is it known which cases stand out, and which scan a mask
belongs to, and the files that get no picture have cost nothing.
"""

import base64
import io
import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import accumulate, islice
from typing import Any, NamedTuple

import numpy as np

from resizecli.analysis.drawing import Scene, drawn, laid_on, memory_for
from resizecli.analysis.labels import fullest_slices
from resizecli.failures import describe
from resizecli.formats import files
from resizecli.formats.files import Input, is_url
from resizecli.formats.registry import is_archive_name
from resizecli.frozen import replace
from resizecli.messages import ResizeError
from resizecli.model.raster import Raster
from resizecli.report.cases import Case
from resizecli.report.entries import Entry
from resizecli.run import budget
from resizecli.run.inspection import MOST_SAMPLES, read_output
from resizecli.run.jobs import Batch
from resizecli.run.search import Finder
from resizecli.run.unpacker import Unpacker
from resizecli.sources.source import Resources
from resizecli.storage.partial import Scratch

_MOST_ARCHIVES = 8  # each is read again from its start
_MOST_THREADS = 8
_QUALITY = 80

Slices = Mapping[str, int] | None


class Picture(NamedTuple):
    address: str  # which holds the data
    width: int
    height: int


class Figure(NamedTuple):
    title: str
    caption: str
    pictures: list[Picture]  # two if a mask cannot be laid on its scan


class Artist:
    """Draws the cases of a run, which had these options."""

    def __init__(self, batch: Batch, values: Mapping[str, Any]) -> None:
        self._batch, self._values = batch, values
        whole = budget.resources_within(values.get("jobs"), values.get("max_memory"))
        self._threads = min(whole.threads, _MOST_THREADS)
        self._resources = Resources(1, budget.sample_memory(whole.memory) // self._threads)

    def figures(self, cases: Sequence[Case]) -> list[list[Figure]]:
        """Return the figures of each case. Those that lie in the same archives are fetched together."""
        groups: dict[frozenset[str] | int, list[int]] = defaultdict(list)
        for at, case in enumerate(cases):
            places = (each.location for entry in _shown(case) for each in _files_of(entry))
            groups[frozenset(filter(None, map(_archive_of, places))) or at].append(at)
        packed = [group for key, group in groups.items() if not isinstance(key, int)]
        wanted = [*packed[:_MOST_ARCHIVES], *(group for key, group in groups.items() if isinstance(key, int))]
        found: list[list[Figure]] = [[] for _ in cases]

        def draw(group: list[int]) -> None:
            with Scratch() as scratch:
                readable = self._fetched([entry for at in group for entry in _shown(cases[at])], scratch)
                for at in group:
                    found[at] = self._before_and_after(cases[at], readable)

        pool = ThreadPoolExecutor(self._threads)
        try:
            list(pool.map(draw, wanted))
        finally:
            pool.shutdown(cancel_futures=True)
        return found

    def _fetched(self, entries: Sequence[Entry], scratch: Scratch) -> dict[Input, Input]:
        """Return where each input and output can be read now. Those in archives and buckets are copied here."""
        readable, sought = dict[Input, Input](), defaultdict[tuple[str, bool], list[Input]](list)
        for entry in entries:
            for file in _files_of(entry):
                is_store = file == entry.job.source and file.is_url  # Any other input at a URL was copied.
                if not is_store and (root := _archive_of(file.location) or (is_url(file.location) and file.location)):
                    sought[root, file == entry.job.source].append(file)
                else:
                    readable[file] = file
        for (root, is_input), wanted in sought.items():
            with suppress(Exception):  # Their figures say that they cannot be read.
                readable.update(_copies(root, wanted, Finder(self._values if is_input else {}), scratch))
        return readable

    def _before_and_after(self, case: Case, readable: Mapping[Input, Input]) -> list[Figure]:
        entries = _shown(case)
        label = next((reason.label for entry, reason in case.reasons if entry is entries[-1] and reason.label), None)
        inputs = [entry for entry in entries if entry.before and not self._is_replaced(entry)]
        outputs = [each for each in entries if each.after and not (self._batch.dry_run and each.status == "ok")]
        before, slices = self._figure("Before", inputs, lambda entry: self._input(entry, readable), label, None)
        moved = _in_output(slices, inputs[0]) if slices and outputs[:1] == inputs[:1] else None
        after, _ = self._figure("After", outputs, lambda entry: self._output(entry, readable), label, moved)
        return [figure for figure in (before, after) if figure]

    def _is_replaced(self, entry: Entry) -> bool:
        if entry.status != "ok" or self._batch.dry_run or entry.job.source.is_url:
            return False
        return os.path.realpath(entry.job.source.location) == os.path.realpath(entry.job.output.location)

    def _input(self, entry: Entry, readable: Mapping[Input, Input]) -> Raster:
        assert entry.before
        request = self._batch.requests[entry.job.request]
        is_mask = entry.is_mask and not request.recipe.argmax
        reading = replace(request.reading, labels=is_mask, array_rank=len(entry.before.size))
        return replace(files.read(_now(entry.job.source, readable), reading), labels=is_mask)

    def _output(self, entry: Entry, readable: Mapping[Input, Input]) -> Raster:
        assert entry.after
        return read_output(_now(entry.job.output, readable), entry.is_mask, len(entry.after.size))

    def _figure(
        self, title: str, entries: list[Entry], read: Callable[[Entry], Raster], label: str | None, slices: Slices
    ) -> tuple[Figure | None, Slices]:
        """Draw an image, or a scan with its mask, and return the slices. Unless given, they go through the labels."""
        if not entries:
            return None, None
        try:
            scenes = self._scenes(list(map(read, entries)), label, slices)
            pictures = list(map(self._picture, scenes))
        except Exception as error:
            if sound := [entry for entry in entries if entry.status != "failed"][: len(entries) - 1]:
                return self._figure(title, sound, read, label, None)[0], None  # One must not hide the other.
            is_told = entries[0].status == "failed"
            return None if is_told else Figure(title, f"is not drawn: {describe(error, entries[0].name)}", []), None
        grid = entries[0].before if title == "Before" else entries[0].after
        assert grid
        return Figure(title, ", ".join(filter(None, (grid.size_text, grid.spacing_text))), pictures), scenes[0].slices

    def _scenes(self, images: list[Raster], label: str | None, slices: Slices) -> list[Scene]:
        image, mask = images[0], laid_on(images[1], images[0]) if images[1:] else None
        if images[1:] and not mask:
            return self._scenes(images[:1], None, slices) + self._scenes(images[1:], label, None)
        labels = mask or image
        if not slices and labels.labels and "Z" in labels.size and not _is_huge(labels):
            slices = fullest_slices(labels, self._resources, label)
        return [Scene(image, mask, slices)]

    def _picture(self, scene: Scene) -> Picture:
        budget.check_memory(memory_for(scene.image, self._resources), self._resources.memory, "drawing it")
        if _is_huge(scene.image) and not scene.image.levels:
            raise ResizeError("it is too large, and has no pyramid")
        drawing, encoded = drawn(scene, self._resources), io.BytesIO()
        drawing.save(encoded, "webp", quality=_QUALITY, method=2)
        return Picture(f"data:image/webp;base64,{base64.b64encode(encoded.getvalue()).decode()}", *drawing.size)


def _shown(case: Case) -> list[Entry]:
    """Return the scan of a case, and of its masks the one that most needs a look."""
    scan, *masks = case.entries
    return [scan, *[*(entry for entry, _ in case.reasons if entry is not scan), *masks][:1]]


def _files_of(entry: Entry) -> Iterable[Input]:
    return (entry.job.source, entry.job.output) if entry.job.destination else (entry.job.source,)


def _archive_of(location: str) -> str | None:
    """Return the archive that a location lies in."""
    prefixes = accumulate(location.replace(os.sep, "/").split("/"), lambda above, name: f"{above}/{name}")
    roots = (location[: len(prefix)] for prefix in prefixes if is_archive_name(prefix))
    return next((root for root in roots if not os.path.isdir(root)), None)


def _copies(root: str, wanted: list[Input], finder: Finder, scratch: Scratch) -> Iterator[tuple[Input, Input]]:
    """Yield some files of an archive or a URL, each with its copy. Nothing is read past the last."""
    by_name = {(file.location, file.series): file for file in wanted}

    def original(copy: Input) -> Input | None:
        return by_name.get((scratch.shown(copy.location), copy.series))

    found = (
        each
        for item in finder.inputs([Input.at(root)])
        for each in (Unpacker(finder, scratch).unpacked(item, only=original) if item.packed else [item])
    )
    for each in islice(found, len(by_name)):
        if (file := original(each.input)) and not each.error:
            yield file, each.input._replace(part=file.part)


def _now(file: Input, readable: Mapping[Input, Input]) -> Input:
    if file not in readable:
        raise ResizeError("it cannot be read again")
    return readable[file]


def _is_huge(image: Raster) -> bool:
    return math.prod(image.samples.shape) > MOST_SAMPLES


def _in_output(slices: Mapping[str, int], entry: Entry) -> Slices:
    """Return the slices of an entry's output that lie where these of its input do."""
    if entry.status == "reference":
        return slices
    if not entry.to_input or len(entry.to_input) != 4:
        return None
    index = np.linalg.solve(entry.to_input, [*(slices.get(axis, 0) for axis in "XYZ"), 1])
    return dict(slices) | dict(zip("XYZ", map(round, index.tolist()), strict=False))
