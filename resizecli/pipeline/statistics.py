"""Facts about a whole image, gathered region by region before any of the result is made."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from resizecli.arrays import Array


class Statistics:
    """Each fact costs a pass over the samples, and only when it is asked for."""

    def __init__(self, regions: Callable[[], Iterator[Array]]) -> None:
        self._regions = regions

    @cached_property
    def range(self) -> Array:
        """The least and the greatest value, passing over NaN."""
        return _range_of(np.array([_range_of(samples) for samples in self._regions()]))

    @cached_property
    def finite_range(self) -> Array:
        """The least and the greatest finite value, or zeros if there is none."""
        finite = (
            samples[np.isfinite(samples)] if samples.dtype.kind == "f" else samples for samples in self._regions()
        )
        ends = [_range_of(samples) for samples in finite if samples.size]
        return _range_of(np.array(ends) if ends else np.zeros(1))

    @cached_property
    def ranges_with_alpha(self) -> tuple[Array, Array]:
        """The range of the colours and the range of alpha, which is the last channel."""
        ends = np.array([(_range_of(pixels[..., :-1]), _range_of(pixels[..., -1])) for pixels in self._regions()])
        return _range_of(ends[:, 0]), _range_of(ends[:, 1])

    @cached_property
    def is_opaque(self) -> bool:
        return all(map(_is_opaque, self._regions()))

    @cached_property
    def labels(self) -> Array:
        """The values that occur."""
        return np.unique(np.concatenate([distinct(samples) for samples in self._regions()]))


def distinct(labels: Array) -> Array:
    flat = labels.ravel(order="K")
    changes = flat[1:][flat[1:] != flat[:-1]]  # far fewer to sort
    return np.unique(np.concatenate([flat[:1], changes]))


def _range_of(samples: Array) -> Array:
    return np.array([np.fmin.reduce(samples, None), np.fmax.reduce(samples, None)])


def _is_opaque(pixels: Array) -> bool:
    if pixels.dtype.kind != "u" or pixels[..., ::16, ::16, -1].min() < np.iinfo(pixels.dtype).max:
        return False
    if pixels.flags.c_contiguous and pixels.shape[-1] in (2, 4) and pixels.itemsize <= 2:
        # Taking whole pixels at a time is a vector loop.
        packed = pixels.view(f"u{pixels.shape[-1] * pixels.itemsize}").reshape(-1)
        pixels = np.bitwise_and.reduce(packed, keepdims=True).view(pixels.dtype)
    return bool(pixels[..., -1].min() == np.iinfo(pixels.dtype).max)
