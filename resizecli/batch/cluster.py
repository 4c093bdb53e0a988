"""Running the same jobs on a Dask cluster whose workers share our file system.

Functions are sent by name alone. A nested function or a lambda would go as bytecode, which crashes another Python.
"""

import os
import pickle
import platform
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from resizecli import __version__
from resizecli.api.budget import DEFAULT_SHARE, default_budget
from resizecli.batch.gate import MemoryGate
from resizecli.batch.job import Job, Outcome, Settings, outcome_without_running, remake, run_job
from resizecli.errors import ResizeError, missing_extra
from resizecli.formats.atomic import remove_leftovers
from resizecli.formats.write_rule import is_finished

TIMEOUT_SECONDS = 5
_QUEUED_PER_THREAD = 4


def run_on_cluster(jobs: Iterable[Job], settings: Settings, address: str, threads: int) -> Iterator[Outcome]:
    """Yield outcomes as jobs finish. A budget of 0 stands for each worker's own memory."""
    try:
        import distributed
    except ImportError as error:
        raise missing_extra("--scheduler", "cluster") from error
    request = replace(settings.request, files=tuple(path.absolute() for path in settings.request.files))
    settings = replace(settings, request=request)
    with _connect(distributed, address) as client:
        running: dict[Any, Job] = {}
        done = distributed.as_completed(loop=client.loop)
        most = until_recount = 0
        for job in jobs:
            if outcome := outcome_without_running(job, settings):
                yield outcome
                continue
            assert job.destination is not None
            absolute = Job(job.source.absolute(), job.destination.absolute())
            with _contact(address):
                if until_recount <= 0 and os.path.exists(job.source):
                    if not most:
                        _check_workers(client, absolute.source)
                    # Workers join and leave while a run goes on.
                    most = until_recount = _QUEUED_PER_THREAD * max(1, sum(client.nthreads().values()))
                task = pickle.dumps((absolute, settings, threads, _identity(job.destination)))
                future = client.submit(_run_if_versions_agree, _versions(), task, pure=False)
            until_recount -= 1
            running[future] = job
            done.add(future)
            while running and (len(running) >= most or done.has_ready()):
                yield _outcome(next(done), running, settings)
        while running:
            yield _outcome(next(done), running, settings)


@contextmanager
def _contact(address: str) -> Iterator[None]:
    try:
        yield
    except ResizeError:
        raise
    except Exception as error:
        raise ResizeError(
            f"lost the cluster at {address} ({type(error).__name__}); run again with --skip-existing"
        ) from error


def _connect(distributed: Any, address: str) -> Any:
    try:
        client = distributed.Client(address, timeout=TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ResizeError(f"cannot reach a Dask scheduler at {address}; start one with: dask scheduler") from error
    try:
        client.wait_for_workers(1, timeout=TIMEOUT_SECONDS)
    except TimeoutError as error:
        client.close()
        raise ResizeError(f"the scheduler has no workers; start one with: dask worker {address}") from error
    return client


def _versions() -> str:
    """Name what a client and its workers must share."""
    return f"resizecli {__version__} on Python {'.'.join(platform.python_version_tuple()[:2])}"


def _check_versions(worker: str, theirs: str, ours: str) -> None:
    if theirs != ours:
        raise ResizeError(f"the worker {worker} runs {theirs}, and this is {ours}; use the same on every machine")


def _check_workers(client: Any, path: Path) -> None:
    for worker, theirs in client.run(_versions, on_error="return").items():
        if isinstance(theirs, OSError):  # the worker was lost
            raise theirs
        if isinstance(theirs, Exception):  # it could not find the function
            python = client.run(platform.python_version, workers=[worker])[worker]
            raise ResizeError(f"the worker {worker} (Python {python}) does not have {_versions()}; install it there")
        _check_versions(worker, theirs, _versions())
    for worker, sees in client.run(os.path.exists, str(path)).items():
        if not sees:
            raise ResizeError(f"the worker {worker} cannot see {path}; every machine needs the files at the same path")


def _run_if_versions_agree(clients_versions: str, task: bytes) -> Outcome:
    """Check a worker that may have joined late. Only then is the task unpickled, which another version may fail at."""
    import distributed

    _check_versions(distributed.get_worker().address, _versions(), clients_versions)
    return _run_once(*pickle.loads(task))


def _identity(path: Path) -> tuple[int, int] | None:
    return (path.lstat().st_ino, path.lstat().st_mtime_ns) if os.path.lexists(path) else None


def _run_once(job: Job, settings: Settings, threads: int, old_output: tuple[int, int] | None) -> Outcome:
    """Dask repeats a job whose worker died, perhaps after it had written the output."""
    import distributed

    assert job.destination is not None
    if job.source.resolve() == job.destination.resolve() and _identity(job.destination) != old_output:
        return Outcome(job, "ok")  # doing it again would resize the result
    worker = distributed.get_worker()
    own = min(default_budget(), DEFAULT_SHARE * (worker.memory_manager.memory_limit or float("inf")))
    budget = settings.budget or int(own)
    gate = worker.__dict__.setdefault("resizecli_gates", {}).setdefault(budget, MemoryGate(budget))
    settings = replace(settings, budget=budget)
    # The output was not there when the job was sent. Its bytes tell a dead worker's file from someone else's.
    appeared = settings.existing != "overwrite" and is_finished(job.destination)
    if appeared and not settings.dry_run and (outcome := remake(job, settings, threads, gate)):
        remove_leftovers(job.destination)
        return outcome
    return run_job(job, settings, threads, gate)


def _outcome(future: Any, running: dict[Any, Job], settings: Settings) -> Outcome:
    job = running.pop(future)
    try:
        outcome: Outcome = replace(future.result(), job=job)
    except ResizeError:  # about the worker, since a file's faults come as outcomes
        raise
    except Exception as error:
        return Outcome(
            job, "failed", f"the cluster could not finish it ({type(error).__name__}); see the workers' logs"
        )
    if outcome.status == "ok" and not settings.dry_run and job.destination and not _appears(job.destination):
        return Outcome(
            job,
            "failed",
            f"a worker wrote {job.destination} on a file system that this machine does not share",
        )
    return outcome


def _appears(path: Path) -> bool:
    """Listing a folder refreshes a network file system's memory that a name was absent."""
    return os.path.exists(path) or (os.path.isdir(path.parent) and path.name in os.listdir(path.parent))
