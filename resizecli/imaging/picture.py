"""Fitting any image into what a picture format can hold."""

from dataclasses import dataclass, replace

import numpy as np

from resizecli.errors import ResizeError
from resizecli.imaging import colour, exif, pixels, xmp
from resizecli.imaging.image import Image
from resizecli.imaging.orientation import recorded_orientation, upright
from resizecli.imaging.samples import Array, Samples


@dataclass(frozen=True)
class Abilities:
    """What a format holds beyond one frame of 8-bit RGB."""

    name: str
    longest_side: int
    grey: bool = True
    sixteen_bits: bool = False
    floats: bool = False
    alpha: bool = False
    cmyk: bool = False
    palette: bool = False
    frames: bool = False
    profile: bool = False
    gamma: bool = False  # and chromaticities
    exif_and_xmp: bool = False
    lossy: bool = False


def axes_for(channels: int, animated: bool = False) -> str:
    return "T" * animated + "YX" + "S" * (channels > 1)


def shape_for(height: int, width: int, channels: int, frames: int = 1) -> tuple[int, ...]:
    if height < 1 or width < 1:
        raise ResizeError("its header gives no size; the file is damaged")
    return (frames,) * (frames > 1) + (height, width) + (channels,) * (channels > 1)


def fitted(image: Image, abilities: Abilities, strip: bool) -> Image:
    """`image` with axes [T]YX[S] and only what the format holds, and a note for each loss."""
    name = abilities.name
    image = _with_picture_type(_with_picture_axes(image, name), abilities)
    if max(image.size.values()) > abilities.longest_side:
        raise ResizeError(f"{name} holds at most {abilities.longest_side} pixels a side; use .tif")
    if image.labels:
        _check_labels_survive(image, abilities)
    if image.palette is not None and not (abilities.palette and image.samples.dtype == np.uint8):
        image = replace(image, palette=None).noting(f"the labels are written to {name} without their palette")
    if image.rescale != (1.0, 0.0):
        image = replace(image, rescale=(1.0, 0.0)).noting(f"{name} holds the stored values but not their slope")
    if image.geometry:
        image = replace(image, geometry=None).noting(f"{name} does not keep the spacing or position")
    if image.animation and not abilities.frames:
        image = _first_frame(image).noting(f"only the first frame is kept, as {name} holds one")
    if strip:
        image = colour.stripped(image)
    image = _with_fitting_colours(image, abilities)
    if image.alpha and not abilities.alpha:
        image = pixels.flattened(image).noting(f"alpha is flattened onto white, as {name} has none")
    if image.samples.dtype == np.uint16 and not abilities.sixteen_bits:
        image = pixels.eight_bit(image).noting(f"16 bits are scaled to 8 for {name}")
    if image.colour == "grey" and not abilities.grey:
        image = pixels.grey_as_rgb(image)
    return replace(_with_current_tags(image, abilities), samples=replace(image.samples, streams=False))


def _with_current_tags(image: Image, abilities: Abilities) -> Image:
    old, width, height = image.metadata, image.size["X"], image.size["Y"]
    if abilities.exif_and_xmp:
        new = replace(
            old,
            exif=old.exif and exif.resized(old.exif, width, height),
            xmp=old.xmp and xmp.resized(old.xmp, width, height),
        )
        return replace(image, metadata=new)
    if old.exif or old.xmp:
        image = image.noting(f"EXIF and XMP are not kept in {abilities.name}")
    return replace(image, metadata=replace(old, exif=None, xmp=None))


def as_displayed(image: Image, auto_orient: bool) -> Image:
    return upright(image, recorded_orientation(image.metadata)) if auto_orient else image


def _with_picture_axes(image: Image, name: str) -> Image:
    lengths = image.samples.shape
    if image.size.get("Z", 1) > 1:
        raise ResizeError(f"a volume does not fit in {name}; use .tif or .nii.gz, or resizecli preview")
    if "X" not in image.axes or "Y" not in image.axes:
        raise ResizeError(f"{name} needs a width and a height; use .npy")
    others = [index for index, axis in enumerate(image.axes) if axis not in "YX" and lengths[index] > 1]
    time = [index for index in others if image.axes[index] == "T" and image.animation]
    channel = [index for index in others if image.axes[index] in ("S" if image.colour else "SCQ")]
    channels = lengths[channel[0]] if channel else 1
    most_channels = {None: 4, "grey": 1 + image.alpha, "rgb": 3 + image.alpha, "cmyk": 4 + image.alpha}
    if len(time + channel) < len(others) or len(channel) > 1 or channels > most_channels[image.colour]:
        shape = "x".join(map(str, lengths))
        raise ResizeError(f"a stack ({image.axes}, {shape}) does not fit in {name}; use .tif or .npy")

    order = [*time, image.axes.index("Y"), image.axes.index("X"), *channel]
    samples = image.samples
    if order != list(range(len(lengths))):
        new_shape = tuple(lengths[index] for index in order)

        def arrange(array: Array) -> Array:
            return np.moveaxis(array, order, range(len(order))).reshape(new_shape)

        samples = samples.transform(arrange, new_shape)
    return replace(
        image,
        samples=samples,
        axes=axes_for(channels, bool(time)),
        animation=image.animation if time else None,
        colour=image.colour or ("rgb" if channels > 2 else "grey"),
        alpha=image.alpha if image.colour else channels in (2, 4),
        reduced=None,
    )


def _with_picture_type(image: Image, abilities: Abilities) -> Image:
    dtype = image.samples.dtype
    if dtype == np.bool_:
        white = np.uint8(1 if image.labels else 255)
        return replace(image, samples=image.samples.map(lambda chunk: chunk * white, np.uint8))
    if dtype not in (np.uint8, np.uint16) and not (abilities.floats and dtype.kind == "f"):
        raise ResizeError(
            f"{abilities.name} cannot hold {dtype} values; use .tif or .npy, or add --dtype uint8 or uint16"
        )
    return image


def _check_labels_survive(image: Image, abilities: Abilities) -> None:
    if (
        abilities.lossy
        or (image.samples.dtype == np.uint16 and not abilities.sixteen_bits)
        or (image.alpha and not abilities.alpha)
        or (image.colour == "cmyk" and not abilities.cmyk)
    ):
        raise ResizeError(f"{abilities.name} would change the labels; use .png or .tif")


def _first_frame(image: Image) -> Image:
    shape = image.samples.shape[1:]
    samples = Samples.deferred(shape, image.samples.dtype, lambda: next(image.samples.pieces(shape)))
    return replace(image, samples=samples, axes=image.axes[1:], animation=None)


def _with_fitting_colours(image: Image, abilities: Abilities) -> Image:
    name = abilities.name
    if image.colour == "cmyk" and not abilities.cmyk:
        return colour.to_rgb(image).noting(f"CMYK is converted to RGB for {name}")
    if image.palette is not None and abilities.gamma:
        return image  # its profile is for the palette's colours
    # A grey profile is not valid for the RGB that stands in for grey.
    carried = abilities.profile and (abilities.grey or image.colour != "grey")
    if carried and abilities.gamma:
        return replace(image, metadata=replace(image.metadata, icc=image.metadata.icc and colour.profile_of(image)))
    if carried:
        bare = colour.undescribed(image)
        return replace(bare, metadata=replace(bare.metadata, icc=colour.profile_of(image)))
    if image.labels or not colour.differs_from_srgb(image):
        return colour.undescribed(image)
    if image.samples.dtype.kind == "f":
        return colour.undescribed(image).noting(f"the colour profile is not kept in {name}")
    return colour.to_srgb(image).noting(f"colours are converted to sRGB, as {name} cannot hold their profile")
