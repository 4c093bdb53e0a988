"""Telling a label map from intensities by its samples, and for some pictures also by its name."""

import math
import os
import re
from collections.abc import Iterable, Iterator

import numpy as np

from resizecli.arrays import Array, Shape, cut, index_of, whole
from resizecli.model.raster import MOST_CHANNELS, Raster
from resizecli.pipeline.nodata import marker_of
from resizecli.pipeline.patches import FEW_VALUES, MANY_VALUES, Tally
from resizecli.sources.looking import blocks
from resizecli.sources.source import Resources

_MASK_WORD = re.compile(
    r"(?<!da)mask|label|segment|annot|trimap|ground ?truth|semantic|panoptic|seg[sm]?\b|\b(gts?|lbls?|msks?|anno?s?)\b"
)
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|[\W\d_]+")
_SUBSET = re.compile(r"(train(ing)?|val(id(ation)?)?|test(ing)?)?[\d_-]*", re.IGNORECASE)

_CORNER = 16  # samples along each side
_PIECE = 1 << 16  # samples that are counted at once
_ENOUGH_EDGES_TO_DOUBT, _ENOUGH_EDGES_TO_TRUST = 1 << 15, 1 << 24
_GREATEST_BACKGROUND = 255  # a few values that are all greater are a blank scan, and no classes
_EDGES_OF_A_PALETTE = 0.2  # their greatest share of all pairs; a dithered photo has more
_EDGES_OF_NOISE = 0.55  # their least share of a whole corner; labels of two by two samples have half
_OFF_BY_SLOPE = 0.01  # how far a slope and intercept may leave a label from its whole number
_OFF_BY_ROUNDING = 1e-6  # the same for a float, as a share of the label
_UNLABELLED = (-1, -99, -100, -128, -999, -9999, -32768)  # usual markers of samples that have no label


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
    if _starts_with_noise(image, plane, resources):
        return False
    tally = Tally(plane, _white(image), image.samples.dtype if image.from_palette else None)
    is_named = bool(path and has_mask_word(path))

    def fits() -> bool:
        return tally.has_patches() or (is_named and len(tally.values) <= FEW_VALUES)

    for piece in _pieces(blocks(image.samples, resources), plane, image.axes.endswith("S")):
        labels = _as_labels(piece, image)
        if labels is None or not tally.add(labels):
            return False
        if tally.edges >= _ENOUGH_EDGES_TO_DOUBT and not fits():
            return False
        if tally.edges >= _ENOUGH_EDGES_TO_TRUST:
            break
    return fits() and (is_named or _needs_no_word(image, tally))


def _starts_with_noise(image: Raster, plane: list[int], resources: Resources) -> bool:
    """Tell whether the first corner rules out labels, which takes only one chunk of a file that has chunks."""
    extent = [_CORNER if at in plane or axis == "S" else 1 for at, axis in enumerate(image.axes)]
    corner = _as_labels(next(blocks(image.samples, resources, tuple(map(min, extent, image.samples.shape)))), image)
    if corner is None:
        return True
    values = corner.ravel()
    is_ragged = np.count_nonzero(values[1:] != values[:-1]) > _EDGES_OF_NOISE * _CORNER**2
    return bool(is_ragged) and len(set(values.tolist())) > FEW_VALUES


def _needs_no_word(image: Raster, tally: Tally) -> bool:
    """Tell whether flat patches can only be labels. They may also be a logo, a scanned page or a constant field."""
    if image.from_palette and tally.values == {0}:  # an empty mask must keep its palette, as the others of its set do
        return True
    if not tally.edges:  # each slice is constant, and a ramp or stripes would change with each
        is_one_volume = tally.samples == math.prod(image.size.values())
        return is_one_volume and 0 < tally.changes <= min(MANY_VALUES, image.size.get("Z", 0) // 3)
    # White often marks the pixels to ignore, and nobody draws in several greys that are nearly black.
    is_page = tally.whites > tally.samples / 2 and len(tally.small_classes) < 2
    if image.from_palette:
        is_black_and_white = tally.values <= {0, tally.white}
        is_measured = image.is_map or image.geometry is not None
        is_photo = not is_measured and (tally.is_shaded or tally.share_of_edges > _EDGES_OF_A_PALETTE)
        return not (is_page or is_black_and_white or is_photo)
    if image.is_map and image.channels == 1:
        is_scanned_sheet = is_page and tally.values == {0, tally.white}
        return not is_scanned_sheet
    is_blank_scan = len(tally.values) <= FEW_VALUES and min(tally.values) > _GREATEST_BACKGROUND
    if image.channels > 1 or is_page or is_blank_scan:
        return False
    if tally.white is None or image.size.get("Z", 1) > 1 or (image.colour and len(image.axes) > 2):
        return True
    return tally.greatest <= tally.white // 2 or bool(tally.small_classes)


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
    is_scaled, marker = image.rescale != (1, 0), marker_of(image)
    real = samples * np.float64(image.rescale[0]) + image.rescale[1] if is_scaled else samples
    samples = real = np.where(marker.found_in(samples), 0, real) if marker and marker.is_in(samples) else real
    if real.dtype.kind == "f":
        samples = np.rint(real)
        allowed = _OFF_BY_SLOPE if is_scaled else _OFF_BY_ROUNDING * np.abs(samples)
        if not (np.isfinite(real).all() and (np.abs(real - samples) <= allowed).all()):
            return None
    if samples.dtype.kind in "if" and (least := samples.min()) < 0:
        is_background = float(least) in _UNLABELLED and ((samples >= 0) | (samples == least)).all()
        return np.maximum(samples, 0) if is_background else None
    return samples
