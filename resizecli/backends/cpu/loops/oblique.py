"""Resampling onto a grid whose axes are not parallel to the input's, so that each output has its own window."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from resizecli.backends.cpu.loops.balance import biased_winner
from resizecli.backends.cpu.loops.compiler import call, inline, pointer, record_reader
from resizecli.backends.cpu.loops.vectors import add_dot, add_fused_product, add_product, load, narrow, splat, store
from resizecli.backends.cpu.loops.vote import count_vote, read_tally, winner
from resizecli.backends.cpu.records import FRACTION_BITS, INNER_RUN, ObliqueAxis
from resizecli.backends.stages import EDGE_TOLERANCE, WARP_PHASES

read_axis = record_reader(ObliqueAxis)

_BAND_LINES = 8

# Writes one output. It is given src, dst, the axes' taps, their offsets, their weights, the nearest sample, whether x
# is inside, the tally, and the output's index in its region.
Combine = Callable[[int, int, Any, Any, Any, int, bool, int, Any], None]


@inline
def _position(axis: Any, k: int, j: int, i: int) -> tuple[float, bool]:
    """Where an output lies along an input axis, moved to the edge if it is outside; and whether it is."""
    placement = pointer(axis.placement, np.float64)
    position = placement[0] * k + placement[1] * j + placement[3] + placement[2] * i
    outside = abs(position - (axis.length - 1) / 2) > axis.length / 2 + EDGE_TOLERANCE
    return min(max(position, 0.0), axis.length - 1.0) if outside else position, outside


@inline
def _window(axis: Any, position: float, outside: bool, weights_at: int, renormalises: int) -> tuple[int, bool]:
    """Writes the weights. Returns the address of the taps' offsets, and whether all taps are inside."""
    taps, weights = axis.per_output, pointer(weights_at, np.float64)
    padded = position + (taps / 2 + 1)  # the first tap, counted from -taps, and a fraction
    first = int(padded)
    fine = (padded - first) * WARP_PHASES
    phase = int(fine)
    rows = pointer(axis.weights + phase * taps * 8, np.float64)
    for tap in range(taps):
        weights[tap] = rows[tap] + (rows[taps + tap] - rows[tap]) * (fine - phase)
    if outside:  # the edge sample alone, as along parallel axes
        for tap in range(taps):
            weights[tap] = 1.0 if tap == (taps - 1) // 2 else 0.0
    inside = taps <= first <= axis.length
    if not inside:
        total = 0.0
        for tap in range(taps):
            weights[tap] *= pointer(axis.presence, np.float64)[first + tap]
            total += weights[tap]
        if renormalises and total != 0:
            for tap in range(taps):
                weights[tap] /= total
    return axis.offsets + first * 8, inside


@inline
def _nearest(axis: Any, position: float) -> Any:
    return pointer(axis.offsets, np.int64)[axis.per_output + min(int(position + 0.5), axis.length - 1)]


@inline
def _is_inner(axes: int, k: int, j: int, i: int) -> bool:
    """Tell whether an output's whole window lies inside the input."""
    is_inner = True
    for number in range(3):
        axis = read_axis(axes, number)
        position, outside = _position(axis, k, j, i)
        is_inner &= not outside and axis.per_output <= int(position + (axis.per_output / 2 + 1)) <= axis.length
    return is_inner


@inline
def _inner_run(axes: int, k: int, j: int, i: int, most: int) -> int:
    """Return how many outputs are inner, from one that is. A row is straight, so they lie together."""
    least = 1
    while least < most:
        middle = (least + most + 1) >> 1
        least, most = (middle, most) if _is_inner(axes, k, j, i + middle - 1) else (least, middle - 1)
    return least


def _rows(combine: Combine, dst_size: int) -> Callable[..., None]:
    """The loop over outputs. If `inner` is the address of that kernel, it takes the runs that touch no edge."""
    dst_kind = np.dtype(f"u{dst_size}").type

    def kernel(
        src: int,
        dst: int,
        axes: int,
        first: int,
        stop: int,
        fill: int,
        renormalises: int,
        scratch: int,
        tally: int,
        inner: int,
        margin: int,
    ) -> None:
        z, y, x = read_axis(axes, 0), read_axis(axes, 1), read_axis(axes, 2)
        taps = (z.per_output, y.per_output, x.per_output)
        weights = (scratch, scratch + 8 * taps[0], scratch + 8 * (taps[0] + taps[1]))
        for number in range(first, stop):
            # Rows go a few lines at a time through all the planes, whose inputs are then still in the cache.
            band, within = divmod(number, z.outputs * _BAND_LINES)
            plane, line = divmod(within, min(_BAND_LINES, y.outputs - band * _BAND_LINES))
            line += band * _BAND_LINES
            row, k, j = plane * y.outputs + line, plane + z.first_output, line + y.first_output
            column = -1
            while (column := column + 1) < x.outputs:
                output, i = dst + (row * x.outputs + column) * dst_size, column + x.first_output
                at_z, past_z = _position(z, k, j, i)
                at_y, past_y = _position(y, k, j, i)
                at_x, past_x = _position(x, k, j, i)
                if fill and (past_z or past_y or past_x):
                    pointer(output, dst_kind)[0] = pointer(fill, dst_kind)[0]
                    continue
                if inner and _is_inner(axes, k, j, i):
                    count = _inner_run(axes, k, j, i, x.outputs - column)
                    call(inner, (src, output, axes, k, j, i, count, scratch, margin))
                    column += count - 1
                    continue
                z_offsets, _ = _window(z, at_z, past_z, weights[0], renormalises)
                y_offsets, _ = _window(y, at_y, past_y, weights[1], renormalises)
                x_offsets, x_inside = _window(x, at_x, past_x, weights[2], renormalises)
                nearest = _nearest(z, at_z) + _nearest(y, at_y) + _nearest(x, at_x)
                offsets = (z_offsets, y_offsets, x_offsets)
                combine(src, output, taps, offsets, weights, nearest, x_inside, tally, (plane, line, column))

    return kernel


def summed(src_type: str, dst_type: str, lanes: int, rounding: int) -> Callable[..., None]:
    """`lanes` divides the number of taps along x."""
    src_kind, dst_kind, size = np.dtype(src_type).type, np.dtype(dst_type).type, np.dtype(src_type).itemsize

    def columns(count: int) -> Callable[[int, Any, Any, Any], Any]:
        @inline
        def weigh(src: int, taps: Any, offsets: Any, weights: Any) -> Any:
            total = 0.0
            for x_tap in range(0, taps[2], count):
                sums = splat(0.0, np.float64, count)
                for z_tap in range(taps[0]):
                    plane = splat(0.0, np.float64, count)
                    corner = pointer(offsets[0], np.int64)[z_tap] + pointer(offsets[2], np.int64)[x_tap]
                    for y_tap in range(taps[1]):
                        samples = load(src + (corner + pointer(offsets[1], np.int64)[y_tap]) * size, src_kind, count)
                        plane = add_product(plane, samples, pointer(weights[1], np.float64)[y_tap])
                    sums = add_product(sums, plane, pointer(weights[0], np.float64)[z_tap])
                total = add_dot(total, sums, load(weights[2] + 8 * x_tap, np.float64, count), count)
            return total

        return weigh

    side_by_side, one_by_one = columns(lanes), columns(1)

    @inline
    def combine(
        src: int, dst: int, taps: Any, offsets: Any, weights: Any, nearest: int, x_inside: bool, tally: int, at: Any
    ) -> None:
        total = side_by_side(src, taps, offsets, weights) if x_inside else one_by_one(src, taps, offsets, weights)
        store(dst, narrow(splat(total, np.float64, 1), dst_kind, rounding))

    return _rows(combine, np.dtype(dst_type).itemsize)


def _placer(taps: int, is_guarded: int) -> Callable[..., None]:
    @inline
    def place(axis: Any, k: int, j: int, i: int, count: int, scratch: int, weights: int) -> None:
        """Add each window's start along one axis to its corner, and write its weights, as `_window` finds them."""
        placement, offsets = pointer(axis.placement, np.float64), pointer(axis.offsets, np.int64)
        start, step = placement[0] * k + placement[1] * j + placement[3], placement[2]
        corners, fractions = pointer(scratch, np.int64), pointer(scratch + 8 * INNER_RUN, np.float64)
        firsts, phases = pointer(scratch + 16 * INNER_RUN, np.int32), pointer(scratch + 20 * INNER_RUN, np.int32)
        for column in range(count):  # This loop stands alone so that it runs in vectors.
            padded = start + step * np.int32(i + column) + (taps / 2 + 1)
            first = np.int32(padded)
            fine = (padded - first) * WARP_PHASES
            phase = np.int32(fine)
            firsts[column], phases[column], fractions[column] = first, phase, fine - phase
        rows, slopes = axis.weights, axis.slopes
        for column in range(count):
            corners[column] += offsets[firsts[column]]
            at = phases[column] * taps * 8
            own = add_product(load(rows + at, np.float64, taps), load(slopes + at, np.float64, taps), fractions[column])
            store(weights + column * taps * 8, own)
            if is_guarded:
                store(weights + (2 * INNER_RUN + column) * taps * 4, narrow(own, np.float32, 0))

    return place


def _summer(src_type: str, real: Any, taps: tuple[int, int, int]) -> Callable[..., float]:
    """In float64, the sum is that of `summed`, bit for bit. In float32 it is only near."""
    src_kind, (z_taps, y_taps, x_taps), size = np.dtype(src_type).type, taps, np.dtype(real).itemsize
    add, group = (add_product, math.gcd(x_taps, 4)) if size == 8 else (add_fused_product, 2 - x_taps % 2)
    skipped = 0 if size == 8 else 2 * INNER_RUN  # The weights in float32 follow those in float64.

    @inline
    def total(corner: int, plane_bytes: int, line_bytes: int, weights: Any, column: int) -> Any:
        sums, at = splat(0, real, x_taps), skipped + column
        for z_tap in range(z_taps):
            plane = splat(0, real, x_taps)
            for y_tap in range(y_taps):
                samples = load(corner + z_tap * plane_bytes + y_tap * line_bytes, src_kind, x_taps)
                plane = add(plane, samples, pointer(weights[1], real)[at * y_taps + y_tap])
            sums = add(sums, plane, pointer(weights[0], real)[at * z_taps + z_tap])
        return add_dot(real(0), sums, load(weights[2] + at * x_taps * size, real, x_taps), group)

    return total


def inner(src_type: str, dst_type: str, rounding: int, is_guarded: int, *taps: int) -> Callable[..., None]:
    """Make a run of inner outputs, whose windows have a fixed size.

    Guarded sums are float32, and those within `margin` of a half, which could round either way, are redone exactly.
    """
    (z_taps, y_taps, x_taps), size, dst_kind = taps, np.dtype(src_type).itemsize, np.dtype(dst_type).type
    place_z, place_y, place_x = (_placer(count, is_guarded) for count in taps)
    exact, rough = (_summer(src_type, real, (z_taps, y_taps, x_taps)) for real in (np.float64, np.float32))
    dst_size = np.dtype(dst_type).itemsize

    def kernel(src: int, dst: int, axes: int, k: int, j: int, i: int, outputs: int, scratch: int, margin: int) -> None:
        z, y, x = read_axis(axes, 0), read_axis(axes, 1), read_axis(axes, 2)
        plane_bytes, line_bytes, least_gap = z.stride * size, y.stride * size, margin / (1 << FRACTION_BITS)
        corners, totals = pointer(scratch, np.int64), pointer(scratch + 8 * INNER_RUN, np.float64)
        start = scratch + 24 * INNER_RUN
        weights = start, start + 12 * INNER_RUN * z_taps, start + 12 * INNER_RUN * (z_taps + y_taps)
        for first in range(0, outputs, INNER_RUN):
            count = min(INNER_RUN, outputs - first)
            for column in range(count):
                corners[column] = 0
            place_z(z, k, j, i + first, count, scratch, weights[0])
            place_y(y, k, j, i + first, count, scratch, weights[1])
            place_x(x, k, j, i + first, count, scratch, weights[2])
            if is_guarded:
                for column in range(count):
                    totals[column] = rough(src + corners[column] * size, plane_bytes, line_bytes, weights, column)
            for column in range(count):
                if not is_guarded or abs(abs(totals[column] - int(totals[column])) - 0.5) <= least_gap:
                    totals[column] = exact(src + corners[column] * size, plane_bytes, line_bytes, weights, column)
            for column in range(0, count, 8):  # The scratch has room for whole vectors, but the result has not.
                rounded = narrow(load(scratch + 8 * (INNER_RUN + column), np.float64, 8), dst_kind, rounding)
                store(scratch + column * dst_size, rounded)
            for column in range(count):
                pointer(dst, dst_kind)[first + column] = pointer(scratch, dst_kind)[column]

    return kernel


def voted(size: int, balanced: int) -> Callable[..., None]:
    kind = np.dtype(f"u{size}").type

    @inline
    def combine(
        src: int, dst: int, taps: Any, offsets: Any, weights: Any, nearest: int, x_inside: bool, tally_at: int, at: Any
    ) -> None:
        labels, tally, used = pointer(src, kind), read_tally(tally_at, 0), 0
        for z_tap in range(taps[0]):
            for y_tap in range(taps[1]):
                line = pointer(offsets[0], np.int64)[z_tap] + pointer(offsets[1], np.int64)[y_tap]
                weight = pointer(weights[0], np.float64)[z_tap] * pointer(weights[1], np.float64)[y_tap]
                for x_tap in range(taps[2]):
                    label = labels[line + pointer(offsets[2], np.int64)[x_tap]]
                    used = count_vote(tally, used, label, weight * pointer(weights[2], np.float64)[x_tap])
        if balanced:
            pointer(dst, kind)[0] = biased_winner(tally, used, labels[nearest], at)
        else:
            pointer(dst, kind)[0] = winner(tally, used, labels[nearest])

    return _rows(combine, size)
