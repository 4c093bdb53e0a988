"""Interpolating B-splines (Unser, Aldroubi and Eden, 1991).

A spline through samples is a sum of basis functions, whose coefficients a prefilter makes from the samples. The
prefilter's response dies away quickly, so it is cut off and folded into the basis. That makes an ordinary filter.
"""

import math
from functools import cache
from itertools import accumulate, repeat
from operator import mul

import numpy as np

from resizecli.arrays import Array
from resizecli.resample.filters import Filter

ORDERS = {"bspline2": 2, "bspline": 3, "bspline4": 4, "bspline5": 5}

POLES = {
    2: (math.sqrt(8) - 3,),
    3: (math.sqrt(3) - 2,),
    4: (-0.361341225900220177, -0.0137254292973391214),
    5: (-0.430575347099973792, -0.0430962882032646538),
}
# Beyond so many samples to each side, the prefilter's weights add up to less than 3e-10.
_RADII = {2: 13, 3: 17, 4: 23, 5: 28}
_SINGLE_RADII = {2: 9, 3: 12, 4: 17, 5: 21}  # and beyond these, to about the precision of a float32
_VOTING_RADIUS = 4  # a vote costs the product of its windows, and further weights are too small to change many


def basis(order: int) -> Filter:
    """Return the B-spline itself, which blurs."""
    radius = (order + 1) / 2

    def weigh(distance: Array) -> Array:
        total = np.zeros(distance.shape)
        for knot in range(order // 2 + 1):
            inward = np.maximum(radius - knot - np.abs(distance), 0)
            total += (-1) ** knot * math.comb(order + 1, knot) * math.prod(repeat(inward, order))
        return total / math.factorial(order)

    return Filter(weigh, radius)


@cache
def prefilter(order: int) -> Array:
    """Return the weights that make a coefficient from the samples round it."""
    radius, response = _RADII[order], np.ones(1)
    for pole in POLES[order]:
        side = list(accumulate(repeat(pole, 2 * radius), mul, initial=(1 - pole) / (1 + pole)))
        response = convolved(response, np.array(side[:0:-1] + side))
    return response[len(response) // 2 - radius :][: 2 * radius + 1]


def convolved(first: Array, second: Array) -> Array:
    """Convolve in a fixed order. np.convolve lets the CPU choose one, which changes the last bit."""
    result = np.zeros(len(first) + len(second) - 1)
    for start, weight in enumerate(first):
        result[start : start + len(second)] += weight * second
    return result


def interpolating(order: int, for_labels: bool, single_precision: bool) -> Filter:
    """Return the filter that gives the spline through the samples."""
    radius = _VOTING_RADIUS if for_labels else _SINGLE_RADII[order] if single_precision else _RADII[order]
    piece, coefficients = basis(order), np.pad(prefilter(order), 1)

    def weigh(distance: Array) -> Array:
        first, total = np.ceil(distance - piece.radius), np.zeros(distance.shape)
        for step in range(order + 1):
            place = (first + step).astype(np.int64) + len(coefficients) // 2
            total += coefficients.take(place, mode="clip") * piece.weigh(distance - (first + step))
        return np.where(np.abs(distance) < radius, total, 0.0)

    return Filter(weigh, radius)
