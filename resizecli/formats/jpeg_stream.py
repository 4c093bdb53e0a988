"""Decoding a JPEG stream, alone or from a container, and refusing it if it is corrupt."""

import imagecodecs

from resizecli.formats import jpeg_damage, jpeg_segments
from resizecli.formats.libraries import decoding
from resizecli.imaging.samples import Array


def decode(data: bytes, *, as_stored: bool = False) -> Array:
    """The stream's samples. YCbCr becomes RGB, unless three channels are wanted `as_stored`."""
    frame = jpeg_segments.frame_of(data)
    space = "RGB" if as_stored and frame.channels == 3 else None

    def leniently(stream: bytes) -> Array:
        with decoding("the JPEG data", frame.nbytes):
            return imagecodecs.jpeg8_decode(stream, colorspace=space, outcolorspace=space)

    return jpeg_damage.checked(data, leniently)
