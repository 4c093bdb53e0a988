"""Telling a label map from intensities by its samples, and for some pictures also by its name."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from resizecli.arrays import Array, DType, Shape, cut, index_of, whole
from resizecli.frozen import replace
from resizecli.model.raster import MOST_CHANNELS, Raster
from resizecli.sources.looking import blocks
from resizecli.sources.source import Resources
from resizecli.steps.nodata import marker_of, with_marker
from resizecli.steps.recipe import Recipe

_CORNER = 16  # samples along each side
_PIECE = 1 << 16  # samples that are counted at once
_MOST_LOOKED_UP = 1 << 12  # Smaller labels are found in a table, and need no sorting.
_ENOUGH_EDGES_TO_DOUBT, _ENOUGH_EDGES_TO_TRUST = 1 << 15, 1 << 24
_GREATEST_BACKGROUND = 255  # a few values that are all greater are a blank scan, and no classes
_EDGES_OF_A_PALETTE = 0.2  # their greatest share of all pairs; a dithered photo has more
_EDGES_OF_NOISE = 0.55  # their least share of a whole corner; labels of two by two samples have half
_OFF_BY_SLOPE = 0.01  # how far a slope and intercept may leave a label from its whole number
_OFF_BY_ROUNDING = 1e-6  # the same for a float, as a share of the label
_UNLABELLED = (-1, -99, -100, -128, -999, -9999, -32768)  # usual markers of samples that have no label
FEW_VALUES, MANY_VALUES = 6, 16

_SMALL_CLASS = 16  # no 4-bit picture has a grey that is so nearly black
_LIKE_COLOURS = 0.25  # of white, in each channel; the usual palette for masks has no colours so close
_MOSTLY, _NEARLY_ALL = 0.6, 0.9
_EDGES_OF_LAYERS = 0.12  # their greatest share of all pairs; a photo in a few levels is more ragged
_ENOUGH_VALUES = 256  # to tell whether most values lie on a slope
_FEW_EDGES, _MUCH_NOISE = 256, 4096  # pairs


class Tally:
    """Counts of the pairs of samples that are neighbours in a plane. An edge is a pair of different values.

    It is given whole numbers in pieces, with 0 for the background. `plane` has the places of the plane's axes.
    If the numbers are a palette's colours, packed into int64, `channel` is the type of one channel.
    """

    def __init__(self, plane: list[int], white: int | None, channel: DType | None) -> None:
        self.white, self._channel = white, channel
        self.samples = self.whites = 0
        self.changes = -1  # how often a sample differs from the one before it in memory
        self.values: set[float] = set()  # it stops growing once there are many
        self.greatest = 0.0
        self.small_classes: set[float] = set()  # the values, or a palette's greys, from 1 to 16
        self._plane, self._last = plane, np.nan
        self._pairs, self._edges = np.zeros((2, len(plane)), int)  # along each axis
        self._inside = self._between = 0  # the pairs within one foreground value, and between two
        self._least_grey = white // np.iinfo(channel).max if white and channel is not None else 1
        self._is_grey, self._faint = True, 0  # the latter counts the edges between like colours
        self._sightings = self._patches = 0  # the foreground values of each piece, and those that are not scattered
        self._steps = np.zeros(64, int)  # the edges, by the power of two of their height
        self._lowest_steps: dict[float, int] = {}  # for the first values, the power of two of their lowest edge

    def add(self, labels: Array) -> bool:
        """Count a piece. Return False if it is noise, as nearly any part of a photo or a scan is."""
        self.samples += labels.size
        self._pairs += labels.size - labels.size // np.take(labels.shape, self._plane)
        self.changes += bool(labels.flat[0] != self._last)
        self._last = labels.flat[-1]
        flat = labels.ravel()
        if not (foreground := np.count_nonzero(flat)):
            self.values.add(0)
            return True
        sides = [np.zeros((2, 0), labels.dtype)]
        for place, axis in enumerate(self._plane):
            step = math.prod(labels.shape[axis + 1 :])
            is_edge = np.empty(labels.shape, bool)
            np.not_equal(flat[:-step], flat[step:], out=is_edge.reshape(-1)[:-step])
            np.moveaxis(is_edge, axis, 0)[-1] = False
            at = np.flatnonzero(is_edge)
            before, after = flat[at], flat[at + step]
            between = int(np.count_nonzero(np.logical_and(before, after)))
            inside = int(foreground - np.count_nonzero(labels.take(-1, axis)) - np.count_nonzero(before))
            if between > _MUCH_NOISE + 2 * inside:
                return False
            self._inside, self._between = self._inside + inside, self._between + between
            sides.append(np.array([before, after]))
            self._edges[place] += sides[-1].shape[1]
        edges = np.hstack(sides)
        self._add_values(flat, edges)
        if self._channel is not None:
            self._add_colours(edges, self._channel)
        return True

    def _add_colours(self, sides: Array, channel: DType) -> None:
        before, after = sides.astype(np.int64, order="C")[..., None].view(channel).astype(int)
        self._faint += int((abs(before - after).max(-1) < _LIKE_COLOURS * np.iinfo(channel).max).sum())
        self._is_grey &= not (sides % self._least_grey).any()

    def _add_values(self, labels: Array, sides: Array) -> None:
        """Count the values of a piece. `sides` has the two values of each of its edges."""
        starts = np.flatnonzero(np.concatenate([[True], labels[1:] != labels[:-1]]))  # runs are far fewer to sort
        values, runs, places = _numbered(labels[starts], sides)
        areas = np.bincount(runs, np.append(starts[1:], len(labels)) - starts)
        outlines = np.bincount(places.ravel(), minlength=len(values))
        foreground = values != 0
        self._sightings += int(foreground.sum())
        self._patches += int((foreground & (outlines <= 3 * areas)).sum())  # a lone sample has four edges
        self.changes += len(starts) - 1
        self._add_steps(values, places)
        if len(self.values) <= MANY_VALUES:
            self.values.update(values[: MANY_VALUES + 1].tolist())
        self.greatest = max(self.greatest, float(values[-1]))
        dark = values[foreground & (values <= _SMALL_CLASS * self._least_grey)].tolist()
        self.small_classes.update(value for value in dark if value % self._least_grey == 0)
        self.whites += int(areas[-1]) if values[-1] == self.white else 0

    def _add_steps(self, values: Array, places: Array) -> None:
        """Count the heights of edges, each of which has the `places` of its two sides among `values`."""
        highest = len(self._steps) - 1
        powers = np.frexp(np.abs(np.subtract(*values.astype(float)[places])))[1].clip(0, highest)
        self._steps += np.bincount(powers, minlength=len(self._steps))
        lowest = np.full(len(values), highest, powers.dtype)
        np.minimum.at(lowest, places.ravel(), np.tile(powers, 2))
        if len(self._lowest_steps) < _ENOUGH_VALUES:
            for value, power in zip(values[:_ENOUGH_VALUES].tolist(), lowest.tolist(), strict=False):
                self._lowest_steps[value] = min(power, self._lowest_steps.get(value, highest))

    @property
    def _is_gentle(self) -> bool:
        """Whether the values lie on slopes: most edges are low, and most values have a low edge.

        The first alone is not enough, since the outline of a large label 1 on a background of 0 is low too.
        """
        lowest = np.flatnonzero(self._steps)[0]
        steps, on_slopes = self._steps[lowest:] / self.edges, np.less(list(self._lowest_steps.values()), lowest + 2)
        return bool((steps[0] > _MOSTLY or steps[:2].sum() > _NEARLY_ALL) and on_slopes.mean() > _MOSTLY)

    @property
    def edges(self) -> int:
        return int(self._edges.sum())

    @property
    def share_of_edges(self) -> float:
        return float(self.edges / max(self._pairs.sum(), 1))

    @property
    def is_shaded(self) -> bool:
        """Whether a palette's colours mostly lie beside like ones, as a photo's do. A mask's are chosen to differ."""
        shows_class_numbers = self._is_grey and self.small_classes
        return len(self.values) > 3 and self._faint > _MOSTLY * self.edges and not shows_class_numbers

    def has_patches(self) -> bool:
        """Tell whether the values form flat patches with sharp edges."""
        if (self._edges > (1 - _MOSTLY) * self._pairs).any():  # It is striped, chequered or dithered.
            return False
        if len(self.values) <= 2 or not self._between:  # structures that lie apart may be as small as they like
            return True
        if self._inside < 1.5 * self._between:
            return False
        # The parts of a tiny lesion are mostly outline, but counts and blended edges are nearly all outline.
        if len(self.values) <= FEW_VALUES and self._inside >= self.edges / (3 if self.edges <= _FEW_EDGES else 1):
            return True
        # A gradient, a depth map and a photo in a few levels have flat patches too, but most of their steps are low.
        may_be_layers = len(self.values) <= MANY_VALUES and self.share_of_edges <= _EDGES_OF_LAYERS
        return self._patches >= _MOSTLY * self._sightings and (may_be_layers or not self._is_gentle)


def _numbered(labels: Array, others: Array) -> tuple[Array, Array, Array]:
    """Return the values of some labels in order, and the places among those of the labels and of others like them."""
    if labels.itemsize > 1 and labels.max() >= _MOST_LOOKED_UP:
        values, places = np.unique(labels, return_inverse=True)
        return values, places, np.searchsorted(values, others)
    numbers = labels.astype(np.intp)
    occurs = np.bincount(numbers) > 0
    place_of = occurs.cumsum() - 1
    return np.flatnonzero(occurs).astype(labels.dtype), place_of[numbers], place_of[others.astype(np.intp)]


def with_missing(image: Raster, recipe: Recipe) -> Raster:
    """Return the image with a marker wherever samples may be missing, since those are a mask's background."""
    image = with_marker(image, recipe)
    may_hold_nan = image.samples.dtype.kind == "f" and recipe.nodata != "none"
    return replace(image, nodata=math.nan) if may_hold_nan and image.nodata is None else image


def is_mask(image: Raster, is_named: bool, resources: Resources) -> bool:
    """Judge an image by its samples, and read no more of them once the answer is clear. Its name may vouch for it."""
    plane = [at for at, axis in enumerate(image.axes) if image.size.get(axis, 1) > 1][-2:]
    if _starts_with_noise(image, plane, resources):
        return False
    tally = Tally(plane, _white(image), image.samples.dtype if image.picture.from_palette else None)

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
    if image.picture.from_palette and tally.values == {0}:
        return True  # An empty mask must keep its palette, as the others of its set do.
    if not tally.edges:  # each slice is constant, and a ramp or stripes would change with each
        is_one_volume = tally.samples == math.prod(image.size.values())
        return is_one_volume and 0 < tally.changes <= min(MANY_VALUES, image.size.get("Z", 0) // 3)
    # White often marks the pixels to ignore, and nobody draws in several greys that are nearly black.
    is_page = tally.whites > tally.samples / 2 and len(tally.small_classes) < 2
    if image.picture.from_palette:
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
    are_pages = image.guess and image.metadata.dpi  # A document's pages were read as slices, as to pick one.
    if not (image.colour or has_colours or are_pages) or dtype not in (np.bool_, np.uint8, np.uint16):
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
    is_scaled, marker = image.measurement.rescale != (1, 0), marker_of(image)
    real = samples * np.float64(image.measurement.rescale[0]) + image.measurement.rescale[1] if is_scaled else samples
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
