"""Running the kernels that look at each output's whole 3D window. Leading axes of an array are a batch."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from resizecli.kernels import native
from resizecli.kernels.records import ObliqueAxis, Tally, VoteAxis
from resizecli.kernels.table import Array, Table
from resizecli.threads import for_each

_SHARES_PER_THREAD = 8  # windows differ in cost


class Crossing(NamedTuple):
    """The arrays of an `ObliqueAxis`, with indices in place of offsets."""

    placement: Array
    indices: Array
    presence: Array
    weights: Array


class _Memory:
    """Addresses of arrays that live as long as this does."""

    def __init__(self) -> None:
        self._arrays: list[Array] = []

    def __call__(self, values: Any) -> int:
        self._arrays.append(np.ascontiguousarray(values))
        return self._arrays[-1].ctypes.data

    def tally(self, most_labels: int) -> int:
        bits = (2 * most_labels).bit_length()
        return self(Tally(bits, *(self(np.zeros(1 << bits, kind)) for kind in ("u8", "f8", "u1", "i8"))))


def vote(labels: Array, tables: Sequence[Table], threads: int) -> Array:
    """Apply tables to the last one to three axes of a C-ordered array."""
    result = np.empty((*labels.shape[: -len(tables)], *map(len, tables)), labels.dtype)
    missing = 3 - len(tables)
    shape = (1,) * missing + labels.shape[-len(tables) :]
    tables = [Table.picking(np.zeros(1))] * missing + list(tables)
    memory, axes = _Memory(), []
    for table, stride in zip(tables, _strides(shape), strict=True):
        offsets, taps = table.indices * stride, table.weights.shape[1]
        last_heaviest = taps - 1 - table.weights[:, ::-1].round(9).argmax(axis=1)  # as `nearest` breaks ties
        heaviest = offsets[np.arange(len(table)), last_heaviest]
        axes.append(VoteAxis(len(table), taps, memory(offsets), memory(table.weights), memory(heaviest)))
    kernel, axes_at = native.function(8, "vote.rows", labels.itemsize), memory(axes)
    most_labels = _most_labels(labels, shape, [axis.per_output for axis in axes])

    def run(src: int, dst: int, first: int, stop: int) -> None:
        own = _Memory()
        kernel(
            src,
            dst,
            axes_at,
            first,
            stop,
            shape[2],
            own(np.empty(shape[2], np.uint8)),
            own.tally(most_labels),
        )

    _over_rows(run, labels, result, labels.size // math.prod(shape), len(tables[0]) * len(tables[1]), threads)
    return result


def oblique(
    array: Array,
    crossings: Sequence[Crossing],
    result: Array,
    fill: Array | None,
    renormalises: bool,
    votes: bool,
    threads: int,
) -> None:
    """Fill `result` from the last three axes of a C-ordered array. `fill` is one value of the result's type."""
    shape, outputs, memory = array.shape[-3:], result.shape[-3:], _Memory()
    taps = [crossing.weights.shape[1] for crossing in crossings]
    axes = [
        ObliqueAxis(length, count, weights.shape[1], *map(memory, (placement, indices * stride, presence, weights)))
        for length, count, stride, (placement, indices, presence, weights) in zip(
            shape, outputs, _strides(shape), crossings, strict=True
        )
    ]
    if votes:
        kernel = native.function(9, "oblique.voted", array.itemsize)
    else:
        kernel = native.function(9, "oblique.summed", array.dtype.name, result.dtype.name, math.gcd(taps[2], 4))
    axes_at, fill_at = memory(axes), 0 if fill is None else memory(fill)

    def run(src: int, dst: int, first: int, stop: int) -> None:
        own = _Memory()
        tally = own.tally(_most_labels(array, shape, taps)) if votes else 0
        kernel(src, dst, axes_at, first, stop, fill_at, renormalises, own(np.empty(sum(taps))), tally)

    _over_rows(run, array, result, math.prod(array.shape[:-3]), outputs[0] * outputs[1], threads)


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
