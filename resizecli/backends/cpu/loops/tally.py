"""Counting the votes of one window. Labels are compared as bit patterns."""

from typing import Any

import numpy as np

from resizecli.backends.cpu.loops.compiler import inline
from resizecli.backends.cpu.loops.memory import pointer, record_reader
from resizecli.backends.cpu.records import Tally

read_tally = record_reader(Tally)

TIE = 1e-9  # far above rounding error, so that the order of adding cannot decide a vote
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
        if sums[order[entry]] >= most - TIE:
            if label == favourite:
                return label
            best, found = min(best, label) if found else label, True
    return best
