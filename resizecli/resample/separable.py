"""Resampling along parallel axes, with one grid and one tap table for each."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any

import numpy as np

from resizecli.arrays import FLOAT32, FLOAT64, Array, DType, Region, Shape
from resizecli.backends.stages import Chain, Correlate, Fill, Recode, Stage, Table, Vote
from resizecli.frozen import cached_property, replace
from resizecli.messages import ResizeError
from resizecli.resample import filters
from resizecli.resample.convention import Convention, convention_of
from resizecli.resample.grid import Grid
from resizecli.resample.method import NEAREST, CustomKernel, Method
from resizecli.resample.resampler import (
    SHRINKS_FROM,
    Coverage,
    Resampler,
    Work,
    check_work,
    gathered,
    inputs_to_take,
)
from resizecli.resample.taps import UNFOLDED_TAPS, compact, folded, is_far_wider, kernel_footprint, used_columns
from resizecli.resample.values import Recoding, ValueSteps, filtered, kernel_type, passes, voted

PIECE_TAPS = 1 << 18
_BYTES_PER_TAP = 64  # while a table is being built or bound to a kernel
_PIECES_KEPT = 4
_MOST_REUSED_SAMPLES = 1 << 16
_MOST_CHAINS = 16
_LINES_PER_BAND = 64  # the CPU back end transposes so many lines at a time
_WHOLE_INPUT = 128  # the weight, along one axis, of an input that outputs cover; a volume must fit an int64

_Part = tuple[dict[int, tuple[range, ...]], Chain]


class AxisTaps:
    """The tap table of `grids[place]`, built a piece at a time so that a very long axis needs little memory.

    Rows are counted among the outputs that the grid keeps.
    """

    def __init__(self, convention: Convention, grids: Sequence[Grid], place: int) -> None:
        self.grid = grid = grids[place]
        self._convention, self._grids = convention, grids
        self._computed = replace(grid, outputs=grid.outputs - grid.appended, appended=0) if grid.appended else grid
        self._pieces: dict[int, Table] = {}
        self._weight_bits: dict[DType, int | None] = {}
        method = convention.method
        self._is_custom = isinstance(method.kernel, CustomKernel)
        # About how many inputs one output uses, known without building anything.
        if isinstance(method.kernel, CustomKernel):
            self.window = method.kernel.shape[place]
        else:
            self.window = 1 if convention.copies(grid, grids) else convention.window_length(grid)
        self._folds = not (self._is_custom or method.kernel == "sum") and is_far_wider(self.window, grid.inputs)
        if self._folds:
            self.window = grid.inputs
        self._piece_rows = max(1, PIECE_TAPS // self.window)

    @property
    def is_long(self) -> bool:
        return self.grid.outputs > self._piece_rows

    def memory(self, rows: int) -> int:
        """Return about how many bytes the table for so many rows takes, with the pieces that it is cut from."""
        unfolded = UNFOLDED_TAPS * self._folds
        return ((rows + min(self.grid.outputs, self._piece_rows)) * self.window + unfolded) * _BYTES_PER_TAP

    def table(self, rows: range, dtype: DType | None = None) -> Table:
        """Return some rows of the table. Given an integer `dtype`, weights are rounded as the library rounds them."""
        if dtype is not None and self._convention.skips_pass(self.grid, dtype):
            return Table.picking(np.arange(rows.start, rows.stop))
        wanted, last = self.grid.kept[rows.start : rows.stop], self._computed.outputs - 1
        table = self._computed_rows(min(wanted.start, last), min(wanted.stop, last + 1))
        if len(table) < len(wanted):  # the appended outputs repeat the last
            table = table[np.minimum(np.arange(len(wanted)), len(table) - 1)]
        if self.grid.bounded:
            table = self._with_edge_beyond(table, np.minimum(self._outputs(rows), last))
        if dtype is None or self.is_copy:
            return table
        if dtype not in self._weight_bits:
            self._weight_bits[dtype] = self._convention.weight_bits(dtype, self._all_rows())
        bits = self._weight_bits[dtype]
        return table if bits is None else self._convention.fixed_point(table, bits)

    def outside(self, rows: range) -> Array | None:
        """Return which of the rows are fill, or None if none is."""
        if not (self.grid.bounded or self.grid.appended):
            return None
        mask = self.grid.outside(self._outputs(rows))
        return mask if mask.any() else None

    @cached_property
    def is_copy(self) -> bool:
        """Whether every output is a copy of one input."""
        if self._is_custom or self._columns is not None:
            return False
        return all(table.is_copy for table in self._all_rows())

    def _outputs(self, rows: range) -> Array:
        return np.arange(rows.start, rows.stop) + self.grid.kept.start

    def _computed_rows(self, start: int, stop: int) -> Table:
        if stop - start == self._computed.outputs <= self._piece_rows:
            return self._compact(self._piece(0))
        size = self._piece_rows
        parts = [
            self._compact(self._piece(number))[max(start - number * size, 0) : stop - number * size]
            for number in range(start // size, (stop - 1) // size + 1)
        ]
        if len(parts) == 1:
            return parts[0]
        return Table(np.concatenate([part.indices for part in parts]), np.concatenate([part.weights for part in parts]))

    def _all_rows(self) -> Iterator[Table]:
        rows = range(len(self.grid.kept))
        return (self.table(rows[start : start + self._piece_rows]) for start in rows[:: self._piece_rows])

    @cached_property
    def _columns(self) -> Array | slice | None:
        """Which taps are kept depends on the whole axis, so that every region gets the same ones."""
        if self._folds:
            return slice(None)
        return used_columns(map(self._piece, range(math.ceil(self._computed.outputs / self._piece_rows))))

    def _compact(self, piece: Table) -> Table:
        return piece if self._is_custom else compact(piece, self._columns)

    def _piece(self, number: int) -> Table:
        if (piece := self._pieces.get(number)) is None:
            grid, start = self._computed, number * self._piece_rows
            index = np.arange(start, min(start + self._piece_rows, grid.outputs))
            if self._is_custom:
                piece = kernel_footprint(grid, index, self.window, self._convention.method.padding)
            elif self._convention.copies(grid, self._grids):
                piece = Table.picking(np.clip(grid.positions(index), 0, grid.inputs - 1))
            elif self._folds:
                exact = partial(self._convention.table, grid, self._grids)
                filter = self._convention.widened_filter(grid)
                piece = folded(exact, filter, grid, self._convention.method.edge_rule, index)
            else:
                piece = self._convention.table(grid, self._grids, index)
            if len(self._pieces) >= _PIECES_KEPT:
                self._pieces.clear()
            self._pieces[number] = piece
        return piece

    def _with_edge_beyond(self, table: Table, index: Array) -> Table:
        """Make the outputs that lie past the input's edge copy the edge sample."""
        grid = self._computed
        beyond = grid.outside(index)[:, None]
        edge = np.where(grid.positions(index) < 0, 0, grid.inputs - 1)[:, None]
        only_first = np.arange(table.weights.shape[1]) == 0
        return Table(np.where(beyond, edge, table.indices), np.where(beyond, only_first, table.weights))


class Separable(Resampler):
    """`axes` and `grids` are in the order that conventions speak of: rows, columns, planes."""

    def __init__(self, axes: tuple[int, ...], grids: tuple[Grid, ...], method: Method) -> None:
        self.axes, self.grids, self.method = axes, grids, method
        self._convention = convention = convention_of(method)
        is_custom = isinstance(method.kernel, CustomKernel)
        # For each axis that changes, in the order of passes.
        self.taps = {}
        for place in range(len(axes)) if is_custom else convention.order(grids):
            own = convention_of(_method_along(method, place, grids[place]))
            if is_custom or not (grids[place].is_identity and own.copies(grids[place], grids)):
                self.taps[axes[place]] = AxisTaps(own, grids, place)
        if method.labels:
            outputs, inputs = math.prod(len(grid.kept) for grid in grids), math.prod(grid.inputs for grid in grids)
            window = math.prod(min(taps.window, taps.grid.inputs) for taps in self.taps.values())
            check_work(outputs, window, inputs + outputs)
        self.output_lengths = {axis: len(taps.grid.kept) for axis, taps in self.taps.items()}
        self.coarsest_step = max((abs(grid.step) for grid in grids), default=1)
        self.inputs_per_output = math.prod(abs(grid.step) for grid in grids)
        self.voting_axes = axes if len(axes) <= 3 else tuple(self.taps)
        self.follows_memory = not (method.labels or is_custom)
        self._parts: dict[object, _Part] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return separable, (self.axes, self.grids, self.method)  # The cached tables are left behind.

    @cached_property
    def copies(self) -> bool:
        return all(taps.is_copy for taps in self.taps.values())

    @property
    def balances(self) -> bool:
        return super().balances and any(len(grid.kept) > 1 for grid in self.grids)  # one output cannot be shared

    def visible_part(self, shape: Shape) -> tuple[Resampler, Region]:
        region = list(super().visible_part(shape)[1])
        for axis, taps in self.taps.items():
            if (outside := taps.outside(region[axis])) is not None:
                first = int(outside.argmin())
                region[axis] = range(first, first + np.count_nonzero(~outside))
        return self, tuple(region)

    def coverage(self, shape: Shape, region: Region) -> Coverage:
        stretches, per_output = {}, 1.0
        for axis, taps in self.taps.items():
            outputs = taps.grid.kept[region[axis].start : region[axis].stop]
            stretches[axis], along = _stretches(taps.grid, outputs, shape[axis])
            per_output *= along
        for axis in set(self.axes) - self.taps.keys():  # a canvas may crop an axis that does not change
            span = region[axis]
            stretches[axis] = [(range(span.start), 0), (span, 1), (range(span.stop, shape[axis]), 0)]
        return Coverage(stretches, per_output, is_exact=True)

    def _origins(self, axis: int, outputs: range) -> Array:
        return self.taps[axis].table(outputs).indices[:, 0] if axis in self.taps else np.array(outputs)

    def _picks_along(self, place: int) -> bool:
        along = self.method.along(place)
        return along.kernel in NEAREST and not along.antialias

    def work_for(self, shape: Shape, region: Region, values: ValueSteps) -> Work:
        if values.ranges:
            values = values._replace(ranges=self.ranges_in(region, values.ranges))
        if values.balance:  # It belongs to one image, so the chain is not worth keeping.
            part = self._part(shape, region, values)
        else:
            key = (values, *map(shape.__getitem__, self.taps), *map(region.__getitem__, self.taps))
            part = self._parts.get(key) or self._new_part(key, shape, region, values)
        inputs: list[tuple[range, ...]] = list(zip(region))  # An axis that is not resized needs only its own span.
        for axis, spans in part[0].items():
            inputs[axis] = spans
        return Work(tuple(inputs), part[1])

    def _new_part(self, key: object, shape: Shape, region: Region, values: ValueSteps) -> _Part:
        """Make a part with the method that the library uses for these types, and keep it if it may come again."""
        method = self._convention.method_for(values.src)
        if kernel_type(values.dst) == FLOAT32 and not filters.SPLINE_ORDERS.keys().isdisjoint(method.all_kernels):
            method = replace(method, single_precision=True)
        resampler = self if method == self.method else separable(self.axes, self.grids, method)
        part = resampler._part(shape, region, values)
        # A folder's files and a series' volumes repeat the same work, but the regions of one large file do not.
        if all(2 * len(region[axis]) > len(taps.grid.kept) for axis, taps in self.taps.items()):
            if len(self._parts) >= _MOST_CHAINS:
                self._parts.clear()
            self._parts[key] = part
        return part

    def _part(self, shape: Shape, region: Region, values: ValueSteps) -> _Part:
        inputs: dict[int, tuple[range, ...]] = {}
        tables, values = {}, self._with_rounding(values)
        rounded_as = kernel_type(values.src) if self._rounds_each_pass(values) else None
        for axis, taps in self.taps.items():
            table = tables[axis] = taps.table(region[axis], rounded_as)
            if self._input_length(axis, shape[axis], len(region[axis])) == shape[axis]:
                inputs[axis] = (range(shape[axis]),)
            else:
                wraps = self.method.padding == "wrap" and len(table) < len(taps.grid.kept)
                inputs[axis], indices = gathered(table.indices, shape[axis], wraps)
                tables[axis] = Table(indices, table.weights)

        stages: list[Stage]
        if self.method.labels and not (self.copies and values.src == values.dst):
            if len(tables) > 3 or values.src.kind == "c":
                raise ResizeError("a label map holds real numbers, and is resized along at most three axes")
            stages = voted(values, Vote(tables), region)
        else:
            stages = filtered(values, partial(self._filtering, tables))
        masks = {axis: mask for axis, taps in self.taps.items() if (mask := taps.outside(region[axis])) is not None}
        if masks and values.fill is not None:
            stages.append(Fill(masks, values.fill))
        return inputs, Chain(stages)

    def _rounds_each_pass(self, values: ValueSteps) -> bool:
        """Return whether integers stay integers between the passes, with the library's own weights."""
        is_decoded = values.encoding and not values.premultiplies_bytes
        as_floats = self.method.labels or values.goes_through_float64 or is_decoded
        return not as_floats and self._keeps_integers(values.src, values.dst)

    def _keeps_integers(self, src: DType, dst: DType) -> bool:
        if self.method.rounds_once:
            return False
        return src == dst and src.kind in "biu" and self._convention.rounds_each_pass(kernel_type(src))

    def _filtering(self, tables: dict[int, Table], src: DType, dst: DType, recoding: Recoding | None) -> list[Stage]:
        read, written = kernel_type(src), kernel_type(dst)
        if isinstance(self.method.kernel, CustomKernel):
            if recoding:
                return [recoding[0], self.correlation(tables, recoding[0].dtype), recoding[1]]
            return [self.correlation(tables, written)]
        if recoding:
            between = recoding[0].dtype
        elif self.copies:
            between = read
        else:
            between = self._intermediate_dtype(src, dst)
            if self._convention.works_in_float64 and src == dst and read.name in ("uint8", "uint16", "int16"):
                recoding = Recode("decode", FLOAT64), Recode("encode", written)  # This is im2double.
        half_to_even = self.method.rounds_once or self._convention.rounds_half_to_even(self.grids)
        return passes(tables, between, dst, half_to_even, recoding)

    def correlation(self, footprints: dict[int, Table], dtype: DType) -> Correlate:
        """Return the stage that applies the custom kernel."""
        assert isinstance(self.method.kernel, CustomKernel)
        strides = tuple(round(grid.step) for grid in self.grids)
        return Correlate(footprints, self.method.kernel.array, strides, self.method.padding == "exclude", dtype)

    def _intermediate_dtype(self, src: DType, dst: DType) -> DType:
        read, written = kernel_type(src), kernel_type(dst)
        if written.kind == "f":
            return FLOAT64 if FLOAT64 in (read, written) or self._convention.works_in_float64 else FLOAT32
        return written if self._keeps_integers(src, dst) else FLOAT64

    def input_extent(self, shape: Shape, extent: Shape) -> Shape:
        needed = list(extent)
        for axis in self.taps:
            needed[axis] = self._input_length(axis, shape[axis], extent[axis])
        return tuple(needed)

    def _input_length(self, axis: int, length: int, outputs: int) -> int:
        """Return the most inputs that so many outputs can need along an axis."""
        taps = self.taps[axis]
        if self.method.padding == "wrap" and outputs == len(taps.grid.kept):  # A whole axis takes both ends.
            return length
        return inputs_to_take(math.ceil((outputs - 1) * abs(taps.grid.step)) + taps.window + 1, length)

    def reads_in_order(self, shape: Shape, extent: Shape) -> bool:
        needed = self.input_extent(shape, extent)
        for axis, length in enumerate(self.output_shape(shape)):
            is_cut = axis in self.taps and extent[axis] < length
            if is_cut and (self.taps[axis].grid.step < 0 or self.method.padding == "wrap" or needed[axis] == 1):
                return False
            if needed[axis] > 1:  # all that lies further in is held at once
                return True
        return True

    def memory(self, shape: Shape, extent: Shape, values: ValueSteps, threads: int) -> int:
        needed, values = self.input_extent(shape, extent), self._with_rounding(values)
        inputs, outputs = math.prod(needed), math.prod(extent)
        memory = values.memory(inputs, outputs) + sum(taps.memory(extent[axis]) for axis, taps in self.taps.items())
        if isinstance(self.method.kernel, CustomKernel):
            return memory + 2 * FLOAT64.itemsize * (inputs + outputs)
        if not self.taps or self.method.labels:
            return memory + outputs * values.src.itemsize
        # Each thread holds a window of planes of the outermost pass, and a few bands of the others.
        lead, last = min(self.taps), max(self.taps)
        larger = tuple(map(max, needed, extent))
        planes = self.taps[lead].window + 4 * math.ceil(_LINES_PER_BAND / math.prod(needed[lead + 1 : last]))
        if self.method.padding == "wrap":
            planes += larger[lead]
        planes = min(planes * threads, 2 * math.prod(larger[: lead + 1]))
        between = FLOAT64 if values.encoding or values.nodata else self._intermediate_dtype(values.src, values.dst)
        return memory + planes * math.prod(larger[lead + 1 :]) * between.itemsize


def _method_along(method: Method, place: int, grid: Grid) -> Method:
    """Return the settings of one axis. A balanced vote weighs inputs by their overlap, which is sharp and quick.

    Halving stays linear, because two inputs of equal weight would tie all the time. So does a padding that was
    asked for, of which an area would see nothing.
    """
    step = abs(grid.step)
    halves = math.isclose(step, 2, rel_tol=SHRINKS_FROM - 1)
    by_area = method.keeps_volumes and method.padding == "reflect" and step > SHRINKS_FROM and not halves
    return replace(method, kernel="area") if by_area else method.along(place)


def _stretches(grid: Grid, outputs: range, length: int) -> tuple[list[tuple[range, int]], float]:
    """Return the weights with which `length` inputs make up some outputs, and the weight that fills one output.

    Here input j spans j to j + 1. An output that reaches past the edge is made up of the inputs that it does cover.
    """
    step = abs(grid.step) or grid.inputs / grid.outputs
    middle = grid.positions(np.array((outputs.start + outputs.stop - 1) / 2)).item() + 0.5
    cuts = sorted({0, min(1, len(outputs)), max(0, len(outputs) - 1), len(outputs)})
    ends = [min(max(middle + (cut - len(outputs) / 2) * step, 0), grid.inputs) for cut in cuts]
    per_output = _WHOLE_INPUT * min(step, grid.inputs)

    def weight(index: int) -> int:
        share = 0.0
        for (first, stop), (low, high) in zip(pairwise(cuts), pairwise(ends), strict=True):
            if (overlap := min(high, index + 1) - max(low, index)) > 0:
                share += (stop - first) * overlap / (high - low)
        return round(share * per_output)

    edges = sorted({0, *map(math.floor, ends), *map(math.ceil, ends), length})
    edges = [edge for edge in edges if edge in (0, length) or weight(edge) != weight(edge - 1)]
    return [(range(start, stop), weight(start)) for start, stop in pairwise(edges)], per_output


def is_worth_keeping(lengths: int) -> bool:
    """Tell whether the tables are small for axes whose old and new lengths add up to so many samples."""
    return lengths <= _MOST_REUSED_SAMPLES


_reused = lru_cache(maxsize=32)(Separable)


def separable(axes: tuple[int, ...], grids: tuple[Grid, ...], method: Method) -> Separable:
    """Return a resampler. Small ones are kept, since tables cost milliseconds and a folder's files share them."""
    small = is_worth_keeping(sum(grid.inputs + grid.outputs for grid in grids))
    return (_reused if small else Separable)(axes, grids, method)
