"""Telling corrupt JPEG data from harmless stray bytes."""

from collections.abc import Callable, Iterable
from itertools import zip_longest

import numpy as np

from resizecli.arrays import Array
from resizecli.errors import ResizeError
from resizecli.formats.binary import damaged
from resizecli.formats.pictures import jpeg_segments
from resizecli.formats.pictures.jpeg_segments import Frame

_MOST_STRAY_BYTES = 32  # that are always harmless before a marker, besides padding
# Other values for each byte, none of them the FF that starts a marker.
_SPOILT = bytes((value + 0x55) % 0xFF for value in range(256))


def corrupt() -> ResizeError:
    return damaged("its JPEG data is corrupt")


def without_strays(piece: bytes) -> bytes:
    """Without the run of one value at its end, which may be padding, and as many bytes before that as may be stray."""
    return piece.rstrip(piece[-1:])[:-_MOST_STRAY_BYTES]


def check_arithmetic(data: bytes, frame: Frame, decode: Callable[[bytes], Array]) -> None:
    """Refuse an arithmetic-coded stream of which a lenient `decode` leaves much unused.

    A sound picture changes when the bytes before each marker are spoilt. Data that runs out is no sign of damage, as
    an arithmetic encoder leaves out its last zeros.
    """
    pixels, scans = decode(data), jpeg_segments.scans(data)
    for scan in scans:
        if frame.is_progressive and not scan.first_ac and scan.approximation >> 4:
            # This has a bit for each block's mean. It may not change pure white or black, but its length is known.
            units, blocks = frame.layout(scan.channels)
            if 8 * sum(len(without_strays(data[piece])) for piece in scan.pieces) > 2 * units * sum(blocks):
                raise corrupt()
            continue
        changed = np.atleast_3d(decode(_edited(data, scan.pieces, _with_spoilt_end)) != pixels).any(axis=2)
        if len(scans) == 1 and scan.restart_interval:
            in_use = _by_interval(np.asarray(changed), frame, scan.restart_interval).tolist()
        else:
            in_use = [changed.any()] * len(scan.pieces)
        for piece, used in zip_longest(scan.pieces, in_use[: len(scan.pieces)]):
            if not used and without_strays(data[piece]):
                raise corrupt()


def _edited(data: bytes, pieces: Iterable[slice], edit: Callable[[bytes], bytes]) -> bytes:
    parts, done = [], 0
    for piece in pieces:
        parts += [data[done : piece.start], edit(data[piece])]
        done = piece.stop
    return b"".join([*parts, data[done:]])


def _with_spoilt_end(piece: bytes) -> bytes:
    start = without_strays(piece).rstrip(b"\xff")  # or the next byte would make a marker of it
    return start + piece[len(start) :].translate(_SPOILT)


def _by_interval(changed: Array, frame: Frame, interval: int) -> Array:
    """Whether any pixel changed, for each run of blocks between restart markers."""
    for axis, step in enumerate(frame.unit):
        if step > 8:  # subsampled colour spreads a pixel into the next unit, so the units' edges do not count
            edges = [at for at in range(changed.shape[axis] - 1) if at % step in (0, step - 1)]
            np.moveaxis(changed, axis, 0)[edges] = False
        changed = np.logical_or.reduceat(changed, range(0, changed.shape[axis], step), axis)
    return np.logical_or.reduceat(changed.ravel(), range(0, changed.size, interval))
