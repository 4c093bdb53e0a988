"""A filter is a function of distance, and a radius. Distances come as a row of taps for each output.

A spline through samples (Unser, Aldroubi and Eden, 1991) is a sum of basis functions, whose coefficients a prefilter
makes from the samples. The prefilter's response dies away quickly, so it is cut off and folded into the basis. That
makes an ordinary filter.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from itertools import accumulate, repeat
from operator import mul
from typing import NamedTuple

import numpy as np

from resizecli.arrays import Array
from resizecli.backends import polynomials

SPLINE_ORDERS = {"bspline2": 2, "bspline": 3, "bspline4": 4, "bspline5": 5}
SPLINE_POLES = {
    2: (math.sqrt(8) - 3,),
    3: (math.sqrt(3) - 2,),
    4: (-0.361341225900220177, -0.0137254292973391214),
    5: (-0.430575347099973792, -0.0430962882032646538),
}
# Beyond so many samples to each side, the prefilter's weights add up to less than 3e-10.
_RADII = {2: 13, 3: 17, 4: 23, 5: 28}
_SINGLE_RADII = {2: 9, 3: 12, 4: 17, 5: 21}  # and beyond these, to about the precision of a float32
_VOTING_RADIUS = 4  # a vote costs the product of its windows, and further weights are too small to change many


class Filter(NamedTuple):
    weigh: Callable[[Array], Array]
    radius: float
    polynomial: str | None = None  # its name, if its table can be built by a compiled loop

    def stretched(self, factor: float) -> "Filter":
        return Filter(lambda distance: self.weigh(distance / factor), self.radius * factor)


def _each(function: Callable[[float], float], x: Array) -> Array:
    """NumPy's own sin and exp pick their code by CPU, and differ in the last bit."""
    return np.fromiter(map(function, x.ravel().tolist()), float, x.size).reshape(x.shape)


def _polynomial(name: str, radius: float) -> Filter:
    return Filter(polynomials.BY_NAME[name], radius, name)


MATLAB_CUBIC, LINEAR = _polynomial("matlab", 2), _polynomial("linear", 1)
BOX = Filter(lambda distance: ((distance >= -0.5) & (distance < 0.5)).astype(float), 0.5)


def cubic(sharpness: float) -> Filter:
    """Keys' cubic convolution; `sharpness` is its parameter a."""
    name = {-0.5: "keys50", -0.75: "keys75"}.get(sharpness)
    return Filter(partial(polynomials.keys, sharpness), 2, name)


def _mitchell(distance: Array) -> Array:
    a = np.abs(distance)
    outer = np.where(a < 2, ((-7 * a + 36) * a - 60) * a + 32, 0.0)
    return np.where(a < 1, (21 * a - 36) * a * a + 16, outer) / 18


MITCHELL = Filter(_mitchell, 2)  # Mitchell and Netravali's cubic, with B = C = 1/3


def lanczos(lobes: int) -> Filter:
    def weigh(distance: Array) -> Array:
        tiny, angle = 2.0**-52, math.pi * distance  # MATLAB's way round 0 / 0
        sines = _each(math.sin, angle) * _each(math.sin, angle / lobes)
        value = (sines + tiny) / (math.pi**2 * (distance * distance) / lobes + tiny)
        return np.where(np.abs(distance) < lobes, value, 0.0)

    return Filter(weigh, lobes)


def _hamming(distance: Array) -> Array:
    angle = np.where(distance == 0, 1.0, math.pi * np.abs(distance))
    # Pillow's two constants are float32.
    window = float(np.float32(0.54)) + float(np.float32(0.46)) * _each(math.cos, angle)
    value = np.where(np.abs(distance) < 1, _each(math.sin, angle) / angle * window, 0.0)
    return np.where(distance == 0, 1.0, value)


HAMMING = Filter(_hamming, 1)


def overlap(extent: float) -> Filter:
    """Return the filter that gives how much of an input lies under an output that is `extent` wide."""
    radius = (extent + 1) / 2
    return Filter(lambda distance: np.clip(radius - np.abs(distance), 0, min(extent, 1)), radius)


def gaussian(sigma: float, radius: float | None = None) -> Filter:
    radius = 3 * sigma + 1 if radius is None else radius

    def weigh(distance: Array) -> Array:
        # Relative to the nearest tap, so that a tiny sigma cannot underflow the whole row.
        square = distance * distance
        exponent = (square.min(axis=1, keepdims=True) - square) / max(2 * sigma * sigma, 1e-100)
        return np.where(np.abs(distance) <= radius, _each(math.exp, exponent), 0.0)

    return Filter(weigh, radius)


def spline_basis(order: int) -> Filter:
    """Return the B-spline itself, which blurs."""
    return _polynomial(f"spline{order}", (order + 1) / 2)


@cache
def spline_prefilter(order: int) -> Array:
    """Return the weights that make a coefficient from the samples round it."""
    radius, response = _RADII[order], np.ones(1)
    for pole in SPLINE_POLES[order]:
        side = list(accumulate(repeat(pole, 2 * radius), mul, initial=(1 - pole) / (1 + pole)))
        response = convolved(response, np.array(side[:0:-1] + side))
    return response[len(response) // 2 - radius :][: 2 * radius + 1]


def convolved(first: Array, second: Array) -> Array:
    """Convolve in a fixed order. np.convolve lets the CPU choose one, which changes the last bit."""
    result = np.zeros(len(first) + len(second) - 1)
    for start, weight in enumerate(first):
        result[start : start + len(second)] += weight * second
    return result


def interpolating_spline(order: int, for_labels: bool, single_precision: bool) -> Filter:
    """Return the filter that gives the spline through the samples."""
    radius = _VOTING_RADIUS if for_labels else _SINGLE_RADII[order] if single_precision else _RADII[order]
    piece, coefficients = spline_basis(order), np.pad(spline_prefilter(order), 1)

    def weigh(distance: Array) -> Array:
        first, total = np.ceil(distance - piece.radius), np.zeros(distance.shape)
        for step in range(order + 1):
            place = (first + step).astype(np.int64) + len(coefficients) // 2
            total += coefficients.take(place, mode="clip") * piece.weigh(distance - (first + step))
        return np.where(np.abs(distance) < radius, total, 0.0)

    return Filter(weigh, radius)
