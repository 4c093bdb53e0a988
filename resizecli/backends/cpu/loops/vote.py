"""Each output takes the label with the greatest weight in its window. Labels are compared as bit patterns."""

from collections.abc import Callable
from typing import Any

import numpy as np

from resizecli.backends.cpu.loops.compiler import inline
from resizecli.backends.cpu.loops.memory import pointer, record_reader
from resizecli.backends.cpu.records import Tally, VoteAxis

read_axis, read_tally = record_reader(VoteAxis), record_reader(Tally)

_TIE = 1e-9  # far above rounding error, so that the order of adding cannot decide a vote
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


@inline
def count_vote(tally: Any, used: int, label: Any, weight: float) -> int:
    """Returns how many slots are now in use."""
    labels, sums, taken = (
        pointer(tally.labels, np.uint64),
        pointer(tally.sums, np.float64),
        pointer(tally.taken, np.uint8),
    )
    key = np.uint64(label)
    if tally.ignored and key == pointer(tally.ignored, np.uint64)[0]:
        return used
    slot = np.int64((key * _GOLDEN_RATIO) >> np.uint64(64 - tally.bits))
    while taken[slot] and labels[slot] != key:
        slot = (slot + 1) & ((1 << tally.bits) - 1)
    if taken[slot]:
        sums[slot] += weight
        return used
    taken[slot], labels[slot], sums[slot] = 1, key, weight
    pointer(tally.order, np.int64)[used] = slot
    return used + 1


@inline
def winner(tally: Any, used: int, nearest: Any) -> Any:
    """Empties the tally. A tie goes to the nearest sample's label, or else to the lowest."""
    labels, sums, order = (
        pointer(tally.labels, np.uint64),
        pointer(tally.sums, np.float64),
        pointer(tally.order, np.int64),
    )
    most, favourite = -np.inf, np.uint64(nearest)
    for entry in range(used):
        most = max(most, sums[order[entry]])
        pointer(tally.taken, np.uint8)[order[entry]] = 0
    best, found = favourite, False
    for entry in range(used):
        label = labels[order[entry]]
        if sums[order[entry]] >= most - _TIE:
            if label == favourite:
                return label
            best, found = min(best, label) if found else label, True
    return best


def rows(size: int) -> Callable[..., None]:
    kind = np.dtype(f"u{size}").type

    def kernel(src: int, dst: int, axes: int, first: int, stop: int, width: int, mixed_at: int, tally_at: int) -> None:
        z, y, x, tally = read_axis(axes, 0), read_axis(axes, 1), read_axis(axes, 2), read_tally(tally_at, 0)
        z_at, y_at, x_at = (
            pointer(z.offsets, np.int64),
            pointer(y.offsets, np.int64),
            pointer(x.offsets, np.int64),
        )
        z_weights, y_weights = pointer(z.weights, np.float64), pointer(y.weights, np.float64)
        x_weights, mixed = pointer(x.weights, np.float64), pointer(mixed_at, np.uint8)
        for row in range(first, stop):
            k, j = divmod(row, y.outputs)
            z_taps = range(k * z.per_output, (k + 1) * z.per_output)
            y_taps = range(j * y.per_output, (j + 1) * y.per_output)
            centre = pointer(src + (pointer(z.heaviest, np.int64)[k] + pointer(y.heaviest, np.int64)[j]) * size, kind)
            # Most windows hold one label. Finding the columns that do not is a vector loop.
            for column in range(width):
                mixed[column] = 0
            for z_tap in z_taps:
                for y_tap in y_taps:
                    line = pointer(src + (z_at[z_tap] + y_at[y_tap]) * size, kind)
                    for column in range(width):
                        mixed[column] |= line[column] != centre[column]

            for i in range(x.outputs):
                x_taps = range(i * x.per_output, (i + 1) * x.per_output)
                label = centre[pointer(x.heaviest, np.int64)[i]]
                contested = False
                for x_tap in x_taps:
                    contested |= (mixed[x_at[x_tap]] != 0) | (centre[x_at[x_tap]] != label)
                if contested:
                    used = 0
                    for z_tap in z_taps:
                        for y_tap in y_taps:
                            line = pointer(src + (z_at[z_tap] + y_at[y_tap]) * size, kind)
                            weight = z_weights[z_tap] * y_weights[y_tap]
                            for x_tap in x_taps:
                                used = count_vote(tally, used, line[x_at[x_tap]], weight * x_weights[x_tap])
                    label = kind(winner(tally, used, label))
                pointer(dst, kind)[row * x.outputs + i] = label

    return kernel
