"""Notes on values that are probably not intensities: an unmarked mask, NaN, or a scanner's padding.

They come from a fixed lattice of samples, which is filled in as regions are read. So they cost no pass of their own,
and do not depend on how the work is cut.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

import numpy as np

from resizecli.arrays import Array, DType, Region, Shape, whole
from resizecli.model.raster import Raster
from resizecli.notes import Note
from resizecli.pipeline.nodata import is_padding, marker_of
from resizecli.pipeline.pixels import white
from resizecli.pipeline.recipe import Recipe
from resizecli.resample.method import NEAREST
from resizecli.resample.resampler import Resampler
from resizecli.sources.planner import Cost, Demand
from resizecli.sources.source import Reader, Resources, Source
from resizecli.wording import option

_FEWEST_POINTS, _MOST_POINTS, _SAMPLES_PER_POINT = 1 << 10, 1 << 16, 64
_FEWEST_TO_JUDGE = 100  # points; a handful of equal values says nothing
_MOSTLY, _NEARLY_ALL = 0.6, 0.9
_WHITE = 0xFFFFFF
_FEW_LABELS = 6
_PAPER = 0.8  # of a scanned page
_FLAT_FOR_TWO_TONES, _FLAT_FOR_MORE_TONES = 0.85, 0.9  # a photo in so few tones is more ragged than this

_UNMARKED_MASK = Note(
    "unmarked-labels",
    "it looks like a mask or label map, and filtering invents values between its labels; add ",
    option("labels"),
    " to keep them",
)
_NAN = Note(
    "nan-spreads", "it has NaN, which spreads to every output near it; ", option("nodata", "nan"), " gives it no weight"
)


def may_get_advice(image: Raster) -> bool:
    """Return whether a resize of this image can give one of these notes."""
    kind = image.samples.dtype.kind
    return not image.labels and (kind == "f" or (kind in "iu" and image.channels == 1) or _may_be_colour_mask(image))


def _may_be_colour_mask(image: Raster) -> bool:
    is_rgb = image.axes == "YXS" and image.channels == 3 and image.samples.dtype == np.uint8
    return is_rgb and image.lossless


def inspected(image: Raster, recipe: Recipe, resampler: Resampler) -> Source:
    """Return the image's samples. Once they have been read for `resampler`, any advice is noted."""
    method = resampler.method
    picks = not method.antialias and all(kernel in NEAREST for kernel in method.all_kernels)
    if picks or not may_get_advice(image):
        return image.samples
    return _Inspected(image, recipe, resampler)


class _Inspected(Source):
    def __init__(self, image: Raster, recipe: Recipe, resampler: Resampler) -> None:
        super().__init__(image.samples.shape, image.samples.dtype)
        self._image, self._recipe, self._resampler = image, recipe, resampler

    def cost(self, demand: Demand) -> Cost:
        return self._image.samples.cost(demand)

    @contextmanager
    def open(self, demand: Demand, resources: Resources) -> Iterator[Reader]:
        axes = self._image.axes
        pairs = _Pairs(self.shape, self.dtype, axes.index("X") if "X" in axes else len(axes) - 1)
        with self._image.samples.open(demand, resources) as read:
            yield lambda region: pairs.take(region, read(region))
        if not self._resampler.copies:  # asked only here, since it builds tables and planning must not
            for note in _advice(self._image, self._recipe, pairs):
                resources.note(note)


class _Pairs:
    """The samples on a lattice, and the next sample along one axis for each."""

    def __init__(self, shape: Shape, dtype: DType, axis: int) -> None:
        self._lattices, self._whole = _lattices(shape, axis), whole(shape)
        lengths = (2, *map(len, self._lattices[0]))
        self._values = np.empty(lengths, dtype)
        self._is_set: Array | None = np.zeros(lengths, bool)  # None once all are

    def take(self, region: Region, samples: Array) -> Array:
        """Keep the points that lie in a region, and return its samples."""
        if self._is_set is not None:
            for side, lattice in enumerate(self._lattices):
                points, places = _points_in(lattice, region)
                self._values[side][points], self._is_set[side][points] = samples[places], True
            if region == self._whole:
                self._is_set = None
        return samples

    def seen(self) -> Array:
        """Return the first and the second samples of the pairs that were read, as two rows."""
        return self._values.reshape(2, -1) if self._is_set is None else self._values[:, self._is_set.all(0)]

    def seen_colours(self) -> Array:
        """Return the same for pixels of three bytes, each as one number."""
        pixels = self._values if self._is_set is None else self._values[:, self._is_set.all((0, -1))]
        red, green, blue = pixels.reshape(2, -1, 3).astype(np.uint32).transpose(2, 0, 1)
        return np.asarray(red << 16 | green << 8 | blue)

    def vary_along(self, axes: tuple[int, ...]) -> bool:
        """Return whether any two samples differ whose places differ only along these axes."""
        seen, axes = self.seen(), (0, *(axis + 1 for axis in axes))
        is_set = True if self._is_set is None else self._is_set
        least = self._values.min(axes, initial=np.nanmax(seen), where=is_set)
        greatest = self._values.max(axes, initial=np.nanmin(seen), where=is_set)
        return not (greatest <= least).all()


@lru_cache(maxsize=16)
def _lattices(shape: Shape, axis: int) -> tuple[Region, Region]:
    """Return points that are spread evenly over a shape, and the same points one step further along `axis`."""
    wanted = min(max(math.prod(shape) // _SAMPLES_PER_POINT, _FEWEST_POINTS), _MOST_POINTS)
    shift = int(shape[axis] > 1)
    lengths = [length - shift * (at == axis) for at, length in enumerate(shape)]
    points = [range(length) for length in lengths]
    while math.prod(counts := list(map(len, points))) > wanted:
        densest = counts.index(max(counts))
        step = points[densest].step + 1 + points[densest].step // 4
        if densest == axis:
            step |= 1  # even steps could miss every edge of a pattern of blocks
        points[densest] = range((lengths[densest] - 1) % step // 2, lengths[densest], step)
    along = points[axis]
    return tuple(points), (
        *points[:axis],
        range(along.start + shift, along.stop + shift, along.step),
        *points[axis + 1 :],
    )


@lru_cache(maxsize=16)  # the files of a folder repeat it
def _points_in(lattice: Region, region: Region) -> tuple[tuple[slice, ...], tuple[slice, ...]]:
    """Return which points of a lattice lie in a region, and where in the region they are."""
    points, places = zip(*map(_overlap, lattice, region), strict=True)
    return points, places


def _overlap(points: range, span: range) -> tuple[slice, slice]:
    start, stop = (len(range(points.start, min(end, points.stop), points.step)) for end in (span.start, span.stop))
    if start == stop:
        return slice(0), slice(0)
    return slice(start, stop), slice(points[start] - span.start, points[stop - 1] - span.start + 1, points.step)


def _advice(image: Raster, recipe: Recipe, pairs: _Pairs) -> Iterator[Note]:
    may_be_mask = recipe.labels is None and image.lossless and not (recipe.window or recipe.linear_light)
    if _may_be_colour_mask(image):
        if may_be_mask and _is_colour_mask(*pairs.seen_colours()):
            yield _UNMARKED_MASK
        return
    (slope, intercept), (first, second) = image.rescale, pairs.seen()
    if marker := marker_of(image):
        real = ~(marker._replace(spares_alpha=False).found_in(np.stack([first, second])).any(axis=0))
        first, second = first[real], second[real]
    elif recipe.nodata is None:
        if first.dtype.kind == "f" and (np.isnan(first).any() or np.isnan(second).any()):
            yield _NAN
        if image.padding_value is not None and 0 < is_padding(image, first).sum() < len(first):
            wanted = option("nodata", f"{image.padding_value * slope + intercept:.10g}")
            yield Note("padding-blended", "the scanner's padding is blended into the scan; ", wanted, " keeps it apart")
    # The channels of a constant vector field are flat too, but they differ only from each other.
    space = tuple(map(image.axes.index, image.size))
    if may_be_mask and image.channels == 1 and _is_mask(image, first, second) and pairs.vary_along(space):
        yield _UNMARKED_MASK


def _is_colour_mask(first: Array, second: Array) -> bool:
    """Return whether pairs of neighbours come from flat colours, black among them, with no blends between them."""
    flat = first == second
    if len(flat) < _FEWEST_TO_JUDGE or np.count_nonzero(flat) < _FLAT_FOR_MORE_TONES * len(flat):
        return False
    colours, counts = np.unique(np.concatenate([first, second]), return_counts=True)
    is_page = colours[-1] == _WHITE and counts[-1] > _PAPER * counts.sum()
    if len(colours) < 2 or colours[0] != 0 or is_page or len(np.unique(first[flat])) < _NEARLY_ALL * len(colours):
        return False
    # A smooth gradient is made of flat areas as well, but they are one level apart in each channel.
    steps = np.abs(first[~flat].view(np.uint8).astype(int) - second[~flat].view(np.uint8))
    return len(colours) <= _FEW_LABELS or bool((steps > 1).any())


def _is_mask(image: Raster, first: Array, second: Array) -> bool:
    """Return whether pairs of neighbours come from flat areas of whole numbers, with sharp steps between them."""
    flat = first == second
    if len(flat) < _FEWEST_TO_JUDGE or np.count_nonzero(flat) < _MOSTLY * len(flat):
        return False
    values, counts = np.unique(np.concatenate([first, second]), return_counts=True)
    real = values * float(image.rescale[0]) + image.rescale[1]
    real = real[np.isfinite(real)]
    if len(real) < 2 or real.min() < -1 or not np.allclose(real, np.rint(real), rtol=0, atol=1e-3):
        return False
    if image.colour and values.dtype.kind == "u" and values[-1] > white(values.dtype) / 2:
        least_flat = _FLAT_FOR_TWO_TONES if len(values) == 2 else _FLAT_FOR_MORE_TONES
        if flat.mean() < least_flat or counts[-1] > _PAPER * counts.sum():
            return False
    # A scan's background is flat too, so only the rest can tell.
    foreground = first != values[counts.argmax()]
    with_area = len(np.unique(first[flat]))
    if len(real) == 2:  # even thin vessels
        return with_area == 2
    if np.count_nonzero(flat & foreground) < _MOSTLY * np.count_nonzero(foreground) or with_area < _MOSTLY * len(real):
        return False
    # A smooth gradient is made of flat areas as well, but they are one level apart.
    steps = np.abs(first[~flat].astype(float) - second[~flat])
    return len(real) <= _FEW_LABELS or bool(np.count_nonzero(steps > 1) > len(steps) / 4)
