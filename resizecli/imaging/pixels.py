"""Changes of depth and channels, each pixel on its own."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike

from resizecli.imaging.image import Image
from resizecli.imaging.samples import Array

_BLOCK_PIXELS = 1 << 20  # keeps wide temporaries small beside the picture


def channel_count(image: Image) -> int:
    return image.samples.shape[-1] if image.axes.endswith("S") else 1


def map_pixels(
    image: Image, function: Callable[[Array], Array], channels: int, dtype: DTypeLike | None = None
) -> Image:
    """Lazily apply a function from (pixels, old channels) to (pixels, `channels`)."""
    axes = image.axes.removesuffix("S")
    grid = image.samples.shape[: len(axes)]
    shape = (*grid, channels) if channels > 1 else grid
    result_type = image.samples.dtype if dtype is None else np.dtype(dtype)

    def apply(array: Array) -> Array:
        old = array.reshape(math.prod(grid), -1)
        new = np.empty((len(old), channels), result_type)
        for start in range(0, len(old), _BLOCK_PIXELS):
            new[start : start + _BLOCK_PIXELS] = function(old[start : start + _BLOCK_PIXELS])
        return new.reshape(shape)

    samples = image.samples.transform(apply, shape, result_type)
    return replace(image, samples=samples, axes=axes + "S" * (channels > 1), reduced=None)


def map_colours(image: Image, function: Callable[[Array], Array], channels: int) -> Image:
    """Like `map_pixels`, passing alpha by."""
    if not image.alpha:
        return map_pixels(image, function, channels)
    return map_pixels(image, lambda old: np.hstack([function(old[:, :-1]), old[:, -1:]]), channels + 1)


def rescaled(array: Array, old_white: int, new_white: int) -> Array:
    """Values from 0 to `old_white` spread over 0 to `new_white`, rounded to the nearest."""
    dtype = np.min_scalar_type(new_white)
    if old_white == new_white:
        return array.astype(dtype, copy=False)
    levels = np.arange(1 << 8 * array.itemsize, dtype=np.int64).clip(max=old_white)
    table: Array = ((levels * new_white + old_white // 2) // old_white).astype(dtype)
    result: Array = table[array]
    return result


def eight_bit(image: Image) -> Image:
    return map_pixels(image, lambda old: rescaled(old, 65535, 255), channel_count(image), np.uint8)


def flattened(image: Image) -> Image:
    """Without alpha, as seen on white."""
    top = np.iinfo(image.samples.dtype).max if image.samples.dtype.kind == "u" else 1
    white = 0 if image.colour == "cmyk" else top

    def flatten(old: Array) -> Array:
        blended: Array = white + (old[:, :-1] - np.float64(white)) * (old[:, -1:] / top)
        return blended if old.dtype.kind == "f" else np.rint(blended)

    return replace(map_pixels(image, flatten, channel_count(image) - 1), alpha=False)


def grey_as_rgb(image: Image) -> Image:
    return replace(map_colours(image, lambda old: old.repeat(3, axis=1), 3), colour="rgb")


def rgb_as_grey(image: Image) -> Image:
    """The luma of ITU-R BT.601."""

    def luma(old: Array) -> Array:
        grey: Array = ((old * np.array([299, 587, 114])).sum(axis=1, keepdims=True) + 500) // 1000
        return grey

    return replace(map_colours(image, luma, 1), colour="grey")
