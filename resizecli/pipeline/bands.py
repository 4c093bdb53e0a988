"""Images that have further bands beside their colours, such as infrared."""

from dataclasses import replace

from resizecli.model.raster import Raster
from resizecli.pipeline.pixels import map_pixels

_COLOURS = {"grey": 1, "rgb": 3, "cmyk": 4}


def without_extra_bands(image: Raster) -> Raster:
    """Return the picture that the colours and alpha make, with a note. Other images are left alone."""
    if image.visible_bands is None or not image.axes.endswith("S"):
        return image
    colour, kept = image.visible_bands
    picture = map_pixels(image, lambda pixels: pixels[:, list(kept)], len(kept))
    picture = replace(picture, colour=colour, alpha=len(kept) > _COLOURS[colour], visible_bands=None)
    dropped = image.channels - len(kept)
    return picture.noting("channels-dropped", f"extra channels beside the colours were dropped ({dropped})")
