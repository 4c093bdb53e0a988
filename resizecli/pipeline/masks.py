"""Telling a label map from intensities by its samples, and for some pictures also by its name."""

import math
import os
import re
from collections.abc import Iterable, Iterator

import numpy as np

from resizecli.arrays import Array, Shape, cut, index_of, whole
from resizecli.model.raster import MOST_CHANNELS, Raster
from resizecli.pipeline.nodata import marker_of
from resizecli.sources.looking import blocks
from resizecli.sources.source import Resources

_MASK_WORD = re.compile(
    r"(?<!da)mask|label|segment|annot|trimap|ground ?truth|semantic|panoptic|seg[sm]?\b|\b(gts?|lbls?|msks?|anno?s?)\b"
)
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|[\W\d_]+")
_SUBSET = re.compile(r"(train(ing)?|val(id(ation)?)?|test(ing)?)?[\d_-]*", re.IGNORECASE)

_PIECE = 1 << 16  # samples that are counted at once
_ENOUGH_EDGES_TO_DOUBT, _ENOUGH_EDGES_TO_TRUST = 1 << 15, 1 << 24
_FEW_VALUES, _MANY_VALUES = 6, 16
_MOSTLY, _NEARLY_ALL = 0.6, 0.9
_FLAT = 0.8  # the share of equal neighbours; a photo in a few colours is more ragged
_SMALL_CLASS = 16  # nobody draws in a grey that is so nearly black, and no 4-bit picture has one
_WHOLE = 0.01  # how far a slope may leave a label from its whole number


def has_mask_word(path: str) -> bool:
    """Tell whether a file's name or its folder's calls it a mask. A folder such as `train` stands for its parent."""
    folder, name = os.path.split(os.path.abspath(path))
    while os.path.basename(folder) and _SUBSET.fullmatch(os.path.basename(folder)):
        folder = os.path.dirname(folder)
    return bool(_MASK_WORD.search(_WORD_BREAK.sub(" ", f"{os.path.basename(folder)} {name}").lower()))


def may_be_mask(image: Raster, path: str | None) -> bool:
    """Tell whether only the samples can say that an image is no label map."""
    dtype = image.samples.dtype
    if not image.lossless or image.animation or image.further_pages or image.bounds or dtype.kind == "c":
        return False
    if image.channels == 1 or image.from_palette:
        return True
    return dtype == np.uint8 and image.channels <= MOST_CHANNELS and bool(path and has_mask_word(path))


def is_mask(image: Raster, path: str | None, resources: Resources) -> bool:
    """Judge an image by its samples, and read no more of them once the answer is clear."""
    plane = [at for at, axis in enumerate(image.axes) if image.size.get(axis, 1) > 1][-2:]
    tally = _Tally(_white(image))
    for piece in _pieces(blocks(image.samples, resources), plane, image.axes.endswith("S")):
        labels = _as_labels(piece, image)
        if labels is None or not tally.add(labels, plane):
            return False
        if tally.edges >= _ENOUGH_EDGES_TO_DOUBT and not tally.has_patches():
            return False
        if tally.edges >= _ENOUGH_EDGES_TO_TRUST:
            break
    if not tally.has_patches():
        return False
    return _needs_no_word(image, tally) or bool(path and has_mask_word(path))


def _needs_no_word(image: Raster, tally: "_Tally") -> bool:
    """Tell whether flat patches can only be labels. They may also be a logo, a scanned page or a constant field."""
    if not tally.edges:  # each slice is constant, and a ramp would have a new value for each
        is_one_volume = tally.samples == math.prod(image.size.values())
        return is_one_volume and 2 <= len(tally.values) <= min(_MANY_VALUES, max(2, image.size.get("Z", 0) / 2))
    if tally.white is None:
        return True
    is_page = tally.whites > tally.samples / 2
    if image.from_palette:
        is_black_and_white = tally.values <= {0, tally.white}
        return not (is_page or is_black_and_white) and (tally.is_flat or image.geometry is not None)
    if image.channels > 1:
        return False
    if image.size.get("Z", 1) > 1 or (image.colour and len(image.axes) > 2):
        return not is_page
    # Class numbers are nearly black, but white often marks the pixels to ignore.
    return tally.greatest <= tally.white // 2 or (tally.least_above_zero <= _SMALL_CLASS and not is_page)


def _white(image: Raster) -> int | None:
    """Return the label that white would be, or None if the image is no picture."""
    dtype, shape = image.samples.dtype, image.samples.shape
    has_colours = image.bare and len(image.size) == 2 < len(shape) and shape[image.user_order[-1]] <= MOST_CHANNELS
    if not (image.colour or has_colours) or dtype not in (np.bool_, np.uint8, np.uint16):
        return None
    return 1 if dtype == np.bool_ else 256 ** (dtype.itemsize * (image.channels - image.alpha)) - 1


def _pieces(parts: Iterable[Array], plane: list[int], has_pixels: bool) -> Iterator[Array]:
    for block in parts:
        for region in cut(whole(block.shape), _piece_extent(block.shape, plane, has_pixels)):
            yield block[index_of(region)]


def _piece_extent(shape: Shape, plane: list[int], has_pixels: bool) -> Shape:
    """Return an extent of few samples that has whole pixels, and as much of a plane as it can."""
    extent = list(shape)
    others = [at for at in range(len(shape) - has_pixels) if at not in plane]
    while math.prod(extent) > _PIECE:
        axis = next((at for at in others if extent[at] > 1), None)
        axis = max(plane, key=extent.__getitem__) if axis is None else axis
        extent[axis] = -(-extent[axis] // 2)
    return tuple(extent)


def _as_labels(samples: Array, image: Raster) -> Array | None:
    """Return samples as whole numbers, with 0 for the background, or None if they cannot be labels."""
    if image.axes.endswith("S"):
        colours = samples[..., : image.channels - image.alpha].astype(np.int64)
        packed: Array = colours @ (256**samples.itemsize) ** np.arange(colours.shape[-1])
        return packed
    if marker := marker_of(image):
        samples = np.where(marker.found_in(samples), 0, samples)
    if image.rescale != (1, 0) or samples.dtype.kind == "f":
        real = np.nan_to_num(samples * np.float64(image.rescale[0]) + image.rescale[1], posinf=-2)
        samples = np.rint(real)
        if np.abs(real - samples).max() > (0 if image.rescale == (1, 0) else _WHOLE):
            return None
    if samples.dtype.kind in "if" and (least := samples.min()) < 0:
        return None if least < -1 else np.maximum(samples, 0)  # -1 often stands for the unlabelled
    return samples


class _Tally:
    """Counts of the pairs of samples that are neighbours in a plane. An edge is a pair of different values."""

    def __init__(self, white: int | None) -> None:
        self.white = white
        self.samples = self.whites = self.pairs = self.edges = 0
        self.values: set[float] = set()  # it stops growing once there are many
        self.greatest, self.least_above_zero = 0.0, np.inf
        self._inside = self._between = 0  # the pairs within one foreground value, and between two
        self._sightings = self._patches = 0  # the foreground values of each piece, and those that are not scattered
        self._steps = np.zeros(64, int)  # the edges, by the power of two of their height

    def add(self, labels: Array, plane: list[int]) -> bool:
        """Count a piece. Return False if it is noise, as nearly any part of a photo or a scan is."""
        self.samples += labels.size
        self.pairs += sum(labels.size - labels.size // labels.shape[axis] for axis in plane)
        if not labels.any():
            self.values.add(0)
            return True
        sides = []
        for axis in plane:
            along = np.moveaxis(labels, axis, 0)
            before, after = along[:-1], along[1:]
            is_edge, is_foreground = before != after, before != 0
            between = int(np.count_nonzero(is_edge & is_foreground & (after != 0)))
            inside = int(np.count_nonzero(is_foreground > is_edge))
            if between > _PIECE // 16 + 2 * inside:
                return False
            self._inside, self._between = self._inside + inside, self._between + between
            is_edge = np.moveaxis(is_edge, 0, axis)
            sides.append([np.moveaxis(side, 0, axis)[is_edge] for side in (before, after)])
        self._add_values(labels.ravel(), np.concatenate(sides, axis=1) if sides else np.zeros((2, 0)))
        return True

    def _add_values(self, labels: Array, sides: Array) -> None:
        """Count the values of a piece. `sides` has the two values of each of its edges."""
        starts = np.flatnonzero(np.concatenate([[True], labels[1:] != labels[:-1]]))  # runs are far fewer to sort
        values, runs = np.unique(labels[starts], return_inverse=True)
        areas = np.bincount(runs, np.diff(starts, append=len(labels)))
        outlines = np.bincount(np.searchsorted(values, sides.ravel()), minlength=len(values))
        foreground = values != 0
        self._sightings += int(foreground.sum())
        self._patches += int((foreground & (outlines <= 3 * areas)).sum())  # a lone sample has four edges
        self.edges += sides.shape[1]
        powers = np.frexp(np.abs(np.subtract(*sides.astype(float))))[1]
        self._steps += np.bincount(powers.clip(0, len(self._steps) - 1), minlength=len(self._steps))
        if len(self.values) <= _MANY_VALUES:
            self.values.update(values[: _MANY_VALUES + 1].tolist())
        self.greatest = max(self.greatest, float(values[-1]))
        self.least_above_zero = min(self.least_above_zero, float(values[foreground][0]))
        self.whites += int(areas[-1]) if values[-1] == self.white else 0

    @property
    def is_flat(self) -> bool:
        return self.edges <= (1 - _FLAT) * self.pairs

    def has_patches(self) -> bool:
        """Tell whether the values form flat patches with sharp edges."""
        if len(self.values) <= 2 or not self._between:  # structures that lie apart may be as small as they like
            return True
        if self._inside < 1.5 * self._between:
            return False
        if len(self.values) <= _FEW_VALUES and self._inside >= self.edges:
            return True
        # A gradient and a photo in a few levels have flat patches too, but their steps are all low.
        is_gentle = self._steps[: np.flatnonzero(self._steps)[0] + 2].sum() > _NEARLY_ALL * self.edges
        may_be_layers = len(self.values) <= _MANY_VALUES and self.is_flat
        return self._patches >= _MOSTLY * self._sightings and (may_be_layers or not is_gentle)
