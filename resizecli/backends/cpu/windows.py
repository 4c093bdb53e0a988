"""Running the kernels that look at each output's whole 3D window. Leading axes of an array are a batch."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from resizecli.arrays import Array, DType, memory_order
from resizecli.backends.cpu import native
from resizecli.backends.cpu.records import Columns, ObliqueAxis, Tally, VoteAxis
from resizecli.backends.stages import WARP_PHASES, Vote, Warp
from resizecli.backends.table import Table
from resizecli.threads import for_each

_SHARES_PER_THREAD = 8  # windows differ in cost


class _Memory:
    """Addresses of arrays that live as long as this does."""

    def __init__(self) -> None:
        self._arrays: list[Array] = []

    def __call__(self, values: Any) -> int:
        self._arrays.append(np.ascontiguousarray(values))
        return self._arrays[-1].ctypes.data

    def tally(self, most_labels: int, ignored: float | None, dtype: DType) -> int:
        bits = (2 * most_labels).bit_length()
        labels, sums, taken, order = (self(np.zeros(1 << bits, kind)) for kind in ("u8", "f8", "u1", "i8"))
        ignored_at = 0 if ignored is None else self(np.array([ignored], dtype).view(f"u{dtype.itemsize}").astype("u8"))
        return self(Tally(bits, labels, sums, taken, order, ignored_at))


def vote(stage: Vote, labels: Array, threads: int) -> Array:
    # The three fastest axes in memory are voted on together, so all resized axes must be among them.
    by_speed = memory_order(labels)
    fits = set(stage.tables) <= set(by_speed[-3:])
    order = by_speed if fits else sorted(by_speed, key=lambda axis: axis in stage.tables)
    tables = [stage.tables.get(axis) or Table.picking(np.arange(labels.shape[axis])) for axis in order[-3:]]
    stored = np.ascontiguousarray(labels.transpose(order))
    return _vote_on_last_axes(stored, tables, stage.ignored, threads).transpose(np.argsort(order))


def _vote_on_last_axes(labels: Array, tables: Sequence[Table], ignored: float | None, threads: int) -> Array:
    """Apply tables to the last one to three axes of a C-ordered array."""
    result = np.empty((*labels.shape[: -len(tables)], *map(len, tables)), labels.dtype)
    missing = 3 - len(tables)
    shape = (1,) * missing + labels.shape[-len(tables) :]
    tables = [Table.picking(np.zeros(1))] * missing + list(tables)
    memory, axes = _Memory(), []
    for at, (table, stride) in enumerate(zip(tables, _strides(shape), strict=True)):
        last_heaviest = -1 - table.weights[:, ::-1].round(9).argmax(axis=1)  # as `nearest` breaks ties
        heaviest = table.indices[np.arange(len(table)), last_heaviest] * stride
        # A vote costs the product of its windows, and the order in which it adds weights does not decide it.
        if table.weights.shape[1] > 2 * shape[at]:
            table = tables[at] = Table.of_matrix(table.matrix(shape[at]))
        offsets, taps = table.indices * stride, table.weights.shape[1]
        axes.append(VoteAxis(len(table), taps, memory(offsets), memory(table.weights), memory(heaviest)))
    kernel, axes_at = native.function(7, "vote.rows", labels.itemsize), memory(axes)
    most_labels = _most_labels(labels, shape, [axis.per_output for axis in axes])
    width, line_count = shape[2], axes[0].per_output * axes[1].per_output
    window_ends = memory(np.column_stack([tables[2].indices.min(axis=1), tables[2].indices.max(axis=1)]))

    def run(src: int, dst: int, first: int, stop: int) -> None:
        own = _Memory()
        lines = (own(np.empty(line_count, np.int64)), own(np.empty(line_count)))
        subsets = (own(np.empty(256)), own(np.empty((-(-line_count // 8), width), np.uint8)))
        per_column = [own(np.empty(width, kind)) for kind in (labels.dtype, "f8", "u1")]
        per_column.append(own(np.empty((width, 2), np.int64)))
        columns = own(Columns(width, labels.itemsize, window_ends, line_count, *lines, *subsets, *per_column))
        kernel(src, dst, axes_at, first, stop, columns, own.tally(most_labels, ignored, labels.dtype))

    _over_rows(run, labels, result, labels.size // math.prod(shape), len(tables[0]) * len(tables[1]), threads)
    return result


def warp(stage: Warp, values: Array, fill: Array | None, threads: int) -> Array:
    """Run a warp. `fill` is the stage's fill, as one value of the result's type."""
    array = np.ascontiguousarray(np.moveaxis(values, stage.axes, (-3, -2, -1)))
    shape, outputs, memory = array.shape[-3:], tuple(map(len, stage.outputs)), _Memory()
    result = np.empty(array.shape[:-3] + outputs, stage.dtype)
    taps = [axis.weights.shape[1] for axis in stage.taps]
    axes = [
        ObliqueAxis(
            length=axis.length,
            first_output=span.start,
            outputs=len(span),
            per_output=axis.weights.shape[1],
            placement=memory(axis.placement),
            offsets=memory(axis.indices * stride),
            presence=memory(axis.presence),
            weights=memory(axis.weights),
        )
        for axis, span, stride in zip(stage.taps, stage.outputs, _strides(shape), strict=True)
    ]
    if stage.votes:
        kernel = native.function(9, "oblique.voted", array.itemsize)
    else:
        kernel = native.function(9, "oblique.summed", array.dtype.name, result.dtype.name, math.gcd(taps[2], 4))
    axes_at, fill_at = memory(axes), 0 if fill is None else memory(fill)

    def run(src: int, dst: int, first: int, stop: int) -> None:
        own = _Memory()
        tally = own.tally(_most_labels(array, shape, taps), stage.ignored, array.dtype) if stage.votes else 0
        kernel(src, dst, axes_at, first, stop, fill_at, stage.renormalises, own(np.empty(sum(taps))), tally)

    _over_rows(run, array, result, math.prod(array.shape[:-3]), outputs[0] * outputs[1], threads)
    return np.moveaxis(result, (-3, -2, -1), stage.axes)


def outside(stage: Warp, rank: int, threads: int) -> Array:
    """Return which outputs of a warp lie outside its input, shaped to broadcast over a result of `rank` axes."""
    # Asking the kernel itself settles the outputs on the very edge as it does. Every tap reads one false sample.
    one_tap = np.ones((WARP_PHASES + 1, 1))
    taps = tuple(axis._replace(indices=np.zeros_like(axis.indices), weights=one_tap) for axis in stage.taps)
    probe = stage._replace(taps=taps, dtype=np.dtype(bool), votes=True, ignored=None)
    return warp(probe, np.zeros((1,) * rank, bool), np.ones(1, bool), threads)


def _strides(shape: Sequence[int]) -> tuple[int, int, int]:
    return shape[1] * shape[2], shape[2], 1


def _most_labels(labels: Array, shape: Sequence[int], taps: Sequence[int]) -> int:
    return min(math.prod(map(min, shape, taps)), 1 << 8 * labels.itemsize)


def _over_rows(
    run: Callable[[int, int, int, int], None],
    array: Array,
    result: Array,
    items: int,
    rows: int,
    threads: int,
) -> None:
    shares = min(rows, math.ceil(_SHARES_PER_THREAD * threads / items))

    def task(number: int) -> None:
        item, share = divmod(number, shares)
        src, dst = (part.ctypes.data + item * (part.nbytes // items) for part in (array, result))
        run(src, dst, rows * share // shares, rows * (share + 1) // shares)

    for_each(task, range(items * shares), threads)
