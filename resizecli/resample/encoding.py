"""Filtering a picture's light rather than its stored values: premultiplied by alpha, or linear."""

from functools import cache
from typing import NamedTuple

import numpy as np

from resizecli.arrays import FLOAT32, FLOAT64, Array, DType
from resizecli.backends.stages import CURVE_SEGMENTS, Recode


class PixelEncoding(NamedTuple):
    """How to decode pixels for filtering. Channels are last, and integers become floats from 0 to 1."""

    channels: int
    alpha: bool
    linear: bool

    def stages(self, src: DType, dst: DType) -> tuple[Recode, Recode]:
        """Return the stage that decodes `src` before filtering, and the one that encodes `dst` after it."""
        between = FLOAT32 if src.itemsize <= 2 or src == FLOAT32 else FLOAT64
        decode, encode = (_srgb_to_linear(np.iinfo(src).max), _linear_to_srgb()) if self.linear else (None, None)
        return (
            Recode("decode", between, self.channels, self.alpha, decode),
            Recode("encode", dst, self.channels, self.alpha, encode),
        )


# IEC 61966-2-1. Python's powers are the same on every CPU, and NumPy's are not.
@cache
def _srgb_to_linear(white: int) -> Array:
    values = (stored / white for stored in range(white + 1))
    return np.array([v / 12.92 if v <= 0.04045 else ((v + 0.055) / 1.055) ** 2.4 for v in values], np.float32)


@cache
def _linear_to_srgb() -> Array:
    values = ((knot / CURVE_SEGMENTS) ** 2 for knot in range(CURVE_SEGMENTS + 2))
    return np.array([v * 12.92 if v <= 0.0031308 else 1.055 * v ** (1 / 2.4) - 0.055 for v in values], np.float32)
