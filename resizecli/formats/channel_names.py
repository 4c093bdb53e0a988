"""The names and colours of a microscope's channels, which OME-TIFF and OME-Zarr hand to each other."""

import math
from collections.abc import Sequence

from resizecli.model.raster import Channel, Raster

DESCRIPTION = "the channels' names and colours"  # in lists of what a format alone holds


def named_channels(image: Raster) -> Sequence[Channel]:
    """Return the channels along C, or none if the header says nothing of them or no longer fits them."""
    if not image.header or image.channels > 1:
        return ()
    channels = image.header.named_channels
    count = math.prod(length for axis, length in zip(image.axes, image.samples.shape, strict=True) if axis == "C")
    return channels if len(channels) == count and set(channels) != {Channel()} else ()
