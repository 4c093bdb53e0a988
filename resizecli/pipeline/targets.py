"""From the target that a user typed to a grid for each of an image's spatial axes."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from resizecli.errors import ResizeError
from resizecli.model.raster import Raster
from resizecli.pipeline import unit_mistakes
from resizecli.pipeline.recipe import Recipe
from resizecli.pipeline.reference import shared_size
from resizecli.resample.convention import convention_of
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
    if recipe.target == "spacing":
        if not image.geometry:
            raise _no_spacing("")
        unit_mistakes.refuse_magnification(image, recipe)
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
        grids = _respaced_grids(image, values, lengths, recipe, method)
    elif recipe.target in ("fit", "cover"):
        grids = _boxed(lengths, values, recipe, method)
    elif recipe.target == "short_side":
        grids = grids_for_size(lengths, [int(given[0] or 0) * length // min(lengths) for length in lengths], method)
    else:
        grids = grids_for_size(lengths, [None if size is None else float(size) for size in given], method)
    return {
        axis: replace(grid, crop=grid.kept) if grid.inputs < image.size[axis] else grid
        for axis, grid in zip(values, grids, strict=True)
    }


def canvas_spans(image: Raster, size: dict[str, int], recipe: Recipe, method: Method) -> dict[str, range]:
    """For each axis that the canvas changes, return what it covers of a result of `size`. It may reach past it."""
    # Only an axis that had one sample from the start is a single slice's.
    counted = {axis: max(length, image.size.get(axis, 1)) for axis, length in size.items()}
    spans = {}
    for axis, side in _by_axis(image, counted, "canvas", recipe.canvas or (None,), method).items():
        if side and side != size[axis]:
            check_length(side)
            margin = size[axis] - side
            # As torchvision's CenterCrop has it: a crop rounds half to even, and a pad puts the odd sample last.
            start = _anchored(recipe, axis, margin, centred=round(margin / 2) if margin > 0 else -(-margin // 2))
            spans[axis] = range(start, start + side)
    return spans


def _anchored(recipe: Recipe, axis: str, margin: int, centred: int) -> int:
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


def _respaced_grids(
    image: Raster, wanted: dict[str, Scale | None], lengths: list[int], recipe: Recipe, method: Method
) -> list[Grid]:
    known = image.geometry.spacing if image.geometry else {}
    missing = [axis for axis, value in wanted.items() if (value or recipe.spacing_rule) and not known.get(axis, 0) > 0]
    if missing:
        raise _no_spacing(f" along {' and '.join(sorted(missing))}" if known else "")
    unit_mistakes.check_spacing(image, recipe, wanted)
    old, new = [known.get(axis, 0) for axis in wanted], list(wanted.values())
    # The median of a single image is its own spacing, so that rule leaves it as it is.
    if recipe.spacing_rule == "finest":
        new = [min(old)] * len(old)
    return [_respaced(*axis, method) for axis in zip(lengths, old, new, strict=True)]


def _no_spacing(where: str) -> ResizeError:
    targets = option("scale"), " or ", option("size")
    return ResizeError(
        f"the file records no spacing{where}; use ", *targets, ", or give it with ", option("input_spacing")
    )


def _respaced(length: int, old: float, new: Scale | None, method: Method) -> Grid:
    if new is None or math.isclose(old, new, rel_tol=_SAME_SPACING):
        return Grid.of_scale(length, length, 1.0)
    check_length(length * old / new)
    return convention_of(method).respaced(length, old, float(new))


def _boxed(lengths: list[int], box: dict[str, Scale | None], recipe: Recipe, method: Method) -> Sequence[Grid]:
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
            start = _anchored(recipe, axis, margin, centred=margin // 2)
            grids[at] = replace(grids[at], crop=range(start, start + grids[at].outputs - margin))
    return grids
