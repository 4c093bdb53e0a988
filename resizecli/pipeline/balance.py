"""Keeping each label's volume when a label map shrinks.

A plain vote favours whatever is large. So each label gets a bias, which is added to its weight wherever it has any, and
with which it wins its fair share of the outputs. Each time point and channel is a map of its own.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import product

import numpy as np

from resizecli.arrays import Array, Region, Shape, cut, extent_of, index_of
from resizecli.backends.cpu.ballots import AT_A_TIME, MOST_BALLOTS, BallotBox
from resizecli.backends.cpu.records import BALLOT
from resizecli.backends.cpu.windows import POLLED_AT_A_TIME, poll
from resizecli.backends.marker import Marker
from resizecli.backends.stages import Balance, Vote, Warp
from resizecli.resample.resampler import Coverage, Resampler
from resizecli.resample.values import ValueSteps
from resizecli.sources.source import Reader, Resources

MOST_LABELS = 1_000_000  # in all maps together; with more, each output takes the nearest sample's label

_FACTS = ("labels", "ranks", "maps", "biases")
_COUNTED_AT_A_TIME = 1 << 18  # samples
_LEAST_HELD = 2 << 20  # bytes of ballots
_HELD_SHARE = 32  # beyond those, ballots may take one part in so many of the budget

# For each map, by its index along the other axes: its labels as sorted bit patterns, and their volumes.
Volumes = dict[tuple[int, ...], tuple[Array, Array]]


def memory(outputs: int, extent: Shape, threads: int) -> int:
    """Return about how many bytes it takes to find the biases for so many outputs, in regions of `extent`."""
    polled = min(math.prod(extent), threads * max(POLLED_AT_A_TIME, extent[-1]))
    return 4 * BALLOT.itemsize * max(polled, min(outputs, (AT_A_TIME + MOST_BALLOTS) // 2)) + min(outputs, _LEAST_HELD)


def balance_of(
    resampler: Resampler,
    shape: Shape,
    values: ValueSteps,
    parts: Iterable[tuple[Region, Array]],
    gather: Callable[[tuple[tuple[range, ...], ...]], Array],
    extent: Shape,
    facts: dict[str, Array],
    resources: Resources,
) -> Balance:
    """Return the biases for an input of `shape`, which are kept among `facts`.

    `parts` are all of the input. `gather` reads the inputs of a task, for a region of at most `extent`.
    """
    axes = _map_axes(resampler, shape)
    if "balance_biases" not in facts:
        resampler, shown = resampler.shown(shape)
        coverage, marker = resampler.coverage(shape, shown), values.nodata.marker if values.nodata else None
        volumes = _volumes(parts, axes, coverage, marker)
        if volumes:  # this saves a pass over the input
            found = np.concatenate([labels for labels, _ in volumes.values()]).view(values.src)
            facts.setdefault("labels", np.unique(found[found == found]))
        balance, shares = _ranked(volumes, axes, shape, coverage.per_output)
        if volumes:
            first, stop, _, pooled_from = balance.maps.reshape(-1, 4).T
            held = max(_LEAST_HELD, resources.memory // _HELD_SHARE)
            with closing(BallotBox(np.minimum(stop - first, pooled_from + 1), held)) as box:
                for region in cut(shown, extent):
                    task = resampler.task(shape, region, ValueSteps(values.src, values.src, fill=values.fill))
                    vote, labels = task.chain.stages[0], gather(task.inputs)
                    assert isinstance(vote, Vote | Warp)
                    if marker:  # votes compare bits, and NaN has many patterns
                        labels = np.where(marker.found_in(labels), labels.dtype.type(marker.value), labels)
                    vote = vote._replace(balance=balance.within(region), ignored=marker and marker.value)
                    poll(vote, labels, box.add, resources.threads)
                balance = balance._replace(biases=box.biases(shares if coverage.is_exact else None))
        facts.update({f"balance_{name}": getattr(balance, name) for name in _FACTS})
    return Balance(axes, *(facts[f"balance_{name}"] for name in _FACTS))


def _map_axes(resampler: Resampler, shape: Shape) -> tuple[int, ...]:
    """Return the two or three axes that one map spans. Lines are too short to be maps of their own."""
    axes = resampler.voting_axes
    others = tuple(axis for axis, length in enumerate(shape) if axis not in axes and length > 1)
    return axes + others[-1:] if len(axes) == 1 else axes


def _volumes(
    parts: Iterable[tuple[Region, Array]], axes: tuple[int, ...], coverage: Coverage, marker: Marker | None
) -> Volumes:
    """Return how much of each label lies under the outputs, or nothing if there are too many labels."""
    volumes: Volumes = {}
    count = 0
    for region, samples in parts:
        for index, pieces in _even_pieces(region, axes, coverage):
            found = [volumes[index]] if index in volumes else []
            count -= sum(len(labels) for labels, _ in found)
            for piece, weight in pieces:
                labels, lengths = _runs(samples[index_of(piece, region)])
                real = ~marker.found_in(labels.view(samples.dtype)) if marker else slice(None)
                found.append(_summed([(labels[real], lengths[real] * weight)]))
                if sum(len(labels) for labels, _ in found[1:]) > len(found[0][0]):
                    found = [_summed(found)]
                    if count + len(found[0][0]) > MOST_LABELS:
                        return {}
            volumes[index] = _summed(found)
            if (count := count + len(volumes[index][0])) > MOST_LABELS:
                return {}
    return volumes if count else {}


def _even_pieces(
    region: Region, axes: tuple[int, ...], coverage: Coverage
) -> Iterator[tuple[tuple[int, ...], Iterator[tuple[Region, int]]]]:
    """Yield the index of each map in a region, and small pieces of it in which all samples have one weight."""
    for own in cut(region, tuple(len(span) if axis in axes else 1 for axis, span in enumerate(region))):
        yield tuple(0 if axis in axes else span.start for axis, span in enumerate(own)), _pieces(own, coverage)


def _pieces(region: Region, coverage: Coverage) -> Iterator[tuple[Region, int]]:
    for stretches in product(*(coverage.along(axis, span) for axis, span in enumerate(region))):
        box, weights = zip(*stretches, strict=True)
        extent = list(extent_of(box))
        for axis in range(len(box)):
            extent[axis] = min(extent[axis], max(1, _COUNTED_AT_A_TIME // math.prod(extent[axis + 1 :])))
        yield from ((piece, math.prod(weights)) for piece in cut(box, tuple(extent)))


def _runs(samples: Array) -> tuple[Array, Array]:
    """Return the bit pattern and the length of each run of one label."""
    flat = samples.ravel(order="K").view(f"u{samples.itemsize}")
    ends = np.append(np.flatnonzero(flat[1:] != flat[:-1]), flat.size - 1)
    return flat[ends], np.diff(ends, prepend=-1)


def _summed(parts: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    """Add up the volumes of each label. They are integers, so that the order cannot matter."""
    labels, volumes = map(np.concatenate, zip(*parts, strict=True))
    order = labels.argsort(kind="stable")
    labels = labels[order]
    starts = np.flatnonzero(np.append(labels.size > 0, labels[1:] != labels[:-1]))
    return labels[starts], np.add.reduceat(volumes[order], starts)


def _ranked(volumes: Volumes, axes: tuple[int, ...], shape: Shape, per_output: float) -> tuple[Balance, Array]:
    """Return a balance with no biases yet, and the share of each of its entrants.

    The largest label of a map comes first, so that the smallest have the last word. Those that fill under half of an
    output are pooled: they share a bias, and keep their volume together.
    """
    maps = np.zeros((*(1 if axis in axes else length for axis, length in enumerate(shape)), 4), np.int64)
    all_labels, all_ranks, all_shares = [np.empty(0, np.uint64)], [np.empty(0, np.int64)], [np.empty(0)]
    first = first_entrant = 0
    for index, (labels, own) in sorted(volumes.items()):
        order = np.argsort(-own, kind="stable")
        shares = own[order] / per_output
        pooled_from = np.count_nonzero(shares >= 0.5)
        maps[index] = first, first + len(labels), first_entrant, pooled_from
        if pooled_from < len(labels):
            shares = np.append(shares[:pooled_from], own[order[pooled_from:]].sum() / per_output)
        all_labels.append(labels.astype(np.uint64))
        all_ranks.append(order.argsort())
        all_shares.append(shares)
        first, first_entrant = first + len(labels), first_entrant + len(shares)
    balance = Balance(
        axes, np.concatenate(all_labels), np.concatenate(all_ranks), maps, np.zeros(first_entrant, np.int64)
    )
    return balance, np.concatenate(all_shares)
