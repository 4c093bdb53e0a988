"""One job: read, resize, write."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from resizecli.api.output import allowance_to_write
from resizecli.api.request import Request
from resizecli.batch import records
from resizecli.batch.gate import MemoryGate
from resizecli.errors import ResizeError
from resizecli.formats import files
from resizecli.formats.atomic import remove_leftovers
from resizecli.formats.failures import describe
from resizecli.formats.options import WriteOptions
from resizecli.formats.write_rule import OutputExistsError, WriteRule, is_finished
from resizecli.notes import Note
from resizecli.pipeline.resize import resize
from resizecli.sources.source import Resources


class Job(NamedTuple):
    source: Path
    destination: Path | None
    error: str | None = None  # found while listing


@dataclass(frozen=True)
class Settings:
    request: Request
    writing: WriteOptions
    budget: int
    existing: Literal["refuse", "overwrite", "skip"] = "refuse"
    dry_run: bool = False

    def write_rule(self, source: Path) -> WriteRule:
        return WriteRule(self.existing == "overwrite", source, self.request.files)


@dataclass(frozen=True)
class Outcome:
    job: Job
    status: Literal["ok", "skipped", "failed"]
    error: str | None = None
    notes: tuple[Note, ...] = ()
    details: dict[str, Any] = field(default_factory=dict)  # see `records.details`


def outcome_without_running(job: Job, settings: Settings) -> Outcome | None:
    """Return the outcome of a job that needs no work, or None if it must be run."""
    if job.error or job.destination is None:
        return Outcome(job, "failed", job.error)
    if settings.existing == "skip" and is_finished(job.destination):
        if not settings.dry_run:
            remove_leftovers(job.destination)
        return Outcome(job, "skipped")
    try:
        settings.write_rule(job.source).check(job.destination)
    except ResizeError as error:
        could_skip = isinstance(error, OutputExistsError) and error.path == job.destination
        return Outcome(job, "failed", describe(error, job.source) + (" or --skip-existing" if could_skip else ""))
    return None


def run_job(
    job: Job,
    settings: Settings,
    threads: int,
    gate: MemoryGate | None = None,
    advance: Callable[[float], None] | None = None,
) -> Outcome:
    """Do a job. A bad file gives a failed outcome, never an exception. `advance` hears of each share that is done."""
    assert job.destination is not None
    request, found, shares = settings.request, list[Note](), list[float]()

    def report(share: float) -> None:
        shares.append(share)
        if advance:
            advance(share)

    details: dict[str, Any] = {}
    try:
        files.writable_format(job.destination.name, settings.writing)
        image = files.read(job.source, request.reading)
        resized = resize(image, request.recipe)
        result = files.adapt(resized.image, job.destination.name, settings.writing)
        details = records.details(image, resized, result, request, settings.writing)
        resources = Resources(threads, settings.budget, found.append, report)
        allowed = allowance_to_write(result, job.destination, settings.writing, resources, image)
        if not settings.dry_run:
            with gate.taking(allowed.memory) if gate else nullcontext():
                files.write(
                    result, job.destination, settings.writing, allowed.resources, settings.write_rule(job.source)
                )
    except Exception as error:
        return Outcome(job, "failed", describe(error, job.source, job.destination), details=details)
    finally:
        if shares:
            report(-sum(shares))
    return Outcome(job, "ok", notes=(*result.notes, *dict.fromkeys(found)), details=details)


def remake(job: Job, settings: Settings, threads: int, gate: MemoryGate | None = None) -> Outcome | None:
    """Do a job again in a scratch folder. Return its outcome if the existing output has the very same bytes."""
    import filecmp
    import tempfile

    assert job.destination is not None
    with tempfile.TemporaryDirectory(prefix="resizecli-") as scratch:
        copy = Job(job.source, Path(scratch, job.destination.name))
        outcome = run_job(copy, replace(settings, dry_run=False), threads, gate)
        names = [path.name for path in Path(scratch).iterdir()]
        same = filecmp.cmpfiles(scratch, job.destination.parent, names, shallow=False)[0]
    return replace(outcome, job=job) if outcome.status == "ok" and same == names else None
