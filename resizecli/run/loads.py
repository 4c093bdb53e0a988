"""Cutting a batch into loads: runs of jobs that are fetched, done and delivered together."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, groupby
from operator import attrgetter
from typing import NamedTuple

from resizecli.formats.registry import is_archive_name
from resizecli.run.jobs import Job
from resizecli.run.naming import DEFAULT_NAME, Naming
from resizecli.run.request import Request
from resizecli.run.unpacker import Unpacker
from resizecli.storage.catalog import is_full
from resizecli.storage.unpacking import Parcel


class Load(NamedTuple):
    """Jobs whose inputs can be read as they are, in order, and the parcels that any of those lie in."""

    jobs: list[Job]
    parcels: Sequence[Parcel] = ()


def runs(jobs: Iterable[Job], is_alone: Callable[[list[Job]], bool] = lambda _: False) -> Iterator[list[Job]]:
    """Yield jobs in runs of about a parcel's size. An archive is a run of its own, as is any input that `is_alone`."""
    run, count, size = list[Job](), 0, 0
    for source, grouped in groupby(jobs, attrgetter("source")):
        own = list(grouped)
        objects = own[0].packed.objects if own[0].packed else ()
        alone = (own[0].packed and not objects) or is_alone(own)
        if run and (alone or is_full(count, size, run[-1].source.location, source.location)):
            yield run
            run, count, size = [], 0, 0
        if alone:
            yield own
            continue
        run, count = run + own, count + (len(objects) or 1)
        with suppress(OSError):
            size += sum(member.size for member in objects) if source.is_url else os.path.getsize(source.location)
    if run:
        yield run


def loads(
    run: list[Job], output: str, requests: Sequence[Request], unpacker: Unpacker, is_glance: bool = False
) -> Generator[Load, None, None]:
    """Fetch the packed inputs of a run, and name their outputs. From archive to archive, other files go along."""
    if not (packs := [job.packed for job in run if job.packed]):
        yield Load(run)
        return
    naming = Naming(output, unpacker.finder.values.get("name", DEFAULT_NAME), requests)
    if not packs[0].objects:
        copies_rest = (output == "-" or is_archive_name(output)) and not is_glance
        for parcel, found in unpacker.of_archive(packs[0], copies_rest, is_glance):
            yield Load([job for item in found for job in naming.jobs(item)], [parcel])
        return
    searched, jobs = unpacker.of_objects(packs), list[Job]()
    coming = iter(searched)
    for job in run:
        jobs += chain.from_iterable(map(naming.jobs, next(coming).found)) if job.packed else [job]
    yield Load(jobs, [each.parcel for each in searched])
