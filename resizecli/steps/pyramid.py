"""The levels of a pyramid. Each is the one before it, halved with the filter of the run."""

from collections.abc import Callable, Mapping
from fractions import Fraction

from resizecli.frozen import replace
from resizecli.model.raster import Raster
from resizecli.resample.settings import kernel_names
from resizecli.sources.source import Source
from resizecli.steps.recipe import Recipe
from resizecli.steps.resize import resize

# Halving an axis that is over √2 times as coarse as the finest would leave it further from them than waiting does.
_MUCH_COARSER = 2**0.5
# These kernels halve with many ties. Rounding those up in each pass would make every level brighter than the last.
_MEANS = frozenset(("box", "area", "linear"))


def levels(
    image: Raster,
    chunk: Mapping[str, int],
    recipe: Recipe,
    kept: Callable[[Raster, int], Source] | None = None,
    at_least: int = 1,
) -> list[Raster]:
    """Return the image and its halved levels, down to the first that fits a chunk, and `at_least` so many.

    `chunk` has a length for each axis that may be halved. The levels are planned from headers. A writer makes each
    from the samples that it kept of the one before. `kept` gives those, for a level and its number.
    """
    found = [image]
    while any(found[-1].size[axis] > (length if len(found) >= at_least else 1) for axis, length in chunk.items()):
        last = replace(found[-1], samples=kept(found[-1], len(found) - 1)) if kept else found[-1]
        found.append(halved(last, chunk, recipe))
    return found


def halved(image: Raster, chunk: Mapping[str, int], recipe: Recipe, keeps_extent: bool = False) -> Raster:
    """Return the level after this one. An axis that is much coarser than the others waits for them.

    The half of an odd length reaches a little further than the image does, unless it `keeps_extent`.
    """
    spacing = image.geometry.spacing if image.geometry else {}
    finest = min((spacing[axis] for axis in chunk if axis in spacing and image.size[axis] > 1), default=0)
    axes = [axis for axis in chunk if image.size[axis] > 1 and spacing.get(axis, 0) <= _MUCH_COARSER * finest]
    halves = {axis: Fraction((n + 1) // 2, n) if keeps_extent else Fraction(1, 2) for axis, n in image.size.items()}
    scales = tuple(half if axis in axes else Fraction(1) for axis, half in halves.items())
    kernel = _kernel(image, recipe)
    filtering = Recipe(
        "scale",
        scales,
        match=recipe.match,
        kernel=kernel,
        sigma=recipe.sigma,
        antialias=recipe.antialias,
        padding=recipe.padding,
        align_corners=recipe.align_corners,
        labels=image.labels,
        nodata="none" if recipe.nodata == "none" else None,
        clamp=recipe.clamp,
        linear_light=recipe.linear_light,
        rounds_once=recipe.match is None and not _MEANS.isdisjoint(kernel_names(kernel)),
    )
    return resize(replace(image, notes=()), filtering).image


def _kernel(image: Raster, recipe: Recipe) -> str | None:
    """Return the run's kernel, or None for the default where the run's cannot halve its result.

    A custom kernel is made for one scale, and the kernel of an argmax was for scores, which are now labels. Viewers
    show all levels alike, so those of a sum are means.
    """
    names = [] if recipe.argmax else ["area" if name == "sum" else name for name in kernel_names(recipe.kernel)]
    if len(names) > 1:  # a format may have added or dropped an axis of length 1
        names = [*names, "nearest"][: len(image.size)]
    return ",".join(names) or None
