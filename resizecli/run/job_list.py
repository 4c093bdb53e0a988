"""The jobs of a batch, checked as a whole for clashes before any work, or else as they become known.

Paths are kept as text, since making a Path for each would take longer than a small file's codecs do.
"""

import os
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from operator import itemgetter, methodcaller
from pathlib import Path

from resizecli import paths
from resizecli.formats import companions, registry
from resizecli.formats.files import Input
from resizecli.frozen import replace
from resizecli.messages import ResizeError, UsageError
from resizecli.run import budget
from resizecli.run.jobs import Batch, Job, outcome_without_work, remake
from resizecli.run.scheduler import interruptibly
from resizecli.run.search import Found
from resizecli.storage.write_rule import WriteRule

# Paths that may be one file share a key, so the database finds the few pairs that need a closer look.
# A key is a folded real name or, when files may be replaced, the identity that hard links share.
# Names are kept as blobs, and identities as text.
# `real_names` is what makes a job the same as another, however its files were spelt.
# An input's first job is the owner of all its jobs, and stands for it among the reads.
_TABLES = """
    create table jobs (id integer primary key, input, job, named, owner, real_names unique);
    create table reads (key, job, file, is_header, owner);
    create table writes (key, job, file, is_header, owner);
    create table earlier_outputs (job integer primary key);
"""
_ADD_JOB = "insert or ignore into jobs values (null, ?, ?, ?, ?, ?)"
# Folders list their files in no order, but files that were named keep theirs.
_IN_ORDER = "select job from jobs order by case when named then id end, input, id"
_ROWS_AT_A_TIME = 1000
_REFERENCES = 0  # stands for a job that reads the references

# A name may hold bytes that are no text, which the database would refuse.
_blob, _text = methodcaller("encode", errors="surrogatepass"), methodcaller("decode", errors="surrogatepass")
_FileRow = tuple[bytes | str, int, bytes, bool, int]


class JobList:
    """Every job, in a temporary database so that a million of them take no more memory than a few.

    Each job comes with how its input was found. An input may have several jobs.
    `pass_over` is told of each input that is dropped as an earlier run's output, and why.
    """

    def __init__(
        self, jobs: Iterable[tuple[Job, Found]], batch: Batch, threads: int, pass_over: Callable[[Path, str], None]
    ) -> None:
        import sqlite3

        self._batch, self._threads = batch, threads
        self._real_folder = lru_cache(maxsize=64)(paths.real_folder)
        self._real_name = lru_cache(maxsize=4)(self._find_real_name)
        self._database = sqlite3.connect("", check_same_thread=False)
        try:
            self._fill(jobs)
            if not batch.skip_existing:
                self._refuse_shared_outputs()
            self._drop_earlier_outputs(pass_over)
            if batch.skip_existing:
                self._refuse_shared_outputs()
            self._refuse_replaced_inputs()
            self._sorted: Iterator[tuple[bytes]] | None = self._database.execute(_IN_ORDER)  # This needs room too.
        except sqlite3.OperationalError as error:
            raise ResizeError(f"cannot keep the list of jobs ({error}); set TMPDIR to a folder with room") from error

    def __len__(self) -> int:
        return int(self._database.execute("select count(*) from jobs").fetchone()[0])

    def __iter__(self) -> Iterator[Job]:
        rows, self._sorted = self._sorted or self._database.execute(_IN_ORDER), None
        return map(_unpacked, map(itemgetter(0), rows))

    def _fill(self, jobs: Iterable[tuple[Job, Found]]) -> None:
        database = self._database
        database.executescript(_TABLES)
        shared = {file for request in self._batch.requests for file in request.files}
        reads: list[_FileRow] = []
        writes: list[_FileRow] = []
        last, owner = None, 0
        names_others = any(request.templates for request in self._batch.requests)
        for job, found in jobs:
            source, output = job.source, job.destination
            is_first = last is None or source.location != last.location  # It has no owner yet, since it is its own.
            location = _blob(source.location)
            real_source = source.location if source.is_url else self._real_name(source.location)
            real_output = output and self._real_name(output)
            names = output and _blob(f"{source.address or real_source}\0{real_output}\0{job.request}\0{source.series}")
            row = (location, _packed(job), found.named, None if is_first else owner, names)
            if not ((added := database.execute(_ADD_JOB, row)).rowcount and (number := added.lastrowid)):
                continue
            owner = number if is_first else owner
            if is_first and found.is_plain and not self._batch.overwrite:
                reads.append((_blob(paths.folded(real_source)), owner, location, True, owner))
            elif is_first:
                reads += self._rows_of(self._files_read(job), owner, owner, has_header=True, follows_links=True)
            for path in self._batch.other_files(source) if (source.slices or names_others) and source != last else ():
                if path not in shared:
                    reads += self._rows_of(companions.input_files(path), owner, owner, follows_links=True)
            is_unread = not found.is_plain and companions.lacks_header(Path(source.location))
            if output and not is_unread:
                files = companions.output_files(job.path) if companions.may_have_parts(output) else [output]
                writes += self._rows_of(files, number, owner, has_header=True, follows_links=False)
            if len(reads) + len(writes) > _ROWS_AT_A_TIME:
                self._store(reads, writes)
            last = source
        for reference in shared if self._batch.overwrite else ():
            reads += self._rows_of(companions.input_files(reference), _REFERENCES, _REFERENCES, follows_links=True)
        self._store(reads, writes)
        database.execute("create index by_key on writes (key)")

    def _files_read(self, job: Job) -> Sequence[str | Path]:
        source = job.source
        is_one_file = not (companions.may_have_parts(source.location) or os.path.isdir(source.location))
        files = [] if source.is_url else [source.location] if is_one_file else companions.input_files(source.path)
        if not (files and self._batch.overwrite and job.destination and registry.is_store_name(job.path.name)):
            return files
        # Another job could replace a store that this input lies in or links into.
        own = source.path.resolve()
        return [*files, *(store for store in companions.linked_stores(source.path) if store.resolve() != own)]

    def _store(self, reads: list[_FileRow], writes: list[_FileRow]) -> None:
        for table, rows in (("reads", reads), ("writes", writes)):
            self._database.executemany(f"insert into {table} values (?, ?, ?, ?, ?)", rows)
            rows.clear()

    def _find_real_name(self, path: str) -> str:
        name = path.rpartition(os.sep)[2]
        return self._real_folder(path.removesuffix(name)) + name

    def _is_one_name(self, first: bytes, second: bytes) -> bool:
        return paths.same_name(self._real_name(_text(first)), self._real_name(_text(second)))

    def _rows_of(
        self, files: Sequence[str | Path], job: int, owner: int, *, has_header: bool = False, follows_links: bool
    ) -> list[_FileRow]:
        """Return a row for each key of each file. Writing replaces a symbolic link, where reading follows it."""
        rows: list[_FileRow] = []
        for at, file in enumerate(map(str, files)):
            name, row = self._real_name(file), (job, _blob(file), has_header and at == 0, owner)
            is_link = follows_links and os.path.islink(name)
            for each in paths.real_names(Path(file), self._real_folder) if is_link else (name,):
                rows.append((_blob(paths.folded(each)), *row))
            if self._batch.overwrite and (identity := paths.identity(file)):
                rows.append((str(identity), *row))
        return rows

    def _job(self, number: int) -> Job:
        return _unpacked(self._database.execute("select job from jobs where id = ?", (number,)).fetchone()[0])

    def _refuse_shared_outputs(self) -> None:
        for first, second, file, other in self._database.execute(
            "select a.job, b.job, a.file, b.file from writes a join writes b on a.key = b.key and a.job < b.job "
            "where typeof(a.key) = 'blob'"
        ):
            if self._is_one_name(file, other):
                one, two = sorted(_input_name(self._job(number)) for number in (first, second))
                if one == two:
                    raise UsageError(f"two outputs of {one} would both become {_path(file)}; tell them apart in --name")
                advice = "resize them separately, leave one out with --exclude, or change --name"
                raise UsageError(f"{one} and {two} would both become {_path(file)}; {advice}")

    def _drop_earlier_outputs(self, pass_over: Callable[[Path, str], None]) -> None:
        """Drop the inputs that folders hold only because an earlier run wrote them."""
        database = self._database
        # A name that is made from another is longer, so each writer's own fate is known by the time it is asked for.
        for reader, found, writer, owner, file in database.execute(
            "select r.job, r.file, w.job, w.owner, w.file from reads r "
            "cross join writes w on w.key = r.key and w.owner != r.job "
            "cross join jobs on id = r.job where not named and r.file = input and typeof(r.key) = 'blob' "
            "order by length(input)"
        ):
            if database.execute("select 1 from earlier_outputs where job in (?, ?)", (reader, owner)).fetchone():
                continue
            if not self._is_one_name(file, found):
                continue
            # A name does not tell an earlier output from an original. That matters once it is to be replaced.
            if self._batch.overwrite and not self._loses_nothing(self._job(writer)):
                raise UsageError(
                    f"{_path(found)} is both an input and another input's output; "
                    "choose another -o or --name, or remove it if an earlier run made it"
                )
            database.execute("insert into earlier_outputs values (?)", (reader,))
            pass_over(_path(found), "it has the name of another input's output")
        for table in ("reads", "writes"):
            database.execute(f"delete from {table} where owner in earlier_outputs")
        database.execute("delete from jobs where owner in earlier_outputs or id in earlier_outputs")

    def _loses_nothing(self, job: Job) -> bool:
        """Tell whether a job will leave its output as it is, or write the very same bytes."""
        threads, memory, *_ = budget.resources_within(self._threads, self._batch.budget)
        batch = replace(self._batch, budget=memory)
        if batch.skip_existing and (outcome := outcome_without_work(job, batch, batch.rule_for(job))):
            return outcome.status == "skipped"
        return interruptibly(lambda: remake(job, batch, threads, budget.MemoryGate(memory))) is not None

    def _refuse_replaced_inputs(self) -> None:
        for reader, read, writer, owner, file in self._database.execute(
            "select r.job, r.file, w.job, w.owner, w.file from reads r cross join writes w on w.key = r.key "
            "where not (r.job = w.owner and r.is_header and w.is_header) "
            # Work in place on one of many hard links leaves the others as they are.
            "and (typeof(w.key) = 'blob' or (w.key, w.owner) not in (select key, job from reads))"
        ):
            job = self._job(writer)
            others = self._batch.other_files(job.source)
            if reader not in (owner, _REFERENCES):
                other = self._job(reader)
                others = [*other.source.files, *self._batch.other_files(other.source)]
                # It would be read before or after it is replaced, by chance.
                if paths.replaces(_path(file), _path(read)):
                    raise UsageError(
                        f"{_path(read)} is both an input and another input's output; choose another -o or --name"
                    )
            if self._batch.overwrite and job.destination and not (job.is_copy or job.packed):
                try:
                    WriteRule(True, job.source, others).check(job.path)
                except ResizeError as error:
                    raise UsageError(*error.args) from error


def _packed(job: Job) -> bytes:
    return pickle.dumps((job.source[:], job[1:]))  # Plain tuples take a fifth of the time that named ones do.


def _unpacked(data: bytes) -> Job:
    source, rest = pickle.loads(data)
    return Job(Input(*source), *rest)


def _input_name(job: Job) -> str:
    return job.source.shown(job.source.location)


def _path(name: bytes) -> Path:
    return Path(_text(name))


class Claims:
    """The outputs that have been named so far. Those of packed inputs cannot be checked before the work begins."""

    def __init__(self) -> None:
        import sqlite3

        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.executescript("create table claims (key, path, owner); create index by_key on claims (key)")

    def close(self) -> None:
        self._database.close()

    def reserve(self, jobs: Iterable[Job]) -> None:
        """Keep packed inputs from taking the names of the other jobs' outputs, or of any input on a disk."""
        for job in jobs:
            for path in filter(None, (job.destination, None if job.source.is_url else job.source.location)):
                self._claim(path, _input_name(job))

    def claimed(self, job: Job, location: str) -> Job:
        """Return a job whose input is known by this location, or a failed one if another has its output."""
        if not job.destination or not (other := self._claim(job.destination, job.source.shown(location))):
            return job
        if location == job.source.location and other == _input_name(
            job
        ):  # It is no packed input, and its name was reserved.
            return job
        relation = (
            "is an input"
            if paths.absolute(other) == paths.absolute(job.destination)
            else f"becomes {job.destination} too"
        )
        return job._replace(
            destination=None, error=f"{other} {relation}; leave one out with --exclude, or change --name"
        )

    def late_clash(self, job: Job) -> str | None:
        """Claim the output of a job that is done, and return the error if another has it."""
        other = self._claim(str(job.destination), own := _input_name(job))
        return None if other in (None, own) else f"{other} became {job.destination} too; change --name, and run again"

    def _claim(self, path: str, owner: str) -> str | None:
        """Return who has a path already. If nobody has, it is now the owner's."""
        key = _blob(paths.folded(path := os.path.abspath(path)))
        for other_path, other in self._database.execute(
            "select path, owner from claims where key = ?", (key,)
        ).fetchall():
            if paths.same_name(path, _text(other_path)):
                return str(_text(other))
        self._database.execute("insert into claims values (?, ?, ?)", (key, _blob(path), _blob(owner)))
        return None
