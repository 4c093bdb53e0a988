"""From positions and a filter to a table of taps.

The table of a filter that is far wider than its axis is folded, so that each input has one tap.
"""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from resizecli.arrays import Array
from resizecli.backends import polynomials
from resizecli.backends.cpu import native
from resizecli.backends.stages import Table
from resizecli.messages import ResizeError
from resizecli.resample.filters import Filter
from resizecli.resample.grid import Grid

MAX_WINDOW = 1 << 24
_TAPS_AT_A_TIME = 1 << 14
_MANY_OUTPUTS = 256

# MATLAB adds up repeated taps one by one, so folding changes last bits. It starts past both of these widths. The first
# lets every kernel shrink an axis to one sample, and the second lets cubic shrink the thinnest a thousandfold.
_MOST_LENGTHS = 64
_MOST_TAPS = 4096

# The padding's weights are estimated if one output, or else the whole axis, has more taps than these.
UNFOLDED_TAPS = 1 << 18  # no more exist at a time
_MOST_WEIGHED = 1 << 22
_TAIL_POINTS = 1024
_PERIODIC = ("reflect", "mirror", "wrap")


class Window(NamedTuple):
    """Taps before the edge rule: positions may lie outside the input, and weights need not sum to 1."""

    positions: Array
    weights: Array


class Sweep(NamedTuple):
    """A filter that is placed at each of `centres`. It stands for a window that has not been worked out yet."""

    centres: Array
    filter: Filter
    stretch: float  # for MATLAB, the inverse of that
    as_matlab: bool = False  # otherwise, as `centred_window` has it


Rows = Callable[[Array], Table]  # gives the rows of a table, by their numbers


def window_length(radius: float) -> int:
    if 2 * radius > MAX_WINDOW:
        raise ResizeError(f"the filter would span over {MAX_WINDOW:,} samples; check the scale and sigma")
    return math.ceil(2 * radius) + 2


def spans(starts: Array, length: int) -> Array:
    """Return `length` positions from each start. They are stored tap by tap, along which NumPy's loops are long."""
    return np.asarray(np.arange(length, dtype=starts.dtype)[:, None] + starts).T


def centred_window(centres: Array, filter: Filter, stretch: float) -> Window:
    """Return the taps round `centres`, where input j is at j + 0.5.

    The expressions are Pillow's. torch copies them, and the other libraries agree with them to rounding.
    """
    radius = filter.radius * stretch
    positions, centres = spans(np.floor(centres - radius + 0.5) - 1, window_length(radius)), centres[:, None]
    weights = weigh(filter, -((positions - centres + 0.5) * (1 / stretch)))
    if filter.radius == 0.5:  # at the box's sharp ends, the window's own rounding decides
        weights *= (positions >= np.floor(centres - radius + 0.5)) & (positions < np.floor(centres + radius + 0.5))
    return Window(positions.astype(np.int64), weights)


def _matlab_window(centres: Array, filter: Filter, squeeze: float) -> Window:
    """Return the taps round `centres`, where input j is at j + 1. Rearranging any expression changes results."""
    radius = filter.radius / squeeze
    positions = spans(np.floor(centres - radius), window_length(radius))
    distinct, repeats = _distinct_windows(centres, positions[:, 0])
    weights = squeeze * weigh(filter, squeeze * (centres[distinct, None] - positions[distinct]))
    return Window(positions.astype(np.int64) - 1, weights[repeats])


def _distinct_windows(centres: Array, starts: Array) -> tuple[Array | slice, Array | slice]:
    """Find the outputs whose distances to their taps differ, and which of those each output repeats."""
    if len(centres) < _MANY_OUTPUTS:
        return slice(None), slice(None)
    floors = np.floor(centres)
    _, distinct, repeats = np.unique((centres - floors) + 1j * (floors - starts), True, True)
    return distinct, repeats


def picking(positions: Array) -> Window:
    return Window(positions.astype(np.int64)[:, None], np.ones((len(positions), 1)))


def sliding(weights: Array, length: int, padding: str, index: Array) -> Table:
    """Return the table that centres the same weights on each position in `index`."""
    positions = index[:, None] + np.arange(len(weights)) - len(weights) // 2
    return to_table(Window(positions, np.broadcast_to(weights, positions.shape)), length, padding)


def composed(second: Table, first: Rows, positions: Array, length: int, wraps: bool = False) -> Table:
    """Return one table that does what `second` does to the result of `first`.

    `first` keeps the `length` of the axis, and the outputs of `second` lie at `positions` on it.
    """
    width = min(length, 2 * (second.indices.shape[1] // 2 + first(np.zeros(1, int)).indices.shape[1] // 2) + 5)
    starts = np.clip(np.floor(positions), 0, length - 1).astype(np.int64)[:, None] - width // 2
    starts = starts if wraps else np.clip(starts, 0, length - width)
    weights, rows = np.zeros((len(second), width)), np.arange(len(second))[:, None]
    for indices, shares in zip(second.indices.T, second.weights.T, strict=True):
        inner = first(indices)
        np.add.at(weights, (rows, (inner.indices - starts) % length), inner.weights * shares[:, None])
    return Table((starts + np.arange(width)) % length, weights)


def weigh(filter: Filter, distances: Array) -> Array:
    rows = max(1, _TAPS_AT_A_TIME // distances.shape[1])  # keeps a filter's many temporaries small
    if len(distances) <= rows:
        return filter.weigh(distances)
    return np.concatenate([filter.weigh(distances[row : row + rows]) for row in range(0, len(distances), rows)])


def padded_indices(positions: Array, length: int, padding: str) -> Array:
    """The input that stands at each position. Under `zero` and `exclude` none does, and its weight must be 0."""
    if padding == "wrap":
        return positions % length
    if padding == "reflect":
        folded = positions % (2 * length)
        return np.minimum(folded, 2 * length - 1 - folded)  # type: ignore[no-any-return]
    if padding == "mirror" and length > 1:
        folded = positions % (2 * length - 2)
        return np.minimum(folded, 2 * length - 2 - folded)  # type: ignore[no-any-return]
    return np.clip(positions, 0, length - 1)


def presence(positions: Array, length: int, padding: str) -> Array:
    """1 where the padded input has a sample, and 0 where it has none."""
    if padding in ("zero", "exclude"):
        return ((positions >= 0) & (positions < length)).astype(float)
    return np.ones(positions.shape)


def _compiled_table(sweep: Sweep, length: int, padding: str) -> Table | None:
    """Build a table several times sooner than NumPy does, since a dataset has a new size for each file."""
    centres, filter, stretch, as_matlab = sweep
    # The loop is not worth loading for one size, and a tensor on a GPU must not need the CPU's compiler.
    if not (filter.polynomial and native.is_in_use()):
        return None
    radius, factor = (filter.radius / stretch, stretch) if as_matlab else (filter.radius * stretch, 1 / stretch)
    taps = window_length(radius)
    return polynomials.table_of(filter.polynomial, as_matlab, centres, radius, factor, taps, length, padding)


def to_table(window: Window | Sweep, length: int, padding: str, normalise: bool = True) -> Table:
    if isinstance(window, Sweep):
        if (table := _compiled_table(window, length, padding)) is not None:
            return table
        window = (_matlab_window if window.as_matlab else centred_window)(*window[:3])
    positions, weights = window
    outside = (positions < 0) | (positions >= length)
    if padding == "exclude":
        weights = weights * ~outside
    if normalise:
        sums = weights.cumsum(axis=1)[:, -1:]  # left to right; np.sum adds pairwise
        if not sums.all():  # the filter found no sample: take the nearest
            nearest = np.arange(positions.shape[1]) == positions.shape[1] // 2
            weights, sums = np.where(sums == 0, nearest, weights), np.where(sums == 0, 1, sums)
        weights = weights / sums
    if padding == "zero":
        weights = weights * ~outside
    indices = np.array(positions)
    indices[outside] = padded_indices(positions[outside], length, padding)
    return Table(indices, weights)


def overlaps(grid: Grid, index: Array) -> Window:
    """Return how much of each input lies under each output in `index`."""
    extent = abs(grid.step) or 1.0
    starts = grid.positions(index)[:, None] + 0.5 - extent / 2
    positions = np.floor(starts) + np.arange(window_length(extent / 2))
    lengths = np.minimum(positions + 1, starts + extent) - np.maximum(positions, starts)
    return Window(positions.astype(np.int64), np.maximum(lengths, 0))


def used_columns(tables: Iterable[Table]) -> Array | slice | None:
    """Return which columns hold a weight in any of `tables`, or None if no output has more than one weight."""
    used: Array = np.zeros(1, bool)
    several = False
    for table in tables:
        nonzero = table.weights != 0
        used = used | nonzero.any(axis=0)
        several = several or bool(np.count_nonzero(nonzero) > len(nonzero) or (nonzero.sum(axis=1) > 1).any())
    if not several:
        return None
    first, *_, last = columns = used.nonzero()[0].tolist()
    return slice(first, last + 1) if len(columns) == last + 1 - first else np.array(columns)


def compact(table: Table, columns: Array | slice | None) -> Table:
    """Keep only the `used_columns`, as MATLAB does. The zero weights that remain spread NaN, as they do there."""
    if columns is not None:
        return table[:, columns]
    only = (table.weights != 0).argmax(axis=1)[:, None]
    return Table(np.take_along_axis(table.indices, only, 1), np.take_along_axis(table.weights, only, 1))


def fixed_point(table: Table, fraction_bits: int) -> Table:
    """Weights rounded half away from zero. Float64 sums of these are exact, so they equal an integer library's."""
    scaled = table.weights * 2.0**fraction_bits
    return Table(table.indices, np.trunc(scaled + np.copysign(0.5, scaled)) / 2.0**fraction_bits)


def merged(table: Table) -> Table:
    """Neighbouring taps on one input, as at a replicated edge, added together."""
    weights = table.weights.copy()
    for tap in range(1, weights.shape[1]):
        same = table.indices[:, tap] == table.indices[:, tap - 1]
        weights[same, tap] += weights[same, tap - 1]
        weights[same, tap - 1] = 0
    return Table(table.indices, weights)


def is_far_wider(width: float, length: int) -> bool:
    return width > max(_MOST_LENGTHS * length, _MOST_TAPS)


def folded(exact: Rows, filter: Filter, grid: Grid, padding: str, index: Array) -> Table:
    """Return the rows `index` of the table that `exact` gives, folded. Its `filter` is in input samples."""
    width, length = 2 * filter.radius, grid.inputs
    is_affordable = width <= UNFOLDED_TAPS and width * grid.outputs <= _MOST_WEIGHED
    rows = exact
    if is_far_wider(width, length) and not is_affordable:
        rows, width = lambda part: _estimated(filter, grid.positions(part), length, padding), length + 2 * _TAIL_POINTS
    step = max(1, int(UNFOLDED_TAPS / width))
    parts = (rows(index[start : start + step]).matrix(length) for start in range(0, len(index), step))
    return Table.of_matrix(np.concatenate(list(parts)))


def blurring(filter: Filter, length: int, padding: str, index: Array) -> Table:
    """Return the table that centres a filter on each position in `index`, with no more taps than the axis needs."""

    def exact(part: Array) -> Table:
        return to_table(centred_window(part + 0.5, filter, 1), length, padding)

    if 2 * filter.radius < length:
        return exact(index)
    return folded(exact, filter, Grid.of_scale(length, length, 1.0), padding, index)


def _estimated(filter: Filter, centres: Array, length: int, padding: str) -> Table:
    """Return a table in which the padding has the weight that it tends to as the filter widens."""
    if padding in _PERIODIC:  # every position of a period counts the same
        period = {"reflect": 2 * length, "mirror": max(1, 2 * length - 2), "wrap": length}[padding]
        positions = np.tile(np.arange(period), (len(centres), 1))
        return to_table(Window(positions, np.ones(positions.shape)), length, padding)
    # One tap past each edge stands for all that lies there. Its weight is the filter's integral, by the midpoint rule.
    centres, shares = centres[:, None], (np.arange(_TAIL_POINTS) + 0.5) / _TAIL_POINTS
    before = np.maximum(filter.radius - centres - 0.5, 0)
    after = np.maximum(filter.radius + centres - (length - 0.5), 0)
    inside = np.tile(np.arange(length), (len(centres), 1))
    weights = filter.weigh(centres - np.hstack([-0.5 - before * shares, inside, length - 0.5 + after * shares]))
    first, own, last = np.split(weights, [_TAIL_POINTS, _TAIL_POINTS + length], axis=1)
    first, last = (tail.cumsum(axis=1)[:, -1:] / _TAIL_POINTS for tail in (first * before, last * after))
    positions = np.tile(np.arange(-1, length + 1), (len(centres), 1))
    return to_table(Window(positions, np.hstack([first, own, last])), length, padding)


def kernel_footprint(grid: Grid, index: Array, length: int, padding: str) -> Table:
    """Return the inputs under a custom kernel's `length` taps. Weights are 1, or 0 where the padding has no sample."""
    stride = round(grid.step)
    positions = index[:, None] * stride + np.arange(length) - (length - stride) // 2
    return Table(padded_indices(positions, grid.inputs, padding), presence(positions, grid.inputs, padding))


def kernel_shift(kernel: Array, axis: int, grid: Grid) -> float:
    """Return how far a custom kernel's centre of mass lies from each output's place along `axis`, in inputs."""
    total, length = kernel.sum(), kernel.shape[axis]
    profile = np.moveaxis(kernel, axis, 0).reshape(length, -1).sum(axis=1)
    centre = (profile * np.arange(length)).sum() / total if abs(total) > 1e-9 else (length - 1) / 2
    return float(centre - (length - round(grid.step)) // 2 - grid.offset)
