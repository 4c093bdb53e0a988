"""SciPy's ndimage.zoom, checked against 1.17."""

from collections.abc import Sequence

import numpy as np

from resizecli.arrays import Array
from resizecli.backends.stages import Table
from resizecli.resample import filters, taps
from resizecli.resample.convention import Convention, Offer
from resizecli.resample.grid import Grid

ORDERS = {"nearest": 0, "linear": 1, **filters.SPLINE_ORDERS}
ENDS_OVERLAP = "ends-overlap"  # the padding of its mode "wrap", in which the last sample lies on the first

_SPARE_SAMPLES = 12  # it pads by so many before the prefilter, and beyond them applies these rules
_RULES_BEYOND = {"replicate": "reflect", "zero": "mirror"}
_SHORT_AXIS = 20  # from this length on, the error of its reflecting prefilter is below 1e-13


class SciPy(Convention):
    offers: tuple[Offer, ...] = (Offer(("bspline", "linear", "nearest")),)
    precedence = 60
    rounded_length = staticmethod(round)
    padding = "mirror"
    takes_only_sizes = True
    kernel, label_kernel, cubic_kernel = "bspline", "nearest", "bspline"
    aligns_corners = True

    def respaced(self, inputs: int, old: float, new: float) -> Grid:
        return self.grid(inputs, max(1, round(old / new * inputs)), old / new, from_size=True)

    def order(self, grids: Sequence[Grid]) -> list[int]:
        # It has no passes of its own, and shrinking first leaves the least to do.
        return sorted(range(len(grids)), key=lambda place: grids[place].scale)

    def copies(self, grid: Grid, grids: Sequence[Grid]) -> bool:
        if self.method.kernel not in filters.SPLINE_ORDERS:
            return grid.is_shift
        is_exact = not self._has_inexact_prefilter(grid) or all(other.is_identity for other in grids)
        return grid.is_shift and self.method.prefilter and is_exact

    def _has_inexact_prefilter(self, grid: Grid) -> bool:
        return self.method.prefilter and self.method.padding == "reflect" and 1 < grid.inputs < _SHORT_AXIS

    def table(self, grid: Grid, grids: Sequence[Grid], index: Array) -> Table:
        order = ORDERS.get(str(self.method.kernel))
        if order is None or (self.method.antialias and self.stretch(grid) > 1):
            return super().table(grid, grids, index)
        positions, padding, length = grid.positions(index), self.method.padding, grid.inputs
        if padding == ENDS_OVERLAP:
            turns = (positions < 0).astype(int) - (positions > length - 1)
            positions, padding = positions + turns * (length - 1), "mirror"
        if order == 0:
            return Table.picking(np.clip(np.floor(positions + 0.5), 0, length - 1))
        if order > 1 and self._has_inexact_prefilter(grid):
            basis = taps.centred_window(positions + 0.5, filters.spline_basis(order), 1)
            of_coefficients = taps.to_table(basis, length, padding)
            return taps.composed(of_coefficients, _reflecting_prefilter(length, order), positions, length)
        if order > 1 and self.method.prefilter and (rule := _RULES_BEYOND.get(padding)):
            window = taps.centred_window(positions + 0.5, self.filter(), 1)
            padded = taps.padded_indices(window.positions + _SPARE_SAMPLES, length + 2 * _SPARE_SAMPLES, rule)
            return taps.to_table(window._replace(positions=padded - _SPARE_SAMPLES), length, padding)
        return taps.to_table(taps.Sweep(positions + 0.5, self.filter(), 1), length, padding)


def _reflecting_prefilter(length: int, order: int) -> taps.Rows:
    """Return the rows of its recursive prefilter, whose first sum takes its own running total for a sample."""
    rows = np.eye(length)
    for pole in filters.SPLINE_POLES[order]:
        rows *= (1 - pole) * (1 - 1 / pole)
        powers = np.cumprod([1.0] + [pole] * length)
        total = rows[0] + powers[length] * rows[-1]
        for at in range(1, length):
            total = total + powers[at] * (rows[at] + powers[length] * (rows[-1 - at] if at < length - 1 else total))
        rows[0] += total * pole / (1 - powers[length] * powers[length])
        for at in range(1, length):
            rows[at] += pole * rows[at - 1]
        rows[-1] *= pole / (pole - 1)
        for at in reversed(range(length - 1)):
            rows[at] = pole * (rows[at + 1] - rows[at])
    return lambda index: Table.of_matrix(rows[index])


CONVENTION = SciPy
