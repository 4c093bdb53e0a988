"""Between stored pixels and the values that are filtered: 0 to 1, premultiplied, and perhaps in linear light.

These take a pass's arguments, with `width` counting samples and `table` the address of a float32 curve.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from resizecli.backends.cpu.loops.compiler import inline
from resizecli.backends.cpu.loops.memory import pointer
from resizecli.backends.cpu.loops.vectors import square_root
from resizecli.backends.stages import CURVE_SEGMENTS

Kernel = Callable[[int, int, int, int, int, int], None]


def _black_and_span(dtype: str) -> tuple[int, int]:
    if np.dtype(dtype).kind == "f":
        return 0, 1
    limits = np.iinfo(dtype)
    return limits.min, limits.max - limits.min


def decode(src_type: str, dst_type: str, channels: int, alpha: int, curved: int) -> Kernel:
    """The curve has an entry for each stored value."""
    src_kind, real = np.dtype(src_type).type, np.dtype(dst_type).type
    black, span = map(real, _black_and_span(src_type))
    per_level = real(1) / span

    @inline
    def fraction(sample: float) -> Any:
        """Dividing is slower, but it is what im2double does."""
        return (real(sample) - black) * per_level if alpha else (real(sample) - black) / span

    def kernel(src: int, dst: int, width: int, table: int, first: int, count: int) -> None:
        stored, values, curve = pointer(src, src_kind), pointer(dst, real), pointer(table, np.float32)
        for pixel in range(width // channels):
            start = pixel * channels
            opacity = real(1)
            if alpha:
                opacity = fraction(stored[start + channels - 1])
                values[start + channels - 1] = opacity
            for channel in range(channels - alpha):
                sample = stored[start + channel]
                value = real(curve[int(sample)]) if curved else fraction(sample)
                values[start + channel] = value * opacity

    return kernel


def encode(src_type: str, dst_type: str, channels: int, alpha: int, curved: int) -> Kernel:
    """The curve is sampled evenly in the square root of the value, where it is nearly straight."""
    real, dst_kind = np.dtype(src_type).type, np.dtype(dst_type).type
    black, span = _black_and_span(dst_type)
    is_integer = np.dtype(dst_type).kind != "f"
    zero, half, one, top, segments = map(real, (0, 0.5, 1, span, CURVE_SEGMENTS))
    whole = np.int32 if span < 2**31 else np.int64

    def kernel(src: int, dst: int, width: int, table: int, first: int, count: int) -> None:
        values, stored, curve = pointer(src, real), pointer(dst, dst_kind), pointer(table, np.float32)
        for pixel in range(width // channels):
            start = pixel * channels
            opacity = values[start + channels - 1] if alpha else one
            for channel in range(channels):
                value = values[start + channel]
                is_colour = channel < channels - alpha
                if is_colour:
                    value = value / opacity if opacity > zero else zero
                if is_integer or curved:
                    value = min(value, one) if value > zero else zero
                if curved and is_colour:
                    position = square_root(value) * segments
                    knot = np.int32(position)
                    value = curve[knot] + (curve[knot + 1] - curve[knot]) * (position - real(knot))
                stored[start + channel] = whole(value * top + half) + black if is_integer else value

    return kernel
