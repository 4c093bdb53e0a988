"""Asking libjxl for the profile of the pixels that it decodes.

imagecodecs 2026.3, the last for Python 3.11, has no function for that. There we call the libjxl that it has loaded.
"""

import ctypes
from importlib import import_module

import imagecodecs

from resizecli.formats.binary import damaged
from resizecli.formats.codec_errors import decoding

_COLOUR_IS_KNOWN, _OF_DECODED_PIXELS = 0x100, 1  # JXL_DEC_COLOR_ENCODING and JXL_COLOR_PROFILE_TARGET_DATA


def profile_of(data: bytes) -> bytes | None:
    """Return the ICC profile, or None if this build of imagecodecs cannot give it."""
    if info := getattr(imagecodecs, "jpegxl_info", None):
        with decoding("its colour profile"):
            icc: bytes | None = info(data)["iccprofile"]
        return icc
    libjxl = ctypes.CDLL(import_module("imagecodecs._jpegxl").__file__)
    if not hasattr(libjxl, "JxlDecoderCreate"):  # it is linked in privately, as on Windows
        return None
    libjxl.JxlDecoderCreate.restype = ctypes.c_void_p
    decoder, size = ctypes.c_void_p(libjxl.JxlDecoderCreate(None)), ctypes.c_size_t()
    if not decoder:
        raise MemoryError
    try:
        libjxl.JxlDecoderSubscribeEvents(decoder, _COLOUR_IS_KNOWN)
        libjxl.JxlDecoderSetInput(decoder, data, ctypes.c_size_t(len(data)))
        if libjxl.JxlDecoderProcessInput(decoder) != _COLOUR_IS_KNOWN:
            raise damaged("its colour profile cannot be read")
        libjxl.JxlDecoderGetICCProfileSize(decoder, _OF_DECODED_PIXELS, ctypes.byref(size))
        profile = ctypes.create_string_buffer(size.value)
        failed = libjxl.JxlDecoderGetColorAsICCProfile(decoder, _OF_DECODED_PIXELS, profile, size)
        return None if failed else profile.raw
    finally:
        libjxl.JxlDecoderDestroy(decoder)
