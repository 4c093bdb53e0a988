"""One job: read, resize, write."""

import math
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from resizecli import formats
from resizecli.batch import limits, records
from resizecli.batch.failures import describe
from resizecli.errors import ResizeError
from resizecli.formats import catalogue
from resizecli.formats.atomic import remove_leftovers
from resizecli.formats.options import ReadOptions, WriteOptions
from resizecli.formats.write_rule import OutputExistsError, WriteRule, is_finished
from resizecli.imaging.recipe import Recipe
from resizecli.imaging.resize import resize
from resizecli.imaging.samples import Array, Samples


class Job(NamedTuple):
    source: Path
    destination: Path | None
    error: str | None = None  # found while listing


@dataclass(frozen=True)
class Settings:
    recipe: Recipe
    reading: ReadOptions
    writing: WriteOptions
    budget: int
    existing: Literal["refuse", "overwrite", "skip"] = "refuse"
    dry_run: bool = False
    references: tuple[Path, ...] = ()  # the files that the recipe was read from

    def write_rule(self, source: Path) -> WriteRule:
        return WriteRule(self.existing == "overwrite", source, self.references)


@dataclass(frozen=True)
class Outcome:
    job: Job
    status: Literal["ok", "skipped", "failed"]
    error: str | None = None
    notes: tuple[str, ...] = ()
    details: dict[str, Any] = field(default_factory=dict)  # see `records.details`


def settled(job: Job, settings: Settings) -> Outcome | None:
    """The outcome of a job that needs no work."""
    if job.error or job.destination is None:
        return Outcome(job, "failed", job.error)
    if settings.existing == "skip" and is_finished(job.destination):
        if not settings.dry_run:
            remove_leftovers(job.destination)
        return Outcome(job, "skipped")
    try:
        settings.write_rule(job.source).check(job.destination)
    except ResizeError as error:
        if isinstance(error, OutputExistsError) and error.path == job.destination:
            return Outcome(job, "failed", f"{error} or --skip-existing")
        return Outcome(job, "failed", str(error))
    return None


def run_job(
    job: Job,
    settings: Settings,
    threads: int,
    gate: limits.MemoryGate | None = None,
    advance: Callable[[float], None] | None = None,
) -> Outcome:
    """Never raises for a bad file. `advance` hears of each further share of a streamed job."""
    assert job.destination is not None
    notes: dict[str, None] = {}
    details: dict[str, Any] = {}
    try:
        writing = replace(settings.writing, threads=threads)
        check_settings_apply(job.destination.name, writing)
        image = formats.read(job.source, replace(settings.reading, threads=threads))
        resized = resize(image, settings.recipe, threads, settings.budget, notes.setdefault)
        result = formats.adapt(resized.image, job.destination.name, writing)
        details = records.details(image, resized, result, settings.recipe, settings.reading, writing)

        what = f"making {'x'.join(map(str, result.size.values()))} of its {'x'.join(map(str, image.size.values()))}"
        # An encoder holds the file, and often a copy of the samples.
        memory = resized.memory + (0 if result.samples.streams else 2 * resized.image.samples.nbytes)
        limits.check_memory(memory, settings.budget, what)
        limits.check_disk(result.samples.nbytes, job.destination, what)
        if not settings.dry_run:
            if advance and result.samples.streams:
                result = replace(result, samples=_watched(result.samples, advance))
            with gate.taking(memory) if gate else nullcontext():
                formats.write(result, job.destination, writing, settings.write_rule(job.source))
    except Exception as error:
        return Outcome(job, "failed", describe(error, job.source, job.destination), details=details)
    return Outcome(job, "ok", notes=(*result.notes, *notes), details=details)


def remake(job: Job, settings: Settings, threads: int, gate: limits.MemoryGate | None = None) -> Outcome | None:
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


def check_settings_apply(name: str, writing: WriteOptions) -> None:
    format = catalogue.by_name(name)
    for setting in ("quality", "compression"):
        if format and getattr(writing, setting) is not None and setting not in format.settings:
            takers = ", ".join(other.name for other in catalogue.FORMATS if setting in other.settings)
            raise ResizeError(f"--{setting} does not apply to {format.name}, only to {takers}")


def _watched(samples: Samples, advance: Callable[[float], None]) -> Samples:
    def chunks() -> Iterator[Array]:
        for chunk in samples.chunks():
            yield chunk
            advance(chunk.size / math.prod(samples.shape))

    return replace(samples, chunks=chunks)
