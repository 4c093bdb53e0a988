"""Telling corrupt JPEG data from harmless stray bytes, by what they do to the pixels.

JPEG has no checksum. But a decoder that has lost step reaches the next marker too soon or too late. So a sound
picture stays the same when bytes are added before each marker, and changes when the bytes there are spoilt.
"""

from collections.abc import Callable, Iterable

import numpy as np

from resizecli.formats import jpeg_segments
from resizecli.formats.binary import damaged, truncated
from resizecli.formats.jpeg_segments import Frame
from resizecli.imaging.samples import Array

_MOST_STRAY_BYTES = 32  # that cameras may leave before a marker, besides padding
_EXTRA = b"\x55" * 16
# Other values for each byte, none of them the FF that starts a marker.
_SPOILT = bytes((value + 0x55) % 0xFF for value in range(256))


def checked(data: bytes, decode: Callable[[bytes], Array]) -> Array:
    """What `decode`, which overlooks corrupt data, makes of a stream that proves to be sound."""
    frame, scans = jpeg_segments.frame_of(data), jpeg_segments.scans(data)
    pixels = decode(data)
    if frame.is_arithmetic:  # its encoder leaves out the last zeros, so its data has no exact end
        return pixels

    def changes(pieces: Iterable[slice], edit: Callable[[bytes], bytes]) -> Array:
        return np.asarray(np.atleast_3d(decode(_edited(data, pieces, edit)) != pixels).any(axis=2))

    if changes((piece for scan in scans for piece in scan), lambda piece: piece + _EXTRA).any():
        raise truncated()
    for scan in scans:
        changed = changes(scan, _with_spoilt_end)
        if len(scans) == 1 and len(scan) > 1 and frame.restart_interval:
            in_use = _by_interval(changed, frame)
        else:
            in_use = np.full(len(scan), changed.any())
        for piece, used in zip(scan, in_use, strict=False):
            if not used and len(_unpadded(data[piece])) > _MOST_STRAY_BYTES:
                raise damaged("its JPEG data is corrupt")
    return pixels


def _edited(data: bytes, pieces: Iterable[slice], edit: Callable[[bytes], bytes]) -> bytes:
    parts, done = [], 0
    for piece in pieces:
        parts += [data[done : piece.start], edit(data[piece])]
        done = piece.stop
    return b"".join([*parts, data[done:]])


def _unpadded(piece: bytes) -> bytes:
    """Without the run of one value at its end."""
    return piece.rstrip(piece[-1:])


def _with_spoilt_end(piece: bytes) -> bytes:
    kept = _unpadded(piece)[:-_MOST_STRAY_BYTES].rstrip(b"\xff")
    return kept + piece[len(kept) :].translate(_SPOILT)


def _by_interval(changed: Array, frame: Frame) -> Array:
    """Whether any pixel changed, for each run of blocks between restart markers."""
    for axis, step in enumerate(frame.unit):
        changed = np.logical_or.reduceat(changed, range(0, changed.shape[axis], step), axis)
    return np.logical_or.reduceat(changed.ravel(), range(0, changed.size, frame.restart_interval))
