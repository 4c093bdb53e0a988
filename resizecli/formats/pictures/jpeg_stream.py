"""Decoding a JPEG stream, alone or from a container, and refusing it if it is corrupt.

libjpeg only warns of corrupt data, and of its bindings only simplejpeg passes that on. It warns of harmless things
too, so a stream that draws a warning is examined further.
"""

from contextlib import suppress
from io import BytesIO

import imagecodecs
import numpy as np
import simplejpeg

from resizecli.arrays import Array
from resizecli.errors import ResizeError
from resizecli.formats.binary import damaged
from resizecli.formats.codec_errors import check_memory, decoding
from resizecli.formats.pictures import jpeg_damage, jpeg_segments
from resizecli.formats.pictures.jpeg_segments import Frame

_SPACES = {1: "GRAY", 3: "RGB", 4: "CMYK"}
_SEQUENTIAL = (0xC0, 0xC1)
_DECODABLE = (*_SEQUENTIAL, 0xC2, 0xC3, 0xC9, 0xCA)
_LONGEST_SIDE = 65500


def decode(data: bytes, *, as_stored: bool = False) -> Array:
    """The stream's samples. YCbCr becomes RGB, unless three channels are wanted `as_stored`."""
    frame = jpeg_segments.frame_of(data)
    if frame.marker not in _DECODABLE or not frame.height or max(frame.height, frame.width) > _LONGEST_SIDE:
        raise ResizeError("libjpeg does not support this kind or size of JPEG; convert it with another program")
    if as_stored and frame.channels == 3:
        data = jpeg_segments.declared_rgb(data)
    if frame.depth == 8 and (pixels := _strictly(data, frame)) is not None:
        return pixels

    def leniently(stream: bytes) -> Array:
        with decoding("the JPEG data", frame.nbytes):
            return imagecodecs.jpeg8_decode(stream)

    # simplejpeg takes only 8 bits, but the codes are laid out alike at every depth.
    if frame.depth != 8 and _strictly(jpeg_segments.declared_8_bit(data), frame) is not None:
        return leniently(data)
    pixels = leniently(data)
    has_stray_bytes = jpeg_damage.check(data, pixels, leniently)
    if not has_stray_bytes and _has_plain_header(data, frame):  # so the warning was of a bad code
        check_memory(2 * frame.nbytes)
        raise damaged("its JPEG data is corrupt")
    return pixels


def decode_reduced(data: bytes, factor: int) -> Array:
    """An 8-bit picture at a half, a quarter or an eighth of its size, by libjpeg's own scaling."""
    frame = jpeg_segments.frame_of(data)
    if (pixels := _strictly(data, frame, factor)) is not None:
        return pixels
    from PIL.JpegImagePlugin import JpegImageFile  # imagecodecs has no scaling

    decode(data)  # raises if it is corrupt
    with decoding("the JPEG data", frame.nbytes), JpegImageFile(BytesIO(data)) as photo:
        photo.draft(None, (photo.width // factor, photo.height // factor))
        pixels = np.array(photo)
    return ~pixels if frame.channels == 4 else pixels  # Pillow has inverted the inks


def _strictly(data: bytes, frame: Frame, factor: int = 1) -> Array | None:
    """The pixels, or None if libjpeg has any complaint or simplejpeg does not take this kind of stream."""
    if frame.channels in _SPACES:
        height, width = -(-frame.height // factor), -(-frame.width // factor)
        least = {"min_height": height, "min_width": width} if factor > 1 else {}
        with suppress(ValueError, KeyError):  # the latter for a subsampling that it has no name for
            pixels: Array = simplejpeg.decode_jpeg(data, _SPACES[frame.channels], strict=True, **least)
            return pixels[..., 0] if frame.channels == 1 else pixels
    return None


def _has_plain_header(data: bytes, frame: Frame) -> bool:
    """Whether the stream is one sequential scan, with nothing before it that libjpeg or simplejpeg objects to."""
    if frame.depth != 8 or frame.marker not in _SEQUENTIAL or not jpeg_segments.starts_with_whole_scan(data):
        return False
    try:
        simplejpeg.decode_jpeg_header(data, strict=True)
    except (ValueError, KeyError):
        return False
    return True
