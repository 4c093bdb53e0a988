"""Where an Image comes from: a file, an array, or another library's image.

An origin is read again for each resize, because options such as `labels` change how it is read.
"""

import os
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from resizecli.api import options, parsing
from resizecli.api.arrays import as_array
from resizecli.arrays import Array
from resizecli.errors import ResizeError
from resizecli.formats import companions, files, paths, remote
from resizecli.formats.options import ReadOptions
from resizecli.formats.volumes import affines, fitting, npy
from resizecli.formats.write_rule import stamp
from resizecli.model.raster import MOST_CHANNELS, Raster
from resizecli.model.space import Geometry
from resizecli.pipeline.orientation import recorded_orientation, upright
from resizecli.resample.values import checked_type
from resizecli.sources.stored import InMemory

# A library's module and the class of its images, by the name of our module in `libraries/`.
_LIBRARIES = {
    "nibabel": ("nibabel.filebasedimages", "FileBasedImage"),
    "pillow": ("PIL.Image", "Image"),
    "simpleitk": ("SimpleITK", "Image"),
}


class Origin(NamedTuple):
    """A way to read an image again. All of it can be pickled."""

    read: Callable[[ReadOptions], Raster]
    files: tuple[Path, ...] = ()  # the file or folder that the samples come from, if there is one
    stamps: tuple[str, ...] = ()  # the sizes and times that its files had when it was opened

    @classmethod
    def holding(cls, image: Raster, as_labels: Raster | None = None) -> "Origin":
        """Return the origin of an image in memory. `as_labels` is how it is read as a label map, if that differs."""
        return cls(partial(_held, image, as_labels))

    def from_file(self, path: Path) -> "Origin":
        """Return this origin, with the file that it depends on."""
        return self._replace(files=(path,), stamps=_stamps(path))

    def check_unchanged(self) -> None:
        """Refuse to pair the header that was read with samples that have been replaced since."""
        for path in self.files:
            if _stamps(path) != self.stamps:
                raise ResizeError(f"{path} has changed since it was opened; open it again")


def _stamps(path: Path) -> tuple[str, ...]:
    if remote.url_of(path):
        return ()
    path.stat()  # raises if it is missing
    return tuple(sorted(stamp(file.stat()) for file in companions.input_files(path) if file.exists()))


def _held(image: Raster, as_labels: Raster | None, reading: ReadOptions) -> Raster:
    image = as_labels if reading.labels and as_labels else image
    return upright(image, recorded_orientation(image.metadata)) if reading.auto_orient else image


def origin_of(source: Any, axes: str | None, affine: Any, spacing: Any) -> Origin:
    """Return the origin of whatever was given to `open`."""
    origin = _self_described(source)
    if origin is None:
        return _array_origin(as_array(source), axes, affine, spacing)
    if not (axes is None and affine is None and spacing is None):
        raise ResizeError("axes, affine and spacing describe an array; a file or an image has its own")
    return origin


def _self_described(source: Any) -> Origin | None:
    """Return the origin of a path or of another library's image, or None for anything else."""
    if isinstance(source, str | os.PathLike):
        path = remote.path_of(source).absolute()  # the current folder may change before it is read
        paths.refuse_special(path)
        return Origin(partial(files.read, path)).from_file(path)
    for name, (module, kind) in _LIBRARIES.items():
        if module in sys.modules and isinstance(source, getattr(sys.modules[module], kind)):
            origin: Origin = import_module(f"{__package__}.libraries.{name}").origin(source)
            return origin
    return None


def _array_origin(array: Array, axes: str | None, affine: Any, spacing: Any) -> Origin:
    if not array.ndim or array.dtype.kind not in "biufc":
        raise ResizeError("cannot open this; give a path, an array of numbers, or a nibabel, Pillow or SimpleITK image")
    if not array.size:
        raise ResizeError(f"an array of the shape {array.shape} has no samples")
    checked_type(array.dtype)
    if affine is not None and spacing is not None:
        raise ResizeError("give either affine or spacing; an affine holds the spacing")
    steps = () if spacing is None else parsing.spacing("spacing", options.as_text("spacing", spacing))
    if axes is None and affine is not None:
        axes = fitting.axis_letters(array.ndim)
    elif axes is None and steps:
        looks_like_volume = array.ndim > 2 and array.shape[2] > MOST_CHANNELS
        likely_rank = 3 if looks_like_volume else 2
        axes = npy.assumed_axes(array.shape, len(steps) if len(steps) > 1 else likely_rank)
    if axes is None:
        return Origin(partial(_bare, array))
    image = _with_axes(array, _checked_axes(axes, array))
    if affine is not None:
        image = replace(image, geometry=_placed(affine, image))
    elif steps:
        image = replace(image, geometry=_spaced(steps, image))
    return Origin.holding(image)


def _bare(array: Array, reading: ReadOptions) -> Raster:
    return replace(_with_axes(array, npy.assumed_axes(array.shape, reading.array_rank)), bare=True)


def _with_axes(array: Array, axes: str) -> Raster:
    """Return an array as an image. Its passes tie in the order of its axes, as they do in `imresize`."""
    spatial = [axis for axis in axes if axis in "XYZ"]
    pass_order = "".join(dict.fromkeys([*spatial, *"YXZ"]))
    if "S" in axes:
        channels = array.shape[-1]
        colour: Any = "rgb" if channels > 2 else "grey"
        if channels == 1:  # a Raster's S has at least two
            return Raster(InMemory(array), axes.replace("S", "Q"), "array", pass_order=pass_order, colour=colour)
        return Raster(InMemory(array), axes, "array", pass_order=pass_order, colour=colour, alpha=channels % 2 == 0)
    if array.flags.f_contiguous and not array.flags.c_contiguous:
        return Raster(InMemory(array.T), axes[::-1], "array", column_major=True, pass_order=pass_order)
    return Raster(InMemory(array), axes, "array", pass_order=pass_order)


def _checked_axes(axes: str, array: Array) -> str:
    letters = str(axes).upper()
    named = letters.replace("Q", "")
    if len(letters) != array.ndim or not set(named) <= set("XYZTCS") or len(set(named)) < len(named):
        raise ResizeError(
            f"axes={axes!r} does not fit the shape {array.shape}; give one of X, Y, Z, T, C, S or Q for each axis, "
            "and repeat only Q"
        )
    if set(named) & set("XYZ") not in ({"X"}, {"X", "Y"}, {"X", "Y", "Z"}):
        raise ResizeError(f"axes={axes!r} must name X, or X and Y, or X, Y and Z")
    if "S" in letters and not (letters.endswith("S") and 1 <= array.shape[-1] <= MOST_CHANNELS):
        raise ResizeError("S is a last axis of grey or RGB, with or without alpha; call other channels C")
    return letters


def _placed(affine: Any, image: Raster) -> Geometry:
    matrix = as_array(affine)
    is_affine = matrix.shape == (4, 4) and matrix.dtype.kind in "iuf" and matrix[3].tolist() == [0, 0, 0, 1]
    if not is_affine or not affines.is_usable(matrix):
        raise ResizeError("affine must be a 4x4 matrix that can be inverted, with the last row (0, 0, 0, 1)")
    return Geometry(np.array(matrix, float), calibrated="".join(image.size))


def _spaced(steps: tuple[float | None, ...], image: Raster) -> Geometry | None:
    if len(steps) not in (1, len(image.size)):
        raise ResizeError(f"spacing has {len(steps)} values, but there are {len(image.size)} spatial axes")
    return affines.unplaced([steps[at % len(steps)] or 0 for at in range(len(image.size))])
