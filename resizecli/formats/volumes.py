"""What the volume formats share: fitting any image to their axes and types, and checking affines."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from resizecli.errors import ResizeError
from resizecli.imaging.image import Geometry, Image
from resizecli.imaging.samples import Array, Samples

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])  # and back


def scaling(factor: float) -> Array:
    """The affine that changes the world's unit."""
    return np.diag([factor, factor, factor, 1.0])


def column_lengths(affine: Array) -> Array:
    lengths: Array = np.linalg.norm(affine[:3, :3], axis=0)
    return lengths


def is_usable(affine: Array) -> bool:
    if not np.isfinite(affine).all() or not column_lengths(affine).all():
        return False
    return bool(abs(np.linalg.det(affine[:3, :3] / column_lengths(affine))) > 1e-6)


def is_sheared(affine: Array) -> bool:
    directions = affine[:3, :3] / column_lengths(affine)
    return not np.allclose(directions.T @ directions, np.eye(3), rtol=0, atol=1e-4)


def shear_oddities(geometry: Geometry | None) -> tuple[str, ...]:
    sheared = geometry is not None and is_sheared(geometry.affine)
    return ("the axes are not perpendicular (shear)",) if sheared else ()


def placed(columns: Array, origin: Array, to_ras: Array) -> Geometry:
    """From the steps along one to three axes, as columns, in a world of up to three dimensions."""
    affine = np.eye(4)
    world, rank = columns.shape
    affine[:world, :rank], affine[: len(origin), 3] = columns, origin
    if rank == 1:
        affine[:3, 1:3] = np.linalg.svd(np.nan_to_num(affine[:3, :1]))[0][:, 1:]
    if rank == 2:
        normal = np.cross(affine[:3, 0], affine[:3, 1])
        affine[:3, 2] = normal / (np.linalg.norm(normal) or 1)
    if not is_usable(affine):
        raise ResizeError("the header's axis directions are zero, parallel or not numbers; the file is damaged")
    return Geometry(to_ras @ affine, calibrated="XYZ"[:rank])


def unplaced(spacings: Sequence[float]) -> Geometry | None:
    """From the spacings of x, y and z in millimetres, of which zero and NaN are unknown."""
    known = {axis: abs(step) for axis, step in zip("XYZ", spacings, strict=False) if 0 < abs(step) < math.inf}
    affine = np.diag([*(known.get(axis, 1.0) for axis in "XYZ"), 1.0])
    return Geometry(affine, placed=False, calibrated="".join(known)) if known else None


def spacings_of(image: Image) -> list[float]:
    """Of x, y and z, with 1 for the unknown."""
    known = image.geometry.spacing if image.geometry else {}
    return [known.get(axis, 1.0) for axis in "XYZ"]


def volume(samples: Samples, axes: str, format: str, **fields: Any) -> Image:
    return Image(samples, axes, format, column_major=True, pass_order="XYZ", **fields)


def as_measurements(image: Image, format: str) -> Image:
    """Note what only pictures, or only the input's own format, can hold."""
    if image.colour == "cmyk":
        raise ResizeError("volume formats do not hold CMYK; write a .tif, or convert to .png first")
    lost = [
        *(["palette"] if image.palette is not None else []),
        *(["colour profile"] if image.metadata.icc else []),
        *(["frame timing"] if image.animation else []),
        *(getattr(image.header, "particulars", ()) if image.format != format else ()),
    ]
    return image.noting(f"not kept in this format: {', '.join(lost)}") if lost else image


def with_every_spacing(image: Image) -> Image:
    """For formats that cannot leave the spacing of just some axes unknown."""
    known = image.geometry.calibrated if image.geometry else "XYZ"
    unknown = [axis.lower() for axis, length in image.size.items() if length > 1 and axis not in known]
    if not unknown:
        return image
    return image.noting(f"the spacing of {' and '.join(unknown)} is unknown, and is written as 1 mm")


def with_real_values(image: Image) -> Image:
    """For formats that have no slope and intercept."""
    if image.rescale == (1.0, 0.0):
        return image
    slope, intercept = image.rescale
    stored = image.samples.dtype
    dtype = real_type(stored, [image.rescale])
    samples = image.samples.map(lambda chunk: rescaled(chunk, slope, intercept, dtype), dtype)
    return replace(image, samples=samples, rescale=(1.0, 0.0)).noting(
        f"this format has no slope and intercept, so the real values are stored, as {dtype}"
    )


def rescaled(stored: Array, slope: float, intercept: float, dtype: np.dtype[Any]) -> Array:
    if dtype.kind in "iu":  # wrapping on the way is harmless, as the result fits
        real = stored.astype(dtype) * np.int64(slope).astype(dtype) + np.int64(intercept).astype(dtype)
    else:
        real = stored * np.float64(slope) + intercept
    return np.asarray(real, dtype)


def real_type(stored: np.dtype[Any], rescales: Sequence[tuple[float, float]], bits: int | None = None) -> np.dtype[Any]:
    """A type that holds every real value, when `bits` of each stored one are used."""
    if stored.kind in "iu" and all(float(number).is_integer() for pair in rescales for number in pair):
        count = 2 ** (bits or 8 * stored.itemsize)
        ends = (0, count - 1) if stored.kind == "u" else (-count // 2, count // 2 - 1)
        reach = [end * slope + intercept for end in ends for slope, intercept in rescales]
        for dtype in (stored, np.dtype("i2"), np.dtype("i4")):
            if np.iinfo(dtype).min <= min(reach) and max(reach) <= np.iinfo(dtype).max:
                return dtype
    return np.result_type(stored, np.float32)


def with_type(image: Image, dtype: DTypeLike) -> Image:
    """Widen the samples, which loses nothing."""
    if image.samples.dtype == dtype:
        return image
    return replace(image, samples=image.samples.map(lambda chunk: chunk.astype(dtype), dtype))


def with_c_type(image: Image) -> Image:
    """No volume format has booleans or half floats."""
    dtype = image.samples.dtype
    return with_type(image, {"bool": "u1", "float16": "f4"}.get(dtype.name, dtype))


def positions(image: Image, letters: str) -> list[int]:
    """Where the axes with these letters are: letter by letter, in the order that a volume stores them."""
    order = range(len(image.axes)) if image.column_major else range(len(image.axes))[::-1]
    return [at for letter in letters for at in order if image.axes[at] == letter]


def world_rank(image: Image) -> int:
    """How many dimensions its place needs: a slice outside the plane z = 0 needs three."""
    rank = len(space(image))
    if image.geometry and image.geometry.placed and image.geometry.affine[rank:3, [*range(rank), 3]].any():
        return 3
    return rank


def with_complex_parts(image: Image) -> Image:
    """Complex samples as a last axis of real and imaginary parts."""
    samples = image.samples
    if samples.dtype.kind != "c":
        return image
    part = np.finfo(samples.dtype).dtype
    parts = replace(samples.map(lambda chunk: chunk.ravel().view(part), part), shape=(*samples.shape, 2))
    return replace(image, samples=parts, axes=image.axes + "C")


def space(image: Image, rank: int = 1) -> list[tuple[str, int | None]]:
    """Z, Y and X for `arranged`: at least `rank` of them, and enough to reach each that the image has."""
    rank = max(rank, *("XYZ".index(axis) + 1 for axis in image.size))
    return [(axis, image.axes.index(axis) if axis in image.axes else None) for axis in "ZYX"[-rank:]]


def lettered(image: Image, places: Sequence[int]) -> list[tuple[str, int | None]]:
    return [(image.axes[at], at) for at in places]


def arranged(image: Image, layout: Sequence[tuple[str, int | None]]) -> Image:
    """Lay the image out as `layout`: for each axis, its letter and its place today, or None for a new one."""
    samples = image.samples
    shape = tuple(1 if at is None else samples.shape[at] for _, at in layout)
    order = [at for _, at in layout if at is not None]
    long = [at for at in order if samples.shape[at] > 1]
    if long == sorted(long):
        samples = replace(samples, shape=shape)
    else:
        samples = samples.transform(lambda array: array.transpose(order).reshape(shape), shape)
    return replace(image, samples=samples, axes="".join(letter for letter, _ in layout), column_major=True)
