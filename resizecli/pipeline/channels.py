"""The channels that a recipe asks for: `colour`, and those that its fill needs."""

from dataclasses import replace

import numpy as np

from resizecli.errors import ResizeError
from resizecli.model.raster import MOST_CHANNELS, Colour, Raster
from resizecli.pipeline import colour, pixels
from resizecli.pipeline.recipe import Recipe
from resizecli.resample.convention import Convention, convention_named
from resizecli.wording import option


def with_wanted_channels(image: Raster, recipe: Recipe) -> Raster:
    if recipe.window and not image.labels and image.channels == 1:
        image = replace(image, colour=image.colour or "grey")
    if recipe.colour:
        image = _in_colour(image, recipe.colour, convention_named(recipe.method(image.labels).match))
    if isinstance(recipe.fill, tuple):
        image = _able_to_show(image, recipe.fill, keeps_grey=recipe.colour == "grey")
    return image


def _as_picture(image: Raster) -> Raster:
    """Take a plain array of 8 or 16 bits for the picture that it looks like, as writing it to a PNG does."""
    if image.colour or image.labels or image.samples.dtype not in (np.uint8, np.uint16) or image.rescale != (1, 0):
        return image
    others = [at for at, axis in enumerate(image.axes) if axis not in "XYZ" and image.samples.shape[at] > 1]
    if not others and image.size.get("Z", 1) == 1 and "S" not in image.axes:
        return replace(image, colour="grey")
    if len(others) != 1 or not (image.bare or image.axes[others[0]] == "C") or "Z" in image.size:
        return image
    channels = image.samples.shape[others[0]]
    if channels > MOST_CHANNELS:
        return image
    layout = [*image.axis_layout([at for at in range(len(image.axes)) if at not in others]), ("S", others[0])]
    return replace(image.arranged(layout), colour="rgb" if channels > 2 else "grey", alpha=channels % 2 == 0)


def _in_colour(image: Raster, wanted: Colour, convention: type[Convention]) -> Raster:
    image = _as_picture(image)
    if image.colour is None or image.labels:
        if image.channels == {"grey": 1, "rgb": 3}[wanted] and "C" not in image.axes:
            return image
        if image.labels:
            raise ResizeError(option("colour", wanted), " would change the labels; leave it out")
        raise ResizeError(option("colour"), " is for pictures, not measurements; add ", option("window"))

    before = image.colour
    if convention.manages_colour:
        if image.colour == "cmyk":
            image = colour.to_rgb(image)
        elif colour.differs_from_srgb(image):
            if image.samples.dtype not in (np.uint8, np.uint16):
                raise ResizeError(f"the colour profile of {image.samples.dtype} values cannot be converted to sRGB")
            image = colour.to_srgb(image).noting("colours-converted", "colours are converted to sRGB")
        if image.alpha:
            image = pixels.flattened(image).noting("alpha-flattened", "alpha is flattened onto white")
    else:
        if image.alpha:
            image = replace(pixels.map_pixels(image, lambda old: old[:, :-1], image.channels - 1), alpha=False)
            image = image.noting("channels-dropped", "alpha is dropped, as the matched library drops it")
        if image.colour == "cmyk":
            image = colour.to_rgb(colour.undescribed(image))
    if image.colour != wanted:
        image = pixels.grey_as_rgb(image) if wanted == "rgb" else pixels.map_pixels(image, convention.grey, 1)
    return image if before == wanted else replace(colour.undescribed(image), colour=wanted)


def _able_to_show(image: Raster, fill: tuple[int, ...], keeps_grey: bool) -> Raster:
    """Give a picture the colour or alpha channels that it needs for an RGBA fill."""
    image = _as_picture(image)
    if image.colour is None or (image.labels and image.channels == 1):
        raise ResizeError("a colour fills only pictures; give ", option("fill"), " a number, or min")
    if image.colour == "grey" and len(set(fill[:3])) > 1 and not keeps_grey:
        image = pixels.grey_as_rgb(colour.to_srgb(image) if colour.differs_from_srgb(image) else image)
        image = colour.undescribed(image).noting("colours-converted", "grey becomes RGB, to show the fill")
    if fill[3] < 255 and not image.alpha:
        image = pixels.with_opaque_alpha(image)
    return image
