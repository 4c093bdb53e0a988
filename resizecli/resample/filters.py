"""A filter is a function of distance, and a radius. Distances come as a row of taps for each output."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from resizecli.arrays import Array
from resizecli.backends import matlab_cubic


class Filter(NamedTuple):
    weigh: Callable[[Array], Array]
    radius: float

    def stretched(self, factor: float) -> "Filter":
        return Filter(lambda distance: self.weigh(distance / factor), self.radius * factor)


def _each(function: Callable[[float], float], x: Array) -> Array:
    """NumPy's own sin and exp pick their code by CPU, and differ in the last bit."""
    return np.fromiter(map(function, x.ravel().tolist()), float, x.size).reshape(x.shape)


MATLAB_CUBIC = Filter(matlab_cubic.cubic, 2)
LINEAR = Filter(lambda distance: np.maximum(1 - np.abs(distance), 0), 1)
BOX = Filter(lambda distance: ((distance >= -0.5) & (distance < 0.5)).astype(float), 0.5)


def cubic(sharpness: float) -> Filter:
    """Keys' cubic convolution; `sharpness` is its parameter a."""

    def weigh(distance: Array) -> Array:
        a = np.abs(distance)
        outer = np.where(a < 2, (((a - 5) * a + 8) * a - 4) * sharpness, 0.0)
        return np.where(a < 1, ((sharpness + 2) * a - (sharpness + 3)) * a * a + 1, outer)

    return Filter(weigh, 2)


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
