"""What the readers of pictures share: making the image, showing it as viewers do, and joining patches into frames."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from resizecli.arrays import Array
from resizecli.formats.interface import ReadOptions
from resizecli.frozen import record, replace
from resizecli.messages import Listener, ResizeError, option
from resizecli.model.raster import Picture, Raster
from resizecli.sources.source import Resources, Source
from resizecli.sources.stored import Decoded, Streamed
from resizecli.steps import pixels
from resizecli.steps.orientation import recorded_orientation, upright

Disposal = Literal["keep", "clear", "restore"]

# Picture formats have only their text or their XMP to say that their samples are labels.
LABELS_IN_TEXT = "resizecli:labels"
LABELS_IN_XMP = b'<rdf:Description rdf:about="" xmlns:resizecli="urn:resizecli:" resizecli:labels="True"/>'
EMPTY_XMP = (
    b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    b"</rdf:RDF></x:xmpmeta>"
)

_RESHAPE = "to keep the shape that it is shown in, set both sides with ", option("size")
_ASSUMED_DPI = 72
_BLENDED_AT_ONCE = 1 << 14  # pixels, each of which takes over 200 bytes of floats
_STILL = Picture()


def image_of(samples: Source, format: str, options: ReadOptions, picture: Picture = _STILL, **fields: Any) -> Raster:
    """Return the image of a picture's samples. Unless `fields` say otherwise, they are grey or RGB, and then alpha."""
    is_animated = picture.animation is not None
    channels = math.prod(samples.shape[2 + is_animated :])
    usual = {"colour": "rgb" if channels > 2 else "grey", "alpha": channels in (2, 4), "labels": options.labels}
    fields = usual | fields
    return Raster(samples, axes_for(channels, is_animated), format, picture=picture, **fields)


def axes_for(channels: int, animated: bool = False) -> str:
    return ("TYX" if animated else "YX") + ("S" if channels > 1 else "")


def shape_for(height: int, width: int, channels: int, frames: int = 1) -> tuple[int, ...]:
    if min(height, width, channels) < 1:
        raise ResizeError("its header gives no size; the file is damaged")
    plane = (height, width, channels) if channels > 1 else (height, width)
    return (frames, *plane) if frames > 1 else plane


def frames_source(
    plane: tuple[int, int, int],
    dtype: DTypeLike,
    frames: Callable[[Listener], Iterator[Array]],
    count: int,
    working: float,
) -> Source:
    """Return a source of `count` frames that are decoded in order, which takes `working` bytes beside them."""
    shape, frame_bytes = shape_for(*plane, count), math.prod(plane) * np.dtype(dtype).itemsize
    if count > 1:
        return Streamed(shape, dtype, lambda resources: frames(resources.note), working + 2 * frame_bytes)

    def only_frame(resources: Resources) -> Array:
        (frame,) = frames(resources.note)
        return frame

    return Decoded(shape, dtype, only_frame, working + frame_bytes)


def dots_per_inch(per_metre: float) -> float:
    """Convert dots per metre. The result is whole if a whole DPI would have been rounded to them."""
    exact = per_metre * 0.0254
    return float(round(exact)) if abs(round(exact) - exact) < 0.0254 else exact


def with_marked_labels(image: Raster) -> Raster:
    """Return the image as labels if its XMP says so. The mark is removed, since the output may not be labels."""
    if not image.metadata.xmp or LABELS_IN_XMP not in image.metadata.xmp:
        return image
    xmp = image.metadata.xmp.replace(LABELS_IN_XMP, b"")
    return replace(image, labels=True).with_metadata(xmp=None if xmp == EMPTY_XMP else xmp)


def with_palette(image: Raster, palette: Array) -> Raster:
    """Give a picture of indices its palette's colours. Labels keep their indices."""
    if image.labels:
        return image.with_picture(palette=palette)
    return pixels.looked_up(image, palette).with_picture(from_palette=True)


def as_displayed(image: Raster, auto_orient: bool) -> Raster:
    """Apply the orientation that the EXIF or the XMP gives."""
    if not (image.metadata.exif or image.metadata.xmp):
        return image
    return upright(image, recorded_orientation(image.metadata) if auto_orient else 0)


def turned_by_container(image: Raster, orientation: int, auto_orient: bool) -> Raster:
    """Apply the orientation of a format in which EXIF has only a copy. Without `auto_orient`, put it in the EXIF."""
    if auto_orient:
        return upright(image, orientation)
    if (recorded_orientation(image.metadata) or 1) != orientation:
        from resizecli.metadata import exif

        image = image.with_metadata(exif=exif.with_orientation(image.metadata.exif, orientation))
    return upright(image, 0)


def with_pixel_aspect(image: Raster, across: float, down: float) -> Raster:
    """Keep two densities that have no unit, and so give only a pixel's shape, as an unequal DPI."""
    if image.metadata.dpi or not (across and down) or across == down or max(across, down) > 100 * min(across, down):
        return noting_pixel_aspect(image, across, down)
    unit = _ASSUMED_DPI / min(across, down)
    return image.with_metadata(dpi=(across * unit, down * unit))


def noting_pixel_aspect(image: Raster, across: float, down: float) -> Raster:
    """Note that the output loses the ratio of a pixel's sides, unless that is 1."""
    if not (across and down) or abs(across - down) <= 0.01 * across:
        return image
    return image.noting("pixels-not-square", "its pixels are not square, and the output does not say so; ", *_RESHAPE)


@record()
class Patch:
    """The part of a frame that a GIF or an APNG stores."""

    left: int
    top: int
    width: int
    height: int
    blends: bool  # it is laid over the canvas, and does not replace it
    disposal: Disposal  # what happens to its area before the next patch
    duration: float  # of its frame, in milliseconds


def can_show_through(patches: Iterable[Patch], width: int, height: int) -> bool:
    """Tell whether some frame may leave the transparent canvas bare, when patches that do not blend are opaque."""
    bare = True
    for patch in patches:
        covers = patch.left == patch.top == 0 and patch.width >= width and patch.height >= height
        if bare and (patch.blends or not covers):
            return True
        bare = patch.disposal == "clear" or (bare and patch.disposal == "restore")
    return False


def composite(layers: Iterable[tuple[Patch, Array]], shape: tuple[int, int, int]) -> Iterator[Array]:
    """Yield the canvas of `shape` after each patch. The pixels of a patch that blends end in alpha."""
    canvas = None
    for patch, colours in layers:
        if canvas is None:
            canvas = np.zeros(shape, colours.dtype)
        area = canvas[patch.top : patch.top + patch.height, patch.left : patch.left + patch.width]
        colours = colours[: area.shape[0], : area.shape[1]]
        before = area.copy() if patch.disposal == "restore" else 0
        if patch.blends:
            rows = 1 + _BLENDED_AT_ONCE // (1 + area.shape[1])
            for top in range(0, len(area), rows):
                _blend(colours[top : top + rows], area[top : top + rows])
        else:
            area[...] = colours
        yield canvas.copy()
        if patch.disposal != "keep":
            area[...] = before


def _blend(upper: Array, lower: Array) -> None:
    opaque, alpha = np.iinfo(upper.dtype).max, upper[..., -1:]
    np.copyto(lower, upper, where=alpha == opaque)
    partial = ((alpha > 0) & (alpha < opaque))[..., 0]
    over, under = upper[partial] / opaque, lower[partial] / opaque
    under_weight = under[:, -1:] * (1 - over[:, -1:])
    total = over[:, -1:] + under_weight
    colours = (over[:, :-1] * over[:, -1:] + under[:, :-1] * under_weight) / total
    lower[partial] = np.rint(np.hstack([colours, total]) * opaque)
