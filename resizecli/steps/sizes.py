"""The rules that turn a target or a canvas into a size, and a size into a grid for each axis."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple, TypeVar

import numpy as np

from resizecli.frozen import replace
from resizecli.messages import ResizeError, option
from resizecli.model.raster import Raster
from resizecli.model.space import Space
from resizecli.resample.grid import Grid, Scale
from resizecli.resample.method import CustomKernel, Method
from resizecli.resample.settings import grids_for_scale, grids_for_size, with_output_size
from resizecli.steps.recipe import Recipe
from resizecli.steps.resize import index_map_of

Value = TypeVar("Value")


class Asked(NamedTuple):
    """What a target asks of an image. The axes are those that are resized, in the image's pass order."""

    image: Raster
    recipe: Recipe
    method: Method
    values: dict[str, Scale | None]
    lengths: list[int]


def target_grids(image: Raster, recipe: Recipe, method: Method) -> dict[str, Grid]:
    """Return the grids by axis letter, in the image's pass order."""
    name: str = recipe.target or "scale"
    typed: Sequence[Scale | None] = recipe.values or (None,)
    if name == "spacing":
        from resizecli.steps import spacing

        typed = spacing.checked_values(image, recipe)
    elif name == "buckets":
        typed = _nearest_bucket(image, recipe.buckets, method)
    elif name == "aspect":
        name, typed = "cover", _leaving_depth(image.size, typed)
    values = _by_axis(image, image.size, name, typed, method)
    lengths = [_modcropped(image.size[axis], recipe.modcrop) for axis in values]
    grids = _RULES[recipe.target](Asked(image, recipe, method.for_axes(map("XYZ".index, values)), values, lengths))
    if recipe.enlarge is False:
        grids = _not_enlarged(grids, recipe)
    return {
        axis: replace(grid, crop=grid.kept) if grid.inputs < image.size[axis] else grid
        for axis, grid in zip(values, grids, strict=True)
    }


def target_space(space: Space, recipe: Recipe, method: Method) -> Space:
    """Return the grid that a target makes of another one, which has a geometry."""
    from resizecli.sources.stored import InMemory

    assert space.geometry
    samples = InMemory(np.broadcast_to(0, list(space.size.values())))
    grids = target_grids(Raster(samples, "".join(space.size), "array", geometry=space.geometry), recipe, method)
    steps = [grids[axis].step if axis in grids else 1 for axis in "XYZ"]
    starts = {axis: grid.offset + grid.kept.start * grid.step for axis, grid in grids.items()}
    size = space.size | {axis: len(grid.kept) for axis, grid in grids.items()}
    return Space(size, space.geometry.moved(index_map_of(steps, [starts.get(axis, 0) for axis in "XYZ"])))


def canvas_sides(image: Raster, size: dict[str, int], recipe: Recipe, method: Method) -> dict[str, int]:
    """Return the sides of the canvas round a target of this size."""
    # Only an axis that had one sample from the start is a single slice's.
    counted = {axis: max(length, image.size.get(axis, 1)) for axis, length in size.items()}
    rule, typed = recipe.canvas_rule, recipe.canvas or ()
    if rule == "aspect":
        aspect = _by_axis(image, counted, "canvas", _leaving_depth(counted, typed), method)
        return _in_aspect(size, aspect, max)
    given = _by_axis(image, counted, rule, typed, method)
    sides = {axis: int(value) for axis, value in given.items() if value}
    if rule == "crop_to_multiple":
        return {axis: _cropped_to_multiple(size[axis], multiple, rule) for axis, multiple in sides.items()}
    if rule == "pad_to_multiple":
        return {axis: size[axis] + -size[axis] % multiple for axis, multiple in sides.items()}
    return sides


def start_for_gravity(recipe: Recipe, axis: str, margin: int, centred: int) -> int:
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
        unchanged = _UNCHANGED.get(name, str(size.get("Z", "")))
        example = "x".join([*typed, unchanged][: len(letters)])
        kind = "a volume" if len(letters) == 3 else "a picture" if len(letters) == 2 else "a line"
        takes = f"{kind} takes one or {len(letters)}" if len(letters) > 1 else f"{kind} takes one"
        if len(letters) == 2 and "Z" not in size and image.axes.strip("XYS") and not image.bare:
            takes = f"its axes {image.axes[:: -1 if image.column_major else 1]} have no Z"
        raise ResizeError(option(name), f" has {len(values)} values, but {takes}; try ", option(name, example))
    return {axis: values[letters.index(axis) % len(values)] for axis in image.pass_order if axis in letters}


def _leaving_depth(size: dict[str, int], aspect: Sequence[Scale | None]) -> Sequence[Scale | None]:
    """Return an aspect's values for an image. Two of them are for a volume's x and y."""
    return (*aspect, None) if len(aspect) == 2 and len(size) == 3 and 1 not in size.values() else aspect


def _modcropped(length: int, multiple: int | None) -> int:
    return _cropped_to_multiple(length, multiple, "modcrop") if multiple else length


def _cropped_to_multiple(length: int, multiple: int, name: str) -> int:
    if length < multiple:
        raise ResizeError(option(name, multiple), f" leaves nothing of an axis of {length} samples")
    return length - length % multiple


def _unchanged(asked: Asked) -> Sequence[Grid]:
    return [Grid.of_scale(length, length, 1.0) for length in asked.lengths]


def _by_scale(asked: Asked) -> Sequence[Grid]:
    image, recipe, method, values, lengths = asked
    scales = [scale or 1.0 for scale in values.values()]
    grids = grids_for_scale(lengths, scales, method)
    if not recipe.output_size:
        return grids
    sizes = _by_axis(image, image.size, "output_size", recipe.output_size, method)
    return list(map(with_output_size, grids, scales, [sizes.get(axis, 1) for axis in values]))


def _by_size(asked: Asked) -> Sequence[Grid]:
    sizes = [None if size is None else float(size) for size in asked.values.values()]
    return grids_for_size(asked.lengths, sizes, asked.method)


def _by_spacing(asked: Asked) -> Sequence[Grid]:
    from resizecli.steps.spacing import respaced_grids

    return respaced_grids(asked.image, asked.values, asked.lengths, asked.recipe, asked.method)


def _by_short_side(asked: Asked) -> Sequence[Grid]:
    """Round down twice, as torchvision's Resize does."""
    side, limit, lengths = int(asked.recipe.values[0] or 0), asked.recipe.max_side, asked.lengths
    sizes = [side * length // min(lengths) for length in lengths]
    if limit and max(sizes) > limit:
        sizes = [limit * size // max(sizes) for size in sizes]
    return _to_sizes(asked, sizes, "max_side", limit)


def _by_area(asked: Asked) -> Sequence[Grid]:
    area, lengths = int(asked.recipe.values[0] or 0), asked.lengths
    samples, rank = math.prod(lengths), len(lengths)
    allowed = area if asked.recipe.enlarge else min(area, samples)
    return _to_sizes(asked, [_root(allowed * length**rank // samples, rank) for length in lengths], "area", area)


def _root(value: int, degree: int) -> int:
    """Return a root, rounded down exactly."""
    nearest: int = round(value ** (1 / degree))
    return nearest - 1 if nearest**degree > value else nearest


def _to_sizes(asked: Asked, sizes: list[int], name: str, value: object) -> Sequence[Grid]:
    if not all(sizes):
        raise ResizeError(option(name, value), f" leaves nothing of the shortest side of {asked.image.size_as_text}")
    return grids_for_size(asked.lengths, sizes, asked.method)


def _by_box(asked: Asked) -> Sequence[Grid]:
    _, recipe, method, box, lengths = asked
    # Each ratio is a side over a length. Whole numbers keep them exact, and are much quicker than Fractions.
    ratios = [(int(side), length) for side, length in zip(box.values(), lengths, strict=True) if side]
    common, fits = math.prod(lengths), recipe.target == "fit"
    if fits and not recipe.enlarge:
        ratios.append((1, 1))
    new, old = (min if fits else max)(ratios, key=lambda ratio: ratio[0] * (common // ratio[1]))
    grids = grids_for_size(lengths, [max(1, (2 * length * new + old) // (2 * old)) for length in lengths], method)
    return grids if fits else [_cropped(*each, recipe) for each in zip(grids, box, box.values(), strict=True)]


def _by_aspect(asked: Asked) -> Sequence[Grid]:
    sides = _in_aspect(dict(zip(asked.values, asked.lengths, strict=True)), asked.values, min)
    grids = zip(_unchanged(asked), asked.values, strict=True)
    return [_cropped(grid, axis, sides.get(axis), asked.recipe) for grid, axis in grids]


def _in_aspect(
    size: dict[str, int], aspect: dict[str, Scale | None], choose: Callable[[list[Fraction]], Fraction]
) -> dict[str, int]:
    """Return the largest box of an aspect inside a size, if `choose` is min, or else the smallest round it."""
    shares = {axis: Fraction(share) for axis, share in aspect.items() if share}
    unit = choose([size[axis] / share for axis, share in shares.items()])
    return {axis: max(1, math.floor(unit * share + Fraction(1, 2))) for axis, share in shares.items()}


def _cropped(grid: Grid, axis: str, side: Scale | None, recipe: Recipe) -> Grid:
    if not side or not (margin := grid.outputs - int(side)):
        return grid
    start = start_for_gravity(recipe, axis, margin, centred=margin // 2)
    return replace(grid, crop=range(start, start + int(side)))


def _nearest_bucket(image: Raster, buckets: Sequence[tuple[int, ...]], method: Method) -> tuple[int, ...]:
    """Return the first of the boxes that crop the least. Ratios are compared, so a turned picture turns its box."""

    def mismatch(bucket: tuple[int, ...]) -> Fraction:
        sides = _by_axis(image, image.size, "buckets", bucket, method)
        scales = [Fraction(side, image.size[axis]) for axis, side in sides.items()]
        return max(scales) / min(scales)

    return min(buckets, key=mismatch)


def _not_enlarged(grids: Sequence[Grid], recipe: Recipe) -> Sequence[Grid]:
    """Leave each axis as it is that would grow. If a box cannot be covered, it crops nothing either."""
    grows = [grid.scale > 1 or grid.outputs > grid.inputs for grid in grids]
    if recipe.target in ("cover", "buckets"):
        grows = [any(grows)] * len(grids)
    pairs = zip(grids, grows, strict=True)
    return [Grid.of_scale(grid.inputs, grid.inputs, 1.0) if is_grown else grid for grid, is_grown in pairs]


_RULES: dict[str | None, Callable[[Asked], Sequence[Grid]]] = {
    None: _unchanged,
    "scale": _by_scale,
    "size": _by_size,
    "spacing": _by_spacing,
    "short_side": _by_short_side,
    "area": _by_area,
    "aspect": _by_aspect,
    **dict.fromkeys(("fit", "cover", "buckets"), _by_box),
}
# The value of each option that leaves an axis as it is, where that is not the axis's length.
_UNCHANGED = {"spacing": "", "canvas": "", **dict.fromkeys(("scale", "crop_to_multiple", "pad_to_multiple"), "1")}
