"""Running a resampler on a whole array in memory."""

from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from resizecli.api.checks import check_fits
from resizecli.arrays import Array, DType, Shape, index_of, whole
from resizecli.backends.cpu.runner import run
from resizecli.backends.stages import Chain
from resizecli.resample.separable import Separable
from resizecli.resample.values import ValueSteps, checked_type


def resampling(shape: Shape, src: DType, resampler: Separable, dst: DTypeLike) -> Callable[[Array, int], Array]:
    """Return the function that resizes arrays of this shape and type, on so many threads."""
    steps, result_shape = ValueSteps(checked_type(src), checked_type(dst)), resampler.output_shape(shape)
    check_fits(result_shape, steps.dst)
    if 0 in shape:
        return lambda array, threads: np.zeros(result_shape, steps.dst)
    # The tables of a very long axis would dwarf the array, and a clip or a balance needs facts about all of it.
    needs_facts = resampler.balances or resampler.range_axes(len(shape)) is not None
    if needs_facts or any(axis.is_long for axis in resampler.taps.values()):
        from resizecli.sources.source import Resources
        from resizecli.sources.stored import InMemory
        from resizecli.steps.resampled import Resampled

        return lambda array, threads: Resampled(InMemory(array), resampler, steps).read(Resources(threads))
    inputs, chain = whole_work(resampler, shape, steps)
    return lambda array, threads: run(chain, array[inputs].astype(steps.src, copy=False), threads)


def whole_work(resampler: Separable, shape: tuple[int, ...], steps: ValueSteps) -> tuple[tuple[slice, ...], Chain]:
    """Return the part of the input that the whole result needs, and the stages that make the result from it."""
    work = resampler.work_for(shape, whole(resampler.output_shape(shape)), steps)
    return index_of(tuple(span for (span,) in work.inputs)), work.chain


def best_classes(scores: Array, resampler: Separable, axis: int, dtype: DTypeLike | None, threads: int) -> Array:
    """Resize class scores, and return the place of the highest along `axis`."""
    from resizecli.sources.source import Resources
    from resizecli.sources.stored import InMemory
    from resizecli.steps.argmax import BestClass

    checked_type(scores.dtype)
    source = BestClass(InMemory(scores), resampler, axis, dtype)
    check_fits(source.shape, source.dtype)
    return source.read(Resources(threads)) if scores.size else np.zeros(source.shape, source.dtype)
