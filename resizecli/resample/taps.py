"""From positions and a filter to a table of taps."""

import math
from typing import NamedTuple

import numpy as np

from resizecli.errors import ResizeError
from resizecli.kernels.table import Array, Table
from resizecli.resample.filters import Filter
from resizecli.resample.grid import Grid

MAX_WINDOW = 1 << 24
_TAPS_AT_A_TIME = 1 << 14


class Window(NamedTuple):
    """Taps before the edge rule: positions may lie outside the input, and weights need not sum to 1."""

    positions: Array
    weights: Array


def window_length(radius: float) -> int:
    if 2 * radius > MAX_WINDOW:
        raise ResizeError(f"the filter would span over {MAX_WINDOW:,} samples; check the scale and sigma")
    return math.ceil(2 * radius) + 2


def matlab_window(grid: Grid, filter: Filter, antialias: bool) -> Window:
    """Each expression is MATLAB's, counting from 1: rearranging one changes results."""
    scale = grid.scale
    if grid.edges_meet and grid.step == 1 / scale:
        centres = np.arange(1, grid.outputs + 1) / scale + 0.5 * (1 - 1 / scale)
    else:
        centres = grid.positions() + 1
    squeeze = scale if antialias and scale < 1 else 1.0
    width = 2 * filter.radius / squeeze
    positions = np.floor(centres - width / 2)[:, None] + np.arange(window_length(width / 2))
    weights = squeeze * _weigh(filter, squeeze * (centres[:, None] - positions))
    return Window(positions.astype(np.int64) - 1, weights)


def pillow_window(centres: Array, filter: Filter, stretch: float) -> Window:
    """Pillow's expressions, which put input j at j + 0.5. torch copies them, and the others agree to rounding."""
    reach, centres = filter.radius * stretch, centres[:, None]
    positions = np.floor(centres - reach + 0.5) + np.arange(-1, window_length(reach) - 1)
    weights = _weigh(filter, -((positions - centres + 0.5) * (1 / stretch)))
    if filter.radius == 0.5:  # at the box's sharp ends, the window's own rounding decides
        weights *= (positions >= np.floor(centres - reach + 0.5)) & (positions < np.floor(centres + reach + 0.5))
    return Window(positions.astype(np.int64), weights)


def picking(positions: Array) -> Window:
    return Window(positions.astype(np.int64)[:, None], np.ones((len(positions), 1)))


def _weigh(filter: Filter, distances: Array) -> Array:
    rows = max(1, _TAPS_AT_A_TIME // distances.shape[1])  # keeps a filter's many temporaries small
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


def to_table(window: Window, length: int, padding: str, normalise: bool = True) -> Table:
    positions, weights = window
    present = presence(positions, length, padding)
    if padding == "exclude":
        weights = weights * present
    if normalise:
        sums = np.cumsum(weights, axis=1)[:, -1:]  # left to right; np.sum adds pairwise
        if not sums.all():  # the filter found no sample: take the nearest
            nearest = np.arange(positions.shape[1]) == positions.shape[1] // 2
            weights, sums = np.where(sums == 0, nearest, weights), np.where(sums == 0, 1, sums)
        weights = weights / sums
    if padding == "zero":
        weights = weights * present
    return compact(Table(padded_indices(positions, length, padding), weights))


def compact(table: Table) -> Table:
    """Drop the taps that MATLAB drops. The zero weights that remain spread NaN, as they do there."""
    used = table.weights != 0
    if (used.sum(axis=1) <= 1).all():
        only = used.argmax(axis=1)[:, None]
        return Table(np.take_along_axis(table.indices, only, 1), np.take_along_axis(table.weights, only, 1))
    kept = used.any(axis=0)
    return Table(table.indices[:, kept], table.weights[:, kept])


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


def transposed(table: Table, length: int) -> Table:
    """The adjoint: a row for each of `length` inputs, with a tap for each output that uses it."""
    table = merged(table)  # or the many taps on a replicated edge would set the width of every row
    outputs, taps = np.nonzero(table.weights)
    order = np.argsort(table.indices[outputs, taps], kind="stable")
    outputs, taps = outputs[order], taps[order]
    inputs = table.indices[outputs, taps]
    counts = np.bincount(inputs, minlength=length)
    starts = np.cumsum(counts) - counts
    slots = np.arange(len(inputs)) - starts[inputs]
    # Spare taps have no weight, and point at an output close by so that the rows stay local.
    close_by = np.append(outputs, len(table) - 1)[starts]
    indices = np.repeat(close_by[:, None], max(1, counts.max()), axis=1)
    weights = np.zeros(indices.shape)
    indices[inputs, slots], weights[inputs, slots] = outputs, table.weights[outputs, taps]
    return Table(indices, weights)


def matrix(table: Table, length: int) -> Array:
    dense = np.zeros((len(table), length))
    np.add.at(dense, (np.arange(len(table))[:, None], table.indices), table.weights)
    return dense
