"""Making an archive of a run's outputs, and telling whether one that is there already is up to date."""

import os
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from itertools import chain, groupby
from pathlib import Path
from typing import Any

from resizecli import buckets, paths
from resizecli.formats.files import Input
from resizecli.messages import ResizeError, option
from resizecli.run import resuming
from resizecli.run.jobs import Batch, Job, Outcome, failure
from resizecli.run.loads import loads, runs
from resizecli.run.plates import images_of
from resizecli.run.unpacker import Unpacker
from resizecli.storage import outboxes
from resizecli.storage.atomic import remove_leftovers
from resizecli.storage.members import sample_of
from resizecli.storage.outboxes import NewArchive
from resizecli.storage.partial import Scratch
from resizecli.storage.unpacking import Archive, Parcel
from resizecli.storage.write_rule import WriteRule, change_times

Result = tuple[Job, list[Outcome]]  # A plate has an outcome for each of its images.


def is_made(result: Result) -> bool:
    """Tell whether a job has an output to deliver."""
    statuses = {outcome.status for outcome in result[1]}
    return "ok" in statuses and "failed" not in statuses


class Packing(ExitStack):
    """An archive that groups add their outputs to. The job `whole` has its name, and stands for it in messages."""

    def __init__(self, whole: Job) -> None:
        super().__init__()
        self.location, self._whole, self._is_empty = str(whole.destination), whole, True
        self.failure: Outcome | None = None  # of the archive as a whole
        self._archive: NewArchive | None = None  # A dry run has none.
        self._has_samples = False

    def begin(self, sources: Collection[Job], batch: Batch, scratch: Scratch, pipe: Any) -> None:
        inputs = [job.source.path for job in sources if job.packed and not job.source.is_url]
        references = (file for request in batch.requests for file in request.files)
        rule = WriteRule(batch.overwrite, other_inputs=[*inputs, *references])
        self._has_samples = any(map(_is_tar, sources))
        if not pipe:
            outboxes.check_archive(self.location, rule)
        if not batch.dry_run:
            self._archive = self.enter_context(NewArchive(self.location, rule, scratch, pipe))

    def made_in(self, folder: Path, jobs: list[Job]) -> list[Job]:
        """Return the jobs with their outputs in a scratch folder, and make its subfolders."""
        moved = [
            job._replace(destination=f"{folder}{os.sep}{_name_in(self.location, job)}", is_for_scratch=True)
            if job.destination
            else job
            for job in jobs
        ]
        for parent in {os.path.dirname(job.destination) for job in moved if job.destination}:
            with suppress(OSError):  # Writing there fails in the same way, and then only its own job does.
                os.makedirs(parent, exist_ok=True)
        return moved

    def add(self, results: list[Result], folder: Path, parcels: Sequence[Parcel]) -> list[Result]:
        """Add the outputs of a group that are in a folder, and return the results that are to be reported."""
        samples = groupby(results, lambda result: sample_of(result[0].source.location.replace(os.sep, "/")))
        results = [result for _, sample in samples for result in _all_or_none(list(sample), self._has_samples)]
        made = [result[0] for result in results if is_made(result)]
        self._is_empty &= not made
        try:
            if self._archive and not self.failure:
                self._archive.add(_in_order(made, str(folder), parcels))
        except Exception as error:
            self.failure = failure(self._whole, error)
        return [] if self.failure else results

    def finish(self) -> list[Outcome]:
        """Give the archive its name, or else return why it has none."""
        try:
            with self:
                if self.failure or self._is_empty:
                    raise ResizeError(f"{self.location} is not written, since it would be empty")
                if self._archive:
                    self._archive.commit()
        except Exception as error:
            return [self.failure or failure(self._whole, error)]
        return []


def _is_tar(job: Job) -> bool:
    return bool(job.packed and not job.packed.objects and not job.source.name.lower().endswith(".zip"))


def _all_or_none(sample: list[Result], is_in_tar: bool) -> Iterator[Result]:
    """Fail the rest of a sample that has a failure. Outside a tar file, images that start alike are no sample."""
    failed = next((result[0].source for result in sample if not is_made(result)), None)
    for job, outcomes in sample:
        if failed and is_made((job, outcomes)) and ((is_in_tar and not job.source.series) or job.is_copy):
            other = "its other output" if failed == job.source else f"{failed.name}, which is of the same sample"
            outcomes = [Outcome(job, "failed", f"it is left out with {other}")]
        yield job, outcomes


def _in_order(jobs: list[Job], folder: str, parcels: Sequence[Parcel]) -> Iterator[tuple[str, str, int]]:
    """Yield the name, the path and the time of each file that some jobs have made, in the order of the members."""
    members = {parcel.path_of(member): member for parcel in parcels for member in parcel.members}
    places = {member.name: at for at, member in enumerate(members.values())}
    # As a rule each output is one file, and then none needs to be searched for companions.
    outputs = {job.destination for job in jobs}
    has_more = any(os.path.join(own, name) not in outputs for own, _, names in os.walk(folder) for name in names)
    files: dict[str, tuple[int, str, int]] = {}
    place = 0
    for job in jobs:
        source, output = job.source.location, str(job.destination)
        member = members.get(source) or next(
            (members[each] for each in members if each.startswith(source + os.sep)), None
        )
        place = places[member.name] if member else place
        changed = member.time if member else 0 if job.source.is_url else os.stat(source).st_mtime_ns
        for made in outboxes.files_of(output) if has_more and not job.is_copy else [output]:
            name, path = made[len(folder) + 1 :].replace(os.sep, "/"), source if job.is_copy else made
            if files.setdefault(name, (places.get(name, place), path, changed))[1] != path:
                raise ResizeError(f"{name} is both a member and an output's companion; leave it out with --exclude")
    # With several targets, one sample becomes several, and the members of each must be neighbours.
    samples = [sample_of(member.name) for member in members.values()] or [""]
    for _, grouped in groupby(sorted(files, key=lambda name: files[name][0]), lambda name: samples[files[name][0]]):
        by_sample = defaultdict(list)
        for name in grouped:
            by_sample[sample_of(name)].append((name, *files[name][1:]))
        yield from chain.from_iterable(by_sample.values())


def _name_in(archive: str, job: Job) -> str:
    return str(job.destination).removeprefix(paths.prefix_of(archive))


def is_up_to_date(location: str, sources: Collection[Job], unpacker: Unpacker, batch: Batch) -> bool:
    """Tell whether an archive is there and up to date. One that is stale is an error, unless it may be replaced."""
    if not (buckets.head(location) if paths.is_bucket(location) else os.path.isfile(location)):
        return False
    if not (paths.is_bucket(location) or batch.dry_run):
        remove_leftovers(Path(location))
    if unpacker.pipes:
        fault: str | None = "cannot be compared with a pipe"
    else:
        with ExitStack() as cleanup:
            jobs, newest = _first_images(location, sources, unpacker, batch, cleanup), max(map(_time_of, sources))
            try:
                fault = _fault_of(location, jobs, newest, unpacker, batch, cleanup)
            except ResizeError as error:
                fault = f"cannot be read ({error})"
    if fault and not batch.overwrite:
        raise ResizeError(f"{location} exists, but {fault}; make it again with ", option("overwrite", True))
    return not fault


def _first_images(
    location: str, sources: Collection[Job], unpacker: Unpacker, batch: Batch, cleanup: ExitStack
) -> list[dict[str, Job]]:
    """Return the jobs of the first few images of each archive, and of all other inputs, by their outputs' names."""
    found, has_others = [], False
    for run in runs(sources):
        is_archive = run[0].packed and not run[0].packed.objects
        if is_archive or not has_others:
            with closing(loads(run, location, batch.requests, unpacker, is_glance=True)) as coming:
                for load in coming:
                    for parcel in load.parcels:
                        cleanup.callback(unpacker.scratch.drop, parcel.folder)
                    if jobs := {
                        _name_in(location, job): job for job in load.jobs if job.destination and not job.is_copy
                    }:
                        found.append(jobs)
                        has_others |= not is_archive
                        break
    return found


def _fault_of(
    location: str, firsts: list[dict[str, Job]], newest: int, unpacker: Unpacker, batch: Batch, cleanup: ExitStack
) -> str | None:
    """Judge an archive by its time and by its first images, since checking all would take as long as making them."""
    old = cleanup.enter_context(Archive(location, unpacker.scratch, is_glance=True))
    old.time = (old.time or 0) + outboxes.ROUNDING * paths.is_bucket(location)
    if old.time < newest <= time.time_ns():
        return "is older than its input"
    sought, present = {name for jobs in firsts for name in jobs}, dict[str, Path]()
    samples, catalog = set(map(sample_of, sought)), unpacker.finder.catalog(is_archive=True)
    for parcel in old.parcels(catalog, bool, lambda member: sample_of(member.name) in samples):
        cleanup.callback(unpacker.scratch.drop, parcel.folder)
        present |= {name: path for name in sought - present.keys() if (path := parcel.folder / name).exists()}
        if len(present) == len(sought):
            break
    for jobs in firsts:
        # A sample that failed is absent as a whole.
        begun = {sample_of(job.source.location) for name, job in jobs.items() if name in present}
        needed = [name for name, job in jobs.items() if sample_of(job.source.location) in begun or not begun]
        if absent := next((name for name in needed if name not in present), None):
            return f"lacks {absent}"
        job = jobs[name := needed[0]]
        wanted = images_of(job), batch.requests[job.request], batch.other_files(job.source), batch.budget
        if fault := resuming.fault_of_store(Input.at(present[name]), job.source, *wanted):
            return f"its {name} {fault}"
    return None if firsts else "lacks images"


def _time_of(job: Job) -> int:
    """Return when a job's input was last changed, as far as that is known."""
    if job.packed and job.packed.objects:
        return max(member.time for member in job.packed.objects)
    if job.packed and paths.is_bucket(job.source.location):
        return found.time if (found := buckets.head(job.source.location)) else 0
    return max((each for path in job.source.files for each in change_times(path)), default=0)
