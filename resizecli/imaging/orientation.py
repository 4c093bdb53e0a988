"""Turning a picture the way its orientation tag says."""

from dataclasses import replace

import numpy as np

from resizecli.imaging import exif, xmp
from resizecli.imaging.image import Image, Metadata
from resizecli.imaging.samples import Array, Samples

# The stored axes to reverse; orientations from 5 on then exchange the two.
_REVERSED = {1: "", 2: "X", 3: "XY", 4: "Y", 5: "", 6: "Y", 7: "XY", 8: "X"}


def recorded_orientation(metadata: Metadata) -> int:
    """EXIF's, or else XMP's, or else 0."""
    return exif.orientation(metadata.exif or b"") or xmp.orientation(metadata.xmp or b"")


def upright(image: Image, orientation: int) -> Image:
    """Apply an EXIF orientation, and reset the tags that asked for it."""
    if orientation not in _REVERSED:
        return image
    transposed = orientation >= 5
    old = image.metadata
    metadata = replace(
        old,
        exif=old.exif and exif.upright(old.exif, transposed),
        xmp=old.xmp and xmp.upright(old.xmp),
        dpi=(old.dpi[1], old.dpi[0]) if old.dpi and transposed else old.dpi,
    )
    if orientation == 1:
        return replace(image, metadata=metadata)

    reversed_axes = tuple(image.axes.index(axis) for axis in _REVERSED[orientation])
    order = list(range(len(image.axes)))
    if transposed:
        y, x = image.axes.index("Y"), image.axes.index("X")
        order[y], order[x] = x, y

    def turn(array: Array) -> Array:
        if not image.axes.endswith("S"):
            return np.ascontiguousarray(np.flip(array, reversed_axes).transpose(order))
        # NumPy moves whole pixels several times faster than their samples one by one.
        pixels = np.ascontiguousarray(array).view(f"V{array.shape[-1] * array.itemsize}")
        return np.ascontiguousarray(np.flip(pixels, reversed_axes).transpose(order)).view(array.dtype)

    def turned(samples: Samples) -> Samples:
        return samples.transform(turn, tuple(samples.shape[axis] for axis in order))

    reduced = image.reduced
    return replace(
        image,
        samples=turned(image.samples),
        reduced=(lambda factor: turned(reduced(factor))) if reduced else None,
        metadata=metadata,
    )
