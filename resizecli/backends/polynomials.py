"""The filters that are polynomials of the distance. NumPy runs these lines, and `cpu/loops/tables.py` compiles them."""

import math
from collections.abc import Callable
from functools import partial
from itertools import repeat

import numpy as np

from resizecli.arrays import Array
from resizecli.backends import matlab_cubic
from resizecli.backends.cpu import native
from resizecli.backends.cpu.records import address_of
from resizecli.backends.stages import Table

PADDINGS = ("reflect", "mirror", "replicate", "wrap", "zero", "exclude")
LANES = 32  # A weight may take a long chain of steps, so many must be under way to keep the CPU busy.


def linear(distance: Array) -> Array:
    weights: Array = np.maximum(1 - np.abs(distance), 0)
    return weights


def keys(sharpness: float, distance: Array) -> Array:
    """Keys' cubic convolution; `sharpness` is its parameter a."""
    a = np.abs(distance)
    outer = np.where(a < 2, (((a - 5) * a + 8) * a - 4) * sharpness, 0.0)
    return np.where(a < 1, ((sharpness + 2) * a - (sharpness + 3)) * a * a + 1, outer)


def spline_basis(order: int, distance: Array) -> Array:
    total: Array = 0.0  # type: ignore[assignment]
    for knot in range(order // 2 + 1):
        inward = np.maximum((order + 1) / 2 - knot - np.abs(distance), 0)
        total = total + (-1) ** knot * math.comb(order + 1, knot) * math.prod(repeat(inward, order))
    return total / math.factorial(order)


BY_NAME: dict[str, Callable[[Array], Array]] = {
    "linear": linear,
    "matlab": matlab_cubic.cubic,
    "keys50": partial(keys, -0.5),
    "keys75": partial(keys, -0.75),
    **{f"spline{order}": partial(spline_basis, order) for order in range(2, 6)},
}


def table_of(
    name: str, as_matlab: bool, centres: Array, radius: float, factor: float, taps: int, inputs: int, padding: str
) -> Table | None:
    """Build a table in one compiled loop, or return None if some output finds no sample. `factor` scales distances."""
    outputs = len(centres)
    memory = np.empty(2 + 2 * outputs * (1 + taps) + LANES)
    memory[0], memory[1], memory[2 : 2 + outputs] = radius, factor, centres
    build = native.function(5, "tables.build", name, int(as_matlab))
    build(address_of(memory), inputs, outputs, taps, PADDINGS.index(padding))
    if np.count_nonzero(memory[2 + outputs : 2 + 2 * outputs]) < outputs:
        return None
    start, strides = 16 + 16 * outputs, (8, 8 * outputs)
    indices = np.ndarray((outputs, taps), np.int64, memory, start, strides)
    return Table(indices, np.ndarray((outputs, taps), np.float64, memory, start + indices.nbytes, strides))
