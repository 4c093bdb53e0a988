"""How two pictures or volumes differ, and whether they are alike enough for that to mean what it seems to.

Both are held in their own types, and only a band at a time in float64. NaN equals NaN. A value that is not
finite, against anything else, counts as an error of the whole peak value.
"""

import math
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from resizecli.analysis import labels
from resizecli.arrays import Array
from resizecli.frozen import record, replace
from resizecli.messages import Note, Part, ResizeError, option
from resizecli.model.raster import Raster
from resizecli.model.units import Box
from resizecli.sources.stored import InMemory
from resizecli.steps.colour import to_rgb
from resizecli.steps.pixels import grey_as_rgb, in_palette_colours, map_pixels, white
from resizecli.steps.resampled import Statistics
from resizecli.steps.selection import cropped

# Wang, Bovik, Sheikh and Simoncelli (2004): the window, and the constants as fractions of the peak.
_WINDOW = np.exp(-(np.arange(-5, 6) ** 2) / (2 * 1.5**2))
_WINDOW /= _WINDOW.sum()
_K1, _K2 = 0.01, 0.03
_LUMA = np.array([65.481, 128.553, 24.966])  # ITU-R BT.601, above black at 16
_USUAL_BRIGHTNESS = 0.25
_BAND_VALUES = 1 << 17
_FAINTEST = 64  # the grey of the smallest difference
_LARGEST_MULTIPLE = 64
_SAME_PLACE = 0.01  # of a sample
_UNIT_RANGE = 2  # floats that stay below this run from 0 to 1, with room for overshoot


@record()
class Comparison:
    differing: int
    total: int
    max_difference: float  # on A's scale
    psnr: float | None  # None when equal
    ssim: float | None  # None when the image is smaller than the window


def compare(a: Raster, b: Raster, luma: bool = False, border: int = 0) -> Comparison:
    pair = _Pair.of(a, b, luma, border)
    differing, total, largest, squares, similarities = 0, 0, 0.0, 0.0, []
    for layer in pair.layers():
        similarity = _Similarity(pair.peak) if min(pair.space) >= len(_WINDOW) else None
        for x, y, error in pair.bands(layer):
            differing += int(np.count_nonzero(error))
            total += error.size
            largest = max(largest, float(error.max()))
            squares += float(np.square(error / pair.peak).sum())
            if similarity:
                similarity.add(x, y)
        if similarity:
            similarities.append(similarity.sum / similarity.count)
    psnr = 10 * math.log10(total / max(squares, 1e-290)) if differing else None
    return Comparison(differing, total, largest, psnr, float(np.mean(similarities)) if similarities else None)


def difference_picture(a: Raster, b: Raster, luma: bool = False, border: int = 0) -> Raster:
    """Return a picture that is black where they are equal, and dark grey to white as they differ more.

    Each pixel shows the largest difference over all axes but X and Y.
    """
    pair = _Pair.of(a, b, luma, border)
    largest = np.zeros((1, *pair.space)[-2:])
    for layer in pair.layers():
        start = 0
        for _, _, error in pair.bands(layer):
            region = largest if error.ndim == 3 else largest.reshape(pair.space)[start : start + len(error)]
            np.maximum(region, error.max(axis=0) if error.ndim == 3 else error, out=region)
            start += len(error)
    levels = _FAINTEST + (255 - _FAINTEST) * np.sqrt(largest / (largest.max() or 1))
    picture = np.rint(levels * (largest > 0)).astype(np.uint8)
    return Raster(InMemory(picture), "YX", "png", colour="grey")


@record()
class _Side:
    """Stored values, with the spatial axes last, and the way to real ones."""

    array: Array
    slope: float
    intercept: float
    divisor: float = 1.0  # It is kept apart from the slope, so that 257 in 16 bits is exactly 1 in 8.

    def real(self, stored: Array) -> Array:
        return (stored.astype(np.float64, order="C") * self.slope + self.intercept) / self.divisor


@record()
class _Pair:
    a: _Side
    b: _Side
    space: tuple[int, ...]
    peak: float
    luma: bool  # If so, the axis before the spatial ones holds R, G and B, from 0 to 1.

    @classmethod
    def of(cls, a: Raster, b: Raster, luma: bool, border: int) -> "_Pair":
        a, b = in_palette_colours(a), in_palette_colours(b)  # Of two equal masks, only one may be marked as labels.
        if luma and not (a.colour and b.colour):
            raise ResizeError("only pictures have a luma; leave out ", option("luma"))
        whites = _whites(a, b) if a.colour and b.colour else None
        if whites:
            a, b = _widened(a, b, whites[0], luma), _widened(b, a, whites[1], luma)
        (space, others), (b_space, b_others) = _lengths(a), _lengths(b)
        if space != b_space or others != b_others:
            advice = _advice_on_sizes(space, b_space)
            raise ResizeError(f"the sizes differ: {_describe(a)} and {_describe(b)}; ", *advice)
        if border < 0 or 2 * border >= min(space):
            raise ResizeError(f"a border of {border} does not fit {_describe(a)}; use 0 to {(min(space) - 1) // 2}")
        is_complex = "c" in (a.samples.dtype.kind, b.samples.dtype.kind)
        x, y = (_Side(_arranged(image, border, is_complex), *image.measurement.rescale) for image in (a, b))
        space = x.array.shape[-len(space) :]
        if whites and luma:
            return cls(replace(x, divisor=whites[0]), replace(y, divisor=whites[1]), space, 255.0, luma)
        if whites and whites[0] != whites[1]:
            y = replace(y, slope=y.slope * whites[0], divisor=whites[1])
        return cls(x, y, space, _peak(a, x), luma)

    def layers(self) -> Iterator[tuple[int, ...]]:
        return np.ndindex(self.a.array.shape[: -len(self.space) - self.luma])

    def bands(self, layer: tuple[int, ...]) -> Iterator[tuple[Array, Array, Array]]:
        """Yield finite values of A and B, and their absolute difference, along the first spatial axis."""
        rows = max(1, _BAND_VALUES // math.prod(self.space[1:]))
        for start in range(0, self.space[0], rows):
            index: tuple[int | slice, ...] = (*layer, *[slice(3)] * self.luma, slice(start, start + rows))
            p, q = self.a.array[index], self.b.array[index]
            x, y = self.a.real(p), self.b.real(q)
            if self.luma:
                x, y = (16 + sum(map(np.multiply, rgb, _LUMA), np.zeros(())) for rgb in (x, y))
            if not (np.isfinite(x).all() and np.isfinite(y).all()):
                x, y = _finite(x, y, self.peak)
            yield x, y, _wide_difference(p, q) if self._has_wide_integers() else np.abs(x - y)

    def _has_wide_integers(self) -> bool:
        unscaled = all((side.slope, side.intercept, side.divisor) == (1, 0, 1) for side in (self.a, self.b))
        return unscaled and self.a.array.dtype == self.b.array.dtype and self.a.array.dtype in (np.int64, np.uint64)


class _Similarity:
    """The sum of SSIM over every whole window of one layer, which arrives in bands."""

    def __init__(self, peak: float) -> None:
        self.peak, self.sum, self.count = peak, 0.0, 0
        self._pending: list[Array] = []

    def add(self, x: Array, y: Array) -> None:
        x, y = x / self.peak, y / self.peak
        moments = np.stack([x, y, x * x + y * y, x * y])
        for axis in range(2, moments.ndim):
            moments = _blurred(moments, axis)
        moments = np.concatenate([*self._pending, moments], axis=1)
        self._pending = [moments[:, 1 - len(_WINDOW) :]]
        if moments.shape[1] < len(_WINDOW):
            return
        mean_x, mean_y, squares, product = _blurred(moments, 1)
        agreement, energy = 2 * mean_x * mean_y, mean_x * mean_x + mean_y * mean_y
        luminance = (agreement + _K1**2) / (energy + _K1**2)
        structure = (2 * product - agreement + _K2**2) / (squares - energy + _K2**2)
        self.sum += float((luminance * structure).sum())
        self.count += luminance.size


def _blurred(array: Array, axis: int) -> Array:
    blurred: Array = np.einsum("...k,k->...", sliding_window_view(array, len(_WINDOW), axis), _WINDOW)
    return blurred


def _finite(x: Array, y: Array, peak: float) -> tuple[Array, Array]:
    same = (x == y) | (np.isnan(x) & np.isnan(y))
    sound = np.isfinite(x) & np.isfinite(y)
    return np.where(sound, x, 0.0), np.where(sound, y, np.where(same, 0.0, peak))


def _wide_difference(p: Array, q: Array) -> Array:
    """float64 cannot tell neighbouring 64-bit integers apart."""
    difference: Array = np.maximum(p, q).astype(np.uint64) - np.minimum(p, q).astype(np.uint64)
    return difference.astype(np.float64)


def _widened(image: Raster, other: Raster, opaque: float, luma: bool) -> Raster:
    """Give an image the channels of the other: grey becomes colour, and a missing alpha is opaque."""
    if luma or image.colour != other.colour:
        image = grey_as_rgb(image) if image.colour == "grey" else to_rgb(image)
    if other.alpha and not image.alpha:
        return map_pixels(image, lambda old: np.insert(old, old.shape[1], opaque, 1), image.channels + 1)
    return image


def _whites(a: Raster, b: Raster) -> tuple[float, float]:
    """Floats run to 1, or, as `--dtype` leaves them, to an integer type's white. Their brightness tells which."""
    types = a.samples.dtype, b.samples.dtype
    floats, other = (a, b) if types[0].kind == "f" else (b, a)
    if floats.samples.dtype.kind != "f":
        return white(types[0]), white(types[1])
    expected = _USUAL_BRIGHTNESS if other.samples.dtype.kind == "f" else _brightness(other) / white(other.samples.dtype)
    implied = _brightness(floats) / expected
    of_floats = min((1.0, 255.0, 65535.0), key=lambda level: abs(math.log(implied / level)))
    first, second = (of_floats if dtype.kind == "f" else white(dtype) for dtype in types)
    return first, second


def _brightness(image: Raster) -> float:
    colours = image.samples.read()[..., : -image.alpha or None]
    return float(np.abs(colours).sum(dtype=np.float64, where=np.isfinite(colours))) / colours.size + 1e-9


def _axis_places(image: Raster) -> tuple[list[int], list[int]]:
    """Return the places of the spatial axes and of the others, in an order that all formats share."""
    places = range(len(image.axes))[:: -1 if image.column_major else 1]
    long = [at for at in places if image.samples.shape[at] > 1 or image.axes[at] in "XY"]
    space, others = ([at for axis in letters for at in long if image.axes[at] == axis] for letters in ("ZYX", "TQCS"))
    return space, others


def _lengths(image: Raster) -> list[tuple[int, ...]]:
    return [tuple(image.samples.shape[at] for at in places) for places in _axis_places(image)]


def _describe(image: Raster) -> str:
    space, others = _axis_places(image)
    size = "x".join(str(image.samples.shape[at]) for at in reversed(space))
    nouns = {"T": "frames", "Q": "layers", "C": "channels", "S": "channels"}
    more = " and ".join(f"{image.samples.shape[at]} {nouns[image.axes[at]]}" for at in others)
    return f"{size} ({more})" if more else size


def _arranged(image: Raster, border: int, is_complex: bool) -> Array:
    space, others = _axis_places(image)
    short = [at for at in range(len(image.axes)) if at not in space + others]
    array = image.samples.read().transpose(short + others + space)[(0,) * len(short)]
    array = array[..., *[slice(border, -border or None)] * len(space)]
    return np.stack([array.real, array.imag]) if is_complex else array


def _peak(image: Raster, side: _Side) -> float:
    array = side.array
    if array.dtype == np.uint8 or (image.colour and array.dtype == np.uint16):
        return white(array.dtype) * abs(side.slope)
    finite = np.isfinite(array) if array.dtype.kind == "f" else True
    if not np.any(finite):
        return 1.0
    some = array[np.unravel_index(np.argmax(finite), array.shape)]
    low, high = float(array.min(where=finite, initial=some)), float(array.max(where=finite, initial=some))
    if image.colour and array.dtype.kind == "f" and low >= 0 and high <= 1:
        return 1.0
    return (high - low) * abs(side.slope) or 1.0


def modcropped(image: Raster, multiple: int) -> Raster:
    """Crop to a multiple along each axis. An axis of one sample is left alone."""
    size = tuple(length - length % multiple if length > 1 else 1 for length in image.size.values())
    if not all(size):
        raise ResizeError(option("modcrop", multiple), f" leaves nothing of {min(image.size.values())} samples")
    return image if size == tuple(image.size.values()) else cropped(image, Box(size, (0,) * len(size)))


def _advice_on_sizes(first: tuple[int, ...], second: tuple[int, ...]) -> list[Part]:
    """Return how to make two sizes agree. If one is the other cropped to a multiple, resizing misaligns them."""
    for multiple in range(2, _LARGEST_MULTIPLE + 1):
        for larger, smaller in ((first, second), (second, first)):
            if larger != smaller == tuple(length - length % multiple for length in larger):
                return ["one looks cropped, so add ", option("modcrop", multiple)]
    return ["resize one with ", option("like")]


def notes_on(a: Raster, b: Raster, luma: bool) -> list[Note]:
    notes = []
    if luma and a.colour == b.colour == "grey":
        expanded = "grey is expanded to colour first, as BasicSR does; for the figures of RCAN's script, leave out "
        notes.append(Note("luma-of-grey", expanded, option("luma")))
    if apart := _distance(a, b):
        advice = "values are compared by index; to compare them by position, first resize one with "
        notes.append(Note("grids-differ", f"their grids differ by up to {apart:.3g} mm, and {advice}", option("like")))
    if not (a.colour and b.colour) and "c" not in (a.samples.dtype.kind, b.samples.dtype.kind):
        (small, low), (large, high) = sorted((_largest(image), name) for image, name in ((a, "A"), (b, "B")))
        is_float = (a if low == "A" else b).samples.dtype.kind == "f"
        if is_float and 0 < small < _UNIT_RANGE and large > 16 * small:
            ranges = f"{low} reaches {small:.3g} and {high} reaches {large:.3g}"
            notes.append(Note("ranges-differ", f"their ranges differ: {ranges}; values are compared as they are"))
    return notes


def _distance(a: Raster, b: Raster) -> float:
    """Return how far apart two samples of the same index can lie, or 0 if that is unknown or negligible."""
    if not (a.geometry and b.geometry):
        return 0
    if a.geometry.placed and b.geometry.placed:
        corners = np.array(list(product(*((0, length - 1) for length in a.space.lengths), [1])))
        apart = np.linalg.norm(corners @ (a.geometry.affine - b.geometry.affine).T, axis=1).max()
    else:
        shared = a.geometry.spacing.keys() & b.geometry.spacing.keys() & a.size.keys()
        gaps = [(a.geometry.spacing[axis] - b.geometry.spacing[axis]) * (a.size[axis] - 1) for axis in shared]
        apart = np.linalg.norm(gaps)
    return float(apart) if apart > _SAME_PLACE * min(a.geometry.spacing.values()) else 0


def _largest(image: Raster) -> float:
    slope, intercept = image.measurement.rescale
    return max(abs(float(end) * slope + intercept) for end in Statistics(image.samples.chunks).finite_range)


def compare_labels(a: Raster, b: Raster, border: int = 0) -> dict[str, Any]:
    """Return each label's Dice score, and its volume in each of two label maps of the same size."""
    images = labels.alike(a, b)
    x, y = (labels.real_labels(_arranged(each, border, False), each) for each in map(labels.numbered, images))
    in_a, in_b, in_both = (labels.counts_in(each, images[0]) for each in (x, y, np.where(x == y, x, 0)))
    units = [labels.sample_volume(image) for image in images]
    unit_a, unit_b = (unit if unit and all(units) else 1 for unit in units)
    names = sorted(in_a | in_b, key=labels.number_of)
    return {
        "dice": {name: 2 * in_both.get(name, 0) / (in_a.get(name, 0) + in_b.get(name, 0)) for name in names},
        "label_volumes": {
            name: {"a": labels.volume(in_a, name, unit_a), "b": labels.volume(in_b, name, unit_b)} for name in names
        },
        "volume_unit": f"mm{len(a.size)}" if all(units) else "samples",
    }
