"""The formats that live in memory: bare arrays, and other libraries' images.

An array is read as a .npy file is, unless its axes or its place are given. A library's module is imported on first
use, and has:

open_image(image) -> (Reader, Input | None)
    A way to read the image, and the file that its samples still lie in, if there is one.
export(image, read, options)
    The library's image of a Raster. `read` makes the samples.
"""

import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from resizecli.arrays import Array
from resizecli.formats.files import Input
from resizecli.formats.interface import ReadOptions, WriteOptions
from resizecli.formats.volumes import affines, fitting, npy
from resizecli.frozen import replace
from resizecli.messages import ResizeError
from resizecli.model.raster import MOST_CHANNELS, Raster
from resizecli.model.space import Geometry
from resizecli.resample.values import checked_type
from resizecli.sources.stored import InMemory
from resizecli.steps.orientation import recorded_orientation, upright

Reader = Callable[[ReadOptions], Raster]  # It can be pickled.
Steps = tuple[float | None, ...]  # spacings in millimetres, x first

# A library's module and the class of its images, by the name of our module for it.
_LIBRARIES = {
    "nibabel": ("nibabel.filebasedimages", "FileBasedImage"),
    "pillow": ("PIL.Image", "Image"),
    "simpleitk": ("SimpleITK", "Image"),
}


def library_of(source: Any) -> str | None:
    for name, (module, kind) in _LIBRARIES.items():
        if module in sys.modules and isinstance(source, getattr(sys.modules[module], kind)):
            return name
    return None


def open_image(image: Any) -> tuple[Reader, Input | None]:
    found: tuple[Reader, Input | None] = import_module(f"{__name__}.{library_of(image)}").open_image(image)
    return found


def export(library: str, image: Raster, read: Callable[[Raster], Array], options: WriteOptions) -> Any:
    return import_module(f"{__name__}.{library}").export(image, read, options)


def reader_of(image: Raster, as_labels: Raster | None = None) -> Reader:
    """Return the reader of an image in memory. `as_labels` is how it is read as a label map, if that differs."""
    return partial(_read_held, image, as_labels)


def _read_held(image: Raster, as_labels: Raster | None, reading: ReadOptions) -> Raster:
    image = as_labels if reading.labels and as_labels else image
    return upright(image, recorded_orientation(image.metadata) if reading.auto_orient else 0)


def checked_array(array: Array) -> Array:
    if not array.ndim or array.dtype.kind not in "biufc":
        raise ResizeError("cannot open this; give a path, a file's bytes, an array of numbers, or a library's image")
    if not array.size:
        raise ResizeError(f"an array of the shape {array.shape} has no samples")
    checked_type(array.dtype)
    return array


def fill_masked(array: Any) -> tuple[Array, float]:
    """Fill the masked samples of a masked array with NaN or an extreme of its type, and return that value too."""
    if array.dtype.kind in "fc":
        return array.filled(np.nan), np.nan
    if array.dtype.kind in "iu":
        limits = np.iinfo(array.dtype)
        for value in (limits.min, limits.max) if limits.min else (limits.max, 0):
            if value not in array.compressed():
                return array.filled(value), value
    raise ResizeError(f"its {array.dtype} samples leave no value to stand for the masked ones; give it a wider type")


def array_reader(array: Array, axes: str | None, affine: Array | None, steps: Steps, nodata: float | None) -> Reader:
    """Return the reader of a checked array, which may have an affine or spacings."""
    if affine is not None:
        image = _with_axes(array, axes or fitting.axis_letters(array.ndim), nodata)
        return reader_of(replace(image, geometry=_placed_geometry(affine, image)))
    if not steps:
        return reader_of(_with_axes(array, axes, nodata)) if axes else partial(_read_bare, array, nodata)
    guess = None
    if axes is None:
        looks_like_volume = array.ndim > 2 and array.shape[2] > MOST_CHANNELS
        likely_rank = 3 if looks_like_volume else 2
        rank = len(steps) if len(steps) > 1 else likely_rank
        axes = npy.assumed_axes(array.shape, rank)
        guess = None if len(steps) == array.ndim else npy.guess_of(array.shape, rank)
    image = _with_axes(array, axes, nodata)
    return reader_of(replace(image, geometry=_spaced_geometry(steps, image), guess=guess))


def _read_bare(array: Array, nodata: float | None, reading: ReadOptions) -> Raster:
    image = _with_axes(array, npy.assumed_axes(array.shape, reading.array_rank), nodata)
    return replace(image, bare=True, guess=npy.guess_of(array.shape, reading.array_rank))


def _with_axes(array: Array, axes: str, nodata: float | None) -> Raster:
    """Return an array as an image. Its passes tie in the order of its axes, as they do in `imresize`."""
    spatial = [axis for axis in axes if axis in "XYZ"]
    image = Raster(InMemory(array), axes, "array", pass_order="".join(dict.fromkeys([*spatial, *"YXZ"])), nodata=nodata)
    if "S" in axes:
        channels = array.shape[-1]
        if channels > MOST_CHANNELS:
            raise ResizeError("S is a last axis of grey or RGB, with or without alpha; call other channels C")
        if channels == 1:  # A Raster's S has at least two.
            return replace(image, axes=axes.replace("S", "Q"), colour="grey")
        return replace(image, colour="rgb" if channels > 2 else "grey", alpha=channels % 2 == 0)
    if array.flags.f_contiguous and not array.flags.c_contiguous:
        return replace(image, samples=InMemory(array.T), axes=axes[::-1], column_major=True)
    return image


def _placed_geometry(matrix: Array, image: Raster) -> Geometry:
    is_affine = matrix.shape == (4, 4) and matrix.dtype.kind in "iuf" and matrix[3].tolist() == [0, 0, 0, 1]
    if not is_affine or not affines.is_usable(matrix):
        raise ResizeError("affine must be a 4x4 matrix that can be inverted, with the last row (0, 0, 0, 1)")
    return Geometry(np.array(matrix, float), calibrated="".join(image.size))


def _spaced_geometry(steps: Steps, image: Raster) -> Geometry | None:
    if len(steps) not in (1, len(image.size)):
        raise ResizeError(f"spacing has {len(steps)} values, but there are {len(image.size)} spatial axes")
    return affines.unplaced([steps[at % len(steps)] or 0 for at in range(len(image.size))])
