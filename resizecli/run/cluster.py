"""The transport to a Dask cluster, whose workers see the same disks or buckets. A large store goes by regions."""

import os
import pickle
import stat
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from resizecli.arrays import Array, Region, count_of
from resizecli.failures import describe
from resizecli.formats import files, registry
from resizecli.formats.files import Input
from resizecli.formats.interface import Assignment
from resizecli.frozen import replace
from resizecli.messages import Note, ResizeError, ResumableError
from resizecli.paths import is_bucket, replaces
from resizecli.run import records
from resizecli.run.budget import MemoryGate, sample_memory
from resizecli.run.dask import Connection, budget_and_gate, is_visible
from resizecli.run.jobs import Batch, ClusterError, Job, Outcome, Worker, outcome_without_work, remake
from resizecli.run.planning import Planner, Wanted
from resizecli.run.task import Task
from resizecli.sources.source import UNSEEN, Resources
from resizecli.steps.survey import Findings
from resizecli.storage.atomic import remove_leftovers
from resizecli.storage.write_rule import is_finished

_QUEUED_PER_THREAD, _REGIONS_QUEUED_PER_THREAD = 4, 2
_MOST_INPUTS = 64  # in one of Dask's tasks
_MOST_REGIONS = 8  # in one of them; neighbours share the chunks between them
_TASK_BYTES = 4 << 20  # a task with so much input repays its sending
_ROUNDS = 4  # a task has so few inputs that those sent before it would fill the queue this many times

_Identity = tuple[int, int] | None  # of an input's file
_Sent = tuple[list[Job], _Identity]
_Made = tuple[dict[str, Array], list[Note]]  # the facts and the notes, after some regions


class Cluster:
    """Small files go in groups, since each task costs the client a millisecond. A budget of 0 is each worker's own."""

    def __init__(self, address: str, batch: Batch, threads: int, advance: Callable[[float], object]) -> None:
        self._batch = replace(batch, requests=tuple(request.absolute() for request in batch.requests))
        self._connection, self._threads, self._advance = Connection(address), threads, advance
        self._running: dict[Any, list[_Sent]] = {}
        self._done = self._connection.as_completed()
        self._decided: list[Outcome] = []  # here, with no task
        self._inputs_sent = self._until_recount = 0
        self._most_running = _QUEUED_PER_THREAD
        self.left_over: list[list[Job]] = []

    @property
    def in_flight(self) -> int:
        return len(self._running) + len(self._decided)

    def room(self, left: int) -> int:
        if self._decided or len(self._running) >= self._most_running or self._done.has_ready():
            return 0
        # Groups grow as the batch proves to be long, so that a short one is still spread over every worker.
        return max(1, min(_MOST_INPUTS, self._inputs_sent // (_ROUNDS * self._most_running)))

    def send(self, inputs: list[list[Job]], left: int) -> None:
        group, size = list[_Sent](), 0
        for jobs in filter(None, (self._for_workers(own, left) for own in inputs)):
            identity, own_size = (None, _TASK_BYTES) if jobs[0].shipment else _identity_and_size(jobs[0].source)
            group.append((jobs, identity))
            if (size := size + own_size) >= _TASK_BYTES:
                self._submit(group)
                group, size = [], 0
        if group:
            self._submit(group)

    def _for_workers(self, jobs: list[Job], left: int) -> list[Job]:
        """Return the jobs of an input that are to be sent whole. The others are decided here, or done by regions."""
        batch, source = self._batch, jobs[0].source
        if jobs[0].shipment:
            self._connection.check_once(source)
            return jobs
        outcomes = {job: outcome_without_work(job, batch, batch.rule_for(job)) for job in jobs}
        if jobs := [job for job in jobs if not outcomes[job]]:
            self._connection.check_once(source)
        # An output that replaces the input must wait for the others.
        must_wait = len(jobs) > 1 and not source.is_url and any(replaces(job.path, source.path) for job in jobs)
        for job in [] if batch.dry_run or must_wait else jobs:
            is_one_of_many = job.into and left > self._most_running  # The images of a plate keep all workers busy.
            outcomes[job] = self._in_regions(job) if registry.is_store_name(job.name) and not is_one_of_many else None
        self._decided += filter(None, outcomes.values())
        return [job for job in jobs if not outcomes[job]]

    def _submit(self, group: list[_Sent]) -> None:
        if self._until_recount <= 0:
            self._most_running = self._until_recount = _QUEUED_PER_THREAD * self._connection.count_threads()
        sent = [([job.absolute() for job in jobs], identity) for jobs, identity in group]
        self._running[future := self._connection.submit(_do_inputs, sent, self._batch, self._threads)] = group
        self._done.add(future)
        self._until_recount -= 1
        self._inputs_sent += len(group)

    def receive(self) -> Iterable[Outcome]:
        if self._decided:
            decided, self._decided = self._decided, []
            return decided
        group = self._running.pop(future := next(self._done))
        jobs = [job for own, _ in group for job in own]
        try:
            return [outcome for job, own in zip(jobs, future.result(), strict=True) for outcome in self._seen(job, own)]
        except ClusterError:  # about the worker, since a file's faults come as outcomes
            raise
        except Exception as error:
            if len(group) > 1:  # a file that crashes its worker must not take its group with it
                for each in group:
                    self._submit([each])
                return []
            cause = f"the cluster could not finish it ({type(error).__name__}); see the workers' logs"
            return [Outcome(job, "failed", cause) for job in jobs]

    def _seen(self, job: Job, outcomes: list[Outcome]) -> list[Outcome]:
        """Return a job's outcomes with the names that it has here, and fail an output that cannot be seen from here."""
        outcomes = [each._replace(job=_relative(each.job, job) if job.shipment else job) for each in outcomes]
        made = next((each.job for each in outcomes if each.status == "ok"), None)
        output = made and (job.destination or made.destination)
        if not output or self._batch.dry_run or job.into or is_bucket(output) or is_visible(Path(output)):
            return outcomes
        if any(each.status == "failed" and each.job.destination == output for each in outcomes):
            return outcomes
        return [Outcome(job, "failed", f"a worker wrote {output} on a file system that this machine does not share")]

    def close(self) -> None:
        self._connection.client.close()

    def _in_regions(self, job: Job) -> Outcome | None:
        """Do a job here, with its regions as Dask's tasks, if that is worth it."""
        batch = replace(self._batch, budget=self._batch.budget or self._connection.least_budget())
        try:
            if not _task_of(job, batch, self._threads, None).needs.is_shareable:
                return None
        except Exception:  # A worker will say what is wrong with it.
            return None

        def sharing(job: Job, findings: Findings | None) -> Any:
            # The last keeps a worker from using its plan of an earlier run, whose input may have been another.
            work = job.absolute(), batch, self._threads, findings, os.urandom(8)
            return partial(self._make_regions, pickle.dumps(work))

        return Worker(batch, MemoryGate(batch.budget), self._advance, sharing).do([job], self._threads)[0]

    def _make_regions(
        self, work: bytes, assignment: Assignment, resources: Resources, on_disk: Callable[[Region], object]
    ) -> list[Note]:
        """Be the RegionMaker of the pickled `work`, which has all that workers need to plan it."""
        if isinstance(store := assignment.store, Path):
            store = store.absolute()
            if assignment.number == 0:
                self._connection.check_seen(store)
        facts, regions = assignment.facts, iter(assignment.regions)

        def submit(part: list[Region]) -> Any:
            own = assignment._replace(store=store, regions=part)
            return self._connection.submit(_do_regions, work, own, self._batch.budget)

        # A task with no regions gathers the facts about the whole image, and every later one is given them.
        facts.update(_made(submit([]))[0])
        count = count_of(assignment.shape, assignment.block)
        running: dict[Any, list[Region]] = {}
        done = self._connection.as_completed()
        most = until_recount = 0
        while True:
            if until_recount <= 0:
                most = until_recount = _REGIONS_QUEUED_PER_THREAD * self._connection.count_threads()
            size = min(_MOST_REGIONS, max(1, count // (2 * most)))
            while len(running) < most and (part := list(islice(regions, size))):
                running[future := submit(part)] = part
                done.add(future)
            if not running:
                return _made(submit([]))[1]  # only now is it known which labels vanished
            future, until_recount = next(done), until_recount - 1
            try:
                found = _made(future)[0]
            except ResizeError:
                for other in running:  # they must not write into a store that is being removed
                    with suppress(ResizeError):
                        _made(other)
                raise
            if UNSEEN in found:
                facts[UNSEEN] = np.intersect1d(facts[UNSEEN], found[UNSEEN])
            for region in running.pop(future):
                on_disk(region)


def _relative(job: Job, sent: Job) -> Job:
    """Take the current folder off the paths of a shipment's job, if it was put there for the workers."""
    here, source = os.path.join(Path.cwd(), ""), job.source
    if not os.path.isabs(sent.source.location):
        source = source._replace(location=source.location.removeprefix(here))
    is_relative = job.destination and sent.shipment and not os.path.isabs(sent.shipment.output)
    return job._replace(
        source=source, destination=str(job.destination).removeprefix(here) if is_relative else job.destination
    )


def _made(future: Any) -> _Made:
    try:
        result: _Made = future.result()
    except ResizeError:
        raise
    except Exception as error:
        cause = f"the cluster could not finish a region ({type(error).__name__}); see the workers' logs"
        raise ClusterError(f"{cause}, and run the same command to continue") from error
    return result


def _identity_and_size(source: Input) -> tuple[_Identity, int]:
    """Return what tells whether an input has been replaced, and how much of a task it fills."""
    with suppress(OSError):
        if not source.is_url:
            status = source.path.stat()
            is_one_file = stat.S_ISREG(status.st_mode) and not (source.series or source.slices)
            return (status.st_ino, status.st_mtime_ns), status.st_size if is_one_file else _TASK_BYTES
    return None, _TASK_BYTES


def _task_of(job: Job, batch: Batch, threads: int, findings: Findings | None) -> Task:
    wanted = Wanted(batch.requests[job.request], job.name, batch.rule_for(job).is_in_place(job.path))
    (plan,) = Planner(batch.budget, details=False).plan(job.source, [wanted], threads, findings)
    if isinstance(plan, Exception):
        raise plan
    return plan.task


# The rest runs on the workers.


@lru_cache(maxsize=1)
def _task_in(work: bytes) -> Task:
    """Plan a job once for all of its regions."""
    return _task_of(*pickle.loads(work)[:-1])


def _do_regions(work: bytes, assignment: Assignment, budget: int) -> _Made:
    job, _, threads, *_ = pickle.loads(work)
    budget, gate = budget_and_gate(budget)
    taken = gate.take(assignment.cutting.memory)
    try:
        notes = _task_in(work).run_part(assignment, Resources(threads, sample_memory(budget)))
    except ResizeError:
        raise
    except Exception as error:
        raise ResumableError(describe(error, job.source.location, job.path)) from error
    finally:
        gate.give_back(taken)
    return assignment.facts, notes


def _do_inputs(inputs: list[_Sent], batch: Batch, threads: int) -> list[list[Outcome]]:
    """Return the outcomes of each job. Only a shipment has several."""
    budget, gate = budget_and_gate(batch.budget)
    worker = Worker(replace(batch, budget=budget), gate)
    results: list[list[Outcome]] = []
    for jobs, identity in inputs:
        if jobs[0].shipment:
            results += (worker.do([job], threads) for job in jobs)
        else:
            results += ([outcome] for outcome in _do_once(jobs, identity, worker, threads))
    return results


def _do_once(jobs: list[Job], old_input: _Identity, worker: Worker, threads: int) -> list[Outcome]:
    """Do an input's jobs, allowing for Dask repeating those of a worker that died after it had written some."""
    source, batch = jobs[0].source, worker.batch
    in_place = not source.is_url and any(job.path.resolve() == source.path.resolve() for job in jobs)
    if in_place and _identity_and_size(source)[0] not in (old_input, None):  # It is replaced last, so all are done.
        return [_outcome_of_finished(job, batch) for job in jobs]
    outcomes = {}
    for job in jobs if not (batch.overwrite or batch.dry_run) else ():
        # The output was not there when the job was sent. Its bytes tell a dead worker's file from someone else's.
        if not job.into and is_finished(job.path) and (outcome := remake(job, batch, threads, worker.gate)):
            remove_leftovers(job.path)
            outcomes[job] = outcome
    outcomes |= {each.job: each for each in worker.do([job for job in jobs if job not in outcomes], threads)}
    return [outcomes[job] for job in jobs]


def _outcome_of_finished(job: Job, batch: Batch) -> Outcome:
    """Return what an output's header tells of a job that has been done, and whose input is gone."""
    request = batch.requests[job.request]
    try:
        result = files.read_header(Input.at(job.path))
    except (ResizeError, OSError) as error:
        return Outcome(job, "failed", describe(error, job.source.location, job.path))
    labels = bool(request.recipe.labels or (result.labels and not request.recipe.argmax))
    details = {"recipe": records.recipe_record(request, request.recipe.method(labels), result)}
    return Outcome(job, "ok", details=details, is_mask=labels and not request.recipe.labels)
