"""Resizing an image: its samples, lazily, and its geometry from the same grids."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from resizecli.errors import ResizeError
from resizecli.imaging import values
from resizecli.imaging.image import Geometry, Image
from resizecli.imaging.recipe import Recipe, Reference
from resizecli.imaging.samples import Array, Samples
from resizecli.imaging.streaming import plan_slabs, streamed
from resizecli.imaging.targets import target_grids
from resizecli.resample.conventions import convention_of
from resizecli.resample.grid import Grid
from resizecli.resample.method import CustomKernel, Method
from resizecli.resample.operators import Operator, checked_type
from resizecli.resample.resizer import resizer_for

_TABLE_BYTES_PER_TAP = 64  # while it is being built


@dataclass(frozen=True)
class Resized:
    image: Image
    method: Method
    grids: dict[str, Grid]  # by axis letter; empty for an oblique grid
    memory: int  # about how many bytes making its samples takes, with the input's and their own


@dataclass(frozen=True)
class _Job:
    recipe: Recipe
    method: Method
    threads: int
    budget: int
    note: Callable[[str], None]


def resize(
    image: Image,
    recipe: Recipe,
    threads: int = 1,
    budget: int = 1 << 62,
    note: Callable[[str], None] = lambda _: None,
) -> Resized:
    """Nothing is read until the result's samples are. `note` gets what the user should be told, then or now."""
    image = replace(image, labels=image.labels if recipe.labels is None else recipe.labels)
    if not all(image.samples.shape) or not image.size:
        raise ResizeError(f"there is nothing to resize in the shape {image.samples.shape}")
    job = _Job(recipe, recipe.method(image.labels), threads, budget, note)
    values.check(image, recipe, job.method)
    if recipe.reference:
        return _like(image, recipe.reference, job)
    return _on_grids(image, target_grids(image, recipe, job.method), job)


def _on_grids(image: Image, grids: dict[str, Grid], job: _Job) -> Resized:
    samples, memory = _resample(*_drafted(image, grids) if job.recipe.draft else (image, grids), job)
    moved = with_index_map(image, _index_map(grids, job, samples.dtype))
    return Resized(replace(moved, samples=samples, reduced=None), job.method, grids, memory)


def with_index_map(image: Image, index_map: Array) -> Image:
    """For samples whose index (x, y, z, 1) maps so to the old one."""
    geometry = image.geometry and replace(image.geometry, affine=_compose(image.geometry.affine, index_map))
    total = None if image.index_map is None else _compose(image.index_map, index_map)
    return replace(image, geometry=geometry, index_map=total)


def _compose(first: Array, second: Array) -> Array:
    product: Array = (first[:, :, None] * second).sum(axis=1)  # matmul's last bits depend on the CPU
    return product


def _index_map(grids: dict[str, Grid], job: _Job, dtype: np.dtype[Any]) -> Array:
    kernel, shifts = job.method.kernel, [0.0] * len(grids)
    if isinstance(kernel, CustomKernel):
        from resizecli.resample import custom

        shifts = custom.shifts(kernel.array, tuple(grids.values()))
        if not custom.sums_to_one(kernel.array):
            job.note(f"the kernel sums to {kernel.array.sum():.6g}, not 1, and scales the values by as much")
        moves = [
            f"{shift:+.3g} along {axis}" for axis, shift in sorted(zip(grids, shifts, strict=True)) if abs(shift) > 0.01
        ]
        if moves:
            job.note(f"the kernel's centre of mass shifts the result, in input samples: {', '.join(moves)}")
    index_map, convention = np.eye(4), convention_of(job.method)
    for (axis, grid), shift in zip(grids.items(), shifts, strict=True):
        if convention.leaves_alone(grid, dtype):
            continue
        at = "XYZ".index(axis)
        index_map[at, at] = grid.step or grid.inputs / grid.outputs
        index_map[at, 3] = convention.true_offset(grid) + grid.kept.start * grid.step + shift
    return index_map


def _drafted(image: Image, grids: dict[str, Grid]) -> tuple[Image, dict[str, Grid]]:
    """Let the decoder do as much of the shrink as it can."""
    factor = next((factor for factor in (8, 4, 2) if all(grid.step >= factor for grid in grids.values())), 0)
    if not factor or image.reduced is None or image.labels:
        return image, grids
    reduced = {}
    for axis, grid in grids.items():
        offset = (grid.offset + 0.5) / factor - 0.5
        inputs = math.ceil(grid.inputs / factor)
        reduced[axis] = replace(grid, inputs=inputs, step=grid.step / factor, offset=offset, scale=grid.scale * factor)
    return replace(image, samples=image.reduced(factor)), reduced


def _resample(image: Image, grids: dict[str, Grid], job: _Job) -> tuple[Samples, int]:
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
            return whole, _whole_memory(image, whole, job) + tables
        if not resizer.changing:

            def converted() -> Iterator[Array]:
                convert = operator(samples)
                return (convert(chunk, 1) for chunk in samples.checked_chunks())

            return Samples(shape, dtype, converted, streams=True), 0
        slabs = plan_slabs(samples, resizer, dtype, job.budget - tables)
        result = Samples(shape, dtype, lambda: streamed(samples, operator(samples), slabs, job.threads), streams=True)
        return result, slabs.memory + tables

    return _as_labels_or_values(image, job, run)


def _operator(
    make: values.OperatorMaker, image: Image, samples: Samples, dtype: np.dtype[Any], copies: bool, job: _Job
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


def _whole_memory(image: Image, result: Samples, job: _Job) -> int:
    """Decoders hold a file beside its samples, and changing a picture's depth goes through floats."""
    via_floats = image.colour and image.samples.dtype != result.dtype
    return 2 * image.samples.nbytes + result.nbytes + (16 * math.prod(result.shape) if via_floats else 0)


def _as_labels_or_values(
    image: Image, job: _Job, run: Callable[[Samples, np.dtype[Any]], tuple[Samples, int]]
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


def _like(image: Image, reference: Reference, job: _Job) -> Resized:
    from resizecli.imaging.reference import check_sizes_suffice, parallel_grids, placement

    own, other = image.geometry, reference.geometry
    if not (own and own.placed and other and other.placed):
        check_sizes_suffice(image, reference)
        sized = replace(job.recipe, target="size", values=tuple(reference.size.values()))
        return _on_grids(image, target_grids(image, sized, job.method), job)
    if job.recipe.modcrop or job.method.align_corners or isinstance(job.method.kernel, CustomKernel):
        raise ResizeError("--like fixes every position, so --modcrop, --align-corners and --kernel-file cannot apply")
    for oddity in image.oddities:
        if oddity.startswith("sform and qform disagree"):
            job.note("its sform and qform disagree; --like uses the sform")

    volume = _with_axes(image, "XYZ")
    lengths, outputs = list(volume.size.values()), [reference.size.get(axis, 1) for axis in "XYZ"]
    matrix = placement(own, lengths, other, outputs)
    pairs = parallel_grids(matrix, lengths, outputs)
    grids = {axis: pairs["XYZ".index(axis)][1] for axis in volume.pass_order} if pairs else {}
    if pairs:
        samples, memory = _resample(volume, grids, job)
        partners = {"XYZ"[partner]: axis for axis, (partner, _) in zip("XYZ", pairs, strict=True)}
        order = [volume.axes.index(partners[axis]) if axis in partners else at for at, axis in enumerate(volume.axes)]
        if order != sorted(order):
            shape = tuple(samples.shape[at] for at in order)
            samples, memory = (
                samples.transform(lambda array: array.transpose(order), shape),
                memory + 2 * samples.nbytes,
            )
    else:
        samples, memory = _oblique(volume, matrix, outputs, job)
    placed = replace(volume, samples=samples, geometry=Geometry(other.affine), index_map=None, reduced=None)
    return Resized(_with_axes(placed, "".join({*image.size, *reference.size})), job.method, grids, memory)


def _oblique(image: Image, matrix: Array, outputs: list[int], job: _Job) -> tuple[Samples, int]:
    from resizecli.resample.oblique import Oblique

    if image.alpha or job.recipe.linear_light:
        raise ResizeError("alpha and linear light are not supported on an oblique grid")
    axes = tuple(at for at, axis in enumerate(image.axes) if axis in "XYZ")
    space = ["XYZ".index(image.axes[at]) for at in axes]
    lengths = tuple(outputs[at] for at in space)

    def make(src: np.dtype[Any], dst: np.dtype[Any], light: object) -> Operator:
        return Oblique({}, dst, axes=axes, lengths=lengths, placement=matrix[space][:, [*space, 3]], method=job.method)

    def run(samples: Samples, dtype: np.dtype[Any]) -> tuple[Samples, int]:
        shape = tuple(dict(zip(axes, lengths, strict=True)).get(*item) for item in enumerate(samples.shape))
        result = _all_at_once(
            samples,
            lambda source: _operator(make, image, source, dtype, False, job),
            shape,
            dtype,
            job.threads,
        )
        return result, _whole_memory(image, result, job)

    return _as_labels_or_values(image, job, run)


def _with_axes(image: Image, spatial: str) -> Image:
    """With axes of length 1 added or removed, so that its spatial axes are these."""
    pairs = [
        (axis, n)
        for axis, n in zip(image.axes, image.samples.shape, strict=True)
        if axis in spatial or axis not in "XYZ"
    ]
    slowest = min(at for at, (axis, _) in enumerate(pairs) if axis in "XYZ")
    pairs[slowest:slowest] = [(axis, 1) for axis in "ZYX" if axis in spatial and axis not in image.axes]
    letters, shape = zip(*pairs, strict=True)
    return replace(image, axes="".join(letters), samples=replace(image.samples, shape=shape))
