"""Rearranging an image's spatial axes, as to turn a picture the way its orientation tag says."""

import numpy as np

from resizecli.arrays import Array
from resizecli.frozen import replace
from resizecli.model.raster import Metadata, Raster

# The stored axes to reverse; orientations from 5 on then exchange the two.
_REVERSED = {1: "", 2: "X", 3: "XY", 4: "Y", 5: "", 6: "Y", 7: "XY", 8: "X"}


def recorded_orientation(metadata: Metadata) -> int:
    """Return EXIF's orientation, or else XMP's, or else 0."""
    from resizecli.metadata import exif

    return exif.orientation(metadata.exif or b"", metadata.xmp or b"")


def upright(image: Raster, orientation: int) -> Raster:
    """Apply an EXIF orientation, and reset the tags that asked for it. An orientation of 0 turns nothing.

    Every picture passes here as it is read, so this also records the stored size that its EXIF and XMP count in.
    """
    if image.metadata.exif or image.metadata.xmp:
        image = replace(image, metadata=replace(image.metadata, size=(image.size["X"], image.size["Y"])))
    if orientation not in _REVERSED:
        return image
    from resizecli.metadata import exif

    transposed = orientation >= 5
    old = image.metadata
    metadata = replace(
        old,
        exif=old.exif and exif.upright(old.exif, transposed),
        xmp=old.xmp and exif.upright_xmp(old.xmp, transposed),
        dpi=(old.dpi[1], old.dpi[0]) if old.dpi and transposed else old.dpi,
    )
    return turned(replace(image, metadata=metadata), "YXZ" if transposed else "XYZ", _REVERSED[orientation])


def as_stored(array: Array, orientation: int) -> Array:
    """Return a view that undoes an orientation, for pixels that a decoder has turned upright."""
    array = array.swapaxes(0, 1) if orientation >= 5 else array
    return np.flip(array, tuple("YX".index(axis) for axis in _REVERSED[orientation]))


def slice_facing_z(image: Raster) -> Raster:
    """Turn a single slice that faces x or y, so that it has a width and a height. Leave other images alone."""
    if image.size.get("Z", 1) > 1 and len(image.size) == 3 and 1 in image.size.values():
        return turned(image, "XZY" if image.size["Y"] == 1 else "YZX", "")
    return image


def turned(image: Raster, origins: str, reversed_axes: str) -> Raster:
    """Permute and reverse the spatial axes. `origins` names the old axis that each of x, y and z comes from."""
    if origins == "XYZ" and not reversed_axes:
        return image
    index_map = np.eye(4)[:, [*map("XYZ".index, origins), 3]]
    for axis in reversed_axes:
        row = "XYZ".index(axis)
        index_map[row] = -index_map[row] + 0.0  # adding makes the negative zeros plain
        index_map[row, 3] = image.size[axis] - 1
    origin_of = dict(zip("XYZ", origins, strict=True))
    layout = [(axis, image.axes.index(origin_of[axis]) if axis in "XYZ" else at) for at, axis in enumerate(image.axes)]
    return image.moved(index_map).arranged(layout, [image.axes.index(axis) for axis in reversed_axes])


def with_spatial_axes(image: Raster, spatial: str) -> Raster:
    """Add or remove axes of length 1, so that the image's spatial axes are these."""
    layout = image.axis_layout([at for at, axis in enumerate(image.axes) if axis in spatial or axis not in "XYZ"])
    slowest = min(at for at, (axis, _) in enumerate(layout) if axis in "XYZ")
    layout[slowest:slowest] = [(axis, None) for axis in "ZYX" if axis in spatial and axis not in image.axes]
    return image.arranged(layout)
