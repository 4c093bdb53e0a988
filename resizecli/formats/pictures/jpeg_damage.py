"""Telling corrupt JPEG data from harmless stray bytes, by what they do to the pixels.

JPEG has no checksum. But a decoder that has lost step reaches the next marker too soon or too late. So a sound
picture stays the same when bytes are added before each marker, and changes when the bytes there are spoilt.
"""

from collections.abc import Callable, Iterable
from itertools import chain, zip_longest

import numpy as np

from resizecli.arrays import Array
from resizecli.formats.binary import damaged, truncated
from resizecli.formats.pictures import jpeg_segments
from resizecli.formats.pictures.jpeg_segments import Frame

_MOST_STRAY_BYTES = 32  # that cameras may leave before a marker, besides padding
_EXTRA = b"\x55" * 16
# Other values for each byte, none of them the FF that starts a marker.
_SPOILT = bytes((value + 0x55) % 0xFF for value in range(256))


def check(data: bytes, pixels: Array, decode: Callable[[bytes], Array]) -> bool:
    """Refuse a corrupt stream, of which a lenient `decode` made `pixels`. Returns whether it has stray bytes."""
    frame, scans = jpeg_segments.frame_of(data), jpeg_segments.scans(data)

    def changes(pieces: Iterable[slice], edit: Callable[[bytes], bytes]) -> Array:
        return np.asarray(np.atleast_3d(decode(_edited(data, pieces, edit)) != pixels).any(axis=2))

    def unused(scan: list[slice], shorten: Callable[[bytes], bytes]) -> list[bytes]:
        """The pieces in which the bytes that `shorten` takes off have no effect."""
        changed = changes(scan, lambda piece: _spoilt_after(shorten(piece), piece))
        if len(scans) == 1 and len(scan) > 1 and frame.restart_interval:
            in_use = _by_interval(changed, frame).tolist()
        else:
            in_use = [changed.any()] * len(scan)
        return [data[piece] for piece, used in zip_longest(scan, in_use[: len(scan)]) if not used]

    # An arithmetic encoder leaves out its last zeros, so there more bytes do make a change.
    if not frame.is_arithmetic and changes(chain(*scans), lambda piece: piece + _EXTRA).any():
        raise truncated()
    if any(_without_strays(piece) for scan in scans for piece in unused(scan, _without_strays)):
        raise damaged("its JPEG data is corrupt")
    return any(unused(scan, lambda piece: piece[:-1]) for scan in scans)


def _edited(data: bytes, pieces: Iterable[slice], edit: Callable[[bytes], bytes]) -> bytes:
    parts, done = [], 0
    for piece in pieces:
        parts += [data[done : piece.start], edit(data[piece])]
        done = piece.stop
    return b"".join([*parts, data[done:]])


def _without_strays(piece: bytes) -> bytes:
    """Without the run of one value at its end, which may be padding, and as many bytes before that as may be stray."""
    return piece.rstrip(piece[-1:])[:-_MOST_STRAY_BYTES]


def _spoilt_after(start: bytes, piece: bytes) -> bytes:
    start = start.rstrip(b"\xff")  # or the next byte would make a marker of it
    return start + piece[len(start) :].translate(_SPOILT)


def _by_interval(changed: Array, frame: Frame) -> Array:
    """Whether any pixel changed, for each run of blocks between restart markers."""
    for axis, step in enumerate(frame.unit):
        if step > 8:  # subsampled colour spreads a pixel into the next unit, so the units' edges do not count
            edges = [at for at in range(changed.shape[axis] - 1) if at % step in (0, step - 1)]
            np.moveaxis(changed, axis, 0)[edges] = False
        changed = np.logical_or.reduceat(changed, range(0, changed.shape[axis], step), axis)
    return np.logical_or.reduceat(changed.ravel(), range(0, changed.size, frame.restart_interval))
