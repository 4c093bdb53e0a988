"""Between up to `lanes` lines of an array and a strip, which holds them side by side: strip[column][lane].

Lanes past the last line repeat it, so a short strip needs no code of its own. `planes` turns whole arrays.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from resizecli.backends.cpu.loops.compiler import intrinsic, pointer
from resizecli.backends.cpu.loops.vectors import (
    REGISTER_BYTES,
    emit_interleave,
    emit_join,
    emit_load,
    emit_prefetch,
    emit_split,
    emit_store,
    load,
    store,
)

_SMALL_STRIP_BYTES, _BYTES_AHEAD = 64 << 10, 128
_SQUARE = 64


def _emit_transpose(builder: Any, registers: list[Any]) -> list[Any]:
    """Transpose the squares that each 16 bytes of the registers form, by repeated perfect shuffles."""
    half = len(registers) // 2
    for _ in range(half.bit_length()):
        pairs = zip(registers[:half], registers[half:], strict=True)
        registers = [zipped for pair in pairs for zipped in emit_interleave(builder, *pair)]
    return registers


def _tile_mover(size: int, lanes: int, into_strip: bool) -> Callable[..., None]:
    """Moves one register's worth of columns of 16 // size lines."""
    side = 16 // size
    element = ir.IntType(8 * size)
    register, piece = ir.VectorType(element, REGISTER_BYTES // size), ir.VectorType(element, side)

    @intrinsic
    def move(_: Any, line: Any, last_line: Any, line_bytes: Any, strip: Any, ahead: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
            first, last, pitch, corner, distance = values
            lines = [builder.add(first, builder.mul(pitch, pitch.type(row))) for row in range(side)]
            lines = [builder.select(builder.icmp_signed("<", at, last), at, last) for at in lines]
            columns = [builder.add(corner, corner.type(column * lanes * size)) for column in range(register.count)]
            for at in lines:
                emit_prefetch(builder, builder.add(at, distance))
            if into_strip:
                rows = [emit_load(builder, at, register) for at in lines]
                for index, turned in enumerate(_emit_transpose(builder, rows)):
                    for at, part in zip(columns[index::side], emit_split(builder, turned, side), strict=True):
                        emit_store(builder, at, part)
            else:
                parts = [emit_load(builder, at, piece) for at in columns]
                rows = [emit_join(builder, parts[index::side]) for index in range(side)]
                for at, turned in zip(lines, _emit_transpose(builder, rows), strict=True):
                    emit_store(builder, at, turned)

        return types.void(*[types.int64] * 5), generate

    return move


def strip(size: int, lanes: int, into_strip: int) -> Callable[[int, int, int, int], None]:
    move = _tile_mover(size, lanes, bool(into_strip))
    kind, side, tile = np.dtype(f"u{size}").type, 16 // size, REGISTER_BYTES // size

    def kernel(array: int, lines: int, line_bytes: int, strip: int) -> None:
        columns = line_bytes // size
        last_line = array + (lines - 1) * line_bytes
        # The CPU cannot foresee so many lines at once. Short lines fetch the next strip, and long ones their own rest.
        ahead = lanes * line_bytes if lanes * line_bytes <= _SMALL_STRIP_BYTES else _BYTES_AHEAD
        if columns >= tile:
            for start in range(0, columns, tile):
                x = min(start, columns - tile) * size
                for lane in range(0, lanes, side):
                    move(
                        array + lane * line_bytes + x,
                        last_line + x,
                        line_bytes,
                        strip + x * lanes + lane * size,
                        ahead,
                    )
            return
        for lane in range(lanes):
            line = pointer(min(array + lane * line_bytes, last_line), kind)
            for column in range(columns):
                if into_strip:
                    pointer(strip, kind)[column * lanes + lane] = line[column]
                else:
                    line[column] = pointer(strip, kind)[column * lanes + lane]

    return kernel


def planes(size: int) -> Callable[[int, int, int], None]:
    """Copy pixels of `size` bytes with any strides into rows, a small square at a time so that both stay in cache."""
    word = min(8, 1 << size.bit_length() - 1)
    kind = np.dtype(f"u{word}").type

    def kernel(layout: int, starts: int, count: int) -> None:
        fields = pointer(layout, np.int64)
        height, width, down, across, row_bytes = fields[0], fields[1], fields[2], fields[3], fields[4]
        for plane in range(count):
            src, dst = pointer(starts, np.int64)[2 * plane], pointer(starts, np.int64)[2 * plane + 1]
            side = width if abs(across) < abs(down) else _SQUARE
            for top in range(0, height, _SQUARE):
                for square in range(-(-width // side)):
                    for row in range(top, min(top + _SQUARE, height)):
                        for column in range(square * side, min((square + 1) * side, width)):
                            start, end = src + row * down + column * across, dst + row * row_bytes + column * size
                            store(end, load(start, kind, 1))
                            if size > word:  # Two words that overlap move a pixel of any other size.
                                store(end + size - word, load(start + size - word, kind, 1))

    return kernel
