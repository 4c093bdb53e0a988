"""The steps round the kernel `sum`, which shares each input among the outputs that it overlaps."""

from resizecli.frozen import replace
from resizecli.messages import ResizeError, option
from resizecli.resample.values import type_of_sums
from resizecli.steps import pixels
from resizecli.steps.resize import ResizePlan


def take_amounts(plan: ResizePlan) -> None:
    """Make the samples amounts that can be added up, and choose the type of their sums."""
    image, recipe = pixels.real_values(plan.image), plan.recipe
    if image.alpha or image.measurement.white_is_zero:
        raise _refusal("has no meaning with alpha or inverted greys")
    if image.geometry and image.geometry.uneven:
        raise _refusal("needs evenly spaced slices")
    dtype = recipe.dtype or type_of_sums(image.samples.dtype).name
    plan.image = replace(image, levels=()).with_measurement(bounds=None, window=None)
    plan.recipe = replace(recipe, dtype=dtype)


def reach_every_input(plan: ResizePlan) -> None:
    """Let an output whose centre lies past the input's edge have its share too."""
    if not plan.mapping.grids:
        raise _refusal("needs a grid that is parallel to the input's, and this one is oblique")
    grids = {axis: replace(grid, bounded=False) for axis, grid in plan.mapping.grids.items()}
    plan.mapping = replace(plan.mapping, grids=grids)


def _refusal(cause: str) -> ResizeError:
    return ResizeError(option("kernel", "sum"), f" {cause}; for a mean, use ", option("kernel", "area"))
