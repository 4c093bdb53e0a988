"""Decoding a JPEG stream, alone or from a container, and refusing it if it is corrupt.

libjpeg only warns of corrupt data, and of its bindings only simplejpeg passes that on. So simplejpeg is a short cut: a
stream that it decodes with no warning is taken as sound. Any other is checked before it is decoded.
"""

from contextlib import suppress
from io import BytesIO

import imagecodecs
import numpy as np

from resizecli.arrays import Array
from resizecli.errors import ResizeError
from resizecli.formats.codec_errors import decoding
from resizecli.formats.pictures import jpeg_damage, jpeg_huffman, jpeg_segments
from resizecli.formats.pictures.jpeg_segments import Frame
from resizecli.notes import Listener

try:
    import simplejpeg
except ModuleNotFoundError:  # it has no wheel for the newest Python
    simplejpeg = None

_SPACES = {1: "GRAY", 3: "RGB", 4: "CMYK"}
_DECODABLE = (0xC0, 0xC1, 0xC2, 0xC3, 0xC9, 0xCA)
_LONGEST_SIDE = 65500


def decode(data: bytes, note: Listener, *, as_stored: bool = False) -> Array:
    """The stream's samples. YCbCr becomes RGB, unless three channels are wanted `as_stored`."""
    frame = _supported_frame(data)
    if frame.is_lossless and (frame.channels == 1 or (set(frame.sampling) == {0x11} and as_stored)):
        return jpeg_huffman.decode_lossless(data, frame)
    if as_stored and frame.channels == 3:
        data = jpeg_segments.declared_rgb(data)
    if (pixels := _without_warning(data, frame)) is not None:
        return pixels
    return _leniently(_checked(data, frame), frame)


def decode_reduced(data: bytes, factor: int, note: Listener) -> Array:
    """An 8-bit picture at a half, a quarter or an eighth of its size, by libjpeg's own scaling."""
    frame = _supported_frame(data)
    if (pixels := _without_warning(data, frame, factor)) is not None:
        return pixels
    from PIL.JpegImagePlugin import JpegImageFile  # imagecodecs has no scaling

    data = _checked(data, frame)
    with decoding("the JPEG data", frame.nbytes), JpegImageFile(BytesIO(data)) as photo:
        photo.draft(None, (photo.width // factor, photo.height // factor))
        pixels = np.array(photo)
    return ~pixels if frame.channels == 4 else pixels  # Pillow has inverted the inks


def _supported_frame(data: bytes) -> Frame:
    frame = jpeg_segments.frame_of(data)
    if frame.marker not in _DECODABLE or not all(0 < side <= _LONGEST_SIDE for side in (frame.height, frame.width)):
        raise ResizeError("libjpeg does not support this kind or size of JPEG; convert it with another program")
    return frame


def _without_warning(data: bytes, frame: Frame, factor: int = 1) -> Array | None:
    """The pixels, or None if libjpeg has any complaint, or simplejpeg is absent or does not take this kind."""
    if simplejpeg and frame.depth == 8 and frame.channels in _SPACES and not frame.is_lossless:
        height, width = -(-frame.height // factor), -(-frame.width // factor)
        least = {"min_height": height, "min_width": width} if factor > 1 else {}
        with suppress(ValueError, KeyError):  # the latter for a subsampling that it has no name for
            pixels: Array = simplejpeg.decode_jpeg(data, _SPACES[frame.channels], strict=True, **least)
            return pixels[..., 0] if frame.channels == 1 else pixels
    return None


def _checked(data: bytes, frame: Frame) -> bytes:
    """Refuse a corrupt stream. Return a sound one, with an end marker if it had none."""
    if frame.is_arithmetic:
        jpeg_damage.check_arithmetic(data, frame, lambda stream: _leniently(stream, frame))
        return data
    with suppress(ResizeError):  # the check below names the cause
        if mended := jpeg_huffman.without_trailer(data, frame):
            return mended
    jpeg_huffman.check(data, frame)
    return data


def _leniently(data: bytes, frame: Frame) -> Array:
    with decoding("the JPEG data", frame.nbytes):
        pixels: Array = imagecodecs.jpeg_decode(data)
    # When libjpeg refuses, imagecodecs 2026.3 tries its lossless decoder, which finds no picture in a lossy stream.
    if pixels.shape[:2] != (frame.height, frame.width):
        raise jpeg_damage.corrupt()
    return pixels
