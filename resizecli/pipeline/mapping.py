"""The one value that every target resolves to. The taps, the header and the JSON all come from it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from resizecli.arrays import Array, DType
from resizecli.errors import ResizeError
from resizecli.model.raster import Raster
from resizecli.model.space import Geometry, compose
from resizecli.notes import Note
from resizecli.pipeline import reference, unit_mistakes
from resizecli.pipeline.recipe import Recipe, Reference
from resizecli.pipeline.targets import canvas_spans, target_grids
from resizecli.resample import custom
from resizecli.resample.convention import Convention, convention_of
from resizecli.resample.grid import Grid
from resizecli.resample.method import CustomKernel, Method
from resizecli.wording import option, options

_LONGEST_CROPPED, _MOST_CROPPED_AWAY = 1 << 22, 16  # samples, and times what is read or kept


@dataclass(frozen=True, eq=False)
class Mapping:
    """Where each output sample lies in the input."""

    size: dict[str, int]  # of the target, by axis letter
    matrix: Array  # 4x4, from the target's index (x, y, z, 1) to a position in the input
    grids: dict[str, Grid]  # for each resized axis of the input, in MATLAB's order; empty if the axes are oblique
    becomes: str = "XYZ"  # the output's axis that each of the input's x, y and z turns into
    geometry: Geometry | None = None  # a reference's, which the output takes in place of its own
    notes: tuple[Note, ...] = ()
    canvas: dict[str, range] = field(default_factory=dict)  # by the output's axis: what it covers of the target

    @property
    def fills(self) -> bool:
        """Whether some outputs may lie outside the input."""
        padded = any(span.start < 0 or span.stop > self.size[axis] for axis, span in self.canvas.items())
        ends = (grid.outside(np.array([0, grid.outputs - 1])).any() for grid in self.grids.values() if grid.bounded)
        return padded or not self.grids or any(ends)

    @property
    def to_target(self) -> Array:
        """The map from an output's index to that of the target, which is the result before any canvas."""
        index_map = np.eye(4)
        index_map[:3, 3] = [self.canvas[axis].start if axis in self.canvas else 0 for axis in "XYZ"]
        return index_map

    @property
    def to_input(self) -> Array:
        """The map from an output's index to the position in the input that its value really comes from."""
        return compose(self.matrix, self.to_target) if self.canvas else self.matrix


def resolve_mapping(image: Raster, recipe: Recipe, method: Method) -> Mapping:
    given, axes = len(method.kernels), len(image.size)
    if given and given not in (axes, axes - (image.size.get("Z") == 1)):
        raise ResizeError(option("kernel"), f" has {given} names, but the image has {axes} axes; give one or {axes}")
    mapping = _onto_target(image, recipe, method)
    if recipe.canvas:
        mapping = replace(mapping, canvas=canvas_spans(image, mapping.size, recipe, method))
    _refuse_sliver(mapping)
    return mapping


def _refuse_sliver(mapping: Mapping) -> None:
    """Refuse a small crop of a vast enlargement. Which taps count depends on the whole axis, so all would be built."""
    for axis, grid in mapping.grids.items():
        kept = len(mapping.canvas.get(mapping.becomes["XYZ".index(axis)], grid.kept))
        if grid.outputs > max(_LONGEST_CROPPED, _MOST_CROPPED_AWAY * max(kept, grid.inputs)):
            cause = f"an axis would be enlarged to {grid.outputs:,} samples only to keep {kept:,}"
            raise ResizeError(f"{cause}; check the target, or crop first with ", option("region"))


def method_for_spacings(image: Raster, mapping: Mapping, recipe: Recipe, method: Method) -> Method:
    """Apply any rule of the convention that looks at a volume's old and new spacings."""
    if not (image.geometry and len(mapping.grids) == len(image.geometry.spacing) == 3):
        return method
    old = [image.geometry.spacing[axis] for axis in "XYZ"]
    if np.count_nonzero(image.geometry.affine[:3, :3]) > 3:  # lengths of oblique float32 vectors are a little off
        old = [float(f"{step:.6g}") for step in old]
    new = [step * abs(mapping.grids[axis].step) for axis, step in zip("XYZ", old, strict=True)]
    if recipe.target == "spacing" and len(recipe.values) in (1, 3):  # the rule takes what was asked for
        new = [float(recipe.values[at % len(recipe.values)] or old[at]) for at in range(3)]
    return convention_of(method).for_spacings(old, new) if all(new) else method


def _onto_target(image: Raster, recipe: Recipe, method: Method) -> Mapping:
    other = recipe.reference
    if other and image.space.is_placed and other.space.is_placed:
        return _onto_reference(image, other, recipe, method)
    if other and (reference.are_maps(image, other) or reference.relative_spacings(image, other)):
        return _onto_unplaced(image, other, recipe, method)
    grids = target_grids(image, recipe, method)
    return Mapping(
        size=image.size | {axis: len(grid.kept) for axis, grid in grids.items()},
        matrix=_matrix(grids, "XYZ", method, _type_of_passes(image, recipe)),
        grids=grids,
        notes=tuple(_kernel_notes(grids, method)),
    )


def _onto_reference(image: Raster, other: Reference, recipe: Recipe, method: Method) -> Mapping:
    _check_reference(image, other, recipe)
    matrix = reference.placement(image.space, other.space)
    grids, becomes = {}, "XYZ"
    if pairs := reference.parallel_grids(matrix, image.space.lengths, other.space.lengths):
        grids = {axis: pairs["XYZ".index(axis)][1] for axis in image.pass_order}
        _refuse_shifted_nearest(grids, method)
        becomes = "".join("XYZ"[partner] for partner, _ in pairs)
        matrix = _matrix(grids, becomes, method, None)
    assert other.space.geometry
    return Mapping(
        size={axis: other.space.size.get(axis, 1) for axis in "XYZ" if axis in image.size | other.space.size},
        matrix=matrix,
        grids=grids,
        becomes=becomes,
        geometry=Geometry(other.space.geometry.affine),
        notes=reference.notes_on_forms(image),
    )


def _onto_unplaced(image: Raster, other: Reference, recipe: Recipe, method: Method) -> Mapping:
    """Map onto a reference that shares no place in the world with the image, but only a map or the unit of length."""
    size = dict(zip(image.size, reference.shared_size(image, other), strict=True))
    _check_reference(image, other, recipe)
    if reference.are_maps(image, other):
        found = reference.grids_on_map(image, other)
    else:
        found = reference.grids_from_corner(image, other, size)
    grids = {axis: found[axis] for axis in image.pass_order if axis in found}
    _refuse_shifted_nearest(grids, method)
    return Mapping(size, _matrix(grids, "XYZ", method, None), grids)


def _check_reference(image: Raster, other: Reference, recipe: Recipe) -> None:
    if recipe.needs_own_grid:
        refused = options(["modcrop", "align_corners", "kernel_file"], ", ")
        raise ResizeError(option("like"), " fixes every position, so none of these can apply: ", refused)
    unit_mistakes.check_reference(image.space, other)


def _refuse_shifted_nearest(grids: dict[str, Grid], method: Method) -> None:
    if any(_convention_along(axis, method).true_offset(grid) != grid.offset for axis, grid in grids.items()):
        raise ResizeError(f"{method.match}'s nearest is shifted off the reference's grid; use nearest-exact")


def _type_of_passes(image: Raster, recipe: Recipe) -> DType | None:
    """Return the type that the passes both read and write, or None if they change it."""
    dtype = image.samples.dtype
    return (
        dtype
        if (recipe.dtype is None or recipe.dtype == dtype.name)
        and not (image.labels or recipe.linear_light or recipe.window)
        else None
    )


def _matrix(grids: dict[str, Grid], becomes: str, method: Method, dtype: DType | None) -> Array:
    columns = ["XYZ".index(axis) for axis in becomes]
    matrix = np.zeros((4, 4))
    for row, column in enumerate([*columns, 3]):
        matrix[row, column] = 1
    for (axis, grid), shift in zip(grids.items(), _kernel_shifts(grids, method), strict=True):
        convention = _convention_along(axis, method)
        if dtype is None or not convention.skips_pass(grid, dtype):
            row = "XYZ".index(axis)
            # A single input whose corners are aligned has a step of 0, which no header can hold.
            matrix[row, columns[row]] = grid.step or grid.inputs / grid.outputs
            matrix[row, 3] = convention.true_offset(grid) + grid.kept.start * grid.step + shift
    return matrix


def _convention_along(axis: str, method: Method) -> Convention:
    return convention_of(method.along("XYZ".index(axis)))


def _kernel_shifts(grids: dict[str, Grid], method: Method) -> list[float]:
    if not isinstance(method.kernel, CustomKernel):
        return [0.0] * len(grids)
    return [custom.shift(method.kernel.array, place, grid) for place, grid in enumerate(grids.values())]


def _kernel_notes(grids: dict[str, Grid], method: Method) -> Iterator[Note]:
    if not isinstance(method.kernel, CustomKernel):
        return
    total = method.kernel.array.sum()
    if not math.isclose(total, 1, abs_tol=1e-4):
        yield Note("kernel-sum", f"the kernel sums to {total:.6g}, not 1, and scales the values by as much")
    shifts = sorted(zip(grids, _kernel_shifts(grids, method), strict=True))
    if moves := ", ".join(f"{shift:+.3g} along {axis}" for axis, shift in shifts if abs(shift) > 0.01):
        yield Note("kernel-shift", f"the kernel's centre of mass shifts the result, in input samples: {moves}")
