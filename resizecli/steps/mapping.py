"""The steps that resolve a target to a mapping, and choose the resampler that follows it."""

import math
from collections.abc import Iterator, Sequence
from typing import TypeVar

import numpy as np

from resizecli.arrays import Array, DType
from resizecli.frozen import replace
from resizecli.messages import Note, ResizeError, option
from resizecli.model.raster import Raster
from resizecli.resample import taps
from resizecli.resample.convention import Convention, convention_of
from resizecli.resample.grid import Grid, Scale
from resizecli.resample.method import CustomKernel, Method
from resizecli.resample.separable import Separable, separable
from resizecli.resample.settings import check_length, grids_for_scale, grids_for_size, with_output_size
from resizecli.steps.recipe import Recipe
from resizecli.steps.resize import Mapping, ResizePlan

_LONGEST_CROPPED, _MOST_CROPPED_AWAY = 1 << 22, 16  # samples, and times what is read or kept

Value = TypeVar("Value")


def choose_method(plan: ResizePlan) -> None:
    plan.method = plan.recipe.method(plan.image.labels)


def check_kernel_count(plan: ResizePlan) -> None:
    given, axes = len(plan.method.kernels), len(plan.image.size)
    if given not in (axes, axes - (plan.image.size.get("Z") == 1)):
        raise ResizeError(option("kernel"), f" has {given} names, but the image has {axes} axes; give one or {axes}")


def map_onto_target(plan: ResizePlan) -> None:
    plan.mapping = mapping_for(plan.image, plan.recipe, plan.method)


def mapping_for(image: Raster, recipe: Recipe, method: Method) -> Mapping:
    """Return the mapping of any target but a reference."""
    grids = target_grids(image, recipe, method)
    return Mapping(
        size=image.size | {axis: len(grid.kept) for axis, grid in grids.items()},
        matrix=matrix_of(grids, "XYZ", method, _type_of_passes(image, recipe)),
        grids=grids,
        notes=tuple(_kernel_notes(grids, method)),
    )


def add_canvas(plan: ResizePlan) -> None:
    """Find what the canvas covers of the target, along each axis that it changes. It may reach past the target."""
    image, recipe, size = plan.image, plan.recipe, plan.mapping.size
    # Only an axis that had one sample from the start is a single slice's.
    counted = {axis: max(length, image.size.get(axis, 1)) for axis, length in size.items()}
    for axis, side in _by_axis(image, counted, "canvas", recipe.canvas or (), plan.method).items():
        if side and side != size[axis]:
            check_length(side)
            margin = size[axis] - side
            # As torchvision's CenterCrop has it: a crop rounds half to even, and a pad puts the odd sample last.
            centred = round(margin / 2) if margin > 0 else -(-margin // 2)
            start = _start_for_gravity(recipe, axis, margin, centred)
            plan.mapping.canvas[axis] = range(start, start + side)


def refuse_sliver(plan: ResizePlan) -> None:
    """Refuse a small crop of a vast enlargement. Which taps count depends on the whole axis, so all would be built."""
    mapping = plan.mapping
    for axis, grid in mapping.grids.items():
        kept = len(mapping.canvas.get(mapping.becomes["XYZ".index(axis)], grid.kept))
        if grid.outputs > max(_LONGEST_CROPPED, _MOST_CROPPED_AWAY * max(kept, grid.inputs)):
            cause = f"an axis would be enlarged to {grid.outputs:,} samples only to keep {kept:,}"
            raise ResizeError(f"{cause}; check the target, or crop first with ", option("region"))


def heed_spacings(plan: ResizePlan) -> None:
    """Apply any rule of the convention that looks at a volume's old and new spacings."""
    image, recipe = plan.image, plan.recipe
    if not (image.geometry and len(image.geometry.spacing) == 3):
        return
    old = [image.geometry.spacing[axis] for axis in "XYZ"]
    if np.count_nonzero(image.geometry.affine[:3, :3]) > 3:  # lengths of oblique float32 vectors are a little off
        old = [float(f"{step:.6g}") for step in old]
    new = [step * abs(plan.mapping.grids[axis].step) for axis, step in zip("XYZ", old, strict=True)]
    if recipe.target == "spacing" and len(recipe.values) in (1, 3):  # the rule takes what was asked for
        new = [float(recipe.values[at % len(recipe.values)] or old[at]) for at in range(3)]
    if all(new):
        plan.method = convention_of(plan.method).for_spacings(old, new)


def choose_resampler(plan: ResizePlan) -> None:
    image, mapping, method = plan.image, plan.mapping, plan.method
    if grids := plan.remaining_grids or mapping.grids:
        plan.resampler = resampler_along(grids, image, method)
    else:
        from resizecli.resample.oblique import Oblique

        axes = tuple(at for at, axis in enumerate(image.axes) if axis in "XYZ")
        rows = ["XYZ".index(image.axes[at]) for at in axes]
        lengths = tuple(mapping.size.get(image.axes[at], 1) for at in axes)
        method = convention_of(method).method_for(image.samples.dtype).for_axes(rows)
        oblique = Oblique(axes, lengths, mapping.matrix[rows][:, [*rows, 3]], method, plan.by_position)
        plan.resampler = oblique.within_bounds(image.samples.shape, repeats_edge=plan.recipe.fill is None)
    if mapping.canvas:
        from resizecli.resample.canvas import OnCanvas

        spans = {image.axes.index(mapping.origin_of(axis)): span for axis, span in mapping.canvas.items()}
        plan.resampler = OnCanvas(plan.resampler, spans)


def resampler_along(grids: dict[str, Grid], image: Raster, method: Method) -> Separable:
    return separable(
        tuple(map(image.axes.index, grids)), tuple(grids.values()), method.for_axes(map("XYZ".index, grids))
    )


def _type_of_passes(image: Raster, recipe: Recipe) -> DType | None:
    """Return the type that the passes both read and write, or None if they change it."""
    dtype = image.samples.dtype
    changes_values = image.labels or recipe.linear_light or recipe.window
    return None if changes_values or (recipe.dtype and recipe.dtype != dtype.name) else dtype


def matrix_of(grids: dict[str, Grid], becomes: str, method: Method, dtype: DType | None) -> Array:
    columns, matrix = [*map("XYZ".index, becomes), 3], [[0.0] * 4, [0.0] * 4, [0.0] * 4, [0.0] * 4]
    for row, column in enumerate(columns):
        matrix[row][column] = 1.0
    for (axis, grid), shift in zip(grids.items(), _kernel_shifts(grids, method), strict=True):
        convention = convention_along(axis, method)
        if dtype is None or not convention.skips_pass(grid, dtype):
            row = "XYZ".index(axis)
            # A single input whose corners are aligned has a step of 0, which no header can hold.
            matrix[row][columns[row]] = grid.step or grid.inputs / grid.outputs
            matrix[row][3] = convention.true_offset(grid) + grid.kept.start * grid.step + shift
    return np.array(matrix)


def convention_along(axis: str, method: Method) -> Convention:
    return convention_of(method.along("XYZ".index(axis)))


def _kernel_shifts(grids: dict[str, Grid], method: Method) -> list[float]:
    if not isinstance(method.kernel, CustomKernel):
        return [0.0] * len(grids)
    return [taps.kernel_shift(method.kernel.array, place, grid) for place, grid in enumerate(grids.values())]


def _kernel_notes(grids: dict[str, Grid], method: Method) -> Iterator[Note]:
    if not isinstance(method.kernel, CustomKernel):
        return
    total = method.kernel.array.sum()
    if not math.isclose(total, 1, abs_tol=1e-4):
        yield Note("kernel-sum", f"the kernel sums to {total:.6g}, not 1, and scales the values by as much")
    shifts = sorted(zip(grids, _kernel_shifts(grids, method), strict=True))
    if moves := ", ".join(f"{shift:+.3g} along {axis}" for axis, shift in shifts if abs(shift) > 0.01):
        yield Note("kernel-shift", f"the kernel's centre of mass shifts the result, in input samples: {moves}")


def target_grids(image: Raster, recipe: Recipe, method: Method) -> dict[str, Grid]:
    """Return the grids by axis letter, in the image's pass order."""
    if recipe.target == "spacing":
        from resizecli.steps import spacing

        spacing.check_target(image, recipe)
    name, typed = recipe.target or "scale", recipe.values or (None,)
    if name == "spacing" and len(typed) == 3 and image.space.is_placed and "Z" not in image.size:
        typed = typed[:2]  # a lone slice among volumes, such as a localizer, has no z to respace
    values = _by_axis(image, image.size, name, typed, method)
    lengths = [_modcropped(image.size[axis], recipe.modcrop) for axis in values]
    given, method = list(values.values()), method.for_axes(map("XYZ".index, values))
    grids: Sequence[Grid]
    if recipe.target is None:
        grids = [Grid.of_scale(length, length, 1.0) for length in lengths]
    elif recipe.target == "scale":
        scales = [scale or 1.0 for scale in given]
        grids = grids_for_scale(lengths, scales, method)
        if recipe.output_size:
            sizes = _by_axis(image, image.size, "output_size", recipe.output_size, method)
            grids = list(map(with_output_size, grids, scales, [sizes.get(axis, 1) for axis in values]))
    elif recipe.target == "spacing":
        grids = spacing.respaced_grids(image, values, lengths, recipe, method)
    elif recipe.target in ("fit", "cover"):
        grids = _grids_for_box(lengths, values, recipe, method)
    elif recipe.target == "short_side":
        grids = grids_for_size(lengths, [int(given[0] or 0) * length // min(lengths) for length in lengths], method)
    else:
        grids = grids_for_size(lengths, [None if size is None else float(size) for size in given], method)
    return {
        axis: replace(grid, crop=grid.kept) if grid.inputs < image.size[axis] else grid
        for axis, grid in zip(values, grids, strict=True)
    }


def _start_for_gravity(recipe: Recipe, axis: str, margin: int, centred: int) -> int:
    return {"start": 0, "centre": centred, "end": margin}[recipe.gravity["XYZ".index(axis)]]


def _by_axis(
    image: Raster, size: dict[str, int], name: str, values: Sequence[Value], method: Method
) -> dict[str, Value]:
    """Give each axis its value of the option `name`, in the image's pass order."""
    letters = list(size)
    kernel_rank = len(method.kernel.shape) if isinstance(method.kernel, CustomKernel) else None
    if len(letters) == 3 and len(values) < 3 and kernel_rank != 3:
        # A single slice stays one, whichever way it faces.
        letters = [axis for axis in letters if size[axis] > 1]
        letters = letters if len(letters) > 1 else ["X", "Y"] if size["Z"] == 1 else list(size)
    if len(values) not in (1, len(letters)):
        typed = ["" if value is None else f"{float(value):g}" for value in values]  # type: ignore[arg-type]
        unchanged = {"scale": "1", "spacing": "", "canvas": ""}.get(name, str(size.get("Z", "")))
        example = "x".join([*typed, unchanged][: len(letters)])
        kind = "a volume" if len(letters) == 3 else "a picture" if len(letters) == 2 else "a line"
        takes = f"{kind} takes one or {len(letters)}" if len(letters) > 1 else f"{kind} takes one"
        if len(letters) == 2 and "Z" not in size and image.axes.strip("XYS") and not image.bare:
            takes = f"its axes {image.axes[:: -1 if image.column_major else 1]} have no Z"
        raise ResizeError(option(name), f" has {len(values)} values, but {takes}; try ", option(name, example))
    return {axis: values[letters.index(axis) % len(values)] for axis in image.pass_order if axis in letters}


def _modcropped(length: int, multiple: int | None) -> int:
    if multiple and length < multiple:
        raise ResizeError(option("modcrop", multiple), f" leaves nothing of an axis of {length} samples")
    return length - length % (multiple or 1)


def _grids_for_box(lengths: list[int], box: dict[str, Scale | None], recipe: Recipe, method: Method) -> Sequence[Grid]:
    # Each ratio is a side over a length. Whole numbers keep them exact, and are much quicker than Fractions.
    ratios = [(int(side), length) for side, length in zip(box.values(), lengths, strict=True) if side]
    common = math.prod(lengths)
    if recipe.target == "fit" and not recipe.enlarge:
        ratios.append((1, 1))
    new, old = (max if recipe.target == "cover" else min)(ratios, key=lambda ratio: ratio[0] * (common // ratio[1]))
    sizes = [max(1, (2 * length * new + old) // (2 * old)) for length in lengths]
    grids = list(grids_for_size(lengths, sizes, method))
    for at, (axis, side) in enumerate(box.items() if recipe.target == "cover" else ()):
        if side and (margin := sizes[at] - int(side)):
            start = _start_for_gravity(recipe, axis, margin, centred=margin // 2)
            grids[at] = replace(grids[at], crop=range(start, start + grids[at].outputs - margin))
    return grids
