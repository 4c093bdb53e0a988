"""Groups of jobs that need something done before and after them, while the workers go on with others."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import NamedTuple

from resizecli.run.jobs import Job, Outcome

_PREPARED_AHEAD, _MOST_UNDELIVERED = 2, 4

Execute = Callable[[Iterator[Job]], Iterator[Outcome]]


class Group(NamedTuple):
    jobs: list[Job]  # no two have one destination
    finish: Callable[[list[Outcome]], list[Outcome]]  # takes their outcomes, and returns those to report

    @classmethod
    def decided(cls, outcomes: list[Outcome]) -> "Group":
        """Return a group with no work, which only reports some outcomes in its turn."""
        return cls([], lambda _: outcomes)


Items = Generator[Job | Group, None, None]


def in_order(items: Items, execute: Execute, most_open: int) -> Generator[Outcome, None, None]:
    """Start the workers, and return the outcomes. One thread takes the items, and another finishes the groups in turn.

    If more than `most_open` groups wait behind a slow one, the workers finish what they have before they get more.
    """
    tracker = _Tracker(items, most_open)
    return tracker.outcomes(execute(tracker.jobs()), execute)  # Workers are forked before the threads start.


class _Tracker:
    def __init__(self, items: Items, most_open: int) -> None:
        self._items, self._most_open, self._has_more = _ahead(items), most_open, True
        self._open: deque[tuple[Group, list[Outcome]]] = deque()
        self._outcomes_of: dict[str | None, list[Outcome]] = {}  # a group's, by the destination of each of its jobs
        self._finisher = ThreadPoolExecutor(1)
        self._finishing: deque[Future[list[Outcome]]] = deque()

    def jobs(self) -> Iterator[Job]:
        for item in self._items:
            if isinstance(item, Job):
                yield item
                continue
            self._open.append((item, outcomes := list[Outcome]()))
            self._outcomes_of |= {job.destination: outcomes for job in item.jobs}
            self._finish_complete()
            yield from item.jobs
            if len(self._open) > self._most_open:
                return
        self._has_more = False

    def outcomes(self, first: Iterator[Outcome], execute: Execute) -> Generator[Outcome, None, None]:
        with closing(self._items), self._finisher:
            yield from self._round(first)
            while self._has_more:
                yield from self._round(execute(self.jobs()))

    def _round(self, outcomes: Iterator[Outcome]) -> Iterator[Outcome]:
        for outcome in outcomes:
            if (own := self._outcomes_of.pop(outcome.job.destination, None)) is None:
                yield outcome
            else:
                own.append(outcome)
                self._finish_complete()
            while self._finishing and (self._finishing[0].done() or len(self._finishing) > _MOST_UNDELIVERED):
                yield from self._finishing.popleft().result()
        while self._finishing:
            yield from self._finishing.popleft().result()

    def _finish_complete(self) -> None:
        while self._open and len(self._open[0][1]) == len(self._open[0][0].jobs):
            group, outcomes = self._open.popleft()
            self._finishing.append(self._finisher.submit(group.finish, outcomes))


def _ahead(items: Items) -> Items:
    """Yield the items, while another thread already takes the next few."""
    with closing(items), ThreadPoolExecutor(1) as pool:
        coming = deque(pool.submit(next, items, None) for _ in range(_PREPARED_AHEAD))
        while (item := coming.popleft().result()) is not None:
            coming.append(pool.submit(next, items, None))
            yield item
