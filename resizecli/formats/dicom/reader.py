"""DICOM, which is only read: one file, or a series of a folder. Only the frames that a region touches are decoded."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from copy import copy
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from resizecli.arrays import Array, DType, Region, Shape
from resizecli.formats.dicom.frames import Frame
from resizecli.formats.dicom.headers import Image, read_display
from resizecli.formats.dicom.layout import Layout, layout_of
from resizecli.formats.dicom.pixels import Pixels
from resizecli.formats.dicom.series import Series, listed_series, series_in
from resizecli.formats.dicom.stacks import groups_of
from resizecli.formats.dicom.tiles import ASSUMED_DIRECTION
from resizecli.formats.interface import ReadOptions
from resizecli.formats.volumes import affines, fitting, gradients
from resizecli.frozen import replace
from resizecli.messages import Note, ResizeError, option
from resizecli.model.raster import AIR, WHITE_IS_ZERO, Measurement, Metadata, Raster, bounds_of_modality
from resizecli.sources.planner import Cost, Demand
from resizecli.sources.source import Resources
from resizecli.sources.stored import Chunked, Filler
from resizecli.steps.pixels import real_type, to_real
from resizecli.steps.square import uneven_warnings
from resizecli.threads import for_each

_INVERTED = Note(WHITE_IS_ZERO, "its lowest values are meant to be white (MONOCHROME1); they are not inverted")

_BYTES_PER_FRAME_SAMPLE = 16  # while a frame is decoded, and rescaled in floats


def read(path: Path, options: ReadOptions) -> Raster:
    series = series_at(path, options.slices, options.series)
    if series.error:
        raise copy(series.error)
    assert series.stack
    images = [one for file in series.files if (one := series.headers[file].image)]
    first, middle = images[0], images[len(images) // 2]
    # Sparse tiles and segments leave out what is empty, so their frames would not show that a file is missing.
    if (first.whole_size or first.segmentation) and (parts := max(one.fewest_parts for one in images)) > len(images):
        raise ResizeError(f"it was cut into {parts} files or more, and some are missing; give a folder with them all")
    layout = layout_of(series.stack.frames, images)
    samples, rgb = _Frames(layout, images), len(first.plane) == 3
    padding_value = padding_limit = None
    if middle.padding and not first.segmentation:
        padding_value, limit = to_real(np.array(middle.padding), *middle.frames[0].rescale, samples.dtype).tolist()
        padding_limit = None if limit == padding_value else limit
    modality = series.modality.upper()
    remarks = (*((_INVERTED,) if first.inverted else ()), *first.notes)
    display = middle.display or read_display(middle.frames[0].path)
    image = fitting.volume(
        samples,
        "".join(layout.outer) + ("YXS" if rgb else "YX"),
        "dicom",
        keys={},
        metadata=Metadata(icc=display.profile if rgb else None),
        geometry=layout.geometry,
        labels=first.segmentation in ("BINARY", "LABELMAP"),
        header_warnings=(*affines.shear_warnings(layout.geometry), *uneven_warnings(layout.geometry), *remarks),
        notes=(*remarks, *layout.notes),
        measurement=Measurement(
            padding_value=padding_value,
            padding_limit=padding_limit,
            bounds=None if rgb else bounds_of_modality(modality),
            outside=AIR if modality == "CT" and samples.dtype.kind in "if" else None,
            window=display.window,
            window_curve=display.curve,
            time_step=layout.time_step,
            white_is_zero=first.inverted,
            shear="gantry",
            is_orientation_assumed=ASSUMED_DIRECTION in first.notes,
        ),
    )
    if first.aspect and not layout.geometry:  # A spacing says it more exactly (PS3.3, C.7.6.3.1.7).
        from resizecli.formats.pictures.reading import with_pixel_aspect

        image = with_pixel_aspect(image, *first.aspect)
    return _with_gradients(image, layout)


def _with_gradients(image: Raster, layout: Layout) -> Raster:
    """Give a diffusion scan the .bvec and .bval that would lie beside it. A lone slice is only a picture."""
    meanings = [frame.meaning for frame in layout.volumes]
    if not (layout.outer and image.space.is_placed and any(meaning.gradient for meaning in meanings)):
        return image
    directions = np.transpose([meaning.gradient or (0.0, 0.0, 0.0) for meaning in meanings])
    b_values = np.array([meaning.weighting.b_value for meaning in meanings])
    return replace(image, companions=gradients.as_files(directions, affines.LPS_TO_RAS[:3, :3], b_values, image))


def series_at(path: Path, files: Sequence[Path], name: str | None) -> Series:
    """Return the series of this name, or else the only one of images."""
    if name and (known := listed_series(path, files, name)) and not known.skipped:
        return known
    found = series_in(path, files)
    images = [series for series in found if not series.skipped]
    if not images:
        causes = [series.skipped for series in found]
        raise ResizeError(causes[0] if len(causes) == 1 and causes[0] else "it holds no DICOM image")
    chosen = [series for series in images if name in (None, series.name)]
    if len(chosen) == 1:
        return chosen[0]
    names = ", ".join(series.name for series in images[:4]) + (", ..." if len(images) > 4 else "")
    if name is not None:
        raise ResizeError(f"it holds no DICOM series {name}, only {names}")
    for_reference = "; a reference for ", option("like"), " needs a folder of its own"
    cause = f"it holds {len(images)} DICOM series ({names})"
    raise ResizeError(f"{cause}; choose one with ", option("series"), *for_reference)


class _Frames(Chunked):
    """Each frame is a chunk. A file of several frames stays in memory, still compressed, while they are decoded."""

    def __init__(self, layout: Layout, images: Sequence[Image]) -> None:
        first = images[0]
        self._layout, self._plane = layout, first.plane
        self._frames = {layout.places[same[0]]: same for same in groups_of(layout.places, layout.places.__getitem__)}
        self._has_large_files = any(len(image.frames) > 1 for image in images)
        self._file_memory = max(image.memory for image in images)
        shape: Shape = (*layout.outer.values(), *(first.whole_size or first.plane[:2]), *first.plane[2:])
        memory = math.prod(first.plane) * _BYTES_PER_FRAME_SAMPLE + (0 if self._has_large_files else self._file_memory)
        chunk = (1,) * len(layout.outer) + first.plane
        super().__init__(shape, _real_type(layout, images), tuple(map(min, chunk, shape)), self._filler, memory)

    def cost(self, demand: Demand) -> Cost:
        memory, work = super().cost(demand)
        return Cost(memory + (self._file_memory if self._has_large_files else 0), work)

    def _filler(self, resources: Resources) -> AbstractContextManager[Filler]:
        opened: dict[Path, Pixels] = {}
        load = partial(Pixels, note=resources.note)

        def fill(region: Region, into: Array) -> None:
            outer, sides = len(self._layout.outer), self._plane[:2]
            tiles = [
                range(span.start // side, math.ceil(span.stop / side))
                for span, side in zip(region[outer:], sides, strict=False)
            ]
            targets: dict[Frame, Array] = {}
            for place in product(*region[:outer], *tiles):
                index = [at - span.start for at, span in zip(place[:outer], region, strict=False)]
                starts = [(at - span.start) * side for at, span, side in zip(place[outer:], tiles, sides, strict=True)]
                target = into[tuple(index)][starts[0] : starts[0] + sides[0], starts[1] : starts[1] + sides[1]]
                frames = self._frames.get(place, [])
                if not frames or self._layout.numbers_segments:  # a slide is white where it was not scanned
                    target[...] = np.iinfo(self.dtype).max if len(self._plane) == 3 else 0
                targets |= dict.fromkeys(frames, target)
            # Segments that share a plane write to it in turn.
            workers = 1 if self._layout.numbers_segments else resources.threads
            if not self._has_large_files:
                for_each(lambda frame: self._put(load(frame.path), targets, frame), list(targets), workers)
                return
            for frames in groups_of(targets, lambda frame: frame.path):
                if (path := frames[0].path) not in opened:
                    opened.clear()
                    opened[path] = load(path)
                for_each(partial(self._put, opened[path], targets), frames, workers)

        return nullcontext(fill)

    def _put(self, pixels: Pixels, targets: dict[Frame, Array], frame: Frame) -> None:
        target, stored = targets[frame], pixels.frame(frame.index)
        if stored.shape != self._plane:
            raise ResizeError(f"{frame.path.name} has changed since its header was read")
        stored = stored[: len(target), : target.shape[1]]  # a tile may reach past the slide's edge
        if self._layout.numbers_segments:
            target[stored > 0] = frame.segment
            return
        if self.dtype.kind in "iu" and pixels.may_exceed_bits_stored:
            ends = [int(end) * frame.rescale[0] + frame.rescale[1] for end in (stored.min(), stored.max())]
            if not np.iinfo(self.dtype).min <= min(ends) <= max(ends) <= np.iinfo(self.dtype).max:
                raise ResizeError(f"the values of {frame.path.name} are far beyond its BitsStored; correct the header")
        target[...] = to_real(stored, *frame.rescale, self.dtype)


def _real_type(layout: Layout, images: Sequence[Image]) -> DType:
    if layout.numbers_segments:
        return np.min_scalar_type(max(frame.segment for frame in layout.places))
    rescales = list({frame.rescale for frame in layout.places})
    kinds = {(image.dtype, image.bits) for image in images}
    types = [dtype if rescales == [(1, 0)] else real_type(dtype, rescales, bits) for dtype, bits in kinds]
    return np.result_type(*types)
