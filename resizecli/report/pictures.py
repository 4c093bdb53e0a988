"""The pictures of some cases, before and after.

They are drawn from the files once the run is over. Only then is it known which cases stand out, and which scan a mask
belongs to, and the files that get no picture have cost nothing.
"""

import base64
import io
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import accumulate, islice
from typing import Any, NamedTuple

import numpy as np

from resizecli.analysis.drawing import Scene, drawn, laid_on, memory_for
from resizecli.analysis.labels import fullest_slices
from resizecli.formats import files
from resizecli.formats.files import Input, is_url
from resizecli.formats.registry import is_archive_name
from resizecli.frozen import replace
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
        """Return where each input and output can be read now, if it can."""
        readable, sought = dict[Input, Input](), defaultdict[tuple[str, bool], dict[tuple[str, str], Input]](dict)
        for entry in entries:
            for file in _files_of(entry):
                root = _archive_of(file.location)
                if not root and (os.path.exists(file.location) or not is_url(file.location)):
                    readable[file] = file
                else:
                    sought[root or file.location, file == entry.job.source][file.location, file.series] = file
        for (root, is_input), own in sought.items():
            finder = Finder(self._values if is_input else {})

            def key_of(source: Input) -> tuple[str, str]:
                return scratch.shown(source.location), source.series

            with suppress(Exception):
                for item in finder.inputs([Input.at(root)]):
                    unpacked = Unpacker(finder, scratch).unpacked(item, only=lambda each: key_of(each) in own)  # noqa: B023
                    for found in islice(unpacked, len(own)) if item.packed else [item]:
                        if (shown := own.get(key_of(found.input))) and not found.error:
                            readable[shown] = found.input._replace(part=shown.part)
        return readable

    def _before_and_after(self, case: Case, readable: Mapping[Input, Input]) -> list[Figure]:
        entries = _shown(case)
        label = next((reason.label for entry, reason in case.reasons if entry is entries[-1] and reason.label), None)
        inputs = [self._input(entry, readable) for entry in entries]
        outputs = [self._output(entry, image, readable) for entry, image in zip(entries, inputs, strict=True)]
        figures, slices = [], None
        for title, images in (("Before", inputs), ("After", outputs)):
            shown = [(entry, image) for entry, image in zip(entries, images, strict=True) if image]
            # A file that cannot be drawn must not hide the other.
            for some in [shown, *([each] for each in shown if len(shown) > 1)] if shown else ():
                with suppress(Exception):
                    first = some[0][0]
                    scenes = self._scenes([image for _, image in some], label, _moved(slices, first))
                    grid = first.before if title == "Before" else first.after
                    caption = ", ".join(filter(None, (grid.size_text, grid.spacing_text))) if grid else ""
                    figures.append(Figure(title, caption, [self._picture(scene) for scene in scenes]))
                    slices = (first, scenes[0].slices) if scenes[0].slices else None
                    break
        return figures

    def _input(self, entry: Entry, readable: Mapping[Input, Input]) -> Raster | None:
        with suppress(Exception):
            source = readable[entry.job.source]
            is_replaced = entry.status == "ok" and not self._batch.dry_run and _is_same(source, entry.job.output)
            reading = replace(self._batch.requests[entry.job.request].reading, labels=entry.is_mask)
            if entry.before:
                reading = replace(reading, array_rank=len(entry.before.size))
            return None if is_replaced else replace(files.read(source, reading), labels=entry.is_mask)
        return None

    def _output(self, entry: Entry, source: Raster | None, readable: Mapping[Input, Input]) -> Raster | None:
        with suppress(Exception):
            if entry.status != "failed" and not (self._batch.dry_run and entry.status != "skipped"):
                is_mask = entry.is_mask or self._batch.requests[entry.job.request].recipe.argmax
                return read_output(readable[entry.job.output], is_mask, source.axes if source else None)
        return None

    def _scenes(self, images: list[Raster], label: str | None, slices: Mapping[str, int] | None) -> list[Scene]:
        """Return the scene of an image, or of a scan and its mask. Unless given, slices go through the labels."""
        first, last = images[0], images[-1]
        if len(images) > 1 and not (last := laid_on(last, first)):  # type: ignore[assignment]
            return self._scenes(images[:1], None, slices) + self._scenes(images[1:], label, None)
        if not slices and last.labels and "Z" in last.size and np.prod(last.samples.shape) <= MOST_SAMPLES:
            slices = fullest_slices(last, self._resources, label)
        within = slices and {axis: min(max(at, 0), first.size.get(axis, 1) - 1) for axis, at in slices.items()}
        return [Scene(first, last if len(images) > 1 else None, within)]

    def _picture(self, scene: Scene) -> Picture:
        budget.check_memory(memory_for(scene.image, self._resources), self._resources.memory, "drawing it")
        if np.prod(scene.image.samples.shape) > MOST_SAMPLES and not scene.image.levels:
            raise MemoryError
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


def _is_same(a: Input, b: Input) -> bool:
    return not (a.is_url or b.is_url) and os.path.realpath(a.location) == os.path.realpath(b.location)


def _moved(earlier: tuple[Entry, Mapping[str, int]] | None, entry: Entry) -> dict[str, int] | None:
    """Return the slices of an entry's output that lie where some slices of its input do."""
    if not earlier or earlier[0] is not entry:
        return None
    to_input = np.array(entry.to_input) if entry.to_input else np.eye(4) if entry.status == "reference" else np.eye(0)
    if len(to_input) != 4:
        return None
    index = np.linalg.solve(to_input, [*(earlier[1].get(axis, 0) for axis in "XYZ"), 1])
    return dict(zip("XYZ", map(round, index.tolist()), strict=False))
