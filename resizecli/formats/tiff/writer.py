"""Writing an adapted image, a page at a time."""

import json
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from tifffile import EXTRASAMPLE, TiffWriter, imagej_metadata_tag

from resizecli.formats.atomic import Destination
from resizecli.formats.options import WriteOptions
from resizecli.formats.tiff import imagej, ome, tags
from resizecli.formats.tiff.header import Header, is_big
from resizecli.imaging.image import Image
from resizecli.imaging.samples import Array

# Deflate is the one compression that every reader has. There is no predictor: ImageJ would ignore it.
_LEVEL = 4
_BUFFER_BYTES = 8 << 20


def write(image: Image, destination: Destination, options: WriteOptions) -> None:
    header: Header = image.header
    file, big = destination.open(), is_big(image)
    level = _LEVEL if options.compression is None else options.compression
    extra = tags.extra(image.metadata, None if options.strip else header.iptc, big)
    if header.kind == "imagej":
        extra += imagej_metadata_tag(imagej.valid_extras(image, header, options.strip), "<")
    pages = _pages(image, header)
    with TiffWriter(file, bigtiff=big, byteorder="<", ome=False, shaped=False) as tiff:
        tiff.write(
            pages,
            shape=_stored_shape(image.samples.shape, header),
            dtype=image.samples.dtype,
            compression="zlib" if level else None,
            compressionargs={"level": level},
            iccprofile=image.metadata.icc,
            software=False,
            metadata=None,
            extratags=extra,
            maxworkers=options.threads,
            buffersize=_BUFFER_BYTES,
            **_colour_tags(image, header),
            **_layout_tags(image, header, options.strip),
        )
    next(pages, None)  # the source checks itself at its end
    if not big:
        tags.append_directories(file, image.metadata)


def _pages(image: Image, header: Header) -> Iterator[Array]:
    rank = 3 if image.axes.endswith("S") else 2
    pages = image.samples.pieces(image.samples.shape[-rank:])
    # Not a generator, which tifffile would close after the last page.
    return map(partial(np.moveaxis, source=-1, destination=0 if header.planar else -1), pages)


def _stored_shape(shape: tuple[int, ...], header: Header) -> tuple[int, ...]:
    return (*shape[:-3], shape[-1], *shape[-3:-1]) if header.planar else shape


def _colour_tags(image: Image, header: Header) -> dict[str, Any]:
    if image.axes.endswith("S"):
        model, inks = {"rgb": ("rgb", 3), "cmyk": ("separated", 4)}.get(str(image.colour), ("minisblack", 1))
        extras = [EXTRASAMPLE.UNSPECIFIED] * (image.samples.shape[-1] - inks - image.alpha)
        return {
            "photometric": model,
            "planarconfig": "separate" if header.planar else "contig",
            "extrasamples": extras + [EXTRASAMPLE.UNASSALPHA] * image.alpha,
        }
    entries = 1 << 8 * image.samples.dtype.itemsize
    if image.palette is not None:
        colormap = np.zeros((3, entries), np.uint16)
        colormap[:, : len(image.palette)] = image.palette[:entries, :3].T.astype(np.uint16) * 257
        return {"photometric": "palette", "colormap": colormap}
    if header.colormap is not None and image.samples.dtype == header.dtype and header.colormap.shape[1] == entries:
        return {"photometric": "palette", "colormap": header.colormap}
    return {"photometric": "miniswhite" if header.inverted else "minisblack"}


def _layout_tags(image: Image, header: Header, strip: bool) -> dict[str, Any]:
    """The description and resolution, which together carry axes and calibration."""
    if header.kind == "ome":
        text, resolution = ome.description(image, header, strip)
        unit = "centimeter"
    else:
        fields, resolution = imagej.calibration(image, header)
        unit = "none"
        if header.kind == "imagej":
            text = imagej.description(image, header, fields)
        elif header.kind == "shaped":
            text = json.dumps(_shaped(image, header, fields, strip)).encode()
        else:
            text = (tags.description(image.metadata) or "").encode()
    if resolution is None and image.metadata.dpi:
        resolution, unit = image.metadata.dpi, "inch"
    return {"description": text or None, "resolution": resolution, "resolutionunit": resolution and unit}


def _shaped(image: Image, header: Header, fields: dict[str, Any], strip: bool) -> dict[str, Any]:
    """tifffile's JSON, in which axes of length 1 and the user's own keys survive."""
    if strip:
        fields = {key: value for key, value in fields.items() if key in imagej.CALIBRATION_KEYS | {"axes"}}
    shape = list(_stored_shape(image.samples.shape, header))
    if header.squeezed is None:
        axes = image.axes[:-3] + "SYX" if header.planar else image.axes
        return fields | {"shape": shape, "axes": axes}
    for at in header.squeezed:
        shape.insert(at, 1)
    return fields | {"shape": shape}
