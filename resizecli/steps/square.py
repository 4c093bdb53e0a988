"""Slices that are unevenly spaced or tilted, sampled by their true positions onto square axes or the world's own.

A target becomes a reference grid that has square axes and holds the whole volume. Uneven slices are then interpolated
onto even ones, which include the planes of that grid, by one more tap table. From there on it is any other `--like`.
"""

import math
from itertools import pairwise, product

import numpy as np

from resizecli.arrays import Array
from resizecli.frozen import replace
from resizecli.messages import Note, ResizeError, option, options
from resizecli.model.raster import Raster
from resizecli.model.space import Geometry, Space, Uneven, solve
from resizecli.model.units import Box
from resizecli.resample.convention import convention_of
from resizecli.resample.grid import UnevenGrid
from resizecli.resample.method import NEAREST, Method
from resizecli.resample.separable import separable
from resizecli.steps.recipe import Recipe, Reference
from resizecli.steps.resize import ResizePlan, index_map_of
from resizecli.steps.sizes import target_space
from resizecli.steps.values import resized_intensities

# Even slices are at most this many times closer than the median gap, for one close pair and for a run of thin slices.
_FINEST_FOR_PAIR, _FINEST_FOR_RUN = 4, 32
_NEARLY = 0.1  # planes that are only this much further apart than the slices need no antialiasing
_ROUNDING = 1e-3  # of a sample
_EVEN = 0.03  # of a step: how far a slice may lie from its place on a grid
_SKEW = 1e-4  # ITK refuses a NIfTI whose axes have a larger cosine between them


def uneven_warnings(geometry: Geometry | None) -> tuple[Note, ...]:
    if not (geometry and geometry.uneven):
        return ()
    return (Note("uneven-slices", _gaps_in_words(geometry, geometry.uneven.sites)),)


def _gaps_in_words(geometry: Geometry, sites: Array) -> str:
    assert geometry.uneven
    gaps = np.diff(sites) * np.linalg.norm(_step_across_slices(geometry, geometry.uneven.axis))
    at = int(gaps.argmax())
    return (
        f"the slices are unevenly spaced, with gaps of {gaps.min():.3g} to {gaps.max():.3g} mm "
        f"(the widest follows slice {at + 1} of {len(sites)})"
    )


def check_even(image: Raster) -> None:
    """Refuse uneven slices, for whatever needs them to lie on a grid."""
    if image.geometry and (uneven := image.geometry.uneven):
        _check_whole(image, uneven)
        gaps = _gaps_in_words(image.geometry, _sites(image, uneven))
        raise ResizeError(f"{gaps}; use ", option("spacing"), " or ", option("like"), " to sample them by position")


def _check_whole(image: Raster, uneven: Uneven, region: Box | None = None) -> None:
    """Refuse a series with a hole, whose slices would have to be invented."""
    assert image.geometry
    sites, at = _sites(image, uneven), "XYZ".index(uneven.axis)
    holes = np.flatnonzero(np.diff(uneven.parts[: len(sites)]))
    if not len(holes):
        return
    gap = np.diff(sites)[holes[0]] * np.linalg.norm(_step_across_slices(image.geometry, uneven.axis))
    others = f", and in {len(holes) - 1} more" if len(holes) > 1 else ""
    cause = f"slices are missing in the gap of {gap:.4g} mm after slice {holes[0] + 1} of {len(sites)}{others}"
    starts, lengths = [0, 0, 0], image.space.lengths
    edges = [0, *(holes + 1).tolist(), len(sites)]
    starts[at], stop = max(pairwise(edges), key=lambda part: part[1] - part[0])
    lengths[at] = stop - starts[at]
    if region and len(region.start) == 3:
        starts = np.add(starts, region.start).tolist()
    longest = option("region", str(Box(tuple(lengths), tuple(starts))))
    raise ResizeError(f"{cause}; add their files, or take one part, as with ", longest)


def is_tilted(image: Raster) -> bool:
    """Tell whether each slice is a rectangle that is shifted from the last, as a tilted gantry leaves them."""
    if not (image.geometry and image.geometry.placed and len(image.size) == 3):
        return False
    skews = _skews(image.geometry).values()
    return min(skews) == 0 and max(skews) >= _SKEW and image.measurement.shear != "cell"


def _goes_by_position(image: Raster, recipe: Recipe, method: Method) -> bool:
    """Return whether an image's slices must be sampled by position."""
    if image.geometry and image.geometry.uneven:
        return True
    if recipe.reference or recipe.needs_own_grid or not is_tilted(image):
        return False
    if recipe.target == "spacing":
        return convention_of(method).squares_axes
    # Any other shear was put there by a program that can read it.
    return image.measurement.shear == "gantry" and method.match == "matlab" and bool(recipe.target or recipe.canvas)


def square_target(plan: ResizePlan) -> None:
    """Give the image even slices, and the recipe a square grid in place of its target."""
    recipe, method = plan.recipe, plan.method
    turns = recipe.deoblique and _is_oblique(plan.image)
    plan.by_position = _goes_by_position(plan.image, recipe, method)
    plan.image = image = _with_even_part(plan.image)
    if not (turns or _goes_by_position(image, recipe, method)):
        return
    assert image.geometry
    uneven = image.geometry.uneven
    if uneven:
        _check_whole(image, uneven, recipe.region)
    if turns or recipe.target == "spacing" or not uneven:
        if recipe.needs_own_grid:
            refused = options(["modcrop", "align_corners", "kernel_file"], ", ")
            raise ResizeError("its slices are sampled by their true positions, so none of these can apply: ", refused)
        space = target_space(_upright_space(image) if turns else _square_space(image), recipe, method)
        plan.recipe = recipe = recipe.onto(Reference("its square grid", space))
    if not (recipe.reference and recipe.reference.space.is_placed):
        check_even(image)
    if uneven:
        plan.image = _with_even_slices(image, uneven, recipe, method)


def _with_even_part(image: Raster) -> Raster:
    """Give a plain grid to an uneven series, if a region has kept only slices that are evenly spaced."""
    if not (image.geometry and (uneven := image.geometry.uneven)):
        return image
    sites = _sites(image, uneven)
    if len(sites) == 1:
        return replace(image, geometry=replace(image.geometry, uneven=None))
    step = sites[-1] / (len(sites) - 1)
    if np.abs(sites / step - np.arange(len(sites))).max() > _EVEN or np.ptp(uneven.parts[: len(sites)]):
        return image
    steps = np.where(np.arange(3) == "XYZ".index(uneven.axis), step, 1)
    return replace(image, geometry=Geometry(image.geometry.affine).moved(index_map_of(steps)))


def _sites(image: Raster, uneven: Uneven) -> Array:
    return uneven.sites[: image.size.get(uneven.axis, 1)]


def _stacked_axis(image: Raster) -> str:
    """Return the axis that slices follow one another along. The other two are the most nearly perpendicular."""
    assert image.geometry
    if image.geometry.uneven:
        return image.geometry.uneven.axis
    # A tilt leaves two pairs of perpendicular axes, so the file's own z settles the tie.
    skews, own_z = _skews(image.geometry), "XYZ"[np.abs(image.to_input[2, :3]).argmax()]
    return min(skews, key=lambda axis: (skews[axis], axis != own_z))


def _skews(geometry: Geometry) -> dict[str, float]:
    """Return, for each axis, the cosine between the other two."""
    x, y, z = (column / np.linalg.norm(column) for column in geometry.affine[:3, :3].T)
    return {axis: round(abs((a * b).sum()), 4) for axis, a, b in (("Z", x, y), ("Y", x, z), ("X", y, z))}


def _step_across_slices(geometry: Geometry, axis: str) -> Array:
    """Return the part of a step along `axis` that is perpendicular to the slices."""
    at = "XYZ".index(axis)
    normal = np.cross(*np.delete(geometry.affine[:3, :3], at, axis=1).T)
    across: Array = normal * (geometry.affine[:3, at] * normal).sum() / (normal * normal).sum()
    return across


def _smallest_gap(sites: Array) -> float:
    """Return the gap that even slices need, so that they skip none of a run of thin slices."""
    gaps = np.diff(sites)
    for_pair = max(gaps.min(), np.median(gaps) / _FINEST_FOR_PAIR)
    for_run = np.maximum(gaps[1:], gaps[:-1]).min(initial=for_pair)
    return float(max(for_run, np.median(gaps) / _FINEST_FOR_RUN))


def _square_box(image: Raster) -> tuple[Array, Array]:
    """Return an affine with square axes in which the slices keep their plane, and the image's last index."""
    assert image.geometry
    axis, ends = _stacked_axis(image), np.subtract(image.space.lengths, 1.0)
    at, box = "XYZ".index(axis), image.geometry.affine.copy()
    box[:3, at] = _step_across_slices(image.geometry, axis)
    if image.geometry.uneven:
        sites = _sites(image, image.geometry.uneven)
        ends[at] = sites[-1]
        box[:3, at] *= sites[-1] / round(sites[-1] / _smallest_gap(sites))
    return box, ends


def _extremes_in(box: Array, image: Raster, ends: Array, reach: float) -> tuple[Array, Array]:
    """Return the least and the greatest index in a box of the image's corners, which lie `reach` past its samples."""
    assert image.geometry
    to_box = solve(box, image.geometry.affine)[:3]
    corners = product(*((-reach, end + reach) for end in ends))
    in_box = np.array([(to_box * [*corner, 1]).sum(axis=1) for corner in corners])
    return in_box.min(axis=0), in_box.max(axis=0)


def _square_space(image: Raster) -> Space:
    """Return a square grid round the volume, on which the slices keep their plane."""
    box, ends = _square_box(image)
    low, high = _extremes_in(box, image, ends, reach=0)
    first, last = np.floor(low + _ROUNDING), np.ceil(high - _ROUNDING)
    size = dict(zip("XYZ", map(int, last - first + 1), strict=True))
    return Space(size, Geometry(box).moved(index_map_of(offsets=first)))


def _upright_space(image: Raster) -> Space:
    """Return a grid along the world's axes that holds the whole volume, with its spacings and its centre."""
    assert image.geometry
    square, ends = _square_box(image)
    box = np.eye(4)
    box[:3, :3] = _world_axes(image.geometry) * np.linalg.norm(square[:3, :3], axis=0)
    low, high = _extremes_in(box, image, ends, reach=0.5)
    lengths = np.ceil(high - low - _ROUNDING)
    lengths += (lengths - image.space.lengths) % 2  # The samples near the centre then stay nearly where they were.
    first = (low + high - (lengths - 1)) / 2
    return Space(dict(zip("XYZ", map(int, lengths), strict=True)), Geometry(box).moved(index_map_of(offsets=first)))


def _world_axes(geometry: Geometry) -> Array:
    """Return, as columns, the directions of the world's axes that x, y and z are nearest to."""
    signed = np.vstack([np.eye(3), 0 - np.eye(3)])
    return signed[list(map("RASLPI".index, geometry.orientation))].T


def _is_oblique(image: Raster) -> bool:
    if not (image.geometry and image.geometry.placed and len(image.size) == 3):
        raise ResizeError(option("deoblique"), " is for volumes that record their place in the world")
    axes = image.geometry.affine[:3, :3]
    drift = np.abs(axes / np.linalg.norm(axes, axis=0) - _world_axes(image.geometry))
    return bool((drift * image.space.lengths).max() > _ROUNDING)


def _with_even_slices(image: Raster, uneven: Uneven, recipe: Recipe, method: Method) -> Raster:
    """Interpolate the slices onto even ones, no further apart than the closest two, that meet the target's planes."""
    assert image.geometry
    assert recipe.reference
    assert recipe.reference.space.geometry
    at, sites = "XYZ".index(uneven.axis), _sites(image, uneven)
    row = solve(image.geometry.affine, recipe.reference.space.geometry.affine)[at]
    if not (np.isfinite(row).all() and row[:3].any()):
        raise ResizeError("the reference's affine is degenerate, so their grids cannot be related")
    coarseness = math.hypot(*row[:3])
    step = coarseness / max(1, math.ceil(coarseness / _smallest_gap(sites) - _NEARLY))
    # The first and last slices reach half of their gap outwards.
    low, high = 1.5 * sites[0] - 0.5 * sites[1], 1.5 * sites[-1] - 0.5 * sites[-2]
    start = row[3] + step * math.ceil((low - row[3]) / step - _ROUNDING)
    count = math.floor((high - start) / step + _ROUNDING) + 1

    picks = image.labels or method.along(at).kernel in NEAREST
    along = Recipe(kernel="nearest" if picks else "linear", antialias=False, padding="replicate")
    if recipe.dtype and not picks and np.dtype(recipe.dtype).kind == "f":
        along = replace(along, dtype=recipe.dtype)
    grid = UnevenGrid.among((sites - start) / step, count)
    resampler = separable((image.axes.index(uneven.axis),), (grid,), along.method(labels=False))
    is_axis = np.arange(3) == at
    even = Geometry(image.geometry.affine).moved(index_map_of(np.where(is_axis, step, 1), np.where(is_axis, start, 0)))
    return replace(
        image,
        samples=resized_intensities(image, along, resampler),
        geometry=even,
        to_input=np.full((4, 4), np.nan),  # no matrix leads to the indices of uneven slices
    ).noting("uneven-slices", f"{_gaps_in_words(image.geometry, sites)}; they are sampled by their true positions")
