"""Markers of samples that hold no data."""

import math
from typing import NamedTuple

import numpy as np

from resizecli.arrays import Array, DType

# Huge markers, such as the least float32, are printed to six digits and often pass through float32 on their way.
_HUGE = 1e19
_SIX_DIGITS = 1e-5


def held(value: float, dtype: DType) -> float | None:
    """Return the value of `dtype` that a marker stands for, or None if the type has none. Integers are exact."""
    if dtype.kind == "b":
        return None
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        if not (float(value).is_integer() and limits.min <= value <= float(limits.max)):
            return None
        return min(int(value), limits.max)  # a float rounds the greatest 64-bit integer up
    if not math.isfinite(value):
        return value
    greatest = float(np.finfo(dtype).max)
    if math.isclose(abs(value), greatest, rel_tol=_SIX_DIGITS):
        return math.copysign(greatest, value)
    return float(np.finfo(dtype).dtype.type(value)) if abs(value) < greatest else None


def nearest_held(value: float, dtype: DType) -> float:
    """Return the marker of `dtype` that is nearest to `value`. For NaN, that is an integer type's least value."""
    if (same := held(value, dtype)) is not None:
        return same
    if dtype.kind not in "iu":
        return math.copysign(float(np.finfo(dtype).max), value)
    limits = np.iinfo(dtype)
    return limits.min if math.isnan(value) else round(min(max(value, limits.min), limits.max))


class Marker(NamedTuple):
    """A value that means no data. It is one that the samples' type holds."""

    value: float
    spares_alpha: bool = False  # the last channel is alpha, which is always real

    @property
    def is_huge(self) -> bool:
        """Whether floats that agree with it to six digits are the marker too."""
        return _HUGE < abs(self.value) < math.inf

    def is_in(self, samples: Array) -> bool:
        """Tell whether any sample is missing."""
        if samples.dtype.kind == "f" and math.isnan(self.value) and not self.spares_alpha:
            return bool(np.isnan(samples.min()))  # this makes no array, and so is several times quicker
        return bool(self.found_in(samples).any())

    def found_in(self, samples: Array) -> Array:
        """Return which samples are missing: those that are the marker, and NaN."""
        found = self._equal_in(samples)
        if samples.dtype.kind == "f" and not math.isnan(self.value):
            found |= Marker(math.nan, self.spares_alpha)._equal_in(samples)
        return found

    def _equal_in(self, samples: Array) -> Array:
        if math.isnan(self.value):
            found = np.isnan(samples)
        elif samples.dtype.kind == "f" and self.is_huge:
            greatest = float(np.finfo(samples.dtype).max)
            ends = (min(abs(self.value) * factor, greatest) for factor in (1 - _SIX_DIGITS, 1 + _SIX_DIGITS))
            low, high = sorted(math.copysign(end, self.value) for end in ends)
            found = (samples >= low) & (samples <= high)
        else:
            found = samples == self.value
        if hasattr(samples, "mask"):  # a masked array, of an image that has a validity mask
            found = np.asarray(found) | samples.mask
        if self.spares_alpha:
            found[..., -1] = False
        return np.asarray(found)

    def keep_clear(self, samples: Array) -> None:
        """Move the samples that equal the marker one step towards zero, or up from zero, in place."""
        if math.isnan(self.value) or not (found := self._equal_in(samples)).any():
            return
        if samples.dtype.kind in "iu":
            samples[found] = self.value - 1 if self.value > 0 else self.value + 1
        elif self.value == 0:
            samples[found] = np.finfo(samples.dtype).smallest_normal  # many programs take smaller ones for zero
        elif self.is_huge:
            samples[found] = self.value * (1 - 2 * _SIX_DIGITS)
        else:
            samples[found] = np.nextafter(samples.real.dtype.type(self.value), 0)
