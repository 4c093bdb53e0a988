"""A job is one output of one input. A worker does an input's jobs together, so that it is decoded once."""

import os
import traceback
from collections.abc import Callable, Sequence
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

from resizecli.failures import describe
from resizecli.formats import registry
from resizecli.formats.files import Input
from resizecli.formats.interface import Folder, RegionMaker
from resizecli.frozen import record, replace
from resizecli.messages import Note, ResizeError, ResumableError, option
from resizecli.paths import absolute, is_bucket, replaces
from resizecli.run.budget import MemoryGate, TooLargeError
from resizecli.run.planning import OutputPlan, Planner, Wanted
from resizecli.run.request import Request
from resizecli.sources.source import Resources, ignore
from resizecli.steps.survey import Findings, questions, survey
from resizecli.storage.atomic import Output
from resizecli.storage.write_rule import OutputExistsError, WriteRule

if TYPE_CHECKING:
    from resizecli.storage.members import Packed

_MEMORY_OF, _RESIZE_OF = attrgetter("plan.task.needs.memory"), attrgetter("plan.resized")


class Job(NamedTuple):
    """It holds only plain values, which are several times quicker to store and to send than paths are."""

    source: Input
    destination: str | None
    error: str | None = None  # found while listing
    request: int = 0  # its place in `Batch.requests`
    is_copy: bool = False  # the source is no image, and is copied as it is
    packed: "Packed | None" = None  # the source is an archive or some objects, which stand for jobs of their own
    shipment: "Shipment | None" = None  # it stands for these jobs, which one worker is to do from end to end
    into: Folder | None = None  # the output is one image of a store that is being built there
    is_for_scratch: bool = False  # see `WriteRule`

    @property
    def is_shard(self) -> bool:
        """Whether it makes an archive of an archive."""
        return bool(self.packed and self.destination)

    @property
    def name(self) -> str:
        """A name that gives the output's format."""
        return (
            f"a{registry.stores().suffixes[0]}"
            if self.into
            else str(self.destination).rpartition(os.sep)[2].rpartition("/")[2]
        )

    @property
    def path(self) -> Path:
        assert self.destination is not None
        return Path(self.destination)

    @property
    def output(self) -> Input:
        """Where its output can be read as soon as it is written."""
        return Input.at(f"{self.into.contents}/{self.source.part}" if self.into else str(self.destination))

    def absolute(self) -> "Job":
        """Return the job with paths that do not depend on the current folder."""
        return self._replace(
            source=self.source.absolute(),
            destination=self.destination and absolute(self.destination),
            packed=self.packed and self.packed._replace(root=absolute(self.packed.root)),
            shipment=self.shipment and self.shipment.absolute(),
            into=self.into and self.into.absolute(),
        )


class Shipment(Protocol):
    """See `shipping.Shipment`."""

    @property
    def output(self) -> str: ...

    def do(self, worker: "Worker", threads: int) -> "list[Outcome]": ...

    def absolute(self) -> "Shipment": ...


class Outcome(NamedTuple):
    job: Job
    status: Literal["ok", "skipped", "failed", "searched"]  # see `shipping.Shipment` for the last
    error: str | None = None
    notes: tuple[Note, ...] = ()
    details: dict[str, Any] | None = None  # see `records.details`
    is_mask: bool = False  # it was taken for a label map, although the run does not take every input for one


class ClusterError(ResumableError):
    """A fault of a cluster itself. Unlike any other, it ends the run."""


@record()
class Batch:
    """What all the jobs of a run share."""

    requests: tuple[Request, ...]  # one for each output that every input gets: a target, in a format
    budget: int
    overwrite: bool = False
    skip_existing: bool = False  # outputs that are whole and up to date are left
    dry_run: bool = False
    details: bool = True  # outcomes describe their jobs, for --json, -v and --dry-run
    measures_labels: bool = False  # they have each label's volume too, for --json and --report
    describes_skipped: bool = False  # for --report

    def other_files(self, source: Input) -> list[Path]:
        """Return the files that an input's jobs read, beside its own path."""
        found = list(source.slices)
        for request in self.requests:
            found += request.files_for(source) if request.templates else request.files
        return list(dict.fromkeys(found))

    def rule_for(self, job: Job, images: Sequence[str] = ()) -> WriteRule:
        if job.is_copy:  # It has no companions, so its rule has no source.
            return WriteRule(self.overwrite, other_inputs=[job.source.path])
        request = self.requests[job.request]
        suffixes = list(filter(None, map(attrgetter("suffix"), self.requests)))
        settings = request.recipe, request.reading
        return WriteRule(
            self.overwrite, job.source, self.other_files(job.source), settings, suffixes, images, job.is_for_scratch
        )


def outcome_without_work(job: Job, batch: Batch, rule: WriteRule) -> Outcome | None:
    """Return the outcome of a job that has failed already, is to be skipped, or may not write its output."""
    if job.error or job.destination is None:
        return Outcome(job, "failed", job.error)
    if job.into or job.shipment or job.is_for_scratch:  # The rule is for the whole store or archive.
        return None
    try:
        is_own_copy = job.is_copy and replaces(job.path, job.source.path)
        if is_own_copy or (batch.skip_existing and _is_up_to_date(job, batch, rule.images)):
            return skipped(job, batch) if not rule.images else Outcome(job, "skipped")
        if is_bucket(job.destination):
            from resizecli.storage import bucket_stores

            bucket_stores.check(job.destination, rule)
        else:
            rule.check(job.destination)
    except Exception as error:
        could_skip = isinstance(error, OutputExistsError) and Path(error.path) == job.path and not batch.skip_existing
        return Outcome(job, "failed", describe(error, job.source.location) + " or --skip-existing" * could_skip)
    return None


def skipped(job: Job, batch: Batch) -> Outcome:
    """Return the outcome of a job that an earlier run has done."""
    if job.is_copy or not batch.describes_skipped:
        return Outcome(job, "skipped")
    from resizecli.run.inspection import of_earlier_job

    wanted = Wanted(batch.requests[job.request], job.name)
    found = of_earlier_job(job.source, wanted, job.output, batch.budget)
    return Outcome(job, "skipped", None, *found)


def _is_up_to_date(job: Job, batch: Batch, images: Sequence[str]) -> bool:
    """Tell whether a job's output is there and up to date. One that is stale is an error, unless it may be replaced."""
    from resizecli.run import resuming

    path, source, request = job.path, job.source, batch.requests[job.request]
    if not resuming.is_there(output := Input.at(str(job.destination)), tidies=not batch.dry_run):
        return False
    is_in_place = WriteRule(True, source).is_in_place(path)
    if is_in_place and resuming.changes_own_result(source, request):
        raise ResizeError("in place, nothing tells whether it has been resized already; choose another output")
    if is_in_place and batch.overwrite:  # No header tells whether its metadata has been dealt with.
        return False
    if job.is_copy:
        fault = resuming.fault_of_copy(path, source.path)
    else:
        fault = resuming.fault_of_store(output, source, images, request, batch.other_files(source), batch.budget)
    if fault and not batch.overwrite:
        way_out = "replace the input" if is_in_place else "make it again"
        raise ResizeError(f"{output.location} exists, but {fault}; {way_out} with ", option("overwrite", True))
    return not fault


def _copy(job: Job, rule: WriteRule, is_dry: bool) -> Outcome:
    import shutil

    try:
        with job.source.path.open("rb") as file:
            if not is_dry:
                with Output(job.path, rule) as output:
                    shutil.copyfileobj(file, output.open())
    except Exception as error:
        return failure(job, error)
    return Outcome(job, "ok")


class _Work:
    """A job that a worker has in hand."""

    plan: OutputPlan
    outcome: Outcome

    def __init__(self, job: Job, rule: WriteRule) -> None:
        self.job, self.rule, self.path = job, rule, str(job.destination)


def failure(job: Job, error: Exception, details: dict[str, Any] | None = None) -> Outcome:
    if isinstance(error, ClusterError):
        raise error
    cause = describe(error, job.source.location, job.destination)
    traceback.clear_frames(error.__traceback__)  # They hold the image, in a circle that is seldom collected.
    return Outcome(job, "failed", cause, details=details)


class Worker:
    """Does the jobs of one input after another, on one thread.

    `advance` hears of each share of a large job that is done, and of their negative sum when the job ends.
    `sharing` gives the RegionMaker of a job, if other processes are to make its regions.
    """

    def __init__(
        self,
        batch: Batch,
        gate: MemoryGate,
        advance: Callable[[float], object] = ignore,
        sharing: Callable[[Job, Findings | None], RegionMaker] | None = None,
    ) -> None:
        self.batch, self.gate, self._advance, self._sharing = batch, gate, advance, sharing
        self._planner = Planner(batch.budget, batch.details)
        self._done = 0.0

    def do(self, jobs: Sequence[Job], threads: int) -> list[Outcome]:
        """Do jobs that share an input. A bad file gives failed outcomes, never an exception."""
        if jobs and jobs[0].shipment:
            return [outcome for job in jobs if job.shipment for outcome in job.shipment.do(self, threads)]
        decided, works = [], []
        try:
            for job in jobs:
                rule = self.batch.rule_for(job)
                if outcome := outcome_without_work(job, self.batch, rule):
                    decided.append(outcome)
                elif job.is_copy:
                    decided.append(_copy(job, rule, self.batch.dry_run))
                else:
                    works.append(_Work(job, rule))
            # Most files are what their headers say, so they are planned again only if a survey disagrees.
            if works and (findings := self._attempt(works, threads, None)):
                self._attempt(works, threads, findings)
        except TooLargeError:
            raise
        except Exception as error:
            return [failure(job, error) for job in jobs]
        return [*decided, *map(attrgetter("outcome"), works)]

    def _attempt(self, works: list[_Work], threads: int, findings: Findings | None) -> Findings | None:
        """Plan some jobs and write their outputs. Without `findings`, stop and return any that a survey makes."""
        ready = self._plan_and_check(works, threads, findings)
        if self.batch.dry_run or not ready:
            return None
        taken = self.gate.take(max(map(_MEMORY_OF, ready)))
        try:
            if findings is None and any(found := self._survey(ready, threads)):
                return found
            if len(ready) > 1:  # An output that replaces the input must wait for the others.
                ready.sort(key=lambda work: work.rule.source is not None and replaces(work.job.path, work.rule.source))
            for work in ready:
                self._write(work, findings, threads)
            return None
        finally:
            self._planner.release()  # The samples are freed before the next job gets their memory.
            self.gate.give_back(taken)

    def _plan_and_check(self, works: list[_Work], threads: int, findings: Findings | None) -> list[_Work]:
        """Plan some jobs, and return those that can be done."""
        source, is_dry, wanted, ready = works[0].job.source, self.batch.dry_run, [], []
        for work in works:
            if not is_dry:
                work.rule.watch_source()  # The job may wait long between reading the header and writing.
            in_place = work.rule.overwrite and work.rule.is_in_place(work.job.path)
            wanted.append(Wanted(self.batch.requests[work.job.request], work.job.name, in_place))
        for work, plan in zip(works, self._planner.plan(source, wanted, threads, findings), strict=True):
            details = None
            try:
                if isinstance(plan, Exception):
                    raise plan
                if is_dry:  # A real run checks them as it starts to write.
                    work.rule.check_companions(work.path, plan.task.image.companions)
                details = plan.details_without_survey(source) if is_dry else plan.details
                plan.task.check(work.path)
            except Exception as error:
                work.outcome = failure(work.job, error, details)
            else:
                work.plan, work.outcome = plan, Outcome(work.job, "ok", None, plan.notes, details, plan.is_mask)
                ready.append(work)
        return ready

    def _survey(self, works: list[_Work], threads: int) -> Findings:
        """Survey the input of some jobs. If it cannot be read, they fail and leave the list."""
        image, path = works[0].plan.original, works[0].job.source.as_matched
        resizes = list(map(_RESIZE_OF, works))
        try:
            asked = questions(image, resizes, path)
            return survey(image, asked, resizes[0].recipe, path, Resources(threads, self.batch.budget))
        except Exception as error:
            for work in works:
                work.outcome = failure(work.job, error, work.plan.details)
            works.clear()
            return Findings()

    def _write(self, work: _Work, findings: Findings | None, threads: int) -> None:
        notes: list[Note] = []
        try:
            region_maker = self._sharing(work.job, findings) if self._sharing else None
            if self.batch.measures_labels:  # The input is counted first, as the output may replace it.
                from resizecli.run.inspection import LabelVolumes

                volumes = LabelVolumes(work.plan, work.job.source, Resources(threads, self.batch.budget))
            work.plan.task.run(work.path, work.rule, notes.append, self._report, region_maker, work.job.into)
            if notes:
                work.outcome = work.outcome._replace(notes=(*work.plan.notes, *dict.fromkeys(notes)))
            if self.batch.measures_labels:
                details = (work.plan.details or {}) | {"label_volumes": volumes.beside(work.job.output)}
                work.outcome = work.outcome._replace(details=details)
        except Exception as error:
            work.outcome = failure(work.job, error, work.plan.details)
        if self._done:
            self._report(-self._done)

    def _report(self, share: float) -> None:
        self._done += share
        self._advance(share)


def remake(job: Job, batch: Batch, threads: int, gate: MemoryGate) -> Outcome | None:
    """Do a job again in a scratch folder. Return its outcome if the existing output has the very same bytes."""
    import filecmp
    import tempfile

    with tempfile.TemporaryDirectory(prefix="resizecli-") as scratch:
        copy = job._replace(destination=str(Path(scratch, job.path.name)))
        (outcome,) = Worker(replace(batch, dry_run=False), gate).do([copy], threads)
        names = [str(path.relative_to(scratch)) for path in Path(scratch).rglob("*") if path.is_file()]
        same = filecmp.cmpfiles(scratch, job.path.parent, names, shallow=False)[0]
    return outcome._replace(job=job) if outcome.status == "ok" and same == names else None
