"""Running the kernels that look at each output's whole 3D window. Leading axes of an array are a batch."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from resizecli.arrays import Array, DType, Shape, memory_order
from resizecli.backends.cpu import native
from resizecli.backends.cpu.records import (
    BALLOT,
    BLOCK_BITS,
    FRACTION_BITS,
    HALF_AWAY,
    INNER_RUN,
    TOWARDS_ZERO,
    Columns,
    Contest,
    Memory,
    ObliqueAxis,
    Tally,
    VoteAxis,
)
from resizecli.backends.stages import WARP_PHASES, Balance, Table, Vote, Warp
from resizecli.threads import for_each

_SHARES_PER_THREAD = 8  # windows differ in cost
_POLLED_AT_A_TIME = 1 << 13  # outputs on each thread, or one row
_BALLOTS_PER_OUTPUT = 3  # where there are more, fewer rows are polled at a time
# Each size of window has its own kernel for the outputs that touch no edge.
_MOST_INNER_TAPS, _WORTH_COMPILING = 32, 1 << 21
_FEWEST_GUARDED_TAPS = 64
_PLACE_BITS = 17  # of each axis, in a block's number

Collector = Callable[[Array], None]  # takes ballots, and may change them
_RowMaker = Callable[[int, int, int], None]  # takes the first row, the row after the last, and a tally
_RowRunner = Callable[[int, int, int, range], None]  # takes an item's two addresses, its number, and some rows


class _Election:
    """Gives a vote's kernel its tally. `order` lists the array's axes as they are stored, with the items first."""

    def __init__(self, stage: Vote | Warp, dtype: DType, order: Sequence[int], collect: Collector | None) -> None:
        self._balance, self._collect = stage.balance, collect
        self.is_balanced = int(stage.balance is not None)
        self._ignored = None
        if stage.ignored is not None:
            self._ignored = np.array([stage.ignored], dtype).view(f"u{dtype.itemsize}").astype("u8")
        if balance := stage.balance:
            self._maps = balance.maps.transpose(*order, -1).reshape(-1, balance.maps.shape[-1])
            own = [_places(balance, axis) for axis in order[-len(balance.axes) :]]
            self._places = [np.zeros(1, np.int64)] * (3 - len(own)) + own

    def hold(self, make: _RowMaker, item: int, rows: range, most_labels: int) -> None:
        """Have `make` vote on some rows of one item."""
        memory, bits = Memory(), (2 * most_labels).bit_length()
        labels, sums, taken, order = (memory(np.zeros(1 << bits, kind)) for kind in ("u8", "f8", "u1", "i8"))
        tally = Tally(bits, labels, sums, taken, order, 0 if self._ignored is None else memory(self._ignored), 0)
        contest = self._balance and self._contest(self._balance, item, most_labels, memory)
        if contest and self._collect:
            _poll_rows(make, rows, len(self._places[2]), tally, contest, self._collect)
        else:
            make(rows.start, rows.stop, memory(tally._replace(contest=memory(contest)) if contest else tally))

    def _contest(self, balance: Balance, item: int, most_labels: int, memory: Memory) -> Contest:
        first, stop, first_entrant, pooled_from = self._maps[item].tolist()
        labels, ranks, biases = map(memory, (balance.labels[first:stop], balance.ranks[first:stop], balance.biases))
        z, y, x = map(memory, self._places)
        candidates = memory(np.empty((most_labels, 4), np.int64))
        return Contest(stop - first, labels, ranks, first_entrant, pooled_from, biases, z, y, x, candidates)


def _poll_rows(make: _RowMaker, rows: range, width: int, tally: Tally, contest: Contest, collect: Collector) -> None:
    """Poll a few rows at a time. A kernel cannot allocate, so rows whose ballots had no room are polled again."""
    memory, record, at_a_time = Memory(), np.array(contest), min(len(rows), max(1, _POLLED_AT_A_TIME // width))
    tally_at = memory(tally._replace(contest=memory(record)))
    ballots = np.empty(_BALLOTS_PER_OUTPUT * at_a_time * width, BALLOT)
    while rows:
        record[:] = contest._replace(ballots=ballots.ctypes.data, room=len(ballots))
        make(rows.start, rows[:at_a_time].stop, tally_at)
        if (cast := Contest(*record.tolist()).cast) <= len(ballots):
            collect(ballots[:cast])
            rows = rows[at_a_time:]
        elif at_a_time > 1:
            at_a_time = max(1, at_a_time * len(ballots) // (2 * cast))
        else:
            ballots = np.empty(cast, BALLOT)


def _places(balance: Balance, axis: int) -> Array:
    """Return one axis's part of each output's place, which is the number of its block and then its index in that."""
    span, number = balance.outputs[axis], balance.axes.index(axis)
    blocks, within = np.divmod(np.arange(span.start, span.stop), 1 << BLOCK_BITS)
    return np.asarray((blocks << (3 * BLOCK_BITS + number * _PLACE_BITS)) + (within << number * BLOCK_BITS))


def poll_memory(extent: Shape, threads: int) -> int:
    """Return about how many bytes the threads hold while they poll a region."""
    outputs = min(math.prod(extent), threads * max(_POLLED_AT_A_TIME, *extent))
    return outputs * _BALLOTS_PER_OUTPUT * BALLOT.itemsize


def poll(stage: Vote | Warp, labels: Array, collect: Collector, threads: int) -> None:
    """Give `collect` the ballots of a balanced vote. Outputs that get the fill have none."""
    if isinstance(stage, Vote):
        vote(stage, labels, threads, collect)
    else:
        warp(stage, labels, None if stage.fill is None else np.zeros(1, stage.dtype), threads, collect)


def vote(stage: Vote, labels: Array, threads: int, collect: Collector | None = None) -> Array:
    # The fastest axes in memory are voted on together. They include all resized axes, and span only one balanced map.
    by_speed, axes = memory_order(labels), stage.balance.axes if stage.balance else stage.tables
    together = len(axes) if stage.balance else 3
    order = by_speed if set(axes) <= set(by_speed[-together:]) else sorted(by_speed, key=lambda axis: axis in axes)
    tables = [stage.tables.get(axis) or Table.picking(np.arange(labels.shape[axis])) for axis in order[-together:]]
    stored, election = np.ascontiguousarray(labels.transpose(order)), _Election(stage, labels.dtype, order, collect)
    return _vote_on_last_axes(stored, tables, election, threads).transpose(np.argsort(order))


def _vote_on_last_axes(labels: Array, tables: Sequence[Table], election: _Election, threads: int) -> Array:
    """Apply tables to the last one to three axes of a C-ordered array."""
    result = np.empty((*labels.shape[: -len(tables)], *map(len, tables)), labels.dtype)
    missing = 3 - len(tables)
    shape = (1,) * missing + labels.shape[-len(tables) :]
    tables = [Table.picking(np.zeros(1))] * missing + list(tables)
    memory, axes = Memory(), []
    for at, (table, stride) in enumerate(zip(tables, _strides(shape), strict=True)):
        nearest = table.indices[np.arange(len(table)), _nearest_taps(table, election.is_balanced)] * stride
        # A vote costs the product of its windows, and the order in which it adds weights does not decide it.
        if table.weights.shape[1] > 2 * shape[at]:
            table = tables[at] = Table.of_matrix(table.matrix(shape[at]))
        offsets, taps = table.indices * stride, table.weights.shape[1]
        axes.append(VoteAxis(len(table), taps, memory(offsets), memory(table.weights), memory(nearest)))
    kernel, axes_at = native.function(7, "vote.rows", labels.itemsize, election.is_balanced), memory(axes)
    most_labels = _most_labels(labels, shape, [axis.per_output for axis in axes])
    width, line_count = shape[2], axes[0].per_output * axes[1].per_output
    window_ends = memory(np.column_stack([tables[2].indices.min(axis=1), tables[2].indices.max(axis=1)]))

    def run(src: int, dst: int, item: int, rows: range) -> None:
        own = Memory()
        lines = (own(np.empty(line_count, np.int64)), own(np.empty(line_count)))
        subsets = (own(np.empty(256)), own(np.empty((-(-line_count // 8), width), np.uint8)))
        per_column = [own(np.empty(width, kind)) for kind in (labels.dtype, "f8", "u1")]
        per_column.append(own(np.empty((width, 2), np.int64)))
        columns = own(Columns(width, labels.itemsize, window_ends, line_count, *lines, *subsets, *per_column))

        def make(first: int, stop: int, tally: int) -> None:
            kernel(src, dst, axes_at, first, stop, columns, tally)

        election.hold(make, item, rows, most_labels)

    _over_rows(run, labels, result, labels.size // math.prod(shape), len(tables[0]) * len(tables[1]), threads)
    return result


def _nearest_taps(table: Table, is_balanced: int) -> Array:
    """Return the tap that stands for each output's nearest sample. Of two, it is the later, as with `nearest`."""
    if is_balanced:  # A balanced vote's windows may be flat, so take their middles.
        sums = table.weights.cumsum(axis=1)
        return np.asarray((sums > 0.5 * sums[:, -1:] + 1e-9).argmax(axis=1))
    return np.asarray(-1 - table.weights[:, ::-1].round(9).argmax(axis=1))


def warp(stage: Warp, values: Array, fill: Array | None, threads: int, collect: Collector | None = None) -> Array:
    """Run a warp. `fill` is the stage's fill, as one value of the result's type."""
    order = [*(axis for axis in range(values.ndim) if axis not in stage.axes), *stage.axes]
    array, election = np.ascontiguousarray(values.transpose(order)), _Election(stage, values.dtype, order, collect)
    shape, outputs, memory = array.shape[-3:], tuple(map(len, stage.outputs)), Memory()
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
            slopes=memory(np.diff(axis.weights, axis=0)),
            stride=stride,
        )
        for axis, span, stride in zip(stage.taps, stage.outputs, _strides(shape), strict=True)
    ]
    inner = margin = 0
    if stage.votes:
        kernel = native.function(11, "oblique.voted", array.itemsize, election.is_balanced)
    else:
        types, rounding = (array.dtype.name, result.dtype.name), TOWARDS_ZERO if stage.truncates else HALF_AWAY
        kernel = native.function(11, "oblique.summed", *types, math.gcd(taps[2], 4), rounding)
        if max(taps) <= _MOST_INNER_TAPS and result.size * math.prod(taps) >= _WORTH_COMPILING:
            margin = _float32_margin(stage, array)
            inner = native.address("oblique.inner", *types, rounding, int(margin > 0), *taps)
    axes_at, fill_at = memory(axes), 0 if fill is None else memory(fill)

    def run(src: int, dst: int, item: int, rows: range) -> None:
        scratch = np.empty((3 + 2 * sum(taps)) * INNER_RUN)

        def make(first: int, stop: int, tally: int) -> None:
            kernel(
                src, dst, axes_at, first, stop, fill_at, stage.renormalises, scratch.ctypes.data, tally, inner, margin
            )

        if stage.votes:
            election.hold(make, item, rows, _most_labels(array, shape, taps))
        else:
            make(rows.start, rows.stop, 0)

    _over_rows(run, array, result, math.prod(array.shape[:-3]), outputs[0] * outputs[1], threads)
    return np.moveaxis(result, (-3, -2, -1), stage.axes)


def _float32_margin(stage: Warp, values: Array) -> int:
    """Return a bound on the error of a warp's sums in float32, in fixed point, or 0 if they would not pay.

    Each addition, each product and the rounding of each weight costs at most 2**-24 of the largest partial sum.
    """
    taps = [axis.weights.shape[1] for axis in stage.taps]
    are_integers = values.dtype.kind in "iu" and values.itemsize <= 2 and stage.dtype.kind in "iu"
    if stage.truncates or not are_integers or math.prod(taps) < _FEWEST_GUARDED_TAPS:
        return 0
    gain = math.prod(float(np.abs(axis.weights).sum(axis=1).max()) for axis in stage.taps)
    largest = max(-int(values.min()), int(values.max())) * gain
    return math.ceil((sum(taps) + 8) * largest * 2.0 ** (FRACTION_BITS - 24)) + 1


def outputs_outside(stage: Warp, rank: int, threads: int) -> Array:
    """Return which outputs of a warp lie outside its input, shaped to broadcast over a result of `rank` axes."""
    # Asking the kernel itself settles the outputs on the very edge as it does. Every tap reads one false sample.
    one_tap = np.ones((WARP_PHASES + 1, 1))
    taps = tuple(axis._replace(indices=np.zeros_like(axis.indices), weights=one_tap) for axis in stage.taps)
    probe = stage._replace(taps=taps, dtype=np.dtype(bool), votes=True, ignored=None, balance=None)
    return warp(probe, np.zeros((1,) * rank, bool), np.ones(1, bool), threads)


def _strides(shape: Sequence[int]) -> tuple[int, int, int]:
    return shape[1] * shape[2], shape[2], 1


def _most_labels(labels: Array, shape: Sequence[int], taps: Sequence[int]) -> int:
    return min(math.prod(map(min, shape, taps)), 1 << 8 * labels.itemsize)


def _over_rows(run: _RowRunner, array: Array, result: Array, items: int, rows: int, threads: int) -> None:
    shares = min(rows, math.ceil(_SHARES_PER_THREAD * threads / items))

    def task(number: int) -> None:
        item, share = divmod(number, shares)
        src, dst = (part.ctypes.data + item * (part.nbytes // items) for part in (array, result))
        run(src, dst, item, range(rows * share // shares, rows * (share + 1) // shares))

    for_each(task, range(items * shares), threads)
