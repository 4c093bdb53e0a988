"""Giving each input its output, and checking the whole set before any work."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path, PurePath

from resizecli.batch.failures import describe
from resizecli.batch.inputs import Input
from resizecli.batch.job import Job
from resizecli.errors import ResizeError, UsageError
from resizecli.formats import catalogue

DEFAULT_NAME = "{stem}{ext}"

_FIELD = re.compile(r"\{(stem|ext)\}")


@dataclass(frozen=True)
class Naming:
    folder: Path
    template: str = DEFAULT_NAME
    suffix: str | None = None  # from --format

    def __post_init__(self) -> None:
        example = PurePath(self._filled("a", self.suffix or ".png"))
        if re.search("[{}]", str(example)):
            raise UsageError(f"--name {self.template}: its only fields are {{stem}} and {{ext}}")
        if example.is_absolute() or ".." in example.parts:
            raise UsageError(f"--name {self.template} leads out of the output folder; put that part in -o")
        if not catalogue.by_name(example.name) or self.template.endswith("/"):
            raise UsageError(f"--name {self.template} gives no format; end it with {{ext}}, or a suffix such as .png")
        check_format_agrees(example.name, self.suffix)

    def job(self, found: Input) -> Job:
        if found.error:
            return Job(found.path, None, found.error)
        try:
            suffix = self.suffix or ("{ext}" in self.template and catalogue.own_suffix(found.path)) or ""
        except (OSError, ResizeError) as error:
            return Job(found.path, None, describe(error, found.path))
        name = found.path.name if found.path.name not in ("", "..") else found.path.resolve().name
        return Job(
            found.path,
            Path(self.folder, found.subfolder, self._filled(catalogue.split_name(name)[0], suffix)),
        )

    def _filled(self, stem: str, suffix: str) -> str:
        return _FIELD.sub(lambda field: stem if field[1] == "stem" else suffix, self.template)


def check_format_agrees(name: str, suffix: str | None) -> None:
    if suffix and catalogue.by_name(name) != catalogue.by_name(f"a{suffix}"):
        raise UsageError(f"--format {suffix[1:]} disagrees with the output name {name}; drop one of them")


class JobList:
    """Every job, in a temporary database so that a million of them take no more memory than a few. Iterate once."""

    def __init__(self, found: Iterable[Input], naming: Naming, skip_existing: bool) -> None:
        import sqlite3

        self._database = sqlite3.connect("")
        try:
            self._fill(found, naming, skip_existing)
        except sqlite3.OperationalError as error:
            raise ResizeError(f"cannot keep the list of jobs ({error}); set TMPDIR to a folder with room") from error

    def _fill(self, found: Iterable[Input], naming: Naming, skip_existing: bool) -> None:
        database = self._database
        database.execute(
            "create table jobs "
            "(input, output, error, named, link_target, real_input, real_output, unique (real_input, real_output))"
        )
        database.executemany(
            "insert or ignore into jobs values (?, ?, ?, ?, ?, ?, ?)", (_row(item, naming) for item in found)
        )
        database.execute("create index by_output on jobs (real_output)")
        # What a folder holds of an earlier run's outputs is not input.
        if not skip_existing:
            self._refuse_shared_outputs()
        self.earlier_outputs = database.execute(
            f"delete from jobs where not named and {_is_output('real_input')}"
        ).rowcount
        self._refuse_shared_outputs()
        # Or it would be read before or after it is replaced, by chance.
        clash = f"{_is_output('real_input')} or {_is_output('link_target')}"
        for (name,) in database.execute(f"select input from jobs where {clash} limit 1"):
            raise UsageError(
                f"{os.fsdecode(name)} is both an input and another input's output; choose another -o or --name"
            )
        # Sorting needs room too, so it is done here.
        # Folders list their files in no order, but files that were named keep theirs.
        self._sorted = database.execute(
            "select input, output, error from jobs order by case when named then rowid end, input"
        )

    def _refuse_shared_outputs(self) -> None:
        pairs = "select min(input), max(input), output from jobs where output not null"
        for row in self._database.execute(f"{pairs} group by real_output having count(*) > 1 limit 1"):
            first, second, output = map(os.fsdecode, row)
            raise UsageError(
                f"{first} and {second} would both become {output}; resize them separately, or change --name"
            )

    def __len__(self) -> int:
        return int(self._database.execute("select count(*) from jobs").fetchone()[0])

    def __iter__(self) -> Iterator[Job]:
        for source, destination, error in self._sorted:
            yield Job(
                Path(os.fsdecode(source)),
                destination and Path(os.fsdecode(destination)),
                error and os.fsdecode(error),
            )


def _is_output(column: str) -> str:
    return f"exists (select 1 from jobs as other where other.real_output = jobs.{column} and other.rowid != jobs.rowid)"


def _row(found: Input, naming: Naming) -> tuple[object, ...]:
    job = naming.job(found)
    output, real_output = (os.fsencode(job.destination), _real(job.destination)) if job.destination else (None, None)
    return (
        os.fsencode(job.source),
        output,
        job.error and os.fsencode(job.error),
        found.named,
        os.fsencode(os.path.realpath(job.source)) if os.path.islink(job.source) else None,
        _real(job.source),
        real_output,
    )


_real_folder = lru_cache(maxsize=64)(os.path.realpath)


def _real(path: Path) -> bytes:
    folder, name = os.path.split(path)
    return os.fsencode(os.path.join(_real_folder(folder), name))
