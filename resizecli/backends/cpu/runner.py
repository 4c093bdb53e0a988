"""Running a chain of stages on a NumPy array."""

import math
from collections.abc import Callable, Iterable
from functools import lru_cache, partial, reduce
from itertools import groupby, product
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from resizecli.arrays import FLOAT64, Array, DType, Turn, memory_order, range_of
from resizecli.backends import stages
from resizecli.backends.cpu import native
from resizecli.backends.cpu.program import Program
from resizecli.backends.stages import Chain, Pass, Recode, Stage, Table
from resizecli.messages import ResizeError
from resizecli.threads import for_each

Runner = Callable[[Array, int], Array]

_ONE_ROW = Table.picking(np.zeros(1))
_MOST_PROGRAMS = 16
_GREATEST_HALF = 65504
_PIECE = 1 << 17  # values
_OF_SINGLE_VALUES = (stages.Convert, stages.Multiply, stages.Truncate, stages.Window)
_SCORED_COLUMNS = 1 << 14  # a block of so many keeps its best scores in the cache

_prepared: WeakKeyDictionary[Chain, list[Runner]] = WeakKeyDictionary()


def run(chain: Chain, array: Array, threads: int) -> Array:
    """Run `chain` on an array in native byte order. Its schedules are kept for as long as the chain lives."""
    if (runners := _prepared.get(chain)) is None:
        runners = _prepared[chain] = _runners(chain)
    for runner in runners:
        array = runner(array, threads)
    return array


def _runners(chain: Chain) -> list[Runner]:
    runners: list[Runner] = []
    for kind, group in groupby(_with_early_truncation(chain.stages), _kind_of):
        members: list[Any] = list(group)
        if kind == "filters" and any(isinstance(stage, Pass) for stage in members):
            runners.append(_Fused(members))
        elif kind == "single values":
            runners.append(partial(_piece_by_piece, members))
        else:
            runners += [partial(_apply, stage) for stage in members]
    return runners


def _kind_of(stage: Stage) -> str:
    if isinstance(stage, Pass | Recode):
        return "filters"
    is_plain_clamp = isinstance(stage, stages.Clamp) and stage.low.size == 1
    return "single values" if is_plain_clamp or isinstance(stage, _OF_SINGLE_VALUES) else "other"


def _piece_by_piece(members: list[Stage], array: Array, threads: int) -> Array:
    """Share out stages that treat each value alone, in pieces that stay in the cache from one stage to the next."""

    def through_all(piece: Array) -> Array:
        return reduce(lambda values, stage: _apply(stage, values, 1), members, piece)

    order = memory_order(array)
    if array.size <= 2 * _PIECE or not (stored := array.transpose(order)).flags.c_contiguous:
        return through_all(array)
    flat = stored.reshape(*[1] * (array.ndim - 1), -1)
    first = through_all(flat[..., :_PIECE])
    result = flat if np.may_share_memory(first, flat) else np.empty(flat.shape, first.dtype)
    result[..., :_PIECE] = first

    def convert(start: int) -> None:
        result[..., start : start + _PIECE] = through_all(flat[..., start : start + _PIECE])

    for_each(convert, range(_PIECE, array.size, _PIECE), threads)
    return result.reshape(stored.shape).transpose(np.argsort(order))


def _with_early_truncation(listed: Iterable[Stage]) -> list[Stage]:
    """Have a filter drop its sums' fractions itself, which saves a whole array of them."""
    kept: list[Stage] = []
    for stage in listed:
        kept.append(stage)
        match kept:
            case [*_, Pass() | stages.Warp(votes=False) as summing, stages.Truncate(), stages.Convert(dtype=dtype)]:
                kept[-3:] = [summing._replace(dtype=dtype, truncates=True)]
    return kept


class _Fused:
    """Passes and recodings that run together band by band, so that no intermediate is ever whole."""

    def __init__(self, members: list[Pass | Recode]) -> None:
        self._members = members
        self._needs_channels_last = any(isinstance(stage, Recode) and stage.channels > 1 for stage in members)
        self._programs: dict[object, Callable[[Array], Array]] = {}

    def __call__(self, array: Array, threads: int) -> Array:
        key = (array.shape, array.strides, array.dtype, threads)
        if (program := self._programs.get(key)) is None:
            if len(self._programs) >= _MOST_PROGRAMS:  # Every length of a batch has its own program.
                self._programs.clear()
            program = self._programs[key] = self._program_for(array, threads)
        return program(array)

    def _program_for(self, array: Array, threads: int) -> Callable[[Array], Array]:
        """Work in the order of memory, so that a turned, reversed or Fortran-ordered array needs no copy."""
        if array.flags.c_contiguous:
            return _quickest(self._members, array, threads)
        turn, members = Turn.of(array, array.ndim - self._needs_channels_last), list[Pass | Recode]()
        still_reversed, order = set(turn.reversed_axes), (*turn.order, array.ndim - 1)
        for stage in self._members:
            if isinstance(stage, Pass):
                if stage.axis in still_reversed:
                    still_reversed.remove(stage.axis)
                    indices = array.shape[stage.axis] - 1 - stage.table.indices
                    stage = stage._replace(table=Table(indices, stage.table.weights))
                stage = stage._replace(axis=order.index(stage.axis))
            members.append(stage)
        program = _quickest(members, turn.undone(array), threads)
        of_result = turn._replace(reversed_axes=tuple(still_reversed))

        def turned(view: Array) -> Array:
            result = of_result.redone(program(np.ascontiguousarray(turn.undone(view))))
            if not still_reversed:
                return result
            from resizecli.backends.cpu.turning import contiguous

            return contiguous(result, threads)  # Many libraries refuse negative strides.

        return turned


def _quickest(members: list[Pass | Recode], array: Array, threads: int) -> Callable[[Array], Array]:
    if isinstance(members[0], Recode):
        from resizecli.backends.cpu.blending import Blending, can_blend

        if can_blend(members, array.shape, array.dtype):
            return Blending(members, array.shape, threads)
    return Program(members, array.shape, array.dtype, threads)


def converted(array: Array, dtype: DType, half_to_even: bool = False) -> Array:
    """Return a new array of `dtype`, rounded and saturated as the kernels do."""
    if dtype == np.float16 and array.dtype.kind == "f" and array.size:
        array = _within_halves(array)
    if dtype.kind not in "iu" or np.can_cast(array.dtype, dtype):
        return array.astype(dtype)
    if array.dtype.kind in "iu":
        source, target = np.iinfo(array.dtype), np.iinfo(dtype)
        return array.clip(max(source.min, target.min), min(source.max, target.max)).astype(dtype)
    floats = array.astype(np.promote_types(array.dtype, np.float32), copy=False)  # Kernels take no half floats.
    row = np.ascontiguousarray(floats).reshape(1, -1)
    return _rounding(row.size, row.dtype, dtype, half_to_even)(row).reshape(array.shape)


@lru_cache(maxsize=8)
def _rounding(count: int, src: DType, dst: DType, half_to_even: bool) -> Program:
    return Program([Pass(0, _ONE_ROW, dst, half_to_even)], (1, count), src, 1)


def _within_halves(floats: Array) -> Array:
    """Keep finite values finite as float16. A sun is often as bright as that type allows, and filters overshoot."""
    least, greatest = range_of(floats)
    if least >= -_GREATEST_HALF and greatest <= _GREATEST_HALF:
        return floats
    return np.where(np.isinf(floats), floats, floats.clip(-_GREATEST_HALF, _GREATEST_HALF))


def truncated(floats: Array) -> Array:
    """Drop the fractions, in place."""
    floats *= stages.BEFORE_TRUNCATING
    return np.trunc(floats, out=floats)


def _apply(stage: Stage, array: Array, threads: int) -> Array:
    """Run a stage that is not fused with others."""
    match stage:
        case Chain():
            return run(stage, array, threads)
        case Recode():
            row = np.ascontiguousarray(array).reshape(1, -1)
            return Program([Pass(0, _ONE_ROW, array.dtype), stage], row.shape, row.dtype, 1)(row).reshape(array.shape)
        case stages.Vote() | stages.Warp() | stages.FillOutside():
            return _over_windows(stage, array, threads)
        case stages.Correlate():
            return _correlate(stage, array, threads)
        case stages.SkipNodata() | stages.VoteAmongReal():
            return _without_nodata(stage, array, threads)
        case stages.Convert():
            return converted(array, stage.dtype, stage.half_to_even)
        case stages.Relabel():
            return _relabel(array, stage.dtype)
        case stages.Argmax():
            return _argmax(stage, array, threads)
        case stages.Truncate():
            return truncated(array)
        case stages.Multiply():
            return np.asarray(np.multiply(array, stage.factor))
        case stages.Threshold():
            return array > stage.level
        case stages.ChangeMode():
            return _change_mode(stage, array)
        case stages.EachPart():
            result = run(stage.chain, array.real, threads).astype(stage.dtype)
            result.imag = run(stage.chain, array.imag, threads)
            return result
        case stages.Window():
            return np.asarray(stage(array))
        case stages.Pad():
            return _pad(stage, array)
        case stages.Clamp():
            return np.clip(array, converted(stage.low, array.dtype), converted(stage.high, array.dtype), out=array)
        case stages.Fill():
            value = _stored(stage.value, array.dtype)
            for axis, mask in stage.masks.items():
                array[(slice(None),) * axis + (mask,)] = value
            return array
    raise TypeError(f"the CPU back end cannot run {type(stage).__name__}")


def _over_windows(stage: stages.Vote | stages.Warp | stages.FillOutside, array: Array, threads: int) -> Array:
    from resizecli.backends.cpu import windows

    if isinstance(stage, stages.Vote):
        return windows.vote(stage, array, threads)
    if isinstance(stage, stages.Warp):
        fill = None if stage.fill is None else converted(np.array([stage.fill]), stage.dtype)
        return windows.warp(stage, array, fill, threads)
    outside = windows.outputs_outside(stage.warp, array.ndim, threads)
    np.copyto(array, _stored(stage.value, array.dtype), where=outside)
    return array


def _correlate(stage: stages.Correlate, array: Array, threads: int) -> Array:
    from resizecli.backends.cpu.correlate import correlate

    if not stage.renormalises:
        return correlate(stage, array, stage.dtype, threads)
    summed = correlate(stage, array, FLOAT64, threads)
    summed *= stage.gain(array.ndim)
    return converted(summed, stage.dtype)


def _relabel(labels: Array, dtype: DType) -> Array:
    with np.errstate(invalid="ignore"):
        result = labels.astype(dtype, copy=False)
    if result is not labels and not np.array_equal(result, labels, equal_nan=labels.dtype.kind == "f"):
        raise ResizeError(f"some labels do not fit {dtype}; choose a wider type")
    return result


def _change_mode(stage: stages.ChangeMode, pixels: Array) -> Array:
    import PIL.Image

    width = pixels.shape[-2]
    flat = PIL.Image.frombytes(stage.old, (width, pixels.size // len(stage.old) // width), pixels.tobytes())
    return np.frombuffer(bytearray(flat.convert(stage.new).tobytes()), np.uint8).reshape(pixels.shape)


def _pad(stage: stages.Pad, array: Array) -> Array:
    if stage.value is None:
        return np.pad(array, stage.widths, "edge")
    place = [slice(before, before + length) for (before, _), length in zip(stage.widths, array.shape, strict=True)]
    result = np.empty([length + sum(ends) for ends, length in zip(stage.widths, array.shape, strict=True)], array.dtype)
    result[*place] = array
    value = _stored(stage.value, array.dtype)
    for axis, inside in enumerate(place):
        if any(stage.widths[axis]):
            result[*place[:axis], : inside.start] = result[*place[:axis], inside.stop :] = value
    return result


def _stored(value: stages.FillValue, dtype: DType) -> Array:
    return converted(np.array(value, ndmin=1), dtype).reshape(np.shape(value))


def _without_nodata(stage: stages.SkipNodata | stages.VoteAmongReal, array: Array, threads: int) -> Array:
    from resizecli.backends.cpu import nodata

    if isinstance(stage, stages.SkipNodata):
        return nodata.skip(stage, array, threads, run)
    return nodata.vote_among_real(stage, array, threads, run)


def _argmax(stage: stages.Argmax, scores: Array, threads: int) -> Array:
    order = memory_order(scores)
    stored, at = np.ascontiguousarray(scores.transpose(order)), order.index(stage.axis)
    winners = np.empty((*stored.shape[:at], 1, *stored.shape[at + 1 :]), np.uint32)
    blocks = stored.reshape(math.prod(stored.shape[:at]), stored.shape[at], -1)
    groups, classes, stride = blocks.shape
    kernel = native.function(7, "argmax.columns", "uint8" if blocks.dtype == bool else blocks.dtype.name, stage.halves)
    groups_per_task = max(1, _SCORED_COLUMNS // stride)

    def task(start: tuple[int, int]) -> None:
        group, column = start
        best = np.empty(min(_SCORED_COLUMNS, stride - column), blocks.dtype)
        count = min(groups_per_task, groups - group)
        src = blocks.ctypes.data + (group * classes * stride + column) * blocks.itemsize
        dst = winners.ctypes.data + (group * stride + column) * winners.itemsize
        kernel(src, dst, count, classes, stride, len(best), best.ctypes.data)

    for_each(task, list(product(range(0, groups, groups_per_task), range(0, stride, _SCORED_COLUMNS))), threads)
    return winners.transpose(np.argsort(order)).squeeze(stage.axis).astype(stage.dtype)
