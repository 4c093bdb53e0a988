"""Fitting any image to a kind of TIFF. The result's header says which kind, for the writer."""

import numpy as np

from resizecli.formats.interface import WriteOptions
from resizecli.formats.tiff import geo, imagej, ome, tags
from resizecli.formats.tiff.encoding import is_big, tile_of
from resizecli.formats.tiff.header import Kind, TiffHeader, header_of, is_plain_picture
from resizecli.formats.volumes import fitting
from resizecli.frozen import replace
from resizecli.messages import Part, ResizeError, option
from resizecli.metadata import profiles
from resizecli.model.raster import CHANNEL_NAMES, Raster
from resizecli.steps import unnamed_axes
from resizecli.steps.colour import stripped, to_rgb
from resizecli.steps.pixels import flattened, without_extra_bands

_REWRITTEN_KEYS = {"shape", "axes", "unit", "yunit", "zunit", "spacing", "tunit", "finterval"}  # of tifffile's JSON


def adapt(image: Raster, suffix: str, options: WriteOptions) -> Raster:
    if not {"X", "Y"} <= image.size.keys():
        raise ResizeError("a TIFF needs both a width and a height; write a .npy")
    wants_ome, is_tiled = suffix.startswith(".ome."), tile_of(image, options) is not None
    if image.further_pages and not image.is_scene and (wants_ome or options.pyramid):
        raise ResizeError("its pages differ in size or kind, so they make no OME-TIFF or pyramid; write a plain .tif")
    if options.pyramid and image.guess and image.guess.settled_by != len(image.size):
        raise unnamed_axes.refusal(image)
    image = fitting.with_one_form(image)
    image = stripped(image) if options.strip else _with_profile(image)
    image = _with_palette(to_rgb(image) if wants_ome else image)
    if image.samples.dtype == bool:
        image = fitting.with_c_type(image)
    if options.quality and options.compression is not None:
        raise ResizeError(option("compression"), " does not apply to the JPEG tiles that ", option("quality"), " gives")
    if options.quality:
        image = _for_jpeg(image, options.recipe.paper)
    if not _keeps_kind(image, wants_ome, options):
        image = _as_new_kind(image, wants_ome, options)
    if options.quality and image.channels not in (1, 3 if image.colour else 1):
        raise _no_jpeg(f"{image.channels} bands")
    header = header_of(image)
    header = replace(header, planar=header.planar and not is_tiled)
    notes = dict.fromkeys(note for page in (image, *image.further_pages) for note in page.notes)
    image, big = replace(image, header=header, notes=tuple(notes)), is_big(image, options)
    lost = tags.unwritable(image.metadata, header.kind == "plain", big)
    if any(tags.directories(page.metadata) for page in image.further_pages):
        lost.append("the later pages' exposure and GPS data")
    if image.geometry and image.geometry.placed:
        lost.append("the position and direction in the world")
    if image.picture.animation:
        lost.append("the frames' timing")
    valid = imagej.valid_extras(image, header)
    lost += [name for key, name in imagej.NAMES.items() if key in header.extras and key not in valid]
    lost += ome.losses(image, header)
    if header.kind == "imagej" and big:
        image = image.noting("bigtiff", "this is a BigTIFF, which ImageJ opens through Bio-Formats")
    return _noting_losses(image, lost)


def _noting_losses(image: Raster, lost: list[str]) -> Raster:
    return image.noting("metadata-dropped", f"not kept in the TIFF: {', '.join(lost)}") if lost else image


def _for_jpeg(image: Raster, paper: tuple[int, ...]) -> Raster:
    """Fit the pixels to JPEG tiles, which hold 8-bit grey or RGB."""
    if image.labels or image.nodata is not None:
        raise _no_jpeg("labels" if image.labels else "a nodata value")
    if image.samples.dtype != np.uint8:
        ways_out = "add ", option("dtype", "uint8"), " or ", option("window", "auto"), ", or "
        raise _no_jpeg(str(image.samples.dtype), *ways_out)
    image = without_extra_bands(image)
    if image.colour == "cmyk":
        image = to_rgb(image).noting("colours-converted", "CMYK is converted to RGB for JPEG tiles")
    if image.alpha:
        image = flattened(image, paper, ", as JPEG tiles have none")
    if isinstance(image.header, TiffHeader) and image.header.colormap is not None:  # libtiff takes no palette with JPEG
        image = replace(image, header=replace(image.header, colormap=None))
        image = image.noting("metadata-dropped", "the look-up table is not kept with JPEG tiles")
    return image


def _no_jpeg(what: str, *ways_out: Part) -> ResizeError:
    return ResizeError(f"JPEG tiles cannot hold {what}; ", *ways_out, "leave out ", option("quality"))


def _keeps_kind(image: Raster, wants_ome: bool, options: WriteOptions) -> bool:
    """Tell whether the image was read from a kind of TIFF that can still hold it."""
    header = image.header
    if not isinstance(header, TiffHeader) or not header.describes(image):
        return False
    if header.kind == "ome":
        return image.samples.dtype.name in ome.TYPES and image.channels == header.samples
    if wants_ome:
        return False
    # ImageJ reads no tiles, and viewers find levels only in a plain picture or in OME.
    if (options.pyramid and not is_plain_picture(image)) or (options.chunks and header.kind == "imagej"):
        return False
    if options.chunks and not image.axes.endswith(("YX", "YXS")):
        return False
    if header.tag_unit and "Z" in image.size and image.geometry and "Z" in image.geometry.calibrated:
        return False
    if image.geometry:
        _, resolution = imagej.calibration(image, header)
        if resolution is None:  # the resolution tags cannot leave just x or just y unknown
            return False
    if header.kind == "imagej":
        return imagej.holds(image)
    if header.kind == "plain":
        return not image.geometry or bool(header.tag_unit)
    return image.axes not in ("YX", "YXS") or not tags.description(image.metadata)


def _as_new_kind(image: Raster, wants_ome: bool, options: WriteOptions) -> Raster:
    """Give the image a fresh header, of the plainest kind of TIFF that holds it."""
    own = image.header if isinstance(image.header, TiffHeader) else None
    was_ome = own is not None and own.kind == "ome" and image.samples.dtype.name in ome.TYPES
    wants_ome = wants_ome or was_ome or image.is_scene  # No other kind holds scenes.
    image = _with_planes_last(fitting.with_real_values(image))
    kind = _kind(image, wants_ome, options, in_tags=bool(own and own.tag_unit))
    if kind == "ome":
        image = fitting.with_c_type(image)
        if image.samples.dtype.name not in ome.TYPES:
            advice = "add ", option("dtype", "int32"), "" if image.is_scene else ", or write a plain .tif"
            raise ResizeError(f"OME-TIFF has no {image.samples.dtype}; ", *advice)
        image = _transposed(image, sorted(range(len(image.axes)), key=lambda at: image.axes[at] != "Q"))
    unit = "centimeter" if kind == "plain" and image.geometry else None
    header = TiffHeader(kind, image.axes, image.samples.shape, image.samples.dtype, tag_unit=unit)
    if own:
        header = replace(header, inverted=own.inverted, geo_tags=own.geo_tags)
    had = image.header.format_only_metadata if image.header else ()
    lost = [name for name in had if name not in geo.names(header.geo_tags)]
    if kind == "ome" and image.named_channels:
        header = replace(header, named_channels=image.named_channels)
        lost = [name for name in lost if name != CHANNEL_NAMES]
    if own and own.kind == "shaped" and options.pyramid and own.fields.keys() - _REWRITTEN_KEYS:
        lost.append("the other keys of tifffile's JSON")
    return _noting_losses(replace(image, header=header), lost)


def _kind(image: Raster, wants_ome: bool, options: WriteOptions, in_tags: bool) -> Kind:
    """Choose the kind. With `in_tags`, the input had its pixel size in the resolution tags alone."""
    if wants_ome:
        return "ome"
    # ImageJ and the resolution tags have one unit for all of space, so they cannot leave an axis uncalibrated.
    evenly_calibrated = not image.geometry or image.size.keys() <= set(image.geometry.calibrated)
    if image.axes in ("YX", "YXS") and evenly_calibrated and (options.tiled or in_tags):
        return "plain"
    if not image.geometry and not image.measurement.time_step and not options.pyramid:
        return "plain" if image.axes in ("YX", "YXS") else "shaped"
    if evenly_calibrated and imagej.holds(image) and not image.alpha and not options.tiled:
        return "imagej"
    fits_ome = image.samples.dtype.name in ome.TYPES and image.colour != "cmyk"
    return "ome" if fits_ome and "Q" not in image.axes.lstrip("Q") else "shaped"


def _with_planes_last(image: Raster) -> Raster:
    """Order the axes as a TIFF stores them, with Y, X and S last."""
    # An axis of length 1 has no meaning in a TIFF, and would only hide the colours or rule out ImageJ's order.
    kept = [at for at, axis in enumerate(image.axes) if image.samples.shape[at] > 1 or axis in "XYZ"]
    image = image.arranged(image.axis_layout(kept))
    if image.column_major and image.axes.endswith("QXY"):  # a bare array's order in memory means nothing
        image = _transposed(image, list(range(len(image.axes)))[::-1])
    if image.axes in ("YXQ", "YXC"):  # a bare array's colours or bands
        count = image.samples.shape[-1]
        is_rgb = count in (3, 4) and image.samples.dtype in (np.uint8, np.uint16)
        return replace(image, axes="YXS", colour="rgb" if is_rgb else None, alpha=is_rgb and count == 4)
    return _transposed(image, sorted(range(len(image.axes)), key=lambda at: "YXS".find(image.axes[at])))


def _transposed(image: Raster, order: list[int]) -> Raster:
    return replace(image.arranged(image.axis_layout(order)), column_major=False)


def _with_palette(image: Raster) -> Raster:
    if image.picture.palette is None:
        return image
    if image.samples.dtype not in (np.uint8, np.uint16):
        lost = f"a TIFF of {image.samples.dtype} has no palette"
        return image.with_picture(palette=None).noting("metadata-dropped", lost)
    if (image.picture.palette[:, 3:] != 255).any():
        return image.noting("metadata-dropped", "a TIFF's palette has no transparency")
    return image


def _with_profile(image: Raster) -> Raster:
    metadata = image.metadata
    # Gamma and chromaticities become a profile, which is what TIFF's readers understand.
    icc = metadata.icc or (profiles.describing(metadata, grey=image.colour == "grey") if image.colour else None)
    return image.with_metadata(icc=icc)
