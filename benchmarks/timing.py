"""Contenders take turns, so that a busy moment hurts them alike, and each keeps its best time."""

import math
import os
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

OURS = "resizecli"
FLOOR = "floor"  # what no resizer can avoid: the codecs for a command, and a copy for an array


class Row(NamedTuple):
    work: str
    peer: str
    our_seconds: float
    peer_seconds: float
    our_megabytes: float | None = None
    peer_megabytes: float | None = None
    floor_seconds: float | None = None
    target: float | None = None  # the highest ratio that is good enough

    @property
    def ratio(self) -> float:
        return self.our_seconds / self.peer_seconds


def race(
    work: str,
    contenders: Mapping[str, Callable[[], object]],
    rounds: int,
    calls: int = 1,
    targets: Mapping[str, float] | None = None,
) -> list[Row]:
    """A contender may return its peak memory in MB, as a float. The targets go by the peers' names."""
    seconds = dict.fromkeys(contenders, math.inf)
    peaks: dict[str, float] = {}
    for _ in range(rounds):
        for name, contender in contenders.items():
            os.sync()  # the last one's files must not be written on this one's time
            time.sleep(0.05)  # nor its threads still be spinning
            for _ in range(calls):
                start = time.perf_counter()
                result = contender()
                seconds[name] = min(seconds[name], time.perf_counter() - start)
                if type(result) is float:
                    peaks[name] = result
                del result
    peers, floor = [name for name in contenders if name not in (OURS, FLOOR)], seconds.get(FLOOR)
    return [
        Row(
            work, peer, seconds[OURS], seconds[peer], peaks.get(OURS), peaks.get(peer), floor, (targets or {}).get(peer)
        )
        for peer in peers
    ]
