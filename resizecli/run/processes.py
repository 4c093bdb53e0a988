"""The transport to worker processes, which share out the Python of small files and outlive a decoder's crash."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import wait
from typing import Any, NoReturn

from resizecli.backends.cpu import native
from resizecli.run.budget import FixedShare, TooLargeError
from resizecli.run.jobs import Batch, Job, Outcome, Worker
from resizecli.storage.atomic import discard_unfinished, remove_leftovers
from resizecli.threads import SIGNAL_CHECK_SECONDS

_GROUP_SECONDS = 0.1  # long enough to make the messages few, and short enough for the progress bar
_LARGEST_GROUP = 256
_MOST_LEFT_OVER = 1000  # so many large inputs show that the batch is one for threads
_STOP_SECONDS = 5
_NOT_BEGUN = -1

_running: "set[Processes]" = set()


def can_fork() -> bool:
    """Tell whether workers can start as copies of this process. Another thread could hold a lock that they need."""
    with suppress(OSError):
        return sys.platform == "linux" and len(os.listdir("/proc/self/task")) == 1
    return False


def stop_all() -> None:
    """End every worker, and wait until it has removed what it was writing."""
    for processes in list(_running):
        processes.close()


class _Child:
    """One process, and the inputs that it has been given."""

    def __init__(self, batch: Batch, memory: int, lifeline: tuple[Any, Any]) -> None:
        forks = can_fork()
        context: Any = multiprocessing.get_context("fork" if forks else "spawn")
        self.connection, theirs = context.Pipe()
        self.finished = context.RawValue("q")  # of its group; after a crash, this says which input it was on
        arguments = (theirs, self.finished, batch, memory, lifeline[0], lifeline[1] if forks else None)
        self.process = context.Process(target=_serve, args=arguments, daemon=True)
        self.process.start()
        theirs.close()
        self.group: list[list[Job]] = []
        self.reported = 0
        self.pace = 1  # inputs in _GROUP_SECONDS
        self.started = self.shares = 0.0

    def plain_outcomes(self, stop: int) -> list[Outcome]:
        """Return the outcomes of the inputs before `stop` that it said nothing of."""
        done, self.reported = self.group[self.reported : stop], max(stop, self.reported)
        return [Outcome(job, "ok") for jobs in done for job in jobs]


class Processes:
    """Processes that each do one input at a time, within `memory` bytes each. Larger inputs are left over.

    So are all the inputs if no process can be started.
    """

    def __init__(self, count: int, batch: Batch, threads: int, memory: int, advance: Callable[[float], object]) -> None:
        self._batch, self._threads, self._memory, self._advance = batch, threads, memory, advance
        # Nothing is ever sent on this. It closes when the batch ends or this process dies, and the workers then leave.
        self._lifeline = multiprocessing.Pipe(duplex=False)
        self._children: list[_Child] = []
        self._idle: list[_Child] = []
        self.in_flight = 0
        self.left_over: list[list[Job]] = []
        _running.add(self)
        self._start(count)

    def room(self, left: int) -> int:
        if not self._idle or len(self.left_over) >= _MOST_LEFT_OVER:
            return 0
        # Groups shrink towards the end, so that the workers finish together.
        return max(1, min(self._idle[-1].pace, left // (2 * len(self._children))))

    def send(self, inputs: list[list[Job]], left: int) -> None:
        child = self._idle.pop()
        child.group, child.reported, child.started, child.finished.value = inputs, 0, time.monotonic(), _NOT_BEGUN
        self.in_flight += 1
        with suppress(OSError):  # it has died, which reading will show
            child.connection.send((inputs, max(1, self._threads // min(left, len(self._children)))))

    def receive(self) -> list[Outcome]:
        busy = {child.connection: child for child in self._children if child not in self._idle}
        return [outcome for ready in wait(list(busy), SIGNAL_CHECK_SECONDS) for outcome in self._hear(busy[ready])]

    def close(self) -> None:
        self._lifeline[1].close()
        deadline = time.monotonic() + _STOP_SECONDS
        for child in self._children:
            child.process.join(max(0, deadline - time.monotonic()))
            child.process.kill()
        _running.discard(self)

    def _start(self, count: int) -> None:
        with suppress(OSError):  # the system allows no more processes or open files, so fewer do the work
            for _ in range(count):
                self._children.append(_Child(self._batch, self._memory, self._lifeline))
                self._idle.append(self._children[-1])

    def _hear(self, child: _Child) -> list[Outcome]:
        try:
            message = child.connection.recv()
        except (EOFError, OSError):
            return self._after_crash(child)
        outcomes = []
        match message:
            case "done", position, own:  # An input with no outcomes needs more memory than a worker has.
                outcomes = child.plain_outcomes(position) + own
                child.reported += 1
                if not own:
                    self.left_over.append(child.group[position])
            case "idle":
                outcomes = child.plain_outcomes(len(child.group))
                pace = len(child.group) * _GROUP_SECONDS / max(time.monotonic() - child.started, 1e-6)
                child.pace = min(int(pace), 4 * len(child.group), _LARGEST_GROUP)
                self._idle.append(child)
                self.in_flight -= 1
            case "advance", share:
                child.shares += share
                self._advance(share)
            case "compiling":
                for listener in native.before_compiling:
                    listener()
        return outcomes

    def _after_crash(self, child: _Child) -> list[Outcome]:
        """Fail the input that a process was on, and start another for the rest."""
        child.process.join()
        child.connection.close()
        self._children.remove(child)
        self.in_flight -= 1
        if child.finished.value == _NOT_BEGUN:  # no input is to blame, and another process might not start either
            self.left_over += child.group
            return []
        outcomes = child.plain_outcomes(child.finished.value)
        failed, *rest = child.group[child.reported :] or [[]]
        for job in failed:
            if job.destination and not (self._batch.dry_run or job.into):
                remove_leftovers(job.path)
            outcomes.append(Outcome(job, "failed", _cause_of_death(child.process.exitcode)))
        self._advance(-child.shares)
        self._start(1)
        if rest and self._idle:
            self.send(rest, len(self._children))
        else:
            self.left_over += rest
        return outcomes


def _cause_of_death(status: int) -> str:
    if status == -getattr(signal, "SIGKILL", 9):
        return "the process that was resizing it was killed, perhaps for lack of memory; try a lower --max-memory"
    how = signal.strsignal(-status) if status < 0 else f"status {status}"
    return f"the process that was resizing it crashed ({how}); the file may be damaged"


def _serve(connection: Any, finished: Any, batch: Batch, memory: int, lifeline: Any, its_other_end: Any) -> None:
    """In a worker process, do each group of inputs until `lifeline` closes. Say nothing of one that is plainly done."""
    # A terminal signals the whole group of processes, and it is the parent that decides to stop.
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)
    warnings.simplefilter("ignore")
    logging.disable()
    if its_other_end:  # a forked process has a copy, which would keep it open
        its_other_end.close()
    threading.Thread(target=_leave_when_closed, args=(lifeline,), daemon=True).start()
    sending = threading.Lock()

    def send(message: object) -> None:
        with sending:
            connection.send(message)

    native.before_compiling[:] = [lambda: send("compiling")]
    worker = Worker(batch, FixedShare(memory), lambda share: send(("advance", share)))
    with suppress(EOFError, OSError):  # the parent has gone
        while True:
            group, threads = connection.recv()
            finished.value = 0
            for position, jobs in enumerate(group):
                try:
                    outcomes = worker.do(jobs, threads)
                except TooLargeError:
                    outcomes = []
                if outcomes != [Outcome(job, "ok") for job in jobs]:
                    send(("done", position, outcomes))
                finished.value = position + 1
            send("idle")
    _leave()


def _leave_when_closed(lifeline: Any) -> NoReturn:
    with suppress(OSError):
        wait([lifeline])
    _leave()


def _leave() -> NoReturn:
    discard_unfinished()
    os._exit(0)
