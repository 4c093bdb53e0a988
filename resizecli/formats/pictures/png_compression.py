"""Choosing how to compress a PNG.

In a photograph deflate finds almost no repeats, so run-length coding is as small and several times quicker.
In drawings and text the repeats are everything. A trial on a few rows tells which this is.
"""

import imagecodecs
import numpy as np

from resizecli.arrays import Array

_FILTER, _STRATEGY = imagecodecs.PNG.FILTER, imagecodecs.PNG.STRATEGY
_Setting = tuple[int, int, int]  # level, filter, strategy

_SHORTCUTS = (  # quickest first
    (1, _FILTER.PAETH, _STRATEGY.RLE),
    (3, _FILTER.PAETH, _STRATEGY.FILTERED),
    (3, _FILTER.ALL, _STRATEGY.FILTERED),
)
# Pillow's default. libpng would often pick the average filter for smoothed text, and hide its repeats.
_THOROUGH = (6, _FILTER.ALL & ~_FILTER.AVG, _STRATEGY.FILTERED)
# Some builds of libpng use zlib-ng, which searches as well as zlib only from this level up. At level 6 it leaves
# flat pictures up to half as large again. Photos gain little from the longer search.
_FLAT_LEVEL = 7
_BAND_ROWS, _BAND_SPACING, _FEWEST_BANDS = 6, 150, 4
_SMALL = 1 << 17  # bytes. Deflate sees much of such a picture at once, and so repeats that a trial misses.
_TOLERANCE = 1.03
# Rows that shrink to this share, or that a shortcut leaves this much larger, are from a drawing. It has
# distant repeats too, which a trial does not see.
_FLAT, _REPETITIVE = 1 / 6, 1.15


def encode(pixels: Array, compression: int | None, indexed: bool) -> memoryview:
    """A PNG file with no metadata."""
    pixels = np.ascontiguousarray(pixels)
    if indexed or compression == 0:  # differences between indices mean nothing
        level = _FLAT_LEVEL if compression is None else compression
        return _encode(pixels, (level, _FILTER.NONE, _STRATEGY.DEFAULT))
    if compression is not None:
        return _encode(pixels, (compression, *_THOROUGH[1:]))
    return _encode(pixels, _quickest_setting(pixels))


def _quickest_setting(pixels: Array) -> _Setting:
    """The quickest that is about as small as the thorough one."""
    height = len(pixels)
    bands = max(_FEWEST_BANDS, height // _BAND_SPACING)
    if height < 2 * bands * _BAND_ROWS or pixels.nbytes < _SMALL:
        return _THOROUGH
    middles = (2 * np.arange(bands) + 1) * height // (2 * bands)
    trial = pixels[(middles[:, np.newaxis] + np.arange(_BAND_ROWS) - _BAND_ROWS // 2).ravel()]
    thorough = len(_encode(trial, _THOROUGH))
    if thorough < _FLAT * trial.nbytes:
        return _FLAT_LEVEL, *_THOROUGH[1:]
    for setting in _SHORTCUTS:
        size = len(_encode(trial, setting))
        if size > _REPETITIVE * thorough:
            break
        if size <= _TOLERANCE * thorough:
            return setting
    return _THOROUGH


def _encode(pixels: Array, setting: _Setting) -> memoryview:
    level, filter, strategy = setting
    # The codec's own estimate of the room leaves out the filter byte of each row.
    # Given a buffer, it returns the part that it used and makes no copy.
    room = np.empty((pixels.nbytes + len(pixels)) * 9 // 8 + 1024, np.uint8).data
    encoded = imagecodecs.png_encode(pixels, level, filter=filter, strategy=strategy, out=room)  # type: ignore[arg-type]
    return memoryview(encoded)
