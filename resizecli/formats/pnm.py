"""Netpbm's PBM, PGM and PPM, and PFM: a header in text, then bare samples."""

import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from resizecli.errors import ResizeError
from resizecli.formats.atomic import Destination
from resizecli.formats.binary import damaged, truncated
from resizecli.formats.options import ReadOptions, WriteOptions
from resizecli.imaging import picture, pixels
from resizecli.imaging.image import Image
from resizecli.imaging.samples import Array, Samples

_COMMENT = rb"#[^\r\n]*+"
_FIELD = rb"(?:\s|%b)++([^\s#]++)" % _COMMENT
_LONGEST_HEADER = 1 << 16
_BITS, _PLAIN, _FLOATS, _COLOUR = b"14", b"123", b"fF", b"36F"


def read(path: Path, options: ReadOptions) -> Image:
    with path.open("rb") as file:
        start = file.read(_LONGEST_HEADER)
    kind = start[1:2]
    match = re.match(rb"P." + _FIELD * (2 if kind in _BITS else 3) + rb"(?:%b)?\s" % _COMMENT, start)
    try:
        width, height, third = [float(field) for field in (*(match.groups() if match else ()), 1)][:3]
        shape = picture.shape_for(int(height), int(width), 3 if kind in _COLOUR else 1)
        white = int(third)
    except (ValueError, OverflowError):
        raise damaged("its header cannot be read") from None
    assert match
    stored: np.dtype[Any]
    if kind in _FLOATS:
        stored = np.dtype("<f4" if third < 0 else ">f4")
    elif 0 < white < 1 << 16:
        stored = np.dtype("u1" if white < 256 else ">u2")
    else:
        raise damaged("its largest value is not from 1 to 65535")
    dtype, offset = stored.newbyteorder("="), match.end()
    count = shape[0] * -(-shape[1] // 8) if kind == b"4" else math.prod(shape)
    spare = path.stat().st_size - offset - count * (1 if kind in _PLAIN else stored.itemsize)
    if spare < 0:
        raise truncated()
    if spare == 1 and start[offset - 1 : offset + 1] == b"\r\n":  # a header written in Windows' text mode
        offset += 1

    def load() -> Array:
        if kind in _PLAIN:
            values = _parse_plain(path.read_bytes()[offset:], count, kind in _BITS, white).astype(dtype)
        else:
            values = np.fromfile(path, stored, count, offset=offset).astype(dtype, copy=False)
        if kind == b"4":
            values = np.unpackbits(values.reshape(shape[0], -1), axis=1, count=shape[1])
        values = values.reshape(shape)
        if kind in _FLOATS:
            return np.ascontiguousarray(values[::-1])  # stored bottom up
        if options.labels:
            return values
        return pixels.rescaled(1 - values if kind in _BITS else values, white, 256**dtype.itemsize - 1)

    has_more = kind not in _PLAIN and spare >= count * stored.itemsize + 7
    return Image(
        Samples.deferred(shape, dtype, load),
        picture.axes_for(3 if kind in _COLOUR else 1),
        "pnm",
        colour="rgb" if kind in _COLOUR else "grey",
        labels=options.labels,
        notes=("only the first of its pictures is read",) * has_more,
    )


def _parse_plain(text: bytes, count: int, bits: bool, white: int) -> Array:
    words = re.findall(rb"\S" if bits else rb"\S+", re.sub(_COMMENT, b"", text))[:count]
    if len(words) < count:
        raise truncated()
    if not all(word.isdigit() and int(word) <= white for word in words):
        raise damaged(f"some of its values are not from 0 to {white}")
    return np.fromiter(map(int, words), np.uint16)


def adapt(image: Image, suffix: str, options: WriteOptions) -> Image:
    name = suffix[1:].upper()
    if image.samples.dtype.kind == "f" and suffix != ".pfm":
        raise ResizeError(f"{name} cannot hold {image.samples.dtype} values; use .pfm, or add --dtype uint8 or uint16")
    abilities = picture.Abilities(name, 2**31 - 1, grey=suffix != ".ppm", sixteen_bits=True, floats=True)
    was_bool = image.samples.dtype == np.bool_
    image = picture.fitted(image, abilities, options.strip)
    if suffix == ".pfm":
        return _as_floats(image)
    if suffix in (".pgm", ".pbm") and image.colour == "rgb":
        if image.labels:
            raise ResizeError(f"{name} would change labels that are colours; use .ppm or .png")
        image = pixels.rgb_as_grey(image).noting(f"colours are turned to grey for {name}")
    if suffix == ".pbm" and not image.labels and not was_bool:
        return image.noting("greys are rounded to black or white for PBM")
    return image


def _as_floats(image: Image) -> Image:
    dtype = image.samples.dtype
    if dtype.kind == "u" and not image.labels:
        white = np.float32(np.iinfo(dtype).max)
        image = replace(image, samples=image.samples.map(lambda chunk: chunk / white, np.float32))
        return image.noting("values are scaled to the range 0 to 1 for PFM")
    if dtype.itemsize > 4:
        if image.labels:
            raise ResizeError("PFM would change the labels; use .tif or .npy")
        image = image.noting(f"{dtype} is rounded to float32 for PFM")
    return replace(image, samples=image.samples.map(lambda chunk: chunk.astype(np.float32), np.float32))


def write(image: Image, destination: Destination, options: WriteOptions) -> None:
    array, colour = image.samples.read(), image.colour == "rgb"
    size = f"{image.size['X']} {image.size['Y']}"
    if array.dtype.kind == "f":
        header, data = f"P{'F' if colour else 'f'}\n{size}\n-1.0\n", array[::-1].astype("<f4")
    elif destination.path.name.lower().endswith(".pbm"):
        if image.labels and array.max() > 1:
            raise ResizeError("PBM holds only the labels 0 and 1; use .pgm or .png")
        black = array if image.labels else array <= np.iinfo(array.dtype).max // 2
        header, data = f"P4\n{size}\n", np.packbits(black, axis=1)
    else:
        header = f"P{6 if colour else 5}\n{size}\n{np.iinfo(array.dtype).max}\n"
        data = array.astype(array.dtype.newbyteorder(">"), copy=False)
    destination.open().writelines([header.encode(), np.ascontiguousarray(data).data])
