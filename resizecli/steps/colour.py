"""Conversions to sRGB, for when the description of a picture's colours cannot go with it."""

from functools import lru_cache

import numpy as np

from resizecli.arrays import Array
from resizecli.frozen import replace
from resizecli.messages import ResizeError
from resizecli.model.raster import Metadata, Raster
from resizecli.steps.pixels import COLOURS, DEPTHS, map_colours, map_pixels, mixed

_PROFILE_SPACES = {"grey": b"GRAY", "rgb": b"RGB ", "cmyk": b"CMYK"}
_CONVERTED_AT_A_TIME = 3 << 19  # values; Little CMS takes milliseconds to prepare for each call


def stripped(image: Raster) -> Raster:
    """Remove the metadata, keeping the picture's look."""
    if image.labels or not differs_from_srgb(image):
        return replace(image, metadata=Metadata())
    if image.samples.dtype not in DEPTHS:
        kept = replace(image, metadata=Metadata(icc=profile_of(image)))
        return kept.noting(
            "metadata-kept", f"the colour profile is kept, as {image.samples.dtype} colours cannot be converted"
        )
    return replace(to_srgb(image), metadata=Metadata())


def to_rgb(image: Raster) -> Raster:
    """Convert CMYK to sRGB, through its profile when it has one. Other pictures are left alone."""
    if image.colour != "cmyk":
        return image
    if image.samples.dtype not in DEPTHS:
        raise ResizeError(f"CMYK in {image.samples.dtype} cannot be converted to RGB; write it as .tif")
    if differs_from_srgb(image):
        return to_srgb(image)
    white = int(np.iinfo(image.samples.dtype).max)

    def unprofiled(inks: Array) -> Array:
        paper = white - inks.astype(np.uint32)
        return (paper[:, :3] * paper[:, 3:] + white // 2) // white

    return replace(undescribed(map_colours(image, unprofiled, 3)), colour="rgb")


def to_srgb(image: Raster) -> Raster:
    """Convert an 8- or 16-bit picture that `differs_from_srgb`. Grey stays grey."""
    profile, grey = profile_of(image), image.colour == "grey"
    assert profile
    converted = map_colours(image, lambda colours: _convert(colours, profile), 1 if grey else 3, _CONVERTED_AT_A_TIME)
    return replace(undescribed(converted), colour="grey" if grey else "rgb")


def is_linear_light(image: Raster) -> bool:
    """Tell whether a picture's floats are amounts of light, as a renderer's are. White is 1, and they may pass it."""
    is_picture = bool(image.colour or image.picture.visible_bands) and not image.labels
    return is_picture and image.samples.dtype.kind == "f" and image.metadata.gamma == 1


def as_shown(image: Raster) -> Raster:
    """Convert linear light to 8 bits of sRGB, as a viewer does that maps no tones."""
    from resizecli.metadata import profiles

    colours, matrix = image.channels - image.alpha, np.eye(image.channels)
    if image.metadata.chromaticities and colours == 3:
        to_rgb = np.linalg.solve(*map(profiles.to_xyz, (profiles.SRGB_CHROMATICITIES, image.metadata.chromaticities)))
        matrix[:3, :3] = to_rgb / to_rgb.sum(axis=1, keepdims=True)  # White must stay white.
    steps = profiles.srgb_light(np.arange(0.5, 255) / 255)

    def shown(old: Array) -> Array:
        light = mixed(np.nan_to_num(old), matrix)
        return np.hstack([steps.searchsorted(light[:, :colours]), np.rint(light[:, colours:].clip(0, 1) * 255)])

    return replace(undescribed(map_pixels(image, shown, image.channels, np.uint8)), nodata=None)


def is_described(image: Raster) -> bool:
    """Tell whether a picture says anything of its colour space."""
    return (image.metadata.icc, image.metadata.gamma, image.metadata.chromaticities) != (None, None, None)


def undescribed(image: Raster) -> Raster:
    return image.with_metadata(icc=None, gamma=None, chromaticities=None)


def profile_of(image: Raster) -> bytes | None:
    """Return the profile in force. Like viewers, this ignores one that is for another kind of picture."""
    if image.colour is None or not is_described(image):
        return None
    from resizecli.metadata import profiles

    profile = profiles.describing(image.metadata, grey=image.colour == "grey")
    return profile if profile and profile[16:20] == _PROFILE_SPACES[image.colour] else None


def differs_from_srgb(image: Raster) -> bool:
    """Whether the values would look different without their profile, gamma and chromaticities."""
    profile = profile_of(image)
    return profile is not None and _changes_colours(profile, COLOURS[str(image.colour)])


@lru_cache(maxsize=8)  # The photos of a folder mostly share one profile.
def _changes_colours(profile: bytes, channels: int) -> bool:
    import imagecodecs

    levels = np.array([0, 8, 32, 64, 128, 192, 255], np.uint8)
    probe = np.stack(np.meshgrid(*[levels] * channels), axis=-1).reshape(-1, channels)
    try:
        seen = _convert(probe, profile)
    except imagecodecs.CmsError:
        return False  # The profile is damaged.
    # The many sRGB profiles in use differ by a level or two.
    return channels == 4 or bool(np.abs(seen.astype(int) - probe).max() > 2)


def _convert(colours: Array, profile: bytes) -> Array:
    import imagecodecs

    channels = colours.shape[1]
    # Little CMS's shortcuts are good to 8 bits only, and coarse in dark greys.
    exact = colours.dtype != np.uint8 or channels == 1
    rgb = imagecodecs.cms_transform(
        colours.reshape(1, -1) if channels == 1 else colours[np.newaxis],
        profile,
        imagecodecs.cms_profile("srgb"),
        colorspace={1: "gray", 3: "rgb", 4: "cmyk"}[channels],
        planar=False,
        outcolorspace="rgb",
        flags=imagecodecs.CMS.FLAGS.NOOPTIMIZE if exact else 0,
    ).reshape(-1, 3)
    return rgb[:, 1:2] if channels == 1 else rgb
