"""Starting from a smaller copy that the file offers, as --draft allows."""

import math
from dataclasses import replace

from resizecli.model.raster import Raster
from resizecli.pipeline.recipe import Recipe
from resizecli.resample.grid import Grid
from resizecli.resample.method import Method


def drafted(image: Raster, grids: dict[str, Grid], recipe: Recipe, method: Method) -> tuple[Raster, dict[str, Grid]]:
    """Return the smallest level that is no coarser than the target, and the grids on it, if that is a close match."""
    averages = method.antialias and method.kernel != "gaussian" and not (method.labels or recipe.linear_light)
    if not (recipe.draft and averages):
        return image, grids
    steps = {axis: grid.step for axis, grid in grids.items()}
    fine_enough = [
        level
        for level in image.levels
        if all(factor == 1 or factor <= steps.get(axis, 1) for axis, factor in level.factors.items())
    ]
    if not fine_enough:
        return image, grids
    level = max(fine_enough, key=lambda level: math.prod(level.factors.values()))
    image = replace(image, samples=level.samples())
    return image, {axis: _on_level(grid, level.factors.get(axis, 1), image.size[axis]) for axis, grid in grids.items()}


def _on_level(grid: Grid, factor: float, inputs: int) -> Grid:
    if factor == 1:
        return grid
    offset = (grid.offset + 0.5) / factor - 0.5
    return replace(grid, inputs=inputs, step=grid.step / factor, offset=offset, scale=grid.scale * factor)
