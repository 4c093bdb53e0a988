"""Windows bitmaps."""

import re
import struct
from pathlib import Path
from typing import BinaryIO

import numpy as np
import PIL.Image
from PIL.BmpImagePlugin import BmpImageFile

from resizecli.arrays import Array
from resizecli.failures import decoding
from resizecli.formats.binary import take, unpack
from resizecli.formats.interface import Destination, ReadOptions, WriteOptions
from resizecli.formats.pictures import fitting, pillow, reading
from resizecli.frozen import replace
from resizecli.messages import ResizeError, damaged, truncated
from resizecli.model.raster import Metadata, Picture, Raster
from resizecli.sources.source import Resources
from resizecli.sources.stored import Decoded

_ABILITIES = fitting.Abilities("BMP", 2**31 - 1, palette=True, dpi=True)
_FILE_HEADER_BYTES, _VERSION_4_BYTES, _VERSION_5_BYTES = 14, 108, 124
_BIT_FIELDS = 3
# After the last pixel come a few pairs of bytes that pad and end its row, and then the end marker or only zeros.
_END_OF_RUNS = re.compile(rb"(?:..){0,8}(?:\0\x01|\0*\Z)", re.DOTALL)
_MOST_BYTES = 2**32 - 2048  # room for the headers and a palette


def read(path: Path, options: ReadOptions) -> Raster:
    with path.open("rb") as file:
        with decoding("its header"), BmpImageFile(file) as source:
            (width, height), stored_mode, dpi = source.size, source.mode, source.info.get("dpi") or (0, 0)
            table = source.palette if stored_mode == "P" else None
        icc = _embedded_profile(file)

    palette, mode = None, "L" if stored_mode == "1" else stored_mode
    if table:
        layout, entries = table.getdata()
        if len(entries) % len(layout):
            raise truncated()
        colours = np.array(list(entries), np.uint8).reshape(-1, len(layout))[:, 2::-1]  # from BGR or BGRX
        if options.labels:
            palette = colours
        else:
            mode = "L" if (colours == colours[:, :1]).all() else "RGB"

    def load(resources: Resources) -> Array:
        with path.open("rb") as file, decoding("the bitmap", width * height), BmpImageFile(file) as source:
            codec, _, start, _ = source.tile[0]
            array = pillow.to_array(source, mode)
            if codec == "bmp_rle":
                _check_runs_have_ended(file, start)
        return array // 255 if options.labels and stored_mode == "1" else array

    samples = Decoded(reading.shape_for(height, width, len(mode)), np.uint8, load, width * height * (len(mode) + 8.5))
    picture = Picture(palette=palette, from_palette=bool(table) and palette is None)
    x, y = (reading.dots_per_inch(each / 0.0254) for each in dpi)
    metadata = Metadata(icc, dpi=(x, y) if min(dpi) > 0 else None)
    return reading.image_of(samples, "bmp", options, picture, metadata=metadata)


def _check_runs_have_ended(file: BinaryIO, start: int) -> None:
    """Pillow stops once the picture is full. Zeros that damage has left end a row, and so fill it too early."""
    file.read((file.tell() - start) % 2)
    if not _END_OF_RUNS.match(file.read(64)):
        raise damaged("its compressed data holds more rows than its header says")


def _embedded_profile(file: BinaryIO) -> bytes | None:
    file.seek(_FILE_HEADER_BYTES)
    if unpack(file, "<I") != (_VERSION_5_BYTES,):
        return None
    space, start, length = unpack(file, "<52x4s52xII")
    file.seek(_FILE_HEADER_BYTES + start)
    return take(file, length) if space == b"DEBM" else None  # 'MBED', little-endian


def adapt(image: Raster, suffix: str, options: WriteOptions) -> Raster:
    # Many programs overlook a BMP's alpha, so it is written only where the input was such a file already.
    keeps_alpha = image.format == "bmp" and image.alpha
    image = fitting.fitted(image, replace(_ABILITIES, alpha=True, grey=False) if keeps_alpha else _ABILITIES, options)
    if image.samples.nbytes + 3 * image.size["Y"] > _MOST_BYTES:  # rows are padded to four bytes
        raise ResizeError("BMP holds at most 4 GB; use .tif or .png")
    return image


def encoder_memory(image: Raster, options: WriteOptions, threads: int) -> float:
    return 4.2 * fitting.pixel_counts(image)[0]


def write(image: Raster, destination: Destination, options: WriteOptions, resources: Resources) -> None:
    if image.alpha:
        _write_with_alpha(image, destination.open())
        return
    bitmap = PIL.Image.fromarray(image.samples.read())
    if image.picture.palette is not None:
        bitmap.putpalette(image.picture.palette[:256, :3].tobytes().ljust(768, b"\0"))
    bitmap.save(destination.open(), "BMP", dpi=image.metadata.dpi or (0, 0))


def _write_with_alpha(image: Raster, file: BinaryIO) -> None:
    """Write a header of version 4, whose masks say where alpha is. Pillow writes an older one, which cannot."""
    start, length = _FILE_HEADER_BYTES + _VERSION_4_BYTES, image.samples.nbytes
    per_metre = (round(dpi / 0.0254) for dpi in image.metadata.dpi or (0, 0))
    file.write(struct.pack("<2sI4xI", b"BM", start + length, start))
    file.write(struct.pack("<IiiHH", _VERSION_4_BYTES, *image.size.values(), 1, 32))
    file.write(struct.pack("<IIii8x", _BIT_FIELDS, length, *per_metre))
    file.write(struct.pack("<4I4s48x", 0xFF0000, 0xFF00, 0xFF, 0xFF000000, b"BGRs"))  # 'sRGB', little-endian
    file.writelines(row[:, [2, 1, 0, 3]].tobytes() for row in image.samples.read()[::-1])
