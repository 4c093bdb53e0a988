"""An image's samples on a new grid, lazily, and about how many bytes making them takes."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from resizecli.errors import ResizeError
from resizecli.imaging import values
from resizecli.imaging.image import Image
from resizecli.imaging.recipe import Recipe
from resizecli.imaging.samples import Array, Samples
from resizecli.imaging.streaming import plan_slabs, streamed
from resizecli.resample.grid import Grid
from resizecli.resample.light import Light
from resizecli.resample.method import Method
from resizecli.resample.operators import Operator, checked_type, kernel_type
from resizecli.resample.resizer import resizer_for

_TABLE_BYTES_PER_TAP = 64  # while it is being built


@dataclass(frozen=True)
class Job:
    recipe: Recipe
    method: Method
    threads: int
    budget: int
    note: Callable[[str], None]


def separable(image: Image, grids: dict[str, Grid], job: Job) -> tuple[Samples, int]:
    """One axis at a time, slab by slab where the samples stream."""
    resizer = resizer_for(tuple(map(image.axes.index, grids)), tuple(grids.values()), job.method)

    def run(samples: Samples, dtype: np.dtype[Any]) -> tuple[Samples, int]:
        shape = resizer.output_shape(samples.shape)
        tables = (
            sum(grid.outputs * resizer.window(axis) for axis, grid in resizer.changing.items()) * _TABLE_BYTES_PER_TAP
        )

        def operator(source: Samples) -> Operator:
            return _operator(resizer.operator, image, source, dtype, resizer.copies, job)

        if not samples.streams or image.alpha:
            whole = _all_at_once(samples, operator, shape, dtype, job.threads)
            return whole, _whole_memory(image, whole) + tables
        if not resizer.changing:

            def chunks() -> Iterator[Array]:
                convert = operator(samples)
                return (convert(chunk, 1) for chunk in samples.checked_chunks())

            return Samples(shape, dtype, chunks, streams=True), 0
        slabs = plan_slabs(samples, resizer, dtype, job.budget - tables)
        result = Samples(shape, dtype, lambda: streamed(samples, operator(samples), slabs, job.threads), streams=True)
        return result, slabs.memory + tables

    return _as_labels_or_values(image, job, run)


def oblique(image: Image, matrix: Array, outputs: list[int], job: Job) -> tuple[Samples, int]:
    """`matrix` maps an output's index (x, y, z, 1) to its position among the samples."""
    from resizecli.resample.oblique import Oblique

    axes = tuple(at for at, axis in enumerate(image.axes) if axis in "XYZ")
    space = ["XYZ".index(image.axes[at]) for at in axes]
    lengths, placement = tuple(outputs[at] for at in space), matrix[space][:, [*space, 3]]

    def make(src: np.dtype[Any], dst: np.dtype[Any], light: Light | None) -> Operator:
        recoding = light.stages(kernel_type(src), kernel_type(dst)) if light else None
        return Oblique({}, dst, axes=axes, lengths=lengths, placement=placement, method=job.method, recoding=recoding)

    def run(samples: Samples, dtype: np.dtype[Any]) -> tuple[Samples, int]:
        shape = tuple(dict(zip(axes, lengths, strict=True)).get(*item) for item in enumerate(samples.shape))
        result = _all_at_once(
            samples,
            lambda source: _operator(make, image, source, dtype, False, job),
            shape,
            dtype,
            job.threads,
        )
        # Decoded samples are floats, and both they and interleaved channels are copied to be reordered.
        widest = 8 if image.alpha or job.recipe.linear_light else 0 if image.axes[-1] in "XYZ" else dtype.itemsize
        return result, _whole_memory(image, result) + 2 * widest * (math.prod(samples.shape) + math.prod(shape))

    return _as_labels_or_values(image, job, run)


def _operator(
    make: values.OperatorMaker, image: Image, samples: Samples, dtype: np.dtype[Any], copies: bool, job: Job
) -> Operator:
    fill = values.stored_fill(image, job.method.fill or 0.0, dtype)

    def filling(*types: Any) -> Operator:
        operator = make(*types)
        return operator if operator.fill == fill else replace(operator, fill=fill)

    return values.operator_for(filling, image, samples, job.recipe, job.method, dtype, copies, job.note)


def _all_at_once(
    samples: Samples,
    operator: Callable[[Samples], Operator],
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    threads: int,
) -> Samples:
    return samples.transform(lambda array: operator(Samples.of(array))(array, threads), shape, dtype)


def _whole_memory(image: Image, result: Samples) -> int:
    """Decoders hold a file beside its samples, and changing a picture's depth goes through floats."""
    via_floats = image.colour and image.samples.dtype != result.dtype
    return 2 * image.samples.nbytes + result.nbytes + (16 * math.prod(result.shape) if via_floats else 0)


def _as_labels_or_values(
    image: Image, job: Job, run: Callable[[Samples, np.dtype[Any]], tuple[Samples, int]]
) -> tuple[Samples, int]:
    source, dtype = image.samples, checked_type(job.recipe.dtype or image.samples.dtype)
    values.stored_fill(image, job.method.fill or 0.0, dtype)
    if not image.labels:
        return run(source, dtype)
    from resizecli.imaging import labels

    if not image.axes.endswith("S"):
        slope, intercept = image.rescale
        census = labels.Census(lambda label: f"{label[0] * slope + intercept:.10g}", job.note)
        result, memory = run(census.inputs(source), dtype)
        return census.outputs(result), memory
    if dtype != source.dtype or job.method.fill:
        raise ResizeError("a label map of colours keeps its type, and is filled only with 0 or its edge")
    census = labels.Census(lambda label: tuple(label.view(dtype)[: source.shape[-1]].tolist()), job.note)
    single = labels.packed(source)
    result, memory = run(census.inputs(single), single.dtype)
    return labels.unpacked(census.outputs(result), source), memory + single.nbytes
