"""The plain raster formats that are read through Pillow, and not written.

Some plugins misread some files without a word. Each of those has a function here that mends the picture, or refuses it.
"""

import math
import os
import re
import struct
from collections.abc import Callable
from importlib import import_module
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
import PIL.Image
from PIL import ImageColor

from resizecli.arrays import Array
from resizecli.failures import decoding
from resizecli.formats.binary import length_of, take, unpack
from resizecli.formats.interface import ReadOptions
from resizecli.formats.pictures import pillow, reading
from resizecli.formats.table import PILLOW_PLUGINS
from resizecli.frozen import replace
from resizecli.messages import ResizeError, one_line, truncated
from resizecli.model.raster import Colour, Metadata, Raster
from resizecli.sources.source import Resources
from resizecli.sources.stored import Decoded
from resizecli.steps import pixels

Picture = Any  # an instance of a plugin's class, with that plugin's own attributes
Decoder = Callable[[], Array]

_COLOURS: dict[str, Colour] = {"1": "grey", "L": "grey", "LA": "grey", "P": "grey", "RGB": "rgb", "RGBA": "rgb"}
_DEEP_TYPES = {"I;16": "u2", "I;16L": "u2", "I;16B": "u2", "I": "i4", "F": "f4"}
_X11_COLOURS = {"gray": "#bebebe", "grey": "#bebebe", "green": "#00ff00", "maroon": "#b03060", "purple": "#a020f0"}


class _UnsupportedError(Exception):
    """Pillow would give a wrong picture. The message says what the file has."""


def read(path: Path, options: ReadOptions) -> Raster:
    with path.open("rb") as file:
        start = file.read(4096)
        found = (plugin for plugin, signature in PILLOW_PLUGINS.items() if re.match(signature, start, re.DOTALL))
        if not (plugin := next(found, "Tga" if path.name.lower().endswith(".tga") else None)):
            raise ResizeError("not a picture or volume in a format that resizecli reads")
        count = _open(plugin, file, 0)[0].n_frames if plugin == "Dcx" else 1
        first, *others = (_page(path, file, plugin, number, options) for number in range(count))
    return replace(first, further_pages=tuple(others))


def _open(plugin: str, file: BinaryIO, page: int) -> tuple[Picture, Decoder]:
    """Return a picture whose header is read, and the function that decodes it."""
    file.seek(0)
    start = file.read(148).ljust(148, b"\0")
    file.seek(0)
    kind = getattr(import_module(f"PIL.{'Bmp' if plugin == 'Dib' else plugin}ImagePlugin"), f"{plugin}ImageFile")
    try:
        # The plugin of FTEX closes the file that it is given.
        picture = kind(_plain_xpm(file) if plugin == "Xpm" else BytesIO(file.read()) if plugin == "Ftex" else file)
        if page:
            picture.seek(page)
        if picture.mode not in (*_COLOURS, *_DEEP_TYPES, "CMYK"):
            raise _UnsupportedError(f"{picture.mode} pixels")
        mend = _MENDS.get(plugin)
        return picture, (mend and mend(picture, start, file)) or (lambda: np.array(picture))
    except (ResizeError, MemoryError):
        raise
    except _UnsupportedError as error:
        raise ResizeError(f"{plugin.upper()} with {error} is not read; convert it with ImageMagick") from None
    except Exception as error:
        cause = f"it is damaged, or a kind of {plugin.upper()} that is not read ({one_line(error)})"
        raise ResizeError(f"{cause}; try converting it with ImageMagick") from error


def _page(path: Path, file: BinaryIO, plugin: str, number: int, options: ReadOptions) -> Raster:
    picture, _ = _open(plugin, file, number)
    mode, channels = picture.mode, len(picture.getbands())
    dtype = np.dtype(picture.info.get("dtype") or _DEEP_TYPES.get(mode, "u1"))
    shape, count = reading.shape_for(picture.height, picture.width, channels), picture.height * picture.width

    def load(resources: Resources) -> Array:
        with path.open("rb") as file, decoding(f"the {plugin.upper()} data", count * channels):
            return np.ascontiguousarray(_open(plugin, file, number)[1](), dtype)

    dpi = picture.info.get("dpi")
    image = reading.image_of(
        Decoded(shape, dtype, load, count * (8 + 3 * channels * dtype.itemsize) + 2 * path.stat().st_size),
        plugin.lower(),
        options,
        colour=_COLOURS.get(mode, "cmyk" if mode == "CMYK" else "grey" if dtype == np.uint16 else None),
        alpha=mode in ("LA", "RGBA"),
        metadata=Metadata(dpi=(round(dpi[0]), round(dpi[1])) if dpi and min(dpi) >= 1 else None),
        lossless=not any(tile.codec_name == "bcn" for tile in picture.tile),
    )
    if len(picture.info.get("sizes", ())) > 1:
        image = image.noting("pictures-dropped", f"only the largest of its {len(picture.info['sizes'])} icons is used")
    if mode == "1" and not options.labels:
        return pixels.map_values(image, lambda bits: bits * np.uint8(255), np.uint8)
    if mode != "P":
        return image
    with decoding("its palette"):
        palette = _palette(picture)
    return reading.with_palette(image, palette)


def _palette(picture: Picture) -> Array:
    """Return a picture's palette. Asking the picture itself would decode it."""
    swatch = PIL.Image.frombytes("P", (256, 1), bytes(range(256)))
    swatch.putpalette(*picture.palette.getdata()[::-1])
    swatch.info = picture.info
    colours: Array = pillow.to_array(swatch, "RGBA")[0]
    return colours[:, :3] if len(set(colours[:, 3].tolist())) == 1 else colours


def _mend_blp(picture: Picture, start: bytes, file: BinaryIO) -> None:
    """Pillow overlooks a plane of alpha, and keeps the padding of the last blocks in a row."""
    is_dxt, has_alpha = start.startswith(b"BLP2") and start[8] == 2, picture.mode == "RGBA"
    if (picture.width % 4 or (start[10] and not has_alpha)) if is_dxt else has_alpha:
        raise _UnsupportedError("this layout of pixels or alpha")


def _mend_dds(picture: Picture, start: bytes, file: BinaryIO) -> Decoder | None:
    (capabilities,) = struct.unpack_from("<I", start, 112)
    flags, textures, alpha_mode = struct.unpack_from("<3I", start, 136) if start[84:88] == b"DX10" else (0, 1, 0)
    if capabilities & 0x200200 or flags & 4 or textures > 1:
        raise _UnsupportedError("a cube map, a volume or an array of textures")
    tile = picture.tile[0]
    bits, masks = tile.args if tile.codec_name == "dds_rgb" else (0, ())
    if getattr(picture, "pixel_format", "").startswith("BC6H") or any(mask.bit_count() > 8 for mask in masks):
        raise _UnsupportedError("more than 8 bits in a channel")
    if masks and all(mask in (0xFF << shift for shift in range(0, bits, 8)) for mask in masks):
        # Pillow takes these apart in Python, which needs seconds for each megapixel.
        places, shape = [mask.bit_length() // 8 - 1 for mask in masks], (picture.height, picture.width, bits // 8)
        return lambda: np.frombuffer(take(file, math.prod(shape)), np.uint8).reshape(shape)[..., places]
    is_premultiplied = alpha_mode & 7 == 2 and picture.mode == "RGBA"
    return (lambda: pixels.unpremultiplied(np.asarray(picture))) if is_premultiplied else None


def _mend_icns(picture: Picture, start: bytes, file: BinaryIO) -> Decoder:
    """The icon's own mode is known only once it is decoded."""
    return lambda: pillow.to_array(picture.icns.getimage(picture.best_size), "RGBA")


def _mend_im(picture: Picture, start: bytes, file: BinaryIO) -> None:
    if picture.n_frames > 1 or hasattr(picture, "lut"):
        raise _UnsupportedError("several frames or a look-up table")


def _mend_pcx(picture: Picture, start: bytes, file: BinaryIO) -> None:
    if len(set(picture.info["dpi"])) > 1:  # Many programs write the size of the screen there.
        del picture.info["dpi"]
    file.seek(max(length_of(file) - 769, 0))
    if picture.mode == "L" and start[68] != 2 and file.read(1) != b"\x0c":  # It lacks its palette, and is not grey.
        raise truncated()


def _mend_qoi(picture: Picture, start: bytes, file: BinaryIO) -> Decoder:
    """Pillow decodes in Python. The decoder of imagecodecs is quick, but makes up the pixels that a file lacks."""
    file.seek(-8, os.SEEK_END)
    if file.read() != bytes(7) + b"\1":
        raise truncated()
    file.seek(0)
    return lambda: imagecodecs.qoi_decode(file.read())


def _mend_sgi(picture: Picture, start: bytes, file: BinaryIO) -> Decoder | None:
    """Pillow keeps only the high byte of 16 bits. Told that the bytes are in the other order, it keeps the low one."""
    if start[3] == 1:
        return None
    picture.info["dtype"], tile = "u2", picture.tile[0]

    def decode() -> Array:
        if tile.codec_name != "sgi_rle":
            shape = (len(picture.mode), picture.height, picture.width)
            return np.frombuffer(take(file, 2 * math.prod(shape)), ">u2").reshape(shape).transpose(1, 2, 0)[::-1]
        file.seek(0)
        low = type(picture)(file)
        low.tile = [tile._replace(args=("L;16" if low.mode == "L" else f"{low.mode};16L", *tile.args[1:]))]
        array: Array = np.asarray(picture, np.uint16) << 8 | np.asarray(low)
        return array

    return decode


def _mend_sun(picture: Picture, start: bytes, file: BinaryIO) -> Decoder | None:
    """Pillow overlooks the padding of packed rows, and takes the spare byte of 32 bits to come last."""
    depth, tile = int.from_bytes(start[12:16]), picture.tile[0]
    if tile.codec_name == "sun_rle" and -(-picture.width * depth // 8) % 2:
        raise _UnsupportedError("packed rows of an odd length")
    if picture.palette and picture.mode != "P":
        raise _UnsupportedError(f"a palette for {depth} bits")
    if depth != 32:
        return None
    picture._mode, picture.tile = "RGBA", [tile._replace(args="ARGB" if start[23] == 3 else "ABGR")]
    return lambda: _opaque_if_unused(np.array(picture))


def _mend_tga(picture: Picture, start: bytes, file: BinaryIO) -> Decoder | None:
    """Heed what the header and the extension say of alpha, as Truevision's specification of version 2 has it."""
    if picture.palette and start[7] == 16:
        picture.palette.rawmode = "BGR;15"
    if picture.mode not in ("LA", "RGBA"):
        return None

    def decode() -> Array:
        array, kind = np.array(picture), None
        file.seek(-26, os.SEEK_END)
        extension, signature = unpack(file, "<I4x18s")
        if extension and signature == b"TRUEVISION-XFILE.\0":
            file.seek(extension + 494)
            (kind,) = take(file, 1)
        has_one_bit = picture.mode == "RGBA" and start[16] == 16
        if kind in (0, 1, 2) or (has_one_bit and not start[17] & 15):
            array[..., -1] = 255
        elif has_one_bit:
            array[..., -1] ^= 255  # Pillow takes a set bit for transparent, unlike ImageMagick.
        if kind == 4:
            return pixels.unpremultiplied(array)
        return array if start[17] & 15 == 8 else _opaque_if_unused(array)

    return decode


def _opaque_if_unused(array: Array) -> Array:
    """Some programs put alpha in a byte that the header calls spare, and the others leave it 0."""
    if not array[..., -1].any():
        array[..., -1] = 255
    return array


def _mend_xbm(picture: Picture, start: bytes, file: BinaryIO) -> Decoder:
    """A set bit is ink, which Pillow shows as white."""
    return lambda: ~np.asarray(picture)


def _plain_xpm(file: BinaryIO) -> BytesIO:
    """Return an XPM as Pillow knows it: one string on each line, and each colour as None or six digits."""
    values, *strings = filter(None, re.findall(r'/\*.*?(?:\*/|\Z)|"([^"\n]*)"', file.read().decode("latin-1"), re.S))
    *size, count, letters = map(int, values.split()[:4])
    for at, line in enumerate(strings[:count]):
        name = re.split(r"\s(?:[msg]|g4)\s", re.split(r"\sc\s", line[letters:], maxsplit=1)[1])[0]
        strings[at] = f"{line[:letters]} c {_x11_colour(name.replace(' ', '').strip().lower())}"
    lines = (" ".join(map(str, (*size, count, letters))), *strings)
    return BytesIO(("/* XPM */\n" + "".join(f'"{line}",\n' for line in lines)).encode("latin-1"))


def _x11_colour(name: str) -> str:
    if name == "none":
        return "None"
    if grey := re.fullmatch(r"gr[ae]y(\d+)", name):
        return "#" + f"{int(int(grey[1]) * 2.55 + 0.5):02x}" * 3
    if re.fullmatch(r"#\w{12}", name):
        return f"#{name[1:3]}{name[5:7]}{name[9:11]}"
    return "#" + bytes(ImageColor.getrgb(_X11_COLOURS.get(name, name))[:3]).hex()


# Each is given the picture, the file's first bytes and the file. It may return a decoder to use in place of Pillow's.
_MENDS: dict[str, Callable[[Picture, bytes, BinaryIO], Decoder | None]] = {
    "Blp": _mend_blp,
    "Dds": _mend_dds,
    "Icns": _mend_icns,
    "Im": _mend_im,
    "Pcx": _mend_pcx,
    "Qoi": _mend_qoi,
    "Sgi": _mend_sgi,
    "Sun": _mend_sun,
    "Tga": _mend_tga,
    "Xbm": _mend_xbm,
}
