"""Finding the biases with which each label wins its fair share of the outputs.

A poll is a vote that chooses nothing. Where a window holds several labels, it writes a ballot for each, which says how
far its rivals are ahead. Labels then take turns to set their biases from their own ballots. An entrant is whatever has
a bias: a label of one map, or that map's pool of tiny labels.
"""

import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from typing import BinaryIO

import numpy as np

from resizecli.arrays import Array
from resizecli.backends.cpu import native
from resizecli.backends.cpu.records import BALLOT, LOTS, TOTALS, WHOLE_WEIGHT
from resizecli.errors import ResizeError

_MOST_BALLOTS = 1 << 16  # of one entrant; of more, about so many are drawn by lot
_AT_A_TIME = 1 << 14  # ballots that are sorted or read together, beside those of one entrant
_MOST_IN_A_MAP = 1 << 27  # ballots, which bounds the temporary file
_MOST_ROUNDS = 16
_MOST_POLLS = 6
_CROWDED = 0.25  # of a map's ballots; if so many list as many rivals as they can, those left out may matter
_NEAR_ENOUGH = 0.02  # of a label's share, and of a map's labels that may miss it

# Polls every output, given each entrant's bias and a function that takes the ballots.
Poll = Callable[[Array, Callable[[Array], None]], None]


def find_biases(
    poll: Poll, counts: Array, shares: Array | None, tolerance: Callable[[Array], Array], memory: int
) -> Array:
    """Return each entrant's bias. `counts` has the number of entrants of each map, and no map affects another.

    Each is to win its share of outputs, to within the `tolerance` of that. Without `shares`, it is its sum of weights.
    """
    biases, maps = np.zeros(counts.sum(), np.int64), np.arange(len(counts)).repeat(counts)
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
        self._totals, self._memory, self._lock = totals, memory, threading.Lock()
        self._cast = _Store(memory // 2)

    def close(self) -> None:
        self._cast.close()

    def add(self, ballots: Array) -> None:
        count = np.array([len(ballots)])
        with self._lock:
            native.function(3, "balance.admit")(ballots.ctypes.data, count.ctypes.data, self._totals.ctypes.data)
            self._cast.add(0, ballots[: count[0]])

    def corrections(self) -> Array:
        """Return what to add to each entrant's bias."""
        totals, adjust = self._totals, native.function(5, "balance.adjust")
        biases = np.zeros(len(totals), np.int64)
        with closing(self._sorted()) as store:
            for _ in range(_MOST_ROUNDS):
                before = biases.copy()
                for ballots in store.groups():
                    needs = np.empty(len(ballots), np.int64)
                    adjust(ballots.ctypes.data, len(ballots), totals.ctypes.data, biases.ctypes.data, needs.ctypes.data)
                if np.array_equal(biases, before):
                    break
        return biases

    def _sorted(self) -> "_Store":
        """Return the ballots that are drawn, sorted by entrant, in groups that hold whole entrants."""
        contested, most = np.maximum(self._totals["contested"], 1), self._totals["most_ballots"]
        last_lots, expected = most * LOTS // contested, np.minimum(contested, most)
        groups = (expected.cumsum() - expected) // _AT_A_TIME
        with closing(_Store(self._memory // 2)) as dealt, ExitStack() as on_failure:
            for ballots in self._cast.batches():
                drawn = np.flatnonzero(ballots["lot"] <= last_lots[ballots["entrant"]])
                own_groups = groups[ballots["entrant"][drawn]]
                order = own_groups.argsort()
                found, starts = np.unique(own_groups[order], return_index=True)
                for group, part in zip(found.tolist(), np.split(drawn[order], starts)[1:], strict=True):
                    dealt.add(group, ballots.take(part))
            self._cast.close()
            store = on_failure.enter_context(closing(_Store(self._memory // 2)))
            for group, ballots in enumerate(dealt.groups()):
                store.add(group, ballots.take(ballots["entrant"].argsort()))
            on_failure.pop_all()
        return store


class _Store:
    """Ballots in numbered groups. Those that do not fit `memory` go to a temporary file."""

    def __init__(self, memory: int) -> None:
        self._room = memory
        self._parts: dict[int, list[Callable[[], Array]]] = {}
        self._file: BinaryIO | None = None

    def close(self) -> None:
        self._parts.clear()
        if self._file:
            self._file.close()

    def add(self, group: int, ballots: Array) -> None:
        if ballots.nbytes <= self._room:
            self._room -= ballots.nbytes
            held = ballots if ballots.base is None else _joined([ballots])
            self._parts.setdefault(group, []).append(lambda: held)
            return
        try:
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            offset = self._file.seek(0, 2)
            self._file.write(ballots.view(np.uint8).data)
            self._file.flush()
        except OSError as error:
            raise ResizeError(
                f"cannot keep its labels' borders in a temporary file ({error.strerror}); "
                "set TMPDIR to a folder with room"
            ) from error
        self._parts.setdefault(group, []).append(partial(_read, self._file, offset, len(ballots)))

    def groups(self) -> Iterator[Array]:
        for group in sorted(self._parts):
            parts = [read() for read in self._parts[group]]
            yield parts.pop() if len(parts) == 1 else _joined(parts)

    def batches(self) -> Iterator[Array]:
        """Yield all the ballots, about `_AT_A_TIME` together."""
        batch, count = [], 0
        for parts in self._parts.values():
            for read in parts:
                batch.append(read())
                if (count := count + len(batch[-1])) >= _AT_A_TIME:
                    yield _joined(batch)
                    count = 0
        if batch:
            yield _joined(batch)


def _joined(parts: list[Array]) -> Array:
    """Empty a list of ballots into one array. NumPy copies bytes many times faster than records."""
    joined = np.concatenate([part.view(np.uint8) for part in parts]).view(BALLOT)
    parts.clear()
    return joined


def _read(file: BinaryIO, offset: int, count: int) -> Array:
    file.seek(offset)
    return np.frombuffer(file.read(count * BALLOT.itemsize), BALLOT)
