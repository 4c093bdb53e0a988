"""Between stored pixels and the values that are filtered: 0 to 1, premultiplied, and perhaps in linear light.

These take a pass's arguments, with `width` counting samples and `table` the address of a float32 curve.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from resizecli.backends.cpu.loops.compiler import inline, intrinsic, pointer
from resizecli.backends.cpu.loops.vectors import Vector, emit_shuffle, emit_splat, load_streaming, square_root, store
from resizecli.backends.stages import CURVE_SEGMENTS

Kernel = Callable[[int, int, int, int, int, int], None]

_LANES = 32


def _black_and_span(dtype: str) -> tuple[int, int]:
    if np.dtype(dtype).kind == "f":
        return 0, 1
    limits = np.iinfo(dtype)
    return limits.min, limits.max - limits.min


@intrinsic
def premultiplied(_: Any, stored: Any, per_level: Any) -> Any:
    """Whole pixels of unsigned RGBA as fractions, with the colours multiplied by alpha."""
    result = Vector(per_level, stored.lanes)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        widened = builder.uitofp(values[0], result.llvm)
        fractions = builder.fmul(widened, emit_splat(builder, values[1], stored.lanes))
        alpha_or_one = (lane | 3 if lane % 4 < 3 else stored.lanes + lane for lane in range(stored.lanes))
        return builder.fmul(fractions, emit_shuffle(builder, fractions, result.llvm([1] * stored.lanes), alpha_or_one))

    return result(stored, per_level), generate


def decode(src_type: str, dst_type: str, channels: int, alpha: int, curved: int) -> Kernel:
    """The curve has an entry for each stored value."""
    src_kind, real = np.dtype(src_type).type, np.dtype(dst_type).type
    black, span = map(real, _black_and_span(src_type))
    per_level, src_size, real_size = real(1) / span, np.dtype(src_type).itemsize, np.dtype(dst_type).itemsize
    is_plain_rgba = bool(channels == 4 and alpha and not curved and np.dtype(src_type).kind == "u")

    @inline
    def fraction(sample: float) -> Any:
        """Dividing is slower, but it is what im2double does."""
        return (real(sample) - black) * per_level if alpha else (real(sample) - black) / span

    def kernel(src: int, dst: int, width: int, table: int, first: int, count: int) -> None:
        stored, values, curve = pointer(src, src_kind), pointer(dst, real), pointer(table, np.float32)
        in_vectors = width - width % _LANES if is_plain_rgba else 0
        if is_plain_rgba:  # the compiler makes poor vectors of the loop below
            for start in range(0, in_vectors, _LANES):
                store(
                    dst + start * real_size,
                    premultiplied(load_streaming(src + start * src_size, src_kind, _LANES), per_level),
                )
        for pixel in range(in_vectors // channels, width // channels):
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
