"""Choosing how to compress a PNG.

In a photograph deflate finds almost no repeats, so run-length coding is as small and several times quicker.
In drawings and text the repeats are everything. A trial on a few rows tells which this is.
"""

import imagecodecs
import numpy as np

from resizecli.imaging.samples import Array

_FILTER, _STRATEGY = imagecodecs.PNG.FILTER, imagecodecs.PNG.STRATEGY
_Setting = tuple[int, int, int]  # level, filter, strategy

_QUICK = (1, _FILTER.PAETH, _STRATEGY.RLE)
_THOROUGH = (6, _FILTER.ALL, _STRATEGY.FILTERED)
_BANDS, _BAND_ROWS = 4, 6
_TOLERANCE = 1.03
_FLAT = 1 / 6  # rows that shrink below this share have distant repeats, which a trial does not see


def encode(pixels: Array, compression: int | None, indexed: bool) -> bytes:
    """A PNG file with no metadata."""
    pixels = np.ascontiguousarray(pixels)
    if indexed or compression == 0:  # differences between indices mean nothing
        return _encode(pixels, (6 if compression is None else compression, _FILTER.NONE, _STRATEGY.DEFAULT))
    if compression is not None:
        return _encode(pixels, (compression, _FILTER.ALL, _STRATEGY.FILTERED))
    return _encode(pixels, _QUICK if _is_photographic(pixels) else _THOROUGH)


def _is_photographic(pixels: Array) -> bool:
    if len(pixels) < 2 * _BANDS * _BAND_ROWS:
        return False
    middles = (2 * np.arange(_BANDS) + 1) * len(pixels) // (2 * _BANDS)
    trial = pixels[(middles[:, np.newaxis] + np.arange(_BAND_ROWS) - _BAND_ROWS // 2).ravel()]
    quick = len(_encode(trial, _QUICK))
    return _FLAT * trial.nbytes < quick <= _TOLERANCE * len(_encode(trial, _THOROUGH))


def _encode(pixels: Array, setting: _Setting) -> bytes:
    level, filter, strategy = setting
    # The codec's own estimate of the room leaves out the filter byte of each row.
    room = (pixels.nbytes + len(pixels)) * 9 // 8 + 1024
    return bytes(imagecodecs.png_encode(pixels, level, filter=filter, strategy=strategy, out=room))
