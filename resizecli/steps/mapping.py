"""The steps that resolve a target to a mapping, and choose the resampler that follows it."""

import math
from collections.abc import Iterator

import numpy as np

from resizecli.arrays import Array, DType
from resizecli.messages import Note, ResizeError, option
from resizecli.model.raster import Raster
from resizecli.resample import taps
from resizecli.resample.convention import Convention, convention_of
from resizecli.resample.grid import Grid
from resizecli.resample.method import CustomKernel, Method
from resizecli.resample.separable import Separable, separable
from resizecli.resample.settings import check_length
from resizecli.steps.recipe import Recipe
from resizecli.steps.resize import Mapping, ResizePlan
from resizecli.steps.sizes import canvas_sides, start_for_gravity, target_grids

_LONGEST_CROPPED, _MOST_CROPPED_AWAY = 1 << 22, 16  # samples, and times what is read or kept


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
    recipe, size = plan.recipe, plan.mapping.size
    for axis, side in canvas_sides(plan.image, size, recipe, plan.method).items():
        if side != size[axis]:
            check_length(side)
            margin = size[axis] - side
            # As torchvision's CenterCrop has it: a crop rounds half to even, and a pad puts the odd sample last.
            centred = round(margin / 2) if margin > 0 else -(-margin // 2)
            start = start_for_gravity(recipe, axis, margin, centred)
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
    # The rule takes what was asked for.
    if recipe.target == "spacing" and len(recipe.values) in (1, 3) and recipe.enlarge is not False:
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
