"""Sharing one memory budget between jobs."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from resizecli.api.budget import PROGRAM_BYTES


class MemoryGate:
    """Lets jobs run side by side only as far as the budget allows, in the order that they ask."""

    def __init__(self, budget: int) -> None:
        self._shared = budget - min(PROGRAM_BYTES, budget // 2)
        self._taken = 0
        self._turn, self._freed = threading.Lock(), threading.Condition()

    @contextmanager
    def taking(self, size: int) -> Iterator[None]:
        with self._turn, self._freed:
            self._freed.wait_for(lambda: not self._taken or self._taken + size <= self._shared)
            self._taken += size
        try:
            yield
        finally:
            with self._freed:
                self._taken -= size
                self._freed.notify()
