"""Counting how an image's values lie beside each other, to tell the flat patches of labels from anything else."""

import numpy as np

from resizecli.arrays import Array, DType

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
        if not labels.any():
            self.values.add(0)
            return True
        sides = [np.zeros((2, 0), labels.dtype)]
        for place, axis in enumerate(self._plane):
            before, after = (labels[(*[slice(None)] * axis, part)] for part in (slice(-1), slice(1, None)))
            is_edge, is_foreground = before != after, before != 0
            between = int(np.count_nonzero(is_edge & is_foreground & (after != 0)))
            inside = int(np.count_nonzero(is_foreground > is_edge))
            if between > _MUCH_NOISE + 2 * inside:
                return False
            self._inside, self._between = self._inside + inside, self._between + between
            sides.append(np.array([before[is_edge], after[is_edge]]))
            self._edges[place] += sides[-1].shape[1]
        edges = np.hstack(sides)
        self._add_values(labels.ravel(), edges)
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
        values, runs = np.unique(labels[starts], return_inverse=True)
        areas = np.bincount(runs, np.diff(starts, append=len(labels)))
        places = np.searchsorted(values, sides)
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
        if (self._edges > (1 - _MOSTLY) * self._pairs).any():  # as in stripes, a chequerboard or dithering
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
