"""The steps that choose and reorder samples without filtering: orient, region, and the smaller copy for a draft."""

import math
from collections.abc import Mapping

from resizecli.frozen import replace
from resizecli.messages import ResizeError, option
from resizecli.model.raster import Level, Raster
from resizecli.model.units import Box, TypedLength
from resizecli.resample.grid import Grid
from resizecli.sources.source import Cropped, Source
from resizecli.steps.orientation import turned, with_spatial_axes
from resizecli.steps.recipe import Recipe
from resizecli.steps.resize import ResizePlan, index_map_of

_OPPOSITES = dict(zip("RLAPSI", "LRPAIS", strict=True))
_SAME_STEP = 1 + 1e-6  # a step that comes from two spacings may be a little short of a whole factor


def selected(image: Raster, recipe: Recipe) -> Raster:
    """Orient the image, and keep only the region. A mask goes with the image as stored, so its box is cut first."""
    if recipe.crop_to:
        from resizecli.steps.foreground import box_round

        image = cropped(image, box_round(recipe.crop_to, image, _margins(image, recipe)))
    if recipe.orient:
        image = oriented(image, recipe.orient)
    return cropped(image, recipe.region) if recipe.region else image


def _margins(image: Raster, recipe: Recipe) -> dict[str, TypedLength | None]:
    """Return the margin along each stored axis. Several values are for the axes of the result."""
    if len(recipe.margin) < 2:
        return dict.fromkeys(image.size, next(iter(recipe.margin), None))
    if len(recipe.margin) != len(image.size):
        cause = f" has {len(recipe.margin)} values, but it is {image.size_as_text}; give one, or one for each axis"
        raise ResizeError(option("margin"), cause)
    return dict(zip(axis_origins(image, recipe.orient) if recipe.orient else "XYZ", recipe.margin, strict=False))


def axis_origins(image: Raster, wanted: str) -> str:
    """Return the image's axes that become x, y and z in an orientation."""
    if not (image.geometry and image.geometry.placed):
        raise ResizeError("it records no orientation, so ", option("orient"), " cannot apply")
    pointing = dict(zip(image.geometry.orientation, "XYZ", strict=True))
    return "".join(pointing.get(letter) or pointing[_OPPOSITES[letter]] for letter in wanted)


def oriented(image: Raster, wanted: str) -> Raster:
    """Permute and flip the axes, so that x, y and z point most nearly as the three letters say."""
    origins = axis_origins(image, wanted)
    pointing = image.geometry.orientation if image.geometry else ""
    reversed_axes = "".join(axis for axis, letter in zip(origins, wanted, strict=True) if letter not in pointing)
    result = turned(with_spatial_axes(image, "XYZ"), origins, reversed_axes)
    # A single slice needs a z only if its normal has turned into x or y.
    return with_spatial_axes(result, "".join(axis for axis, n in result.size.items() if n > 1 or axis in image.size))


def cropped(image: Raster, box: Box) -> Raster:
    """Keep only a box of the image."""
    size = image.size_as_text
    axes = [axis for axis, length in image.size.items() if length > 1 or len(box.size) == len(image.size)]
    if len(axes) != len(box.size):
        example = option("region", str(Box(tuple(image.size.values()), (0,) * len(image.size))))
        raise ResizeError(option("region"), f" has {len(box.size)} lengths, but it is {size}; the whole is ", example)
    spans = {axis: range(start, start + length) for axis, length, start in zip(axes, box.size, box.start, strict=True)}
    if any(span.stop > image.size[axis] for axis, span in spans.items()):
        raise ResizeError(option("region", str(box)), f" reaches outside its {size} samples")
    index_map = index_map_of(offsets=[spans[axis].start if axis in spans else 0 for axis in "XYZ"])
    region = tuple(spans.get(axis, range(n)) for axis, n in zip(image.axes, image.samples.shape, strict=True))
    levels = tuple(_cropped_level(level, image.axes, spans) for level in image.levels)
    return image.moved(index_map, samples=Cropped(image.samples, region), levels=levels)


def start_from_level(plan: ResizePlan) -> None:
    """Start from the smallest level that is no coarser than the target, if that gives nearly the same result."""
    method, grids = plan.method, plan.mapping.grids
    averages = method.antialias and method.kernel != "gaussian" and not (method.labels or plan.recipe.linear_light)
    if averages and (level := nearest_level(plan.image, {axis: grid.step for axis, grid in grids.items()})):
        plan.image = replace(plan.image, samples=level.samples())
        plan.remaining_grids = {
            axis: _on_level(grid, level, axis, plan.image.size[axis]) for axis, grid in grids.items()
        }


def nearest_level(image: Raster, steps: Mapping[str, float]) -> Level | None:
    """Return the smallest level whose samples span no more than `steps` of the image's, if there is one."""
    fine_enough = [
        level
        for level in image.levels
        if all(factor == 1 or factor <= steps.get(axis, 1) * _SAME_STEP for axis, factor in level.factors.items())
    ]
    return max(fine_enough, key=lambda level: math.prod(level.factors.values()), default=None)


def _cropped_level(level: Level, axes: str, spans: Mapping[str, range]) -> Level:
    """Return the part of a level that covers these spans of the image."""
    starts, covered = dict(level.starts()), {}
    for axis, span in spans.items():
        start, stop = (starts.get(axis, 0) + end / level.factors.get(axis, 1) for end in (span.start, span.stop))
        first = max(0, math.floor(start))
        covered[axis], starts[axis] = range(first, max(first + 1, math.ceil(stop))), start - first

    def samples() -> Source:
        source = level.samples()
        # A level whose size was rounded down ends a little before the image does.
        wanted = ((covered.get(axis, range(length)), length) for axis, length in zip(axes, source.shape, strict=True))
        return Cropped(source, tuple(range(min(span.start, end - 1), min(span.stop, end)) for span, end in wanted))

    return level._replace(samples=samples, starts=starts.copy)


def _on_level(grid: Grid, level: Level, axis: str, inputs: int) -> Grid:
    factor = level.factors.get(axis, 1)
    if factor == 1:
        return grid
    offset = (grid.offset + 0.5) / factor - 0.5 + level.starts().get(axis, 0)
    return replace(grid, inputs=inputs, step=grid.step / factor, offset=offset, scale=grid.scale * factor)
