"""Finding the biases with which each label wins its fair share of the outputs.

A poll is a vote that chooses nothing. Where a window holds several labels, it writes a ballot for each, which says how
far its rivals are ahead. Labels then take turns to set their biases from their own ballots. An entrant is whatever has
a bias: a label of one map, or that map's pool of tiny labels.
"""

import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from typing import BinaryIO

import numpy as np

from resizecli.arrays import Array
from resizecli.backends.cpu import native
from resizecli.backends.cpu.records import BALLOT, LOTS, TOTALS, WHOLE_WEIGHT
from resizecli.messages import ResizeError

_MOST_BALLOTS = 1 << 16  # of one entrant; of more, about so many are drawn by lot
_AT_A_TIME = 1 << 14  # ballots that are sorted or read together, beside those of one entrant
_MOST_IN_A_MAP = 1 << 27  # ballots, which bounds the temporary file
_MOST_ROUNDS = 16
_MOST_POLLS = 6
_CROWDED = 0.5  # of a map's ballots; if so many list as many rivals as they can, those left out may matter
_NEAR_ENOUGH = 0.02  # of a label's share, and of a map's labels that may miss it

# Polls every output, given each entrant's bias and a function that takes the ballots.
Poll = Callable[[Array, Callable[[Array], None]], None]


def find_biases(
    poll: Poll, counts: Array, shares: Array | None, tolerance: Callable[[Array], Array], memory: int
) -> Array:
    """Return each entrant's bias. `counts` has the number of entrants of each map, and no map affects another.

    Each is to win its share of outputs, to within the `tolerance` of that. Without `shares`, it is its sum of weights.
    """
    biases, maps = np.zeros(counts.sum(), np.int64), np.arange(len(counts), dtype=np.int32).repeat(counts)
    is_open, in_each_map = counts > 0, partial(np.bincount, maps, minlength=len(counts))
    for number in range(_MOST_POLLS):
        totals = np.zeros(len(biases), TOTALS)
        totals["most_ballots"] = np.minimum(_MOST_BALLOTS, _MOST_IN_A_MAP // counts[maps])
        with closing(_BallotBox(totals, memory)) as box:
            poll(biases, box.add)
            fair = totals["uncontested"] + totals["weight"] / WHOLE_WEIGHT if shares is None else shares
            totals["share"], totals["tolerance"] = fair, tolerance(fair)
            if number:
                miss = np.abs(totals["uncontested"] + totals["won"] - fair)
                is_off = miss > np.maximum(_NEAR_ENOUGH * fair, totals["tolerance"] + 1.5)
                is_open &= in_each_map(is_off) > _NEAR_ENOUGH * counts
            if is_open.any():
                biases += box.corrections() * is_open[maps]
        # The biases may have put other rivals in front, which only another poll can tell.
        is_open &= in_each_map(totals["crowded"]) > _CROWDED * in_each_map(totals["contested"])
        if not is_open.any():
            break
    return biases


class _BallotBox:
    """Adds ballots to `totals`, in any order and from any thread. Of its ballots, `memory` bytes are not on disk."""

    def __init__(self, totals: Array, memory: int) -> None:
        self._totals, self._lock = totals, threading.Lock()
        self._cast, self._sorted = _Store(memory // 2), _Store(memory // 2)

    def close(self) -> None:
        self._cast.close()
        self._sorted.close()

    def add(self, ballots: Array) -> None:
        count = np.array([len(ballots)])
        with self._lock:
            native.function(3, "balance.admit")(ballots.ctypes.data, count.ctypes.data, self._totals.ctypes.data)
            self._cast.write(self._cast.length, ballots[: count[0]])

    def corrections(self) -> Array:
        """Return what to add to each entrant's bias."""
        groups, adjust = self._sort(), native.function(5, "balance.adjust")
        totals, biases = self._totals, np.zeros(len(self._totals), np.int64)
        for _ in range(_MOST_ROUNDS):
            before = biases.copy()
            for group in groups:
                ballots, needs = self._sorted.read(*group), np.empty(group[1] - group[0], np.int64)
                adjust(ballots.ctypes.data, len(ballots), totals.ctypes.data, biases.ctypes.data, needs.ctypes.data)
            if np.array_equal(biases, before):
                break
        return biases

    def _sort(self) -> list[tuple[int, int]]:
        """Sort the drawn ballots by entrant. Return where each group of whole entrants then starts and stops."""
        contested, most = self._totals["contested"], self._totals["most_ballots"]
        last_lots = most * LOTS // np.maximum(contested, 1)
        group_of = (np.minimum(contested, most).cumsum() // _AT_A_TIME).astype(np.int32)
        dropped = int(group_of[-1]) + 1  # the group of the ballots that are not drawn

        def batches() -> Iterator[tuple[Array, Array, Array]]:
            for start in range(0, self._cast.length, _AT_A_TIME):
                ballots = self._cast.read(start, start + _AT_A_TIME)
                entrants = ballots["entrant"].astype(np.intp)
                groups = np.where(ballots["lot"] <= last_lots[entrants], group_of[entrants], dropped)
                yield ballots, groups, np.bincount(groups, minlength=dropped + 1)[:dropped]

        sizes = sum((counts for _, _, counts in batches()), np.zeros(dropped, np.int64))
        ends = sizes.cumsum() - sizes
        for ballots, groups, counts in batches():
            dealt, start = ballots.take(_order(groups)), 0
            for group in np.flatnonzero(counts):
                self._sorted.write(ends[group], dealt[start : (start := start + counts[group])])
            ends += counts
        self._cast.close()
        spans = [(stop - size, stop) for stop, size in zip(ends.tolist(), sizes.tolist(), strict=True) if size]
        for start, stop in spans:
            ballots = self._sorted.read(start, stop)
            self._sorted.write(start, ballots.take(_order(ballots["entrant"])))
        return spans


def _order(keys: Array) -> Array:
    """Return the order that sorts integers. NumPy is several times quicker with those of 16 bits."""
    keys = keys - keys.min()
    return np.argsort(keys.astype(np.min_scalar_type(keys.max())), kind="stable")


class _Store:
    """A list of ballots, which moves to a temporary file once it takes over `memory` bytes."""

    def __init__(self, memory: int) -> None:
        self.length = 0
        self._file: BinaryIO | None = None
        self._held = np.empty(memory // BALLOT.itemsize, BALLOT)  # Pages that are never written cost nothing.

    def close(self) -> None:
        self._held = np.empty(0, BALLOT)
        if self._file:
            with suppress(OSError):  # a write that failed is tried again, and has already been reported
                self._file.close()

    def write(self, start: int, ballots: Array) -> None:
        before, self.length = self.length, max(self.length, start + len(ballots))
        if not self._file and self.length <= len(self._held):
            self._held[start : start + len(ballots)].view(np.int64)[:] = ballots.view(np.int64)
            return
        try:
            if not self._file:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115
                self._file.write(self._held[:before].view(np.uint8).data)
                self._held = np.empty(0, BALLOT)
            self._file.seek(start * BALLOT.itemsize)
            self._file.write(ballots.view(np.uint8).data)
            self._file.flush()
        except OSError as error:
            cause = f"cannot keep its labels' borders in a temporary file ({error.strerror})"
            raise ResizeError(f"{cause}; set TMPDIR to a folder with room") from error

    def read(self, start: int, stop: int) -> Array:
        if not self._file:
            return self._held[start : min(stop, self.length)]
        self._file.seek(start * BALLOT.itemsize)
        return np.frombuffer(self._file.read((stop - start) * BALLOT.itemsize), BALLOT)
