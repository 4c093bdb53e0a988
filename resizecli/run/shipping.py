"""Running jobs whose inputs or outputs lie in archives or buckets.

Workers know only plain jobs on files. So such inputs are copied to a scratch folder, parcel by parcel, and such outputs
are made there and then delivered. Every format and option thus works in every place, with no code of its own.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from itertools import chain, groupby
from operator import attrgetter
from pathlib import Path
from typing import Any, Literal, NamedTuple

from resizecli import buckets, paths
from resizecli.formats.files import Input
from resizecli.formats.registry import is_archive_name
from resizecli.messages import ResizeError
from resizecli.run import packing
from resizecli.run.groups import Group, Items, in_order
from resizecli.run.job_list import Claims
from resizecli.run.jobs import Batch, Job, Outcome, Worker, failure
from resizecli.run.loads import Load, loads, runs
from resizecli.run.packing import Packing, Result, is_made
from resizecli.run.plates import Plate, images_of
from resizecli.run.search import Finder
from resizecli.run.unpacker import Unpacker
from resizecli.storage.outboxes import Mirror, is_written_directly
from resizecli.storage.partial import Scratch
from resizecli.storage.write_rule import OutputExistsError

Sent = Literal["nothing", "shards", "all"]  # what goes whole to a worker, which then fetches and delivers for itself


class Shipment(NamedTuple):
    """Jobs that one worker does from end to end. It needs no disk in common with the process that sent them."""

    jobs: list[Job]
    output: str
    values: Mapping[str, Any]  # the options that find and name inputs
    scratch: Path | None = None  # for a worker on the sender's machine, a folder that the sender removes

    def do(self, worker: Worker, threads: int) -> list[Outcome]:
        """Return the outcomes. The last is no job's, and tells what the search has passed over."""

        def execute(jobs: Iterator[Job]) -> Iterator[Outcome]:
            for _, own in groupby(jobs, attrgetter("source")):
                yield from worker.do(list(own), threads)

        lines: list[str] = []
        finder = Finder(self.values, tell=lines.append if self.values.get("verbose") else None)
        with Scratch(self.scratch) as scratch, Shipper(worker.batch, self.output, Unpacker(finder, scratch)) as shipper:
            outcomes = list(in_order(shipper.groups(self.jobs), execute, most_open=2))
        search = {"tally": finder.tally, "lines": lines}
        return [*outcomes, Outcome(Job(self.jobs[0].source, None), "searched", details=search)]

    def absolute(self) -> "Shipment":
        """Return it with paths that do not depend on the current folder, for another machine."""
        jobs = [job.absolute() for job in self.jobs]
        return self._replace(jobs=jobs, output=paths.absolute(self.output), scratch=None)


class Shipper(ExitStack):
    """Turns the jobs for an `output` into groups of plain ones. With a `pipe`, all go there as a tar file."""

    def __init__(self, batch: Batch, output: str, unpacker: Unpacker, pipe: Any = None) -> None:
        super().__init__()
        self._batch, self._output, self._unpacker, self._pipe = batch, output, unpacker, pipe
        self._scratch, self._claims = unpacker.scratch, self.enter_context(closing(Claims()))
        self._unfinished: set[Plate | Packing] = set()
        self.callback(self._abandon)

    def groups(self, jobs: Collection[Job], sent: Sent = "nothing") -> Items:
        if any(job.packed and not job.is_shard for job in jobs):
            self._claims.reserve(jobs)
        if self._pipe or is_archive_name(self._output):
            whole = Job(next(iter(jobs)).source if len(jobs) == 1 else Input.at(self._output), self._output)
            yield from [self._shipment(whole, list(jobs))] if sent == "all" else self._into_archive(whole, jobs)
            return
        for run in runs(jobs, _is_direct):
            if (first := run[0]).is_shard:
                sources = [first._replace(destination=None)]
                yield from self._into_archive(first, sources) if sent == "nothing" else [self._shipment(first, run)]
            elif sent == "all" and not _is_direct(run):
                yield self._shipment(Job(first.source, None), run)
            else:
                try:
                    yield from map(self._group, loads(run, self._output, self._batch.requests, self._unpacker))
                except Exception as error:
                    yield Group.decided([failure(job, error) for job in run])

    def checked(self, outcomes: Iterable[Outcome], sent: Sent) -> Iterator[Outcome]:
        """Pass on the outcomes, and take in what workers' own searches have found."""
        for outcome in outcomes:
            if outcome.status == "searched":
                self._unpacker.finder.hear(**outcome.details or {})
            elif sent == "all" and outcome.status == "ok" and (clash := self._claims.late_clash(outcome.job)):
                yield Outcome(outcome.job, "failed", clash)  # Workers cannot know what the others have named.
            else:
                yield outcome

    def _shipment(self, job: Job, jobs: list[Job]) -> Job:
        shipment = Shipment(jobs, self._output, self._unpacker.finder.values, self._scratch.folder)
        return Job(job.source, job.destination, shipment=shipment)

    def _abandon(self) -> None:
        for output in self._unfinished:
            with suppress(ResizeError, OSError):
                output.__exit__(InterruptedError, InterruptedError(), None)

    def _group(self, load: Load, archive: Packing | None = None) -> Group:
        """Return the plain jobs of a load, with what delivers their outputs."""
        jobs, mirror, folder = load.jobs, None, None
        if load.parcels:
            jobs = [self._claims.claimed(job, self._scratch.shown(job.source.location)) for job in jobs]
        if archive:
            jobs = archive.made_in(folder := self._scratch.stand_in(archive.location), jobs)
        elif urls := [url for job in jobs if not is_written_directly(url := job.destination or "")]:
            mirror = Mirror(urls, self._scratch, overwrite=self._batch.overwrite, compared=self._batch.skip_existing)
            folder, made_here = mirror.folder, {url: mirror.path(url) for url in urls}
            jobs = [job._replace(destination=made_here.get(job.destination or "", job.destination)) for job in jobs]
        plates = {job.destination: Plate(job, images, self._batch) for job in jobs if (images := images_of(job))}
        self._unfinished.update(plates.values())

        def finish(outcomes: list[Outcome]) -> list[Outcome]:
            done = {outcome.job.destination: outcome for outcome in outcomes}
            results = [_result(job, plates.get(job.destination), done) for job in jobs]
            self._unfinished.difference_update(plates.values())
            if archive and folder:
                results = archive.add(results, folder, load.parcels)
            elif mirror and not self._batch.dry_run:
                results = buckets.each(partial(_uploaded, mirror), results)
            shown = [self._as_shown(outcome) for _, own in results for outcome in own]
            for stand_in in filter(None, (folder, *(parcel.folder for parcel in load.parcels))):
                self._scratch.drop(stand_in)
            return shown

        plain = (plates[job.destination].jobs if job.destination in plates else [job] for job in jobs)
        return Group(list(filter(_needs_worker, chain.from_iterable(plain))), finish)

    def _as_shown(self, outcome: Outcome) -> Outcome:
        job, shown = outcome.job, self._scratch.shown
        source = Input(shown(job.source.location), *job.source[1:])
        job = Job(source, job.destination and shown(job.destination), None, job.request, job.is_copy)
        return Outcome(job, outcome.status, outcome.error and shown(outcome.error), *outcome[3:])

    def _into_archive(self, whole: Job, sources: Collection[Job]) -> Items:
        """Yield the groups that make one archive. `whole` stands for it in messages."""
        archive, batch, blamed = Packing(whole), self._batch, whole
        location = archive.location
        try:
            if (
                batch.skip_existing
                and not self._pipe
                and packing.is_up_to_date(location, sources, self._unpacker, batch)
            ):
                yield Group.decided([Outcome(whole, "skipped")])
                return
            self._unfinished.add(archive)
            archive.begin(sources, batch, self._scratch, self._pipe)
            for run in runs(sources):
                blamed = Job(run[0].source, location)
                for load in loads(run, location, batch.requests, self._unpacker):
                    yield self._group(load, archive)
                    if archive.failure:
                        raise InterruptedError
        except Exception as error:
            advice = " or --skip-existing" if isinstance(error, OutputExistsError) and not batch.skip_existing else ""
            outcome = failure(blamed, error)
            archive.failure = archive.failure or outcome._replace(error=f"{outcome.error}{advice}")

        def finish(_: list[Outcome]) -> list[Outcome]:
            self._unfinished.discard(archive)
            return list(map(self._as_shown, archive.finish()))

        yield Group([], finish)


def _is_direct(jobs: Sequence[Job]) -> bool:
    """Tell whether some jobs need no scratch folder."""
    return not any(job.packed or not is_written_directly(job.destination or "") for job in jobs)


def _needs_worker(job: Job) -> bool:
    """Tell whether a job makes anything. A file that is copied into an archive is packed from where it lies."""
    return bool(job.destination) and not (job.is_copy and job.is_for_scratch)


def _result(job: Job, plate: Plate | None, done: Mapping[str | None, Outcome]) -> Result:
    if plate:
        return job, plate.finish([done[each.destination] for each in plate.jobs])
    return job, [
        done[job.destination] if _needs_worker(job) else Outcome(job, "failed" if job.error else "ok", job.error)
    ]


def _uploaded(mirror: Mirror, result: Result) -> Result:
    job, outcomes = result
    try:
        if is_made(result) and not paths.is_bucket(output := str(job.destination)):
            mirror.upload(output)
    except Exception as error:
        return job, [failure(job, error)]
    return job, outcomes
