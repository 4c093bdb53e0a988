"""Running jobs whose inputs or outputs lie in archives or buckets.

Workers know only plain jobs on files. So such inputs are copied to a scratch folder, parcel by parcel, and such outputs
are made there and then delivered. Every format and option thus works in every place, with no code of its own.
"""

import os
import sqlite3
import time
from collections.abc import Collection as Sized
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from itertools import chain, groupby, islice
from operator import attrgetter
from pathlib import Path
from typing import Any, Literal, NamedTuple

from resizecli import buckets, paths
from resizecli.formats.files import Input
from resizecli.messages import ResizeError, option
from resizecli.run import resuming
from resizecli.run.collections import Collection, images_of
from resizecli.run.groups import Group, Items, in_order
from resizecli.run.jobs import Batch, Job, Outcome, Worker, failure
from resizecli.run.loads import Unpacker, path_of
from resizecli.run.naming import DEFAULT_NAME, Naming
from resizecli.run.search import Finder
from resizecli.storage import outboxes
from resizecli.storage.archives import Stream
from resizecli.storage.atomic import remove_leftovers
from resizecli.storage.catalog import is_full
from resizecli.storage.members import is_archive_name, sample_of
from resizecli.storage.outboxes import Mirror, NewArchive
from resizecli.storage.scratch import Scratch
from resizecli.storage.unpacking import Archive, Parcel
from resizecli.storage.write_rule import OutputExistsError, WriteRule, change_times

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
        with Scratch(self.scratch) as scratch, Shipper(worker.batch, self.output, finder, scratch) as shipper:
            outcomes = list(in_order(shipper.groups(self.jobs), execute, most_open=2))
        return [
            *outcomes,
            Outcome(Job(self.jobs[0].source, None), "searched", details={"tally": (finder.tally, lines)}),
        ]

    def absolute(self) -> "Shipment":
        """Return it with paths that do not depend on the current folder, for another machine."""
        jobs = [job.absolute() for job in self.jobs]
        return self._replace(jobs=jobs, output=paths.absolute(self.output), scratch=None)


class _Lot(NamedTuple):
    """Jobs whose inputs can be read as they are, in order. Their destinations are still the final ones."""

    jobs: list[Job]
    parcels: Sequence[Parcel] = ()


class Shipper(ExitStack):
    """Turns the jobs for an `output` into groups of plain ones. `pipes` has any tar files that are piped."""

    def __init__(
        self,
        batch: Batch,
        output: str,
        finder: Finder,
        scratch: Scratch,
        pipes: tuple[Mapping[str, Stream], Any] = ({}, None),
    ) -> None:
        super().__init__()
        self._batch, self._output, self._finder, self._scratch = batch, output, finder, scratch
        self._pipes_in, self._pipe_out = pipes
        self.unpacker = Unpacker(finder, scratch, self._pipes_in)
        self._claims = self.enter_context(closing(_Claims()))
        self._unfinished: set[ExitStack] = set()
        self.callback(self._abandon)

    def groups(self, jobs: Sized[Job], sent: Sent = "nothing") -> Items:
        if self._pipe_out or is_archive_name(self._output):
            whole = Job(next(iter(jobs)).source if len(jobs) == 1 else Input.at(self._output), self._output)
            yield from [self._shipment(whole, list(jobs))] if sent == "all" else self._into_archive(whole, jobs)
            return
        for run in _runs(jobs, self._is_direct):
            first = run[0]
            if first.is_shard and (clash := self._claims.clash(first)):
                yield Job(first.source, None, clash)
            elif (first.is_shard and sent != "nothing") or (sent == "all" and not self._is_direct(run)):
                yield self._shipment(first if first.is_shard else Job(first.source, None), run)
            elif first.is_shard:
                yield from self._into_archive(first, [first._replace(destination=None)])
            else:
                try:
                    for lot in self._lots(run, self._output):
                        yield self._group(lot)
                except Exception as error:
                    failed = [failure(job, error) for job in run]
                    yield Group([], partial(list.__add__, failed))

    def checked(self, outcomes: Iterable[Outcome], sent: Sent) -> Iterator[Outcome]:
        """Pass on the outcomes, and take in what workers' own searches have found."""
        for outcome in outcomes:
            if outcome.status == "searched":
                self._finder.hear(*(outcome.details or {})["tally"])
            elif sent == "all" and outcome.status == "ok" and (clash := self._claims.late_clash(outcome.job)):
                yield Outcome(outcome.job, "failed", clash)  # Workers cannot know what the others have named.
            else:
                yield outcome

    def _shipment(self, job: Job, jobs: list[Job]) -> Job:
        shipment = Shipment(jobs, self._output, self._finder.values, self._scratch.folder)
        return Job(job.source, job.destination, shipment=shipment)

    @staticmethod
    def _is_direct(jobs: Sequence[Job]) -> bool:
        return not any(job.packed or not outboxes.is_written_directly(job.destination or "") for job in jobs)

    def _abandon(self) -> None:
        for output in self._unfinished:
            with suppress(ResizeError, OSError):
                output.__exit__(InterruptedError, InterruptedError(), None)

    def _lots(
        self, run: list[Job], folder: str, *, into_archive: bool = False, is_glance: bool = False
    ) -> Generator[_Lot, None, None]:
        """Fetch the packed inputs of a run of jobs, and name their outputs in a folder."""
        if not any(job.packed for job in run):
            yield _Lot(run)
            return
        naming = Naming(folder, self._finder.values.get("name", DEFAULT_NAME), self._batch.requests)
        if (packed := run[0].packed) and not packed.objects:
            has_images = False
            for parcel, found in self.unpacker.of_archive(packed, copies_rest=into_archive, is_glance=is_glance):
                has_images |= not all(item.is_copy for item in found)
                yield _Lot([job for item in found for job in naming.jobs(item)], [parcel])
            if not has_images:
                raise ResizeError(self._finder.vacancy("archive"))
            return
        loads = self.unpacker.of_objects([job.packed for job in run if job.packed])
        coming, jobs = iter(loads), list[Job]()
        for job in run:
            jobs += chain.from_iterable(map(naming.jobs, next(coming).found)) if job.packed else [job]
        yield _Lot(jobs, [load.parcel for load in loads])

    def _group(self, lot: _Lot, packing: "_Packing | None" = None) -> Group:
        """Return the plain jobs of a lot, with what delivers their outputs."""
        jobs, mirror, folder = [], None, None
        for job in lot.jobs:
            clash = job.destination and self._claims.clash(job, self._scratch.shown)
            jobs.append(job._replace(destination=None, error=clash) if clash else job)
        if packing:
            folder = self._scratch.stand_in(packing.location)
            jobs = [packing.made_in(folder, job) for job in jobs]
        elif urls := [url for job in jobs if not outboxes.is_written_directly(url := job.destination or "")]:
            mirror = Mirror(urls, self._scratch, overwrite=self._batch.overwrite, compared=self._batch.skip_existing)
            folder, made_here = mirror.folder, {url: mirror.path(url) for url in urls}
            jobs = [job._replace(destination=made_here.get(job.destination or "", job.destination)) for job in jobs]
        collections = {job: Collection(job, images, self._batch) for job in jobs if (images := images_of(job))}
        self._unfinished.update(collections.values())

        def finish(outcomes: list[Outcome]) -> list[Outcome]:
            done, results = {outcome.job.destination: outcome for outcome in outcomes}, list[_Result]()
            for job in jobs:
                if collection := collections.get(job):
                    results.append((job, collection.finish([done[each.destination] for each in collection.jobs])))
                    self._unfinished.remove(collection)
                else:
                    results.append(
                        (job, [done[job.destination] if job.destination else Outcome(job, "failed", job.error)])
                    )
            if packing and folder:
                results = packing.add(results, folder, lot.parcels)
            elif mirror and not self._batch.dry_run:
                results = buckets.each(partial(_uploaded, mirror), results)
            shown = [self._as_shown(outcome) for _, own in results for outcome in own]
            for stand_in in filter(None, (folder, *(parcel.folder for parcel in lot.parcels))):
                self._scratch.drop(stand_in)
            return shown

        plain = (collections[job].jobs if job in collections else [job] for job in jobs if job.destination)
        return Group(list(chain.from_iterable(plain)), finish)

    def _as_shown(self, outcome: Outcome) -> Outcome:
        job, shown = outcome.job, self._scratch.shown
        source = job.source._replace(location=shown(job.source.location), slices=())
        job = Job(source, job.destination and shown(job.destination), None, job.request, job.is_copy)
        return outcome._replace(job=job, error=outcome.error and shown(outcome.error))

    def _into_archive(self, whole: Job, sources: Sized[Job]) -> Items:
        """Yield the groups that make one archive. `whole` stands for it in messages."""
        location, batch = str(whole.destination), self._batch
        inputs = [job.source.path for job in sources if job.packed and not job.source.is_url]
        rule, packing = WriteRule(batch.overwrite, other_inputs=inputs), _Packing(whole)
        try:
            if not self._pipe_out:
                if batch.skip_existing and self._is_up_to_date(location, sources):
                    yield Group([], lambda _: [Outcome(whole, "skipped")])
                    return
                outboxes.check_archive(location, rule)
            if not batch.dry_run:
                packing.archive = NewArchive(location, rule, self._scratch, self._pipe_out)
                self._unfinished.add(packing.archive)
            for run in _runs(sources, lambda jobs: False):
                packing.blamed = Job(run[0].source, location)
                for lot in self._lots(run, location, into_archive=True):
                    yield self._group(lot, packing)
                    if packing.failure:
                        raise InterruptedError
        except Exception as error:
            outcome = failure(packing.blamed, error)
            if isinstance(error, OutputExistsError) and not batch.skip_existing:
                outcome = outcome._replace(error=f"{outcome.error} or --skip-existing")
            packing.failure = packing.failure or outcome

        def finish(_: list[Outcome]) -> list[Outcome]:
            self._unfinished.discard(packing.archive)
            return list(map(self._as_shown, packing.finish()))

        yield Group([], finish)

    def _is_up_to_date(self, location: str, sources: Sized[Job]) -> bool:
        """Tell whether an archive is there and up to date. One that is stale is an error, unless it may be replaced."""
        if not (buckets.head(location) if paths.is_bucket(location) else os.path.isfile(location)):
            return False
        if not (paths.is_bucket(location) or self._batch.dry_run):
            remove_leftovers(Path(location))
        if (fault := self._fault_of_archive(location, sources)) and not self._batch.overwrite:
            raise ResizeError(f"{location} exists, but {fault}; make it again with ", option("overwrite", True))
        return not fault

    def _fault_of_archive(self, location: str, sources: Sized[Job]) -> str | None:
        """Judge an archive by its time and by its first image, since checking all takes as long as making them."""
        if self._pipes_in:
            return "cannot be compared with a pipe"
        lots = (lot for run in _runs(sources, lambda jobs: False) for lot in self._lots(run, location, is_glance=True))
        with closing(lots), ExitStack() as scratch:
            jobs: dict[str, Job] = {}
            for lot in lots:
                for parcel in lot.parcels:
                    scratch.callback(self._scratch.drop, parcel.folder)
                images = (job for job in lot.jobs if job.destination and not job.is_copy)
                if jobs := {_name_in(location, job): job for job in images}:
                    break
            newest = max(map(_time_of, sources))
            try:
                old = scratch.enter_context(Archive(location, self._scratch, is_glance=True))
                old.time = (old.time or 0) + outboxes.ROUNDING * paths.is_bucket(location)
                if old.time < newest <= time.time_ns():
                    return "is older than its input"
                samples, catalog = set(map(sample_of, jobs)), self._finder.catalog(is_archive=True)
                for parcel in old.parcels(catalog, bool, lambda member: sample_of(member.name) in samples):
                    scratch.callback(self._scratch.drop, parcel.folder)
                    if name := next((name for name in jobs if (parcel.folder / name).exists()), None):
                        source, request = jobs[name].source, self._batch.requests[jobs[name].request]
                        known = images_of(jobs[name]), request, self._batch.other_files(source), self._batch.budget
                        fault = resuming.fault_of_store(Input.at(parcel.folder / name), source, *known)
                        return fault and f"its {name} {fault}"
            except ResizeError as error:
                return f"cannot be read ({error})"
        return f"lacks {next(iter(jobs), 'images')}"


_Result = tuple[Job, list[Outcome]]  # A store of several images has an outcome for each.


def _is_made(result: _Result) -> bool:
    statuses = {outcome.status for outcome in result[1]}
    return "ok" in statuses and "failed" not in statuses


def _uploaded(mirror: Mirror, result: _Result) -> _Result:
    job, outcomes = result
    try:
        if _is_made(result) and not paths.is_bucket(output := str(job.destination)):
            mirror.upload(output)
    except Exception as error:
        return job, [failure(job, error)]
    return job, outcomes


class _Packing:
    """An archive that groups add their outputs to. A dry run has none."""

    def __init__(self, whole: Job) -> None:
        self.location, self._whole, self.blamed = str(whole.destination), whole, whole
        self.archive: NewArchive | None = None
        self.failure: Outcome | None = None  # of the archive as a whole
        self._is_empty = True

    def made_in(self, folder: Path, job: Job) -> Job:
        return job._replace(destination=f"{folder}{os.sep}{_name_in(self.location, job)}") if job.destination else job

    def add(self, results: list[_Result], folder: Path, parcels: Sequence[Parcel]) -> list[_Result]:
        """Add a group's outputs in the order of their inputs, and leave out each sample that is not whole."""
        results = [
            result for _, sample in groupby(results, _sample_of) for result in _all_or_none(list(sample), bool(parcels))
        ]
        self._is_empty &= not any(map(_is_made, results))
        if not self.archive or self.failure:
            return [] if self.failure else results
        members = {path_of(parcel, member): member for parcel in parcels for member in parcel.members}
        places = {member.name: at for at, member in enumerate(members.values())}
        files: dict[str, tuple[int, str, int]] = {}
        try:
            place = 0
            for job, _ in filter(_is_made, results):
                member = members.get(job.source.location)
                place = places[member.name] if member else place
                changed = member.time if member else _first_time(job.source, members)
                for path in outboxes.files_of(str(job.destination)):
                    name = path[len(str(folder)) + 1 :].replace(os.sep, "/")
                    files.setdefault(name, (places.get(name, place), path, changed))
            self.archive.add((name, *files[name][1:]) for name in sorted(files, key=lambda name: files[name][0]))
        except Exception as error:
            self.failure = failure(self._whole, error)
            return []
        return results

    def finish(self) -> list[Outcome]:
        if self._is_empty and not self.failure:
            self.failure = Outcome(self._whole, "failed", f"{self.location} is not written, since it would be empty")
        try:
            if self.archive:
                self.archive.abandon() if self.failure else self.archive.commit()
        except Exception as error:
            self.failure = self.failure or failure(self._whole, error)
        return [self.failure] if self.failure else []


def _sample_of(result: _Result) -> str:
    return sample_of(result[0].source.location.replace(os.sep, "/"))


def _all_or_none(sample: list[_Result], is_packed: bool) -> list[_Result]:
    """Fail the rest of a sample that has a failure. In a folder, images that start alike need not be one sample."""
    failed = next((result[0].source for result in sample if not _is_made(result)), None)
    if not failed:
        return sample
    cause = f"it is left out with {failed.name}, which is of the same sample"
    goes = (_is_made(result) and (is_packed or result[0].is_copy) for result in sample)
    return [(job, [Outcome(job, "failed", cause)] if go else own) for (job, own), go in zip(sample, goes, strict=True)]


def _name_in(archive: str, job: Job) -> str:
    return str(job.destination).removeprefix(paths.prefix_of(archive))


def _first_time(source: Input, members: Mapping[str, Any]) -> int:
    """Return the time for the output of an input that is no single member."""
    inner = (member.time for path, member in members.items() if path.startswith(source.location + os.sep))
    return next(inner, None) or (0 if source.is_url else os.stat(source.location).st_mtime_ns)


def _time_of(job: Job) -> int:
    """Return when a job's input was last changed, as far as that is known."""
    if job.packed and job.packed.objects:
        return max(member.time for member in job.packed.objects)
    if job.packed and paths.is_bucket(job.source.location):
        return found.time if (found := buckets.head(job.source.location)) else 0
    return max((each for path in job.source.files for each in change_times(path)), default=0)


def _runs(jobs: Iterable[Job], is_direct: Any) -> Iterator[list[Job]]:
    """Yield jobs in runs of about a parcel's size. An archive is alone, and so is an input that needs no scratch."""
    run, count, size = list[Job](), 0, 0
    for _, grouped in groupby(jobs, attrgetter("source")):
        source, objects = (own := list(grouped))[0].source, own[0].packed.objects if own[0].packed else ()
        is_alone = (own[0].packed and not objects) or is_direct(own)
        if run and (is_alone or is_full(count, size, run[-1].source.location, source.location)):
            yield run
            run, count, size = [], 0, 0
        if is_alone:
            yield own
            continue
        run, count = run + own, count + (len(objects) or 1)
        with suppress(OSError):
            size += sum(member.size for member in objects) if source.is_url else os.path.getsize(source.location)
    yield from islice([run], len(run))


class _Claims:
    """The outputs that have been named so far. Those of packed inputs cannot be checked before the work begins."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.executescript("create table claims (key, output, input); create index keys on claims (key)")

    def close(self) -> None:
        self._database.close()

    def clash(self, job: Job, shown: Any = str) -> str | None:
        """Claim a job's output. If another has it, return the error."""
        other = self._owner(output := str(job.destination), shown(job.source.shown(job.source.location)))
        return other and f"{other} becomes {output} too; leave one out with --exclude, or change --name"

    def late_clash(self, job: Job) -> str | None:
        """Claim the output of a job that is done, which may be its own claim."""
        other = self._owner(str(job.destination), own := job.source.shown(job.source.location))
        return None if other in (None, own) else f"{other} became {job.destination} too; change --name, and run again"

    def _owner(self, output: str, source: str) -> str | None:
        row = [ascii(paths.folded(output)), *(each.encode(errors="surrogatepass") for each in (output, source))]
        for found in self._database.execute("select output, input from claims where key = ?", row[:1]).fetchall():
            other_output, owner = (each.decode(errors="surrogatepass") for each in found)
            if paths.same_name(os.path.abspath(output), os.path.abspath(other_output)):
                return str(owner)
        self._database.execute("insert into claims values (?, ?, ?)", row)
        return None
