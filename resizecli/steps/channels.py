"""The channels that a recipe asks for: `colour`, and those that its fill needs."""

import math

import numpy as np

from resizecli.arrays import Array
from resizecli.frozen import replace
from resizecli.messages import ResizeError, option
from resizecli.model.raster import MOST_CHANNELS, Colour, Raster
from resizecli.resample.convention import convention_named
from resizecli.resample.grid import Grid
from resizecli.sources.stored import InMemory
from resizecli.steps import colour, pixels
from resizecli.steps.mapping import resampler_along
from resizecli.steps.nodata import marker_of
from resizecli.steps.recipe import Recipe
from resizecli.steps.resize import ResizePlan
from resizecli.steps.values import resized_intensities


def first_frame(image: Raster, recipe: Recipe) -> Raster:
    why = ", so that every output is one picture"
    if image.further_pages:
        return replace(image, further_pages=()).noting("frames-dropped", f"only the first page is kept{why}")
    return pixels.first_frame(image, why)


def convert(image: Raster, recipe: Recipe) -> Raster:
    """Convert a picture's colours. A pixel with the marker in any colour gets it in all, and no other pixel does."""
    result, marker = with_wanted_channels(image, recipe), marker_of(image)
    only_gains_alpha = result.colour == image.colour and result.alpha > image.alpha
    if marker is None or image.colour is None or result.samples is image.samples or only_gains_alpha:
        return result
    new_marker = marker._replace(spares_alpha=result.alpha)

    def marking(old: Array) -> Array:
        row = Raster(
            InMemory(old if image.channels > 1 else old[:, 0]),
            "XS" if image.channels > 1 else "X",
            image.format,
            colour=image.colour,
            alpha=image.alpha,
            metadata=image.metadata,
            labels=image.labels,
        )
        new = with_wanted_channels(row, recipe).samples.read().reshape(len(old), -1).copy()
        new_marker.keep_clear(new)
        new[marker.found_in(old).any(axis=1), : result.channels - result.alpha] = marker.value
        return new

    return replace(result, samples=pixels.map_pixels(image, marking, result.channels).samples, levels=())


def convert_where_smaller(plan: ResizePlan) -> None:
    """Convert a picture's colours after it is shrunk, as libvips does, or before it is enlarged."""
    image, grids = plan.image, plan.remaining_grids or plan.mapping.grids
    has_work = convert(image, plan.recipe).samples is not image.samples
    if has_work and math.prod(len(grid.kept) for grid in grids.values()) < math.prod(
        map(image.size.__getitem__, grids)
    ):
        shrunk = resized_intensities(image, replace(plan.recipe, fill=0.0), resampler_along(grids, image, plan.method))
        image = replace(image, samples=shrunk, levels=())
        plan.remaining_grids = {
            axis: Grid.of_scale(len(grid.kept), len(grid.kept), 1.0) for axis, grid in grids.items()
        }
    plan.image = convert(image, plan.recipe)


def with_wanted_channels(image: Raster, recipe: Recipe) -> Raster:
    """Convert the image to the recipe's colour, and add the channels that its fill needs."""
    if not image.labels:  # the recipe may overrule a file's mark
        image = pixels.in_palette_colours(image)
    fill = recipe.fill if isinstance(recipe.fill, tuple) else None
    if recipe.window and fill and _is_grey(fill):
        fill = None  # whatever has been through a window can show a grey
    if image.labels and image.channels == 1 and fill and not any(fill[:3]):
        fill = None  # black is the label 0
    if recipe.colour or (recipe.dtype and np.dtype(recipe.dtype).kind != "f"):
        image = pixels.with_straight_alpha(image)
    if recipe.colour or fill:
        image = pixels.without_extra_bands(image)
    if recipe.colour or fill or (recipe.window and not _channel_axes(image)):
        image = _as_picture(image, recipe)
    if recipe.colour:
        image = _in_colour(image, recipe.colour, recipe)
    return _able_to_show(image, fill, keeps_grey=recipe.colour == "grey") if fill else image


def _is_grey(rgba: tuple[int, ...]) -> bool:
    return len(set(rgba[:3])) == 1


def _channel_axes(image: Raster) -> list[int]:
    """Return the places of the axes that hold several channels. In a bare array, that is any that is not space."""
    letters = "CSQ" if image.bare else "CS"
    return [at for at, axis in enumerate(image.axes) if axis in letters and image.samples.shape[at] > 1]


def _as_picture(image: Raster, recipe: Recipe) -> Raster:
    """Take a plain array for the picture that it looks like, if it has 8 or 16 bits or will after a window."""
    is_plain = image.samples.dtype in pixels.DEPTHS and image.measurement.rescale == (1, 0)
    is_plain &= image.size.get("Z", 1) == 1
    if image.colour or image.labels or not (is_plain or recipe.window):
        return image
    places = _channel_axes(image)
    if not places:
        return replace(image if recipe.window else pixels.with_black_as_zero(image), colour="grey")
    channels = image.samples.shape[places[0]]
    # Channels that a file names are stains or bands. None is alpha, and three are colours only when that is asked for.
    are_colours = channels <= MOST_CHANNELS if image.bare else channels == 3 and recipe.colour is not None
    if len(places) > 1 or not are_colours:
        return image
    layout = [*image.axis_layout([at for at in range(len(image.axes)) if at not in places]), ("S", places[0])]
    if not image.bare:
        image = image.noting("channels-rearranged", "its three channels are taken for red, green and blue")
    return replace(image.arranged(layout), colour="rgb" if channels > 2 else "grey", alpha=channels % 2 == 0)


def _in_colour(image: Raster, wanted: Colour, recipe: Recipe) -> Raster:
    if image.colour is None or image.labels:
        channels = math.prod(image.samples.shape[at] for at in _channel_axes(image))
        if channels == pixels.COLOURS[wanted]:
            return image
        if image.labels:
            way_out = "leave it out, or add ", option("labels", False)
            raise ResizeError(option("colour", wanted), " would change the labels; ", *way_out)
        if channels not in (1, 3):
            raise ResizeError(f"its {channels} channels are not colours; leave out ", option("colour"))
        raise ResizeError(option("colour"), " is for pictures, not measurements; add ", option("window"))

    if image.samples.dtype.kind == "c":
        raise ResizeError("complex values are not colours; leave out ", option("colour"))
    before, is_light = image.colour, colour.is_linear_light(image)
    convention = convention_named(recipe.method(image.labels).match)
    keeps_depth = recipe.dtype or recipe.window or image.nodata is not None
    is_from_file = image.stored and not image.bare
    if convention.reads_bytes and is_from_file and image.samples.dtype == np.uint16 and not keeps_depth:
        image = _in_eight_bits(image, clips=convention.clips_deep_grey and image.channels == 1)
    if convention.manages_colour:
        if image.colour == "cmyk":
            image = colour.to_rgb(image)
        elif not is_light and colour.differs_from_srgb(image):
            if image.samples.dtype not in pixels.DEPTHS:
                raise ResizeError(f"the colour profile of {image.samples.dtype} values cannot be converted to sRGB")
            image = colour.to_srgb(image).noting("colours-converted", "colours are converted to sRGB")
        if image.alpha:
            needs_colours = (image.colour, wanted) == ("grey", "rgb") and not _is_grey(recipe.paper)
            image = pixels.flattened(pixels.grey_as_rgb(image) if needs_colours else image, recipe.paper)
    else:
        if image.alpha:
            image = replace(pixels.map_pixels(image, lambda old: old[:, :-1], image.channels - 1), alpha=False)
            image = image.noting("channels-dropped", "alpha is dropped, as the matched library drops it")
        if image.colour == "cmyk":
            image = colour.to_rgb(colour.undescribed(image))
    if image.colour != wanted:
        image = pixels.grey_as_rgb(image) if wanted == "rgb" else pixels.map_pixels(image, convention.grey, 1)
    return replace(image if before == wanted or is_light else colour.undescribed(image), colour=wanted)


def _in_eight_bits(image: Raster, clips: bool) -> Raster:
    code, what = ("values-clipped", "is clipped at 255") if clips else ("depth-scaled", "keeps its high byte")
    image = pixels.map_values(image, lambda samples: samples.clip(max=255) if clips else samples >> 8, np.uint8)
    cause = f"each 16-bit value {what}, as the matched library reads it; to keep the depth, add "
    return image.noting(code, cause, option("dtype", "uint16"))


def _able_to_show(image: Raster, fill: tuple[int, ...], keeps_grey: bool) -> Raster:
    """Give a picture the colour or alpha channels that it needs for an RGBA fill."""
    if image.labels and image.channels == 1:
        as_picture = ", or take it for a picture with ", option("labels", False)
        raise ResizeError("a colour is no label; give ", option("fill"), " a number", *as_picture)
    if image.colour is None:
        raise ResizeError("a colour fills only pictures; give ", option("fill"), " a number, or min")
    if image.colour == "grey" and not (_is_grey(fill) or keeps_grey):
        if not colour.is_linear_light(image):
            image = colour.undescribed(colour.to_srgb(image) if colour.differs_from_srgb(image) else image)
        image = pixels.grey_as_rgb(image).noting("colours-converted", "grey becomes RGB, to show the fill")
    if fill[3] < 255 and not image.alpha:
        image = pixels.with_opaque_alpha(image)
    return image
