"""Changes of depth, channels and frames, which leave each pixel in its place."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from resizecli.arrays import Array, DType, whole
from resizecli.backends.stages import held
from resizecli.frozen import replace
from resizecli.model.raster import WHITE_IS_ZERO, Raster
from resizecli.sources.source import USUAL_PIECE, Cropped, Mapped, Source

DEPTHS = (np.uint8, np.uint16)  # the types that pictures mostly have
COLOURS = {"grey": 1, "rgb": 3, "cmyk": 4}  # how many channels each has, beside alpha
LUMA = np.array([299, 587, 114])  # ITU-R BT.601, in thousandths

_WORKING_BYTES = 24  # three float64 temporaries for each sample


def map_pixels(
    image: Raster,
    function: Callable[[Array], Array],
    channels: int,
    dtype: DTypeLike | None = None,
    piece: int = USUAL_PIECE,
) -> Raster:
    """Lazily apply a function from (pixels, old channels) to (pixels, `channels`)."""
    axes, old_channels = image.axes.removesuffix("S"), image.channels

    def mapped(samples: Source) -> Source:
        return Mapped(
            samples,
            lambda pixels: function(pixels.reshape(-1, old_channels)),
            samples.dtype if dtype is None else dtype,
            rank=len(axes),
            channels=(channels,) if channels > 1 else (),
            working_bytes=_WORKING_BYTES if piece == USUAL_PIECE else 4,
            piece=piece,
        )

    return replace(image.through(mapped), axes=f"{axes}S" if channels > 1 else axes)


def map_values(image: Raster, function: Callable[[Array], Array], dtype: DTypeLike) -> Raster:
    """Lazily apply a function of single values."""
    return image.through(lambda samples: Mapped(samples, function, dtype))


def white(dtype: DType) -> float:
    """Return the value of white, and of opaque, in a picture of this type."""
    return float(np.iinfo(dtype).max) if dtype.kind in "iu" else 1.0


def with_black_as_zero(image: Raster) -> Raster:
    """Invert unsigned samples whose lowest are meant to be white, since in a picture 0 is always black."""
    if not image.measurement.white_is_zero:
        return image
    inverted = map_values(replace(image, nodata=None), np.invert, image.samples.dtype)
    return inverted.with_measurement(white_is_zero=False).without_notes(WHITE_IS_ZERO)


def with_opaque_alpha(image: Raster) -> Raster:
    opaque = white(image.samples.dtype)
    widened = map_pixels(image, lambda old: np.insert(old, old.shape[1], opaque, 1), image.channels + 1)
    return replace(widened, alpha=True)


def map_colours(image: Raster, function: Callable[[Array], Array], channels: int, piece: int = USUAL_PIECE) -> Raster:
    """Apply a function to the colours as `map_pixels` does, and leave alpha alone."""
    if not image.alpha:
        return map_pixels(image, function, channels, piece=piece)
    return map_pixels(image, lambda old: np.hstack([function(old[:, :-1]), old[:, -1:]]), channels + 1, piece=piece)


def rescaled(array: Array, old_white: int, new_white: int) -> Array:
    """Spread values from 0 to `old_white` over 0 to `new_white`, rounding to the nearest."""
    dtype = np.min_scalar_type(new_white)
    if old_white == new_white:
        return array.astype(dtype, copy=False)
    levels = np.arange(1 << 8 * array.itemsize, dtype=np.int64).clip(max=old_white)
    table: Array = ((levels * new_white + old_white // 2) // old_white).astype(dtype)
    return np.asarray(table[array])


def unpremultiplied(array: Array) -> Array:
    """Divide the colours by alpha, which is the last channel."""
    top, result = white(array.dtype), np.array(array)
    for row in result:
        straight = row[..., :-1] * (top / np.where(row[..., -1:] > 0, row[..., -1:], np.float64(top)))
        row[..., :-1] = straight if array.dtype.kind == "f" else np.rint(straight).clip(max=top)
    return result


def with_straight_alpha(image: Raster) -> Raster:
    """Divide premultiplied colours by their alpha. They are the first channels, and any others are left alone."""
    if not image.picture.premultiplied:
        return image
    count = len(image.picture.visible_bands[1]) if image.picture.visible_bands else image.channels

    def straight(old: Array) -> Array:
        return np.hstack([unpremultiplied(old[np.newaxis, :, :count])[0], old[:, count:]])

    return map_pixels(image, straight, image.channels).with_picture(premultiplied=False)


def mixed(colours: Array, matrix: Array) -> Array:
    """Multiply each pixel by a matrix. Unlike a matrix product, this rounds alike for any count of pixels."""
    return np.column_stack([sum(colours[:, at] * weight for at, weight in enumerate(row)) for row in matrix])


def looked_up(image: Raster, palette: Array) -> Raster:
    """Replace indices with the palette's colours."""
    coloured = map_pixels(image, lambda old: palette.take(old[:, 0], 0, mode="clip"), palette.shape[1], np.uint8)
    return replace(coloured, colour="rgb", alpha=palette.shape[1] == 4).with_picture(palette=None)


def in_palette_colours(image: Raster) -> Raster:
    """Replace any indices that were kept as labels with their colours."""
    return image if image.picture.palette is None else looked_up(image, image.picture.palette)


def eight_bit(image: Raster) -> Raster:
    """Scale 16 bits to 8. A map in colour keeps its stored values, and its window says which of them is white."""
    if image.measurement.window and image.is_map and image.colour == "rgb":
        top = int(image.measurement.window[1])
        image = map_colours(image, lambda old: rescaled(old, top, 65535), 3)
    return map_pixels(image, lambda old: rescaled(old, 65535, 255), image.channels, np.uint8)


def shares_of(rgb: Sequence[int], image: Raster) -> list[float]:
    """Return an 8-bit colour in the image's own channels, each from 0 to 1."""
    shares = [value / 255 for value in rgb]
    if image.colour == "cmyk":
        brightest = max(shares)
        return [*((brightest - value) / (brightest or 1) for value in shares), 1 - brightest]
    if image.colour == "rgb":
        return shares
    return [shares[0] if len(set(rgb)) == 1 else float(LUMA @ shares) / 1000]


def flattened(image: Raster, rgb: Sequence[int], why: str = "") -> Raster:
    """Remove alpha, with a note, leaving the picture as it is seen on an 8-bit colour."""
    top = white(image.samples.dtype)
    paper = np.multiply(shares_of(rgb, image), top)

    def flatten(old: Array) -> Array:
        blended: Array = paper + (old[:, :-1] - paper) * (old[:, -1:] / top)
        return blended if old.dtype.kind == "f" else np.rint(blended)

    name = "white" if min(rgb) == 255 else f"#{bytes(rgb).hex()}"
    flat = replace(map_pixels(image, flatten, image.channels - 1), alpha=False)
    return flat.noting("alpha-flattened", f"alpha is flattened onto {name}{why}")


def first_frame(image: Raster, why: str) -> Raster:
    """Return an animation's first frame, with a note."""
    first = image.through(lambda samples: Cropped(samples, whole((1, *samples.shape[1:]))))
    first = first.arranged(first.axis_layout(range(1, len(image.axes)))).with_picture(animation=None)
    return first.noting("frames-dropped", f"only the first frame is kept{why}")


def grey_as_rgb(image: Raster) -> Raster:
    return replace(map_colours(image, lambda old: old.repeat(3, axis=1), 3), colour="rgb")


def rgb_as_grey(image: Raster) -> Raster:
    """Take the luma of ITU-R BT.601."""
    luma = map_colours(image, lambda old: ((old * LUMA).sum(axis=1, keepdims=True) + 500) // 1000, 1)
    return replace(luma, colour="grey")


def without_extra_bands(image: Raster) -> Raster:
    """Return the picture that the colours and alpha make, with a note. Other images are left alone."""
    if image.picture.visible_bands is None or not image.axes.endswith("S"):
        return image
    colour, kept = image.picture.visible_bands
    picture = map_pixels(image, lambda pixels: pixels[:, list(kept)], len(kept))
    picture = replace(picture, colour=colour, alpha=len(kept) > COLOURS[colour]).with_picture(visible_bands=None)
    dropped = image.channels - len(kept)
    return picture.noting("channels-dropped", f"extra channels beside the colours were dropped ({dropped})")


def real_values(image: Raster) -> Raster:
    """Return the image with its slope and intercept applied."""
    if image.measurement.rescale == (1.0, 0.0):
        return image
    dtype = real_type(image.samples.dtype, [image.measurement.rescale])

    def real(stored: Array) -> Array:
        return to_real(stored, *image.measurement.rescale, dtype)

    def real_marker(marker: float | None) -> float | None:
        stored = None if marker is None else held(marker, image.samples.dtype)
        return None if stored is None else float(real(np.array([stored], image.samples.dtype))[0].real)

    return replace(map_values(image, real, dtype), nodata=real_marker(image.nodata)).with_measurement(
        rescale=(1.0, 0.0),
        padding_value=real_marker(image.measurement.padding_value),
        padding_limit=real_marker(image.measurement.padding_limit),
    )


def to_real(stored: Array, slope: float, intercept: float, dtype: DType) -> Array:
    if dtype.kind in "iu":  # wrapping on the way is harmless, as the result fits
        real = stored.astype(dtype) * np.int64(slope).astype(dtype) + np.int64(intercept).astype(dtype)
    else:
        real = stored * np.float64(slope) + intercept
    return np.asarray(real, dtype)


def real_type(stored: DType, rescales: Sequence[tuple[float, float]], bits: int | None = None) -> DType:
    """Return a type that holds every real value, when `bits` of each stored one are used."""
    if stored.kind in "iu" and all(float(number).is_integer() for pair in rescales for number in pair):
        count = 2 ** (bits or 8 * stored.itemsize)
        ends = (0, count - 1) if stored.kind == "u" else (-count // 2, count // 2 - 1)
        extremes = [end * slope + intercept for end in ends for slope, intercept in rescales]
        for dtype in (stored, np.dtype("i2"), np.dtype("i4")):
            if np.iinfo(dtype).min <= min(extremes) and max(extremes) <= np.iinfo(dtype).max:
                return dtype
    return np.result_type(stored, np.float32)
