"""Fitting any image to a kind of TIFF. The result's header says which kind, for the writer."""

import re
from dataclasses import replace

import numpy as np

from resizecli.errors import ResizeError
from resizecli.formats.options import WriteOptions
from resizecli.formats.pictures.fitting import current_metadata
from resizecli.formats.tiff import imagej, ome, tags
from resizecli.formats.tiff.header import Header, Kind, is_big
from resizecli.formats.volumes import fitting
from resizecli.model import profiles
from resizecli.model.raster import Raster
from resizecli.pipeline.colour import stripped, to_rgb
from resizecli.wording import option


def adapt(image: Raster, suffix: str, options: WriteOptions) -> Raster:
    if not {"X", "Y"} <= image.size.keys():
        raise ResizeError("a TIFF needs both a width and a height; write a .npy")
    wants_ome = suffix.startswith(".ome.")
    image = stripped(image) if options.strip else _with_current_metadata(image)
    image = _with_palette(to_rgb(image) if wants_ome else image)
    if image.samples.dtype == bool:
        image = fitting.with_c_type(image)
    if not _keeps_kind(image, wants_ome):
        image = _as_new_kind(image, wants_ome)
    header = image.header
    assert isinstance(header, Header)
    lost = tags.unwritable(image.metadata, header.kind == "plain", is_big(image))
    if image.geometry and image.geometry.placed:
        lost.append("the position and direction in the world")
    if image.animation:
        lost.append("the frames' timing")
    valid = imagej.valid_extras(image, header, strip=False)
    lost += [name for key, name in imagej.NAMES.items() if key in header.extras and key not in valid]
    if header.xml and not header.has_grid_of(image) and ome.has_regions(header.xml):
        lost.append("OME's regions of interest")
    if header.kind == "imagej" and is_big(image):
        image = image.noting("bigtiff", "this is a BigTIFF, which ImageJ opens through Bio-Formats")
    return image.noting("metadata-dropped", f"not kept in the TIFF: {', '.join(lost)}") if lost else image


def _keeps_kind(image: Raster, wants_ome: bool) -> bool:
    """Tell whether the image was read from a kind of TIFF that can still hold it."""
    header = image.header
    if not isinstance(header, Header) or not header.describes(image):
        return False
    if header.kind == "ome":
        samples = image.samples.shape[-1] if image.axes.endswith("S") else 1
        return image.samples.dtype.name in ome.TYPES and samples == header.samples
    if wants_ome:
        return False
    if image.geometry:
        _, resolution = imagej.calibration(image, header)
        if resolution is None:  # the resolution tags cannot leave just x or just y unknown
            return False
    if header.kind == "imagej":
        in_order = re.fullmatch("T?Z?C?YXS?", image.axes) is not None
        return in_order and imagej.holds(image)
    if header.kind == "plain":
        return not image.geometry
    return image.axes not in ("YX", "YXS") or not tags.description(image.metadata)


def _as_new_kind(image: Raster, wants_ome: bool) -> Raster:
    """Give the image a fresh header, of the plainest kind of TIFF that holds it."""
    own = image.header if isinstance(image.header, Header) else None
    wants_ome = wants_ome or (own is not None and own.kind == "ome" and image.samples.dtype.name in ome.TYPES)
    image = _with_planes_last(fitting.with_real_values(image))
    kind = _kind(image, wants_ome)
    if kind == "ome":
        image = fitting.with_c_type(image)
        if image.samples.dtype.name not in ome.TYPES:
            advice = "add ", option("dtype", "int32"), ", or write a plain .tif"
            raise ResizeError(f"OME-TIFF has no {image.samples.dtype}; ", *advice)
        image = _transposed(image, sorted(range(len(image.axes)), key=lambda at: image.axes[at] != "Q"))
    if image.header and (lost := image.header.format_only_metadata):
        image = image.noting("metadata-dropped", f"not kept in the TIFF: {', '.join(lost)}")
    header = Header(kind, image.axes, image.samples.shape, image.samples.dtype)
    return replace(image, header=replace(header, inverted=own.inverted) if own else header)


def _kind(image: Raster, wants_ome: bool) -> Kind:
    if wants_ome:
        return "ome"
    if not image.geometry and not image.time_step:
        return "plain" if image.axes in ("YX", "YXS") else "shaped"
    # ImageJ has one unit for all of space, so it cannot leave an axis uncalibrated.
    evenly_calibrated = not image.geometry or image.size.keys() <= set(image.geometry.calibrated)
    if evenly_calibrated and re.fullmatch("T?Z?C?YXS?", image.axes) and imagej.holds(image) and not image.alpha:
        return "imagej"
    fits_ome = image.samples.dtype.name in ome.TYPES and image.colour != "cmyk"
    return "ome" if fits_ome and "Q" not in image.axes.lstrip("Q") else "shaped"


def _with_planes_last(image: Raster) -> Raster:
    """Order the axes as a TIFF stores them, with Y, X and S last."""
    if image.column_major and image.axes.endswith("QXY"):  # a bare array's order in memory means nothing
        image = _transposed(image, list(range(len(image.axes)))[::-1])
    if image.axes in ("YXQ", "YXC") and image.samples.shape[-1] > 1:  # a bare array's colours or bands
        count = image.samples.shape[-1]
        is_rgb = count in (3, 4) and image.samples.dtype in (np.uint8, np.uint16)
        return replace(image, axes="YXS", colour="rgb" if is_rgb else None, alpha=is_rgb and count == 4)
    # An axis of length 1 has no meaning in a TIFF, and would only rule out ImageJ's order.
    kept = [at for at, axis in enumerate(image.axes) if image.samples.shape[at] > 1 or axis in "XYZ"]
    return _transposed(image, sorted(kept, key=lambda at: "YXS".find(image.axes[at])))


def _transposed(image: Raster, order: list[int]) -> Raster:
    return replace(image.arranged(image.axis_layout(order)), column_major=False)


def _with_palette(image: Raster) -> Raster:
    if image.palette is None:
        return image
    if image.samples.dtype not in (np.uint8, np.uint16):
        return replace(image, palette=None).noting(
            "metadata-dropped", f"a TIFF of {image.samples.dtype} has no palette"
        )
    if (image.palette[:, 3:] != 255).any():
        return image.noting("metadata-dropped", "a TIFF's palette has no transparency")
    return image


def _with_current_metadata(image: Raster) -> Raster:
    metadata = current_metadata(image)
    # Gamma and chromaticities become a profile, which is what TIFF's readers understand.
    icc = metadata.icc or (profiles.describing(metadata, grey=image.colour == "grey") if image.colour else None)
    return replace(image, metadata=replace(metadata, icc=icc))
