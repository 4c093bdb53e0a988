"""One pool of threads for kernels and codecs, which both release the GIL.

A caller never waits for work that has not started: it takes the work back and does it itself. So these
functions may be nested, and called from any thread, without deadlock.
"""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from typing import TypeVar

from resizecli import cgroups, forks

SIGNAL_CHECK_SECONDS = 0.1  # On Windows, Ctrl-C is not heard during a wait, so the waits are short.

Item = TypeVar("Item")
Result = TypeVar("Result")


def usable_cores() -> int:
    """Return how many threads can run at once: on the cores that the process may use, and within any quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, int(min((cores, *cgroups.cpu_quotas()))))


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(usable_cores(), thread_name_prefix="resizecli")


forks.in_child(_pool.cache_clear)  # a forked child has none of the threads


def _settle(futures: Iterable[Future[Result]]) -> None:
    wait([future for future in futures if not future.cancel()])


def for_each(function: Callable[[Item], object], items: Sequence[Item], threads: int) -> None:
    """Call `function` on every item, in any order, on at most `threads` threads."""
    if threads == 1:
        for item in items:
            function(item)
        return
    queue = deque(items)

    def drain() -> None:
        while True:
            try:
                item = queue.popleft()
            except IndexError:
                return
            function(item)

    helpers = [_pool().submit(drain) for _ in range(min(threads, len(items)) - 1)]
    try:
        drain()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    except BaseException:
        queue.clear()
        _settle(helpers)  # they write into the caller's arrays, which must outlive them
        raise


def start(function: Callable[[], object]) -> None:
    """Call a function on a spare thread, and do not wait for it."""
    _pool().submit(function)


def ordered_map(function: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """Like `map`, working on up to `threads` items ahead of the consumer."""
    if threads == 1:
        yield from map(function, items)
        return
    pending: deque[tuple[Item, Future[Result]]] = deque()

    def oldest() -> Result:
        item, future = pending.popleft()
        return function(item) if future.cancel() else future.result()

    try:
        for item in items:
            pending.append((item, _pool().submit(function, item)))
            if len(pending) > threads:
                yield oldest()
        while pending:
            yield oldest()
    finally:
        _settle(future for _, future in pending)


def read_ahead(items: Iterator[Item], threads: int) -> Generator[Item, None, None]:
    """Yield `items`, none of which is None, making the next while the consumer uses this one."""
    if threads == 1:
        yield from items
        return
    item = next(items, None)
    while item is not None:
        upcoming = _pool().submit(next, items, None)
        try:
            yield item
            item = next(items, None) if upcoming.cancel() else upcoming.result()
        finally:
            _settle([upcoming])
