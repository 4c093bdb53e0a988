"""Running `resizecli resize` where inputs or outputs lie in archives, buckets or stores of several images."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import closing
from itertools import islice
from typing import TYPE_CHECKING, Any

from resizecli.cli import console
from resizecli.cli.files import Pipes
from resizecli.cli.progress import Progress
from resizecli.messages import ResizeError, UsageError
from resizecli.run.groups import Group, Items, in_order
from resizecli.run.jobs import Batch, Job, Outcome
from resizecli.run.scheduler import scheduled
from resizecli.run.search import Finder
from resizecli.run.shipping import Sent, Shipper
from resizecli.run.unpacker import Unpacker

if TYPE_CHECKING:
    from resizecli.report.page import Page

_USUAL_SHARD = 1000  # images, for an archive that has not been looked into
# One process can unpack and pack for about so many workers. With enough shards, each worker does that for itself.
_WORKERS_FED, _SHARDS_PER_WORKER = 8, 4
_OPEN_GROUPS_PER_WORKER = 32


class _StandardOutput:
    write = staticmethod(console.output_bytes)

    def flush(self) -> None:
        """Do nothing, since each write does."""


def run_shipped(
    jobs: Collection[Job],
    batch: Batch,
    values: Mapping[str, Any],
    pipes: Pipes,
    finder: Finder,
    output: str,
    threads: int,
    page: "Page | None",
) -> Progress:
    address, count, archives, shards = values.get("scheduler"), 0, 0, 0
    for job in jobs:
        count += len(job.packed.objects) * len(batch.requests) if job.packed else 1
        archives, shards = archives + bool(job.packed and not job.packed.objects), shards + job.is_shard
    has_many_shards = threads > 1 and shards >= _SHARDS_PER_WORKER * min(threads, _WORKERS_FED)
    sent: Sent = "all" if address else "shards" if has_many_shards else "nothing"
    unpacker = Unpacker(finder, pipes, pipes.streams)
    with Shipper(batch, output, unpacker, _StandardOutput() if output == "-" else None) as shipper:
        # The first group tells how many inputs an archive or a plate holds, and so how many workers are worth starting.
        items = shipper.groups(jobs, sent)
        first, expected = list(islice(items, 1)), unpacker.expected
        if not archives or (archives == 1 and expected):
            finder.check_masks()
        count += archives * (expected or _USUAL_SHARD) * len(batch.requests)
        count = max([count, *(len(item.jobs) for item in first if isinstance(item, Group))])
        progress = Progress(None if archives > bool(expected) else count, pipes.shown, batch, values, page)

        def execute(some: Iterator[Job]) -> Iterator[Outcome]:
            return scheduled(some, count, batch, threads, progress.advance, address)

        most_open = _OPEN_GROUPS_PER_WORKER * threads if not address else count + archives
        with closing(in_order(_after(first, items), execute, most_open)) as outcomes:
            progress.follow(shipper.checked(outcomes, sent))
    if not progress.counts:
        raise ResizeError(finder.vacancy("prefix"))
    try:
        finder.check_masks()
    except UsageError as error:  # Wrong usage promises that nothing was written.
        raise ResizeError(*error.args, ", and make the outputs again") from None
    return progress


def _after(first: list[Job | Group], rest: Items) -> Items:
    yield from first
    yield from rest
