"""Fitting any image into what a picture format can hold."""

import math

import numpy as np

from resizecli.formats.interface import WriteOptions
from resizecli.formats.pictures.reading import EMPTY_XMP, LABELS_IN_XMP, axes_for, noting_pixel_aspect
from resizecli.frozen import record, replace
from resizecli.messages import ResizeError, option
from resizecli.metadata.carrying import has_oblong_pixels
from resizecli.model.raster import Raster
from resizecli.steps import colour, pixels
from resizecli.steps.orientation import slice_facing_z


@record()
class Abilities:
    """What a format holds beyond one frame of 8-bit RGB."""

    name: str
    longest_side: int
    grey: bool = True
    sixteen_bits: bool = False
    measurements: bool = False  # it is used to store 16-bit values, and not only to show them
    floats: bool = False
    alpha: bool = False
    cmyk: bool = False
    palette: bool = False
    frames: bool = False
    profile: bool = False
    gamma: bool = False  # and chromaticities
    exif_and_xmp: bool = False
    iptc: bool = False
    text: bool = False  # under any keyword
    dpi: bool = False  # in a field of its own, which programs heed
    nodata: bool = False
    lossy: bool = False


def pixel_counts(image: Raster) -> tuple[int, int]:
    """Return the number of pixels in one frame, and in all."""
    pixels = math.prod(image.size.values())
    return pixels, pixels * (len(image.picture.animation.durations) if image.picture.animation else 1)


def whole_durations(image: Raster, unit: int = 1) -> list[int]:
    """Return the frames' durations in multiples of `unit` milliseconds, rounded so that errors do not add up."""
    ends = np.rint(np.cumsum(image.picture.animation.durations if image.picture.animation else [0]) / unit)
    return [int(duration) * unit for duration in np.diff(ends, prepend=0)]


def fitted(image: Raster, abilities: Abilities, options: WriteOptions) -> Raster:
    """Return `image` with axes [T]YX[S] and only what the format holds, and a note for each loss."""
    name = abilities.name
    is_single_measurement = image.colour is None and with_picture_axes(image, name).channels == 1
    if is_single_measurement and not (options.recipe.dtype or options.recipe.sums):
        from resizecli.steps import viewing

        if viewing.needs_window(image, abilities.measurements):
            image = viewing.as_viewed(image)
    if image.picture.palette is not None and not (abilities.palette or options.recipe.labels):
        image = pixels.in_palette_colours(image)  # nobody asked for the indices, which would look black
    image = with_picture_axes(image, name)
    if colour.is_linear_light(image) and not abilities.floats:
        cause = "its linear light is shown in 8 bits of sRGB, and what is brighter than white is clipped"
        image = colour.as_shown(image).noting("depth-scaled", cause)
    image = _with_picture_type(image, abilities)
    if max(image.size.values()) > abilities.longest_side:
        raise ResizeError(f"{name} holds at most {abilities.longest_side} pixels a side; use .tif")
    if image.labels:
        _check_labels_survive(image, abilities)
    if image.picture.palette is not None and not (abilities.palette and image.samples.dtype == np.uint8):
        image = image.noting("metadata-dropped", f"the labels are written to {name} without their palette")
        image = image.with_picture(palette=None)
    if image.measurement.rescale != (1.0, 0.0):
        if image.labels or image.measurement.rescale[0] < 0:
            wrong = "other labels" if image.labels else "a negative"
            raise ResizeError(f"{name} holds no slope or intercept, and the stored values are {wrong}; write a .tif")
        image = image.noting("slope-dropped", f"{name} holds the stored values but not their slope")
        image = image.with_measurement(rescale=(1.0, 0.0))
    if image.geometry:
        if image.geometry.placed or not image.metadata.has_new_dpi:  # A DPI holds a spacing.
            image = image.noting("geometry-dropped", f"{name} does not keep the spacing or position")
        image = replace(image, geometry=None)
    if image.picture.animation and not abilities.frames:
        image = pixels.first_frame(image, f", as {name} holds one")
    if has_oblong_pixels(image) and (options.strip or not abilities.dpi):
        image = noting_pixel_aspect(image, *image.metadata.dpi or ())
    elif image.metadata.has_new_dpi and not (abilities.dpi or (image.metadata.exif and abilities.exif_and_xmp)):
        image = image.noting("metadata-dropped", f"the new DPI is not kept in {name}; .png, .jpg and .tif hold it")
    if options.strip:
        image = colour.stripped(image)
    elif image.header and (lost := image.header.format_only_metadata):
        image = image.noting("metadata-dropped", f"not kept in {name}: {', '.join(lost)}")
    samples = image.samples
    image = _with_fitting_colours(image, abilities)
    if image.alpha and not abilities.alpha:
        image = pixels.flattened(image, options.recipe.paper, f", as {name} has none")
    if image.samples.dtype == np.uint16 and not abilities.sixteen_bits:
        image = pixels.eight_bit(image).noting("depth-scaled", f"16 bits are scaled to 8 for {name}")
    if image.colour == "grey" and not abilities.grey:
        image = pixels.grey_as_rgb(image)
    if image.nodata is not None and not (abilities.nodata and image.samples is samples):
        cause = f"{name} does not record that {image.nodata:g} stands for no data; .tif does"
        image = replace(image, nodata=None).noting("metadata-dropped", cause)
    return _with_fitting_tags(image, abilities)


def _with_fitting_tags(image: Raster, abilities: Abilities) -> Raster:
    if image.metadata.text and abilities.exif_and_xmp and not abilities.text:
        from resizecli.metadata import exif

        image = image.with_metadata(exif=exif.with_credits(image.metadata.exif, image.metadata.text))
    if (image.metadata.exif or image.metadata.xmp) and not abilities.exif_and_xmp:
        image = image.noting("metadata-dropped", f"EXIF and XMP are not kept in {abilities.name}")
        image = image.with_metadata(exif=None, xmp=None)
    if image.metadata.iptc and not abilities.iptc:
        image = image.noting("metadata-dropped", f"IPTC is not kept in {abilities.name}")
    return image


def with_labels_marked(image: Raster, options: WriteOptions) -> Raster:
    """Return the image with XMP that says that it is labels, if it is."""
    if not image.labels or options.strip:
        return image
    end = b"</rdf:RDF>"
    return image.with_metadata(xmp=(image.metadata.xmp or EMPTY_XMP).replace(end, LABELS_IN_XMP + end, 1))


def with_picture_axes(image: Raster, name: str) -> Raster:
    image = slice_facing_z(pixels.without_extra_bands(pixels.with_straight_alpha(image)))
    lengths = image.samples.shape
    if image.size.get("Z", 1) > 1:
        advice = "use .tif or .nii.gz, take one slice with ", option("region"), ", or use resizecli preview"
        raise ResizeError(f"a volume does not fit in {name}; ", *advice)
    if "X" not in image.axes or "Y" not in image.axes:
        raise ResizeError(f"{name} needs a width and a height; use .npy")
    others = [index for index, axis in enumerate(image.axes) if axis not in "YX" and lengths[index] > 1]
    time = [index for index in others if image.axes[index] == "T" and image.picture.animation]
    channel = [index for index in others if image.axes[index] in ("S" if image.colour else "SCQ")]
    channels = lengths[channel[0]] if channel else 1
    most_channels = {None: 4, "grey": 1 + image.alpha, "rgb": 3 + image.alpha, "cmyk": 4 + image.alpha}
    if len(time + channel) < len(others) or len(channel) > 1 or channels > most_channels[image.colour]:
        shape = "x".join(map(str, lengths))
        paging = (", or take one page with ", option("region", "WxHx1+0+0+PAGE")) if image.axes[:3] == "QYX" else ()
        raise ResizeError(f"a stack ({image.axes}, {shape}) does not fit in {name}; use .tif or .npy", *paging)

    if image.colour and image.axes == axes_for(channels) and not (image.picture.animation or image.levels):
        return image
    order = [*time, image.axes.index("Y"), image.axes.index("X"), *channel]
    return replace(
        image.arranged(list(zip(axes_for(channels, bool(time)), order, strict=True))),
        colour=image.colour or ("rgb" if channels > 2 else "grey"),
        alpha=image.alpha if image.colour else channels in (2, 4),
        levels=(),
    ).with_picture(animation=image.picture.animation if time else None)


def _with_picture_type(image: Raster, abilities: Abilities) -> Raster:
    dtype = image.samples.dtype
    if dtype == np.bool_:
        white = np.uint8(1 if image.labels else 255)
        return pixels.map_values(image, lambda bits: bits * white, np.uint8)
    if dtype not in (np.uint8, np.uint16) and not (abilities.floats and dtype.kind == "f"):
        advice = option("dtype", "uint8"), " or uint16, or ", option("window", "auto")
        raise ResizeError(f"{abilities.name} cannot hold {dtype} values; use .tif or .npy, or add ", *advice)
    return pixels.with_black_as_zero(image) if dtype.kind == "u" else image


def _check_labels_survive(image: Raster, abilities: Abilities) -> None:
    if (
        abilities.lossy
        or (image.samples.dtype == np.uint16 and not abilities.sixteen_bits)
        or (image.alpha and not abilities.alpha)
        or (image.colour == "cmyk" and not abilities.cmyk)
    ):
        advice = "use .png or .tif, or take it for a picture with ", option("labels", False)
        raise ResizeError(f"{abilities.name} would change the labels; ", *advice)


def _with_fitting_colours(image: Raster, abilities: Abilities) -> Raster:
    name = abilities.name
    if image.colour == "cmyk" and not abilities.cmyk:
        return colour.to_rgb(image).noting("colours-converted", f"CMYK is converted to RGB for {name}")
    if not colour.is_described(image):
        return image
    if image.picture.palette is not None and abilities.gamma:
        return image  # its profile is for the palette's colours
    # A grey profile is not valid for the RGB that stands in for grey.
    carried = abilities.profile and (abilities.grey or image.colour != "grey")
    if carried and abilities.gamma:
        return image.with_metadata(icc=image.metadata.icc and colour.profile_of(image))
    if carried:
        return colour.undescribed(image).with_metadata(icc=colour.profile_of(image))
    if image.labels or not colour.differs_from_srgb(image):
        return colour.undescribed(image)
    if image.samples.dtype.kind == "f":
        return colour.undescribed(image).noting("metadata-dropped", f"the colour profile is not kept in {name}")
    cause = f"colours are converted to sRGB, as {name} cannot hold their profile"
    return colour.to_srgb(image).noting("colours-converted", cause)
