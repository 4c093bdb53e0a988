"""How another file's grid lies across an image."""

from itertools import product

import numpy as np

from resizecli.arrays import Array
from resizecli.backends.stages import EDGE_TOLERANCE
from resizecli.frozen import replace
from resizecli.messages import Note, ResizeError, option, options
from resizecli.model.raster import Raster
from resizecli.model.space import Geometry, Space, solve
from resizecli.resample.grid import Grid
from resizecli.resample.method import Method
from resizecli.steps.mapping import convention_along, mapping_for, matrix_of
from resizecli.steps.orientation import with_spatial_axes
from resizecli.steps.recipe import Recipe, Reference
from resizecli.steps.resize import Mapping, ResizePlan
from resizecli.steps.sizes import target_space
from resizecli.steps.spacing import check_reference

_WORLDS_AXES = (np.eye(3).tolist(), np.diag([-1, -1, 1]).tolist())  # RAS and LPS


def respace(plan: ResizePlan) -> None:
    """Give the recipe the reference's axes and field of view, at the spacing that it asks for."""
    other = plan.recipe.reference
    assert other
    if not other.space.geometry:
        raise ResizeError(f"{other.name} records no spacing in mm, so it has no field of view for ", option("spacing"))
    space = target_space(other.space, plan.recipe, plan.method)
    assert space.geometry
    on_map = other.on_map and other.on_map.moved(solve(other.space.geometry.affine, space.geometry.affine))
    plan.recipe = plan.recipe.onto(other._replace(space=space, on_map=on_map))


def map_onto_reference(plan: ResizePlan) -> None:
    assert plan.recipe.reference
    plan.mapping = _mapping_onto(plan.image, plan.recipe.reference, plan.recipe, plan.method)


def positions_in(image: Raster, other: Reference) -> Array:
    """Return the 4x4 map from the other grid's index (x, y, z, 1) to a position in the image."""
    if image.space.is_placed and other.space.is_placed:
        check_reference(image.space, other)
        return _placement(image.space, other.space)
    partners = _partners(image, other)
    matrix = np.eye(4)
    if not other.bare or any(image.size[axis] != other.space.size[partner] for axis, partner in partners.items()):
        matrix = _mapping_onto(image, other, Recipe(), Recipe().method(labels=False)).matrix
    own_axes = {partner: axis for axis, partner in partners.items()}
    return matrix[:, [*("XYZ".index(own_axes.get(axis, axis)) for axis in "XYZ"), 3]]


def _mapping_onto(image: Raster, other: Reference, recipe: Recipe, method: Method) -> Mapping:
    """Map onto the reference's grid. If the two share neither a place, a map nor a unit, take only its size."""
    if image.space.is_placed and other.space.is_placed:
        return _onto_placed(image, other, recipe, method)
    if _are_maps(image, other) or _relative_spacings(image, other):
        return _onto_unplaced(image, other, recipe, method)
    return mapping_for(image, replace(recipe, target="size", values=_shared_size(image, other)), method)


def add_missing_axes(plan: ResizePlan) -> None:
    """Give the image all of x, y and z, since any of them may lie along the reference's axes."""
    plan.image = with_spatial_axes(plan.image, "XYZ")


def take_geometry(plan: ResizePlan) -> None:
    """Give the result the reference's axes, and its place in the world."""
    image, mapping = plan.image, plan.mapping
    assert mapping.geometry
    origins = {axis: image.axes.index(mapping.origin_of(axis)) for axis in "XYZ"}
    image = image.arranged([(axis, origins.get(axis, at)) for at, axis in enumerate(image.axes)])
    image = with_spatial_axes(image, "".join(mapping.size))
    plan.image = replace(image, geometry=mapping.geometry.moved(mapping.to_target), on_reference_grid=True)


def _onto_placed(image: Raster, other: Reference, recipe: Recipe, method: Method) -> Mapping:
    _check_reference(image, other, recipe)
    matrix = _placement(image.space, other.space)
    grids, becomes = {}, "XYZ"
    if pairs := parallel_grids(matrix, image.space.lengths, other.space.lengths):
        grids = {axis: pairs["XYZ".index(axis)][1] for axis in image.pass_order}
        becomes = "".join("XYZ"[partner] for partner, _ in pairs)
        matrix = _checked_matrix(grids, becomes, method)
    assert other.space.geometry
    return Mapping(
        size={axis: other.space.size.get(axis, 1) for axis in "XYZ" if axis in image.size | other.space.size},
        matrix=matrix,
        grids=grids,
        becomes=becomes,
        geometry=Geometry(other.space.geometry.affine),
        notes=_notes_on_forms(image),
    )


def _onto_unplaced(image: Raster, other: Reference, recipe: Recipe, method: Method) -> Mapping:
    """Map onto a reference that shares no place in the world with the image, but only a map or the unit of length."""
    size = dict(zip(image.size, _shared_size(image, other), strict=True))
    _check_reference(image, other, recipe)
    found = _grids_on_map(image, other) if _are_maps(image, other) else _grids_from_corner(image, other, size)
    grids = {axis: found[axis] for axis in image.pass_order if axis in found}
    return Mapping(size, _checked_matrix(grids, "XYZ", method), grids)


def _check_reference(image: Raster, other: Reference, recipe: Recipe) -> None:
    if recipe.needs_own_grid:
        refused = options(["modcrop", "align_corners", "kernel_file"], ", ")
        raise ResizeError(option("like"), " fixes every position, so none of these can apply: ", refused)
    check_reference(image.space, other)


def _checked_matrix(grids: dict[str, Grid], becomes: str, method: Method) -> Array:
    if any(convention_along(axis, method).true_offset(grid) != grid.offset for axis, grid in grids.items()):
        raise ResizeError(f"{method.match}'s nearest is shifted off the reference's grid; use nearest-exact")
    return matrix_of(grids, becomes, method, None)


def reference_of(image: Raster, name: str) -> Reference:
    if image.geometry and image.geometry.uneven:
        raise ResizeError(
            "its slices are unevenly spaced, so it has no grid; resize it with ", option("spacing"), " first"
        )
    if image.guess and not image.guess.settled_by:
        raise ResizeError("it does not say which of its axes are space, so it has no grid; use ", option("size"))
    on_map = image.on_map and image.on_map.moved(image.to_input)
    return Reference(name, image.space, image.index_order, image.bare, _notes_on_forms(image), on_map)


def _notes_on_forms(image: Raster) -> tuple[Note, ...]:
    if not image.measurement.forms_disagree:
        return ()
    return (Note("forms-disagree", "its sform and qform disagree; ", option("like"), " uses the sform"),)


def _shared_size(image: Raster, reference: Reference) -> tuple[int, ...]:
    """Return the size to take, x first, when the two are not both placed in the world and so cannot share a grid."""
    size = tuple(reference.space.size[partner] for partner in _partners(image, reference).values())
    spaces = image.space, reference.space
    if "Z" in image.size and image.space.is_placed != reference.space.is_placed and not _are_plain_stacks(*spaces):
        unplaced = reference.name if image.space.is_placed else "it"
        advice = option("size", "x".join(map(str, size)))
        raise ResizeError(f"{unplaced} records no place in the world; to match only the shape, use ", advice)
    return size


def _are_plain_stacks(*spaces: Space) -> bool:
    """Tell whether all have every spacing, and none has a place but the world's own origin and axes.

    That is the place that OME-Zarr and ITK give to a stack which has none.
    """
    geometries = [space.geometry for space in spaces if space.geometry and len(space.geometry.spacing) == 3]
    if len(geometries) < len(spaces):
        return False
    coarsest = np.max([[each.spacing[axis] for axis in "XYZ"] for each in geometries], axis=0)
    return all(
        np.sign(each.affine[:3, :3]).tolist() in _WORLDS_AXES and (np.abs(each.affine[:3, 3]) <= coarsest).all()
        for each in geometries
        if each.placed
    )


def _relative_spacings(image: Raster, reference: Reference) -> dict[str, float]:
    """Return the reference's spacing in samples of the image, for each axis along which both record one."""
    if not (image.geometry and reference.space.geometry):
        return {}
    ours, theirs = image.geometry.spacing, reference.space.geometry.spacing
    return {
        axis: theirs[partner] / ours[axis]
        for axis, partner in _partners(image, reference).items()
        # A single slice's thickness is often made up.
        if axis in ours and partner in theirs and max(image.size[axis], reference.space.size[partner]) > 1
    }


def _partners(image: Raster, reference: Reference) -> dict[str, str]:
    """Return the reference's axis for each of the image's, x first. Axes without names pair off by position."""
    lengths = reference.space.size
    if image.size.keys() != lengths.keys():
        raise ResizeError(f"it has {len(image.size)} spatial axes, but {reference.name} has {len(lengths)}")
    by_position = dict(zip(image.index_order, reference.index_order, strict=True))
    return {axis: by_position[axis] if reference.bare or image.bare else axis for axis in image.size}


def _grids_from_corner(image: Raster, other: Reference, size: dict[str, int]) -> dict[str, Grid]:
    """Return grids that start at the input's first edges. An axis that lacks a spacing also ends at the last edge."""
    spacings, grids = _relative_spacings(image, other), {}
    for axis, inputs in image.size.items():
        step = spacings.get(axis) or inputs / size[axis]
        grids[axis] = _grid(inputs, size[axis], step, (step - 1) / 2)
    return grids


def _are_maps(image: Raster, other: Reference) -> bool:
    return bool(image.on_map and other.on_map) and "Z" not in image.size


def _grids_on_map(image: Raster, other: Reference) -> dict[str, Grid]:
    """Return the grids along x and y that put one map on another's."""
    assert image.on_map
    assert other.on_map
    own = image.on_map.moved(image.to_input)
    way_out = "; reproject it first, as with gdalwarp, or use ", option("size")
    if len({own.system, other.on_map.system} - {None}) > 1:
        raise ResizeError(f"it is in EPSG:{own.system}, but {other.name} is in EPSG:{other.on_map.system}", *way_out)
    ours, theirs = Space(image.size, own.geometry), Space(other.space.size, other.on_map.geometry)
    pairs = parallel_grids(_placement(ours, theirs), ours.lengths, theirs.lengths)
    if not pairs or pairs[0][0]:
        raise ResizeError(f"its grid is turned against that of {other.name}", *way_out)
    return {"X": pairs[0][1], "Y": pairs[1][1]}


def _placement(own: Space, other: Space) -> Array:
    """Return the 4x4 map from the other grid's index (x, y, z, 1) to a position among our samples."""
    affines = [space.geometry.affine for space in (own, other) if space.geometry]
    if not all(np.isfinite(affine).all() and np.linalg.matrix_rank(affine[:3, :3]) == 3 for affine in affines):
        raise ResizeError("its affine or the reference's is degenerate, so their grids cannot be related")
    matrix = solve(*affines)
    if not _boxes_meet(matrix, own.lengths, other.lengths):
        advice = "register the two first, or use "
        raise ResizeError(f"it lies wholly outside the reference's grid; {advice}", option("size"))
    return matrix


def _boxes_meet(matrix: Array, lengths: list[int], outputs: list[int]) -> bool:
    """Return whether the input's extent meets the hull of the output positions, by the separating axis test."""
    ours = np.array(list(product(*((-0.5 - EDGE_TOLERANCE, n - 0.5 + EDGE_TOLERANCE) for n in lengths))))
    theirs = np.array(list(product(*((0, m - 1) for m in outputs)))) @ matrix[:3, :3].T + matrix[:3, 3]
    edges = np.vstack([np.eye(3), matrix[:3, :3].T])
    normals = np.cross(edges[:, None], edges).reshape(-1, 3).T
    a, b = ours @ normals, theirs @ normals
    return bool(((a.min(axis=0) <= b.max(axis=0)) & (b.min(axis=0) <= a.max(axis=0))).all())


def parallel_grids(matrix: Array, lengths: list[int], outputs: list[int]) -> list[tuple[int, Grid]] | None:
    """For each of our axes, return the other's axis that runs along it and their grid. Return None if oblique."""
    partners = np.abs(matrix[:3, :3]).argmax(axis=1).tolist()
    drift = np.abs(matrix[:3, :3]) * np.subtract(outputs, 1)
    drift[range(3), partners] = 0
    if len(set(partners)) < 3 or drift.max() > EDGE_TOLERANCE:
        return None
    return [
        (partner, _grid(lengths[axis], outputs[partner], float(matrix[axis, partner]), float(matrix[axis, 3])))
        for axis, partner in enumerate(partners)
    ]


def _grid(inputs: int, outputs: int, step: float, offset: float) -> Grid:
    """Make a grid, snapping it to a plain one when only the headers' float32 keeps it from being one."""
    sign = 1.0 if step > 0 else -1.0
    for plain in (
        Grid(inputs, outputs, sign, round(offset), 1.0),
        Grid.of_scale(inputs, outputs, outputs / inputs),
        Grid.of_scale(inputs, outputs, 1 / max(1, round(step))),
    ):
        if abs(plain.offset - offset) + abs(plain.step - step) * outputs < EDGE_TOLERANCE:
            return Grid(inputs, outputs, plain.step, plain.offset, plain.scale, bounded=True)
    return Grid(inputs, outputs, step, offset, 1 / abs(step), bounded=True)
