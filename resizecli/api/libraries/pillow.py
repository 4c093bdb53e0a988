"""Pillow's images."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import PIL.Image

from resizecli.api.origins import Origin
from resizecli.arrays import Array
from resizecli.errors import ResizeError
from resizecli.formats.options import ReadOptions
from resizecli.formats.pictures import fitting
from resizecli.model.raster import Colour, Metadata, Raster
from resizecli.pipeline.real_values import real_values
from resizecli.sources.stored import InMemory

_COLOURS: dict[str, Colour] = {"L": "grey", "LA": "grey", "RGB": "rgb", "RGBA": "rgb", "CMYK": "cmyk"}
_PLAINER_MODES = {"1": "L", "La": "LA", "RGBa": "RGBA", "PA": "RGBA", "P": "RGB", "RGBX": "RGB", "YCbCr": "RGB"}
_WIDER_TYPES = {"int8": np.int32, "int16": np.int32, "float16": np.float32}


def origin(image: PIL.Image.Image) -> Origin:
    if image.mode in ("LAB", "HSV"):
        raise ResizeError(f"Pillow's mode {image.mode} is not supported; convert it to RGB first")
    return Origin(partial(_read, image.copy()))


def _read(picture: PIL.Image.Image, reading: ReadOptions) -> Raster:
    info, palette = picture.info, None
    if reading.labels and picture.mode == "P":
        palette = _palette(picture)
    elif not (reading.labels and picture.mode in ("1", "L")):
        mode = _PLAINER_MODES.get(picture.mode, picture.mode)
        if picture.has_transparency_data and mode in ("L", "RGB"):
            mode += "A"
        picture = picture.convert(mode) if mode != picture.mode else picture
    array = np.asarray(picture, np.uint8 if picture.mode == "1" else None)
    channels = array.shape[2] if array.ndim > 2 else 1
    xmp = info.get("xmp")
    image = Raster(
        InMemory(array),
        fitting.axes_for(channels),
        "pillow",
        colour=_COLOURS.get(picture.mode, None if picture.mode in ("I", "F") else "grey"),
        alpha=picture.mode in ("LA", "RGBA"),
        palette=palette,
        metadata=Metadata(
            icc=info.get("icc_profile") or None,
            exif=info.get("exif", b"").removeprefix(b"Exif\0\0") or None,
            xmp=xmp.encode() if isinstance(xmp, str) else xmp or None,
            dpi=(float(info["dpi"][0]), float(info["dpi"][1])) if min(info.get("dpi", [0])) > 0 else None,
            gamma=info.get("gamma"),
            chromaticities=info.get("chromaticity"),
        ),
        labels=reading.labels,
    )
    return fitting.as_displayed(image, reading.auto_orient)


def _palette(picture: PIL.Image.Image) -> Array:
    with_alpha = picture.copy()
    with_alpha.apply_transparency()
    mode = "RGBA" if picture.has_transparency_data else "RGB"
    return np.array(with_alpha.getpalette(mode), np.uint8).reshape(-1, len(mode))


def export(image: Raster, read: Callable[[Raster], Array]) -> PIL.Image.Image:
    image = fitting.with_picture_axes(real_values(image), "a Pillow image")
    dtype = np.dtype(_WIDER_TYPES.get(image.samples.dtype.name, image.samples.dtype))
    if image.animation:
        raise ResizeError("a Pillow image holds one frame; save the animation, or take its array")
    held = ("uint8",) if image.channels > 1 else ("bool", "uint8", "uint16", "int32", "float32")
    if dtype.name not in held or image.channels > 4:
        what = f"{image.channels} channels of {dtype}" if image.channels > 1 else str(dtype)
        raise ResizeError(f"a Pillow image cannot hold {what}; resize it with dtype='uint8', or take its array")
    array = np.ascontiguousarray(read(image), dtype)
    if image.colour == "cmyk":
        picture = PIL.Image.frombytes("CMYK", (image.size["X"], image.size["Y"]), array.tobytes())
    else:
        picture = PIL.Image.fromarray(array).copy()  # or it would share the array's memory, and be read-only
    if image.palette is not None and dtype == np.uint8:
        picture.putpalette(image.palette[:256].tobytes(), "RGBA"[: image.palette.shape[1]])
    metadata = fitting.current_metadata(image)
    info: dict[Any, Any] = {
        "icc_profile": metadata.icc,
        "exif": metadata.exif and b"Exif\0\0" + metadata.exif,
        "xmp": metadata.xmp,
        "dpi": metadata.dpi,
        "gamma": metadata.gamma,
        "chromaticity": metadata.chromaticities,
    }
    picture.info.update({key: value for key, value in info.items() if value})
    return picture
