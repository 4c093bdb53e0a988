"""Refusing work in which a guess would decide which axes are blended."""

from resizecli.frozen import replace
from resizecli.messages import Part, ResizeError, option
from resizecli.model.raster import Raster
from resizecli.steps.recipe import Recipe
from resizecli.steps.resize import ResizePlan


def settle_axes(plan: ResizePlan) -> None:
    """Drop the image's guess if the recipe settles that. Refuse a recipe that depends on the guess."""
    image, recipe = plan.image, plan.recipe
    assert image.guess
    if _count_values(recipe) == image.guess.settled_by or _is_one_plane(image):
        plan.image = replace(image, guess=None)
    elif _depends_on_axes(recipe, image.guess.settled_by):
        raise refusal(image)
    else:
        taken = "".join(image.axes[at] for at in image.user_order)
        cause = f"its axes have no names, and are taken for {taken}; if that is wrong, give "
        plan.image = image.noting("unnamed-axes", cause, option("axes"))


def refusal(image: Raster) -> ResizeError:
    """Return the error that asks for the names of a guessed image's axes."""
    assert image.guess
    ways: list[Part] = [option("axes", image.guess.as_volume), " for a volume or "]
    ways += [option("axes", image.guess.as_pictures), " for separate pictures or channels"]
    return ResizeError("it does not say which of its axes are space; name them, as in ", *ways)


def _count_values(recipe: Recipe) -> int:
    """Return the number of axes for which the target or the kernel has a value of its own."""
    of_target = recipe.buckets[0] if recipe.buckets else recipe.values
    return max(
        len(of_target if recipe.target else recipe.canvas or ()),
        len(recipe.output_size or ()),
        len(recipe.reference.space.size) if recipe.reference else 0,
        recipe.kernel_rank,
    )


def _is_one_plane(image: Raster) -> bool:
    """Tell whether no more than two axes have several samples, and both are taken for space."""
    long = [axis for axis, length in zip(image.axes, image.samples.shape, strict=True) if length > 1 and axis != "S"]
    return len(long) <= 2 and set(long) <= set("XYZ")


def _depends_on_axes(recipe: Recipe, settled_by: int | None) -> bool:
    resizes = recipe.target is not None and not (recipe.target == "scale" and set(recipe.values) <= {1, None})
    crops = recipe.region is not None and len(recipe.region.size) != settled_by
    crops |= recipe.crop_to is not None and len(recipe.crop_to.grid.space.size) != settled_by
    return bool(resizes or crops or recipe.canvas or recipe.modcrop or recipe.output_size or recipe.argmax)
