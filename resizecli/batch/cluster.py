"""Running the same jobs on a Dask cluster whose workers share our file system.

Functions are sent by name alone. A nested function or a lambda would go as bytecode, which crashes another Python.
"""

import os
import pickle
import pkgutil
import platform
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from resizecli import __version__
from resizecli.api.budget import DEFAULT_SHARE, default_budget
from resizecli.batch.gate import MemoryGate
from resizecli.batch.job import Job, Outcome, Settings, by_input
from resizecli.batch.running import remake, run_jobs
from resizecli.errors import ResizeError, missing_extra
from resizecli.formats.atomic import remove_leftovers
from resizecli.formats.write_rule import is_finished

TIMEOUT_SECONDS = 5
_QUEUED_PER_THREAD = 4


def run_on_cluster(
    jobs: Iterable[Job], settings: Settings, address: str, threads: int, advance: Callable[[float], None] | None = None
) -> Iterator[Outcome]:
    """Yield outcomes as jobs finish. A budget of 0 stands for each worker's own memory."""
    try:
        import distributed
    except ImportError as error:
        raise missing_extra("--scheduler", "cluster") from error
    variants = tuple(variant._replace(request=variant.request.from_anywhere()) for variant in settings.variants)
    settings = replace(settings, variants=variants)
    with _connect(distributed, address) as client:
        running: dict[Any, list[Job]] = {}
        done = distributed.as_completed(loop=client.loop)
        most = until_recount = 0
        for decided, group in by_input(jobs, settings):
            yield from decided
            if not group:
                continue
            with _contact(address):
                if until_recount <= 0 and os.path.exists(group[0].source):
                    if not most:
                        _check_workers(client, group[0].source.absolute())
                    # Workers join and leave while a run goes on.
                    most = until_recount = _QUEUED_PER_THREAD * max(1, sum(client.nthreads().values()))
                task = pickle.dumps((list(map(_absolute, group)), settings, threads, _identity(group[0].source)))
                future = client.submit(_run_if_versions_agree, _versions(), task, pure=False)
            until_recount -= 1
            running[future] = group
            done.add(future)
            while running and (len(running) >= most or done.has_ready()):
                yield from _outcomes(next(done), running, settings)
        while running:
            yield from _outcomes(next(done), running, settings)


def _absolute(job: Job) -> Job:
    return job._replace(source=job.source.absolute(), destination=job.destination and job.destination.absolute())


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
    # A worker that cannot unpickle a function may drop the connection, so this first question needs none of ours.
    for worker, found in client.run(pkgutil.resolve_name, "resizecli:__version__", on_error="return").items():
        if isinstance(found, OSError):  # the worker was lost
            raise found
        if isinstance(found, Exception):
            python = client.run(platform.python_version, workers=[worker])[worker]
            raise ResizeError(f"the worker {worker} (Python {python}) does not have {_versions()}; install it there")
    for worker, theirs in client.run(_versions, on_error="return").items():
        if isinstance(theirs, OSError):
            raise theirs
        _check_versions(worker, "another release" if isinstance(theirs, Exception) else theirs, _versions())
    for worker, sees in client.run(os.path.exists, str(path)).items():
        if not sees:
            raise ResizeError(f"the worker {worker} cannot see {path}; every machine needs the files at the same path")


def _run_if_versions_agree(clients_versions: str, task: bytes) -> list[Outcome]:
    """Check a worker that may have joined late. Only then is the task unpickled, which another version may fail at."""
    import distributed

    _check_versions(distributed.get_worker().address, _versions(), clients_versions)
    return _run_once(*pickle.loads(task))


def _identity(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_ino, path.stat().st_mtime_ns) if os.path.exists(path) else None


def _run_once(jobs: list[Job], settings: Settings, threads: int, old_input: tuple[int, int] | None) -> list[Outcome]:
    """Run an input's jobs, allowing for Dask repeating those of a worker that died after it had written some."""
    import distributed

    source = jobs[0].source
    in_place = any(job.destination and job.destination.resolve() == source.resolve() for job in jobs)
    if in_place and _identity(source) != old_input:  # the input is replaced last, so every job is done
        return [Outcome(job, "ok") for job in jobs]
    worker = distributed.get_worker()
    own = min(default_budget(), DEFAULT_SHARE * (worker.memory_manager.memory_limit or float("inf")))
    budget = settings.budget or int(own)
    gate = worker.__dict__.setdefault("resizecli_gates", {}).setdefault(budget, MemoryGate(budget))
    settings = replace(settings, budget=budget)
    outcomes = {}
    for job in jobs if settings.existing != "overwrite" and not settings.dry_run else ():
        # The output was not there when the job was sent. Its bytes tell a dead worker's file from someone else's.
        if job.destination and is_finished(job.destination) and (outcome := remake(job, settings, threads, gate)):
            remove_leftovers(job.destination)
            outcomes[job] = outcome
    if undone := [job for job in jobs if job not in outcomes]:
        outcomes |= zip(undone, run_jobs(undone, settings, threads, gate), strict=True)
    return [outcomes[job] for job in jobs]


def _outcomes(future: Any, running: dict[Any, list[Job]], settings: Settings) -> Iterator[Outcome]:
    jobs = running.pop(future)
    try:
        outcomes: list[Outcome] = future.result()
    except ResizeError:  # about the worker, since a file's faults come as outcomes
        raise
    except Exception as error:
        cause = f"the cluster could not finish it ({type(error).__name__}); see the workers' logs"
        outcomes = [Outcome(job, "failed", cause) for job in jobs]
    for job, outcome in zip(jobs, outcomes, strict=True):
        if outcome.status == "ok" and not settings.dry_run and job.destination and not _appears(job.destination):
            cause = f"a worker wrote {job.destination} on a file system that this machine does not share"
            outcome = Outcome(job, "failed", cause)
        yield outcome._replace(job=job)


def _appears(path: Path) -> bool:
    """Listing a folder refreshes a network file system's memory that a name was absent."""
    return os.path.exists(path) or (os.path.isdir(path.parent) and path.name in os.listdir(path.parent))
