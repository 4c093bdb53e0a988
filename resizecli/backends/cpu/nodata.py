"""Running the stages that give missing samples no weight.

Missing samples mostly lie together. So a separable filter runs plainly, and only the blocks of outputs round their
borders are made again. Any other filter runs on the whole region once for each sum that it needs.
"""

import math
from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np

from resizecli.arrays import FLOAT64, Array, memory_order
from resizecli.backends import stages
from resizecli.backends.cpu import native
from resizecli.backends.cpu.records import LEAST_REAL_SHARE, SUMS_BYTES, BlockAxis, Memory, Mending
from resizecli.backends.stages import Chain, Marker, Pass, SkipNodata, Table
from resizecli.threads import for_each

Run = Callable[[Chain, Array, int], Array]

_SEARCHED_AT_A_TIME = 1 << 17  # samples, which stay in the cache
_SHORTEST_BLOCK = {1: 64, 2: 16, 3: 8}  # outputs along each axis, by the number of axes that are resized
_OUTPUTS_PER_TASK = 1 << 17
_SLIVER = 1e-6  # Rounding errors can give an output so much of an input that only touches it.


def skip(stage: SkipNodata, samples: Array, threads: int, run: Run) -> Array:
    if (found := _find_missing(stage.marker, samples, threads)) is None:
        return _kept_clear(stage, run(stage.plain, samples, threads))
    if stage.keeps_total:
        return _add_up_real(stage, samples, threads, run)
    return (_mend_borders if stage.is_separable else _filter_sums)(stage, np.asarray(samples), found, threads, run)


class _Missing(NamedTuple):
    samples: Array  # whether each is missing or infinite
    has_infinities: bool


def _find_missing(marker: Marker, samples: Array, threads: int) -> _Missing | None:
    order = memory_order(samples)
    stored, missing = samples.transpose(order), np.zeros([samples.shape[axis] for axis in order], bool)
    cuts_pixels = marker.spares_alpha and order[0] == samples.ndim - 1
    step, infinite = len(stored) if cuts_pixels else max(1, _SEARCHED_AT_A_TIME // stored[0].size), []
    own_order = np.argsort(order)

    def search(start: int) -> None:
        own = marker.unusable_in(piece := stored[start : start + step].transpose(own_order))
        if own.any():  # Pages that are never written cost nothing.
            missing[start : start + step] = own.transpose(order)
            infinite.append(piece.dtype.kind == "f" and np.isinf(np.asarray(piece)).any())

    for_each(search, range(0, len(stored), step), threads)
    return _Missing(missing.transpose(own_order), any(infinite)) if infinite else None


def _kept_clear(stage: SkipNodata, result: Array) -> Array:
    if stage.reserves_marker:
        stage.written.keep_clear(result)
    return result


def _add_up_real(stage: SkipNodata, samples: Array, threads: int, run: Run) -> Array:
    missing = stage.marker.found_in(samples)  # An infinity is a part of the total.
    result = _kept_clear(stage, run(stage.plain, np.where(missing, 0, samples), threads))
    real, lacking = (run(stage.reach, which.view(np.uint8), threads) for which in (~missing, missing))
    result[real < _SLIVER * np.minimum(lacking, 1)] = stage.written.value
    return result


def _filter_sums(stage: SkipNodata, samples: Array, found: _Missing, threads: int, run: Run) -> Array:
    missing = found.samples
    zeroed = np.where(missing, 0, samples)
    result = run(stage.plain, zeroed, threads)
    reach = run(stage.reach, missing.view(np.uint8), threads)
    opacity = None
    if stage.decode:
        zeroed = run(stage.decode, zeroed, threads)
        zeroed[missing] = 0
        opacity = zeroed[..., -1:] if stage.marker.spares_alpha else None
    share = _real_share(stage.share, missing, opacity, threads, run)
    is_real = share >= LEAST_REAL_SHARE
    sums = run(stage.sums, zeroed, threads)
    np.divide(sums, share, out=sums, where=is_real)
    np.copyto(result, run(stage.finish, sums, threads), where=reach > 0)
    _kept_clear(stage, result)[(reach > 0) & ~is_real] = stage.written.value
    if found.has_infinities and result.dtype.kind == "f":
        signs = np.where(np.isinf(samples) & missing, np.sign(samples), 0)
        leaning = run(stage.reach, signs.astype(np.int8), threads)
        np.copyto(result, np.copysign(np.inf, leaning), "same_kind", ~is_real & (2 * np.abs(leaning) > reach))
    return result


def vote_among_real(stage: stages.VoteAmongReal, labels: Array, threads: int, run: Run) -> Array:
    missing = stage.marker.found_in(labels)
    if not missing.any():
        return run(stage.vote, labels, threads)
    marker = labels.dtype.type(stage.marker.value)
    # Votes compare bits, and NaN has many patterns.
    result = run(stage.vote, np.where(missing, marker, labels), threads)
    is_real = _real_share(stage.share, missing, None, threads, run) >= LEAST_REAL_SHARE
    result[(run(stage.reach, missing.view(np.uint8), threads) > 0) & ~is_real] = marker
    return result


def _real_share(stage: stages.RealShare, missing: Array, opacity: Array | None, threads: int, run: Run) -> Array:
    """Return how much of each output's weight is on real samples. An output with no weight at all gets 0."""
    if opacity is None:
        real = run(stage.weigh, (~missing).view(np.uint8), threads)
        if stage.sums_to_one:
            return real
        total = run(stage.weigh, np.ones(missing.shape, np.uint8), threads)
    else:
        real = run(stage.weigh, np.where(missing, 0, opacity), threads)
        total = real[..., -1:]  # Alpha is never missing.
    return np.divide(real, total, out=np.zeros(real.shape, FLOAT64), where=total > 0)


class _Blocks(NamedTuple):
    """The outputs along one axis, cut into blocks of `length`."""

    length: int
    inputs: Table  # a row for each block, which lists its inputs with a weight of 1, and then spare taps
    table: Table  # its indices are places in those rows

    @classmethod
    def of(cls, table: Table, inputs: int, shortest: int) -> "_Blocks":
        """A block spans at least one window, so that neighbours share at most half of their inputs."""
        length = min(len(table), max(shortest, table.indices.shape[1] * len(table) // inputs))
        block = np.arange(len(table))[:, None] // length
        keys, places = np.unique(block * inputs + table.indices, return_inverse=True)
        counts = np.bincount(keys // inputs)
        starts, columns = counts.cumsum() - counts, np.arange(counts.max())
        listed = keys[starts[:, None] + np.minimum(columns, counts[:, None] - 1)] % inputs
        own = Table(places.reshape(table.indices.shape) - starts[block], table.weights)
        return cls(length, Table(listed, (columns < counts[:, None]).astype(float)), own)

    def record(self, src_stride: int, dst_stride: int, memory: Memory) -> BlockAxis:
        weights, counts = self.table.weights, self.inputs.weights.sum(axis=1).astype(np.int64)
        lanes = memory(np.stack([weights, weights, np.abs(weights), np.abs(weights)], axis=-1))
        taps = weights.shape[1], memory(self.table.indices), lanes
        inputs = self.inputs.indices.shape[1], memory(counts), memory(self.inputs.indices)
        return BlockAxis(self.length, len(self.table), *taps, *inputs, src_stride, dst_stride)


def _without_idle_taps(stage: stages.Stage) -> stages.Stage:
    """Move the taps that have no weight onto one that has, since zero times NaN is NaN."""
    if not isinstance(stage, Pass):
        return stage
    indices, weights = stage.table.indices, stage.table.weights
    heaviest = np.take_along_axis(indices, np.abs(weights).argmax(axis=1)[:, None], 1)
    return stage._replace(table=Table(np.where(weights == 0, heaviest, indices), weights))


def _mend_borders(stage: SkipNodata, samples: Array, found: _Missing, threads: int, run: Run) -> Array:
    missing = found.samples
    is_float, order = samples.dtype.kind == "f", memory_order(missing)
    plain = Chain(map(_without_idle_taps, stage.plain.stages)) if is_float else stage.plain
    with np.errstate(all="ignore"):  # Whatever a missing sample spoils is made again.
        result = _kept_clear(stage, run(plain, samples, threads))
    has_infinities = found.has_infinities and result.dtype.kind == "f"
    marks = np.array(
        [stage.written.value, np.inf, -np.inf] if has_infinities else [stage.written.value] * 3, result.dtype
    )

    # The kernel takes three axes: those of the passes, in their order, and then others, which it copies.
    rank, dtype = samples.ndim, np.promote_types(samples.dtype, np.float32) if is_float else samples.dtype
    stored = np.ascontiguousarray(samples.transpose(order), dtype).transpose(np.argsort(order))
    result = np.ascontiguousarray(result.transpose(order)).transpose(np.argsort(order))
    stored, missing, mended = (array[(..., *[None] * (3 - rank))] for array in (stored, missing, result))
    tables = {each.axis: each.table for each in stage.share.weigh.stages if isinstance(each, Pass)}
    shortest = _SHORTEST_BLOCK[len(tables)]
    others = sorted(set(range(stored.ndim)) - tables.keys(), key=lambda axis: -stored.shape[axis])
    tables |= {axis: Table.picking(np.arange(stored.shape[axis])) for axis in others[: 3 - len(tables)]}
    blocks = {axis: _Blocks.of(table, stored.shape[axis], shortest) for axis, table in tables.items()}
    batch = [axis for axis in range(stored.ndim) if axis not in blocks]

    slowest_first = [axis for axis in memory_order(missing) if axis in blocks]
    counting = Chain(Pass(axis, blocks[axis].inputs, FLOAT64) for axis in slowest_first)
    counts = run(counting, missing.view(np.uint8), threads).transpose(*batch, *blocks)
    is_empty = counts == math.prod(np.ix_(*(own.inputs.weights.sum(axis=1) for own in blocks.values())))
    if has_infinities:
        is_empty[...] = False

    memory, (first, second, third) = Memory(), blocks.values()
    strides = [(stored.strides[axis] // stored.itemsize, mended.strides[axis] // mended.itemsize) for axis in blocks]
    axes = memory([own.record(*pair, memory) for own, pair in zip(blocks.values(), strides, strict=True)])
    rows, columns, planes = (own.inputs.indices.shape[1] for own in blocks.values())
    area = first.length * second.length
    block_outputs = area * third.length
    counts_of_sums = rows * columns, max(first.length * columns, block_outputs), area * planes
    scratch_sizes = [SUMS_BYTES * (count + 4) for count in counts_of_sums]
    kernel, flat = native.function(4, "nodata.blocks", dtype.name, result.itemsize), result.ravel("K")

    def mend(task: tuple[tuple[int, ...], Array]) -> None:
        (item, listed), own = task, Memory()
        starts = [array.transpose(*batch, *blocks)[item].ctypes.data for array in (stored, missing, mended)]
        places, means = np.empty(len(listed) * block_outputs, np.int64), np.empty(len(listed) * block_outputs)
        scratch = [own(np.zeros(size, np.uint8)) for size in scratch_sizes]
        record = np.array(Mending._make([*starts, own(marks), *scratch, own(places), own(means), 0]), np.int64)
        kernel(own(record), axes, own(listed), len(listed))
        if count := Mending(*record.tolist()).found:
            values = run(stage.finish, means[:count].reshape(*[1] * (rank - 1), count), 1)
            flat[(starts[2] - flat.ctypes.data) // flat.itemsize + places[:count]] = _kept_clear(stage, values).ravel()

    tasks, step = [], max(1, _OUTPUTS_PER_TASK // block_outputs)
    for item in product(*map(range, counts.shape[:-3])):
        listed = np.column_stack([np.argwhere(counts[item]), is_empty[item][counts[item] > 0]])
        tasks += [(item, listed[start : start + step]) for start in range(0, len(listed), step)]
    # A very wide filter's blocks are large, and together they must not outgrow the sums of the whole region.
    for_each(mend, tasks, max(1, min(threads, FLOAT64.itemsize * (stored.size + result.size) // sum(scratch_sizes))))
    return result
