"""From the target that a user typed to a grid for each of an image's spatial axes."""

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import TypeVar

from resizecli.errors import ResizeError
from resizecli.model.raster import Raster
from resizecli.pipeline.recipe import Recipe
from resizecli.pipeline.reference import shared_size
from resizecli.resample.grid import Grid, Scale
from resizecli.resample.method import CustomKernel, Method
from resizecli.resample.targets import check_length, grids_for_scale, grids_for_size, with_output_size
from resizecli.wording import option

Value = TypeVar("Value")

_SAME_SPACING = 1e-6  # headers hold spacings as float32


def target_grids(image: Raster, recipe: Recipe, method: Method) -> dict[str, Grid]:
    """Return the grids by axis letter, in the image's pass order."""
    if recipe.reference:
        recipe = replace(recipe, target="size", values=shared_size(image, recipe.reference))
    values = _by_axis(image, recipe.target, recipe.values, recipe, method)
    lengths = [_modcropped(image.size[axis], recipe.modcrop) for axis in values]
    given = list(values.values())
    grids: Sequence[Grid]
    if recipe.target == "scale":
        scales = [scale or 1.0 for scale in given]
        grids = grids_for_scale(lengths, scales, method)
        if recipe.output_size:
            sizes = _by_axis(image, "output_size", recipe.output_size, recipe, method)
            grids = list(map(with_output_size, grids, scales, [sizes.get(axis, 1) for axis in values]))
    elif recipe.target == "spacing":
        grids = list(map(_respaced, lengths, _spacings(image, list(values), given), given))
    elif recipe.target in ("fit", "cover"):
        grids = _boxed(lengths, given, recipe, method)
    else:
        grids = grids_for_size(lengths, [None if size is None else float(size) for size in given], method)
    return {
        axis: replace(grid, crop=grid.kept) if grid.inputs < image.size[axis] else grid
        for axis, grid in zip(values, grids, strict=True)
    }


def _by_axis(image: Raster, name: str, values: Sequence[Value], recipe: Recipe, method: Method) -> dict[str, Value]:
    letters = list(image.size)
    kernel_rank = len(method.kernel.shape) if isinstance(method.kernel, CustomKernel) else None
    if len(letters) == 3 and len(values) < 3 and kernel_rank != 3:
        # A single slice stays one, whichever way it faces.
        letters = [axis for axis in letters if image.size[axis] > 1]
        letters = letters if len(letters) > 1 else ["X", "Y"] if image.size["Z"] == 1 else list(image.size)
    if len(values) not in (1, len(letters)):
        typed = ["" if value is None else f"{float(value):g}" for value in values]  # type: ignore[arg-type]
        unchanged = {"scale": "1", "spacing": ""}.get(recipe.target, str(image.size.get("Z", "")))
        example = "x".join([*typed, unchanged][: len(letters)])
        kind = "a volume" if len(letters) == 3 else "a picture" if len(letters) == 2 else "a line"
        takes = f"{kind} takes one or {len(letters)}" if len(letters) > 1 else f"{kind} takes one"
        if len(letters) == 2 and "Z" not in image.size and image.axes.strip("XYS") and not image.bare:
            takes = f"its axes {image.axes[:: -1 if image.column_major else 1]} have no Z"
        raise ResizeError(option(name), f" has {len(values)} values, but {takes}; try ", option(name, example))
    return {axis: values[letters.index(axis) % len(values)] for axis in image.pass_order if axis in letters}


def _modcropped(length: int, multiple: int | None) -> int:
    if multiple and length < multiple:
        raise ResizeError(option("modcrop", multiple), f" leaves nothing of an axis of {length} samples")
    return length - length % (multiple or 1)


def _spacings(image: Raster, axes: list[str], wanted: list[Scale | None]) -> list[float]:
    known = image.geometry.spacing if image.geometry else {}
    missing = [axis for axis, value in zip(axes, wanted, strict=True) if value and not known.get(axis, 0) > 0]
    if missing:
        where = f" along {' and '.join(sorted(missing))}" if known else ""
        raise ResizeError(f"the file records no spacing{where}; use ", option("scale"), " or ", option("size"))
    return [known.get(axis, 0) for axis in axes]


def _respaced(length: int, old: float, new: Scale | None) -> Grid:
    if new is None or math.isclose(old, new, rel_tol=_SAME_SPACING):
        return Grid.of_scale(length, length, 1.0)
    scale = old / new
    check_length(length * scale)
    outputs = max(1, round(length * scale))
    fits_exactly = math.isclose(scale, outputs / length, rel_tol=1e-7)
    return Grid.centred(length, outputs, outputs / length if fits_exactly else scale)


def _boxed(lengths: list[int], box: list[Scale | None], recipe: Recipe, method: Method) -> Sequence[Grid]:
    ratios = [Fraction(side) / length for side, length in zip(box, lengths, strict=True) if side]
    ratio = max(ratios) if recipe.target == "cover" else min(ratios if recipe.enlarge else [*ratios, Fraction(1)])
    sizes = [max(1, math.floor(length * ratio + Fraction(1, 2))) for length in lengths]
    grids = grids_for_size(lengths, sizes, method)
    if recipe.target == "fit":
        return grids
    margins = [size - int(side or size) for size, side in zip(sizes, box, strict=True)]
    return [
        replace(grid, crop=range(margin // 2, margin // 2 + grid.outputs - margin)) if margin else grid
        for grid, margin in zip(grids, margins, strict=True)
    ]
