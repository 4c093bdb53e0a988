"""nibabel's images."""

import math
import os
from collections.abc import Callable
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from nibabel import arrayproxy, nifti1, nifti2, spatialimages
from nibabel.analyze import AnalyzeImage
from nibabel.freesurfer.mghformat import MGHImage

from resizecli.arrays import Array
from resizecli.failures import decoding
from resizecli.formats import files
from resizecli.formats.in_memory import Reader, array_reader, checked_array, reader_of
from resizecli.formats.interface import ReadOptions, WriteOptions
from resizecli.formats.volumes import fitting, nifti, nifti_header
from resizecli.frozen import replace
from resizecli.messages import ResizeError
from resizecli.model.raster import Raster
from resizecli.sources.source import UNLIMITED, Resources, Source
from resizecli.sources.stored import Decoded, InMemory


def open_image(image: Any) -> tuple[Reader, files.Input | None]:
    read = _nifti_reader(image) if isinstance(image, nifti1.Nifti1Pair) else _other_reader(image)
    file = getattr(image.dataobj, "file_like", None)
    if not isinstance(file, str | os.PathLike):
        return read, None
    path = Path(file).absolute()
    return partial(_read_with_companions, read, path), files.Input.at(path)


def _read_with_companions(read: Reader, path: Path, reading: ReadOptions) -> Raster:
    return files.as_read_from(read(reading), str(path), is_overruled=True)  # Its header may have been edited.


def _other_reader(image: Any) -> Reader:
    """Take an image of another format by its array and its affine."""
    # MINC and others may put time first, or hold no grid at all.
    has_time_last = isinstance(image, AnalyzeImage | MGHImage)
    if not isinstance(image, spatialimages.SpatialImage) or not (has_time_last or len(image.shape) <= 3):
        raise ResizeError(f"a {type(image).__name__} is not supported; give its array, with axes and affine")
    if isinstance(image, MGHImage):
        fitting.refuse_overlay([int(length) for length in image.shape[:3]], any_mesh=True)
    with decoding("its data"):
        array = np.asarray(image.dataobj)
    volume = array_reader(checked_array(array), fitting.axis_letters(array.ndim), image.affine, (), None)(ReadOptions())
    if isinstance(image, MGHImage) and array.ndim > 3:
        volume = volume.with_measurement(time_step=float(image.header["tr"]) / 1000 or None)
    return reader_of(volume)


def _nifti_reader(image: Any) -> Reader:
    # Making a new image copies the header and brings it up to date with the affine, as saving would.
    data: Any = image.dataobj
    fields: Any = type(image)(data, image.affine, image.header).header
    fields["scl_slope"], fields["scl_inter"] = image.header["scl_slope"], image.header["scl_inter"]
    if not isinstance(data, arrayproxy.ArrayProxy):
        data = np.asarray(data)
        data = data.astype({"bool": "u1", "float16": "f4"}.get(data.dtype.name, data.dtype), copy=False)
    else:
        if np.isnan(fields["scl_slope"]):  # Loading moves the slope and intercept to the proxy.
            fields["scl_slope"], fields["scl_inter"] = data.slope, data.inter
        if isinstance(data.file_like, str | os.PathLike):  # the current folder may change before it is read
            data = copy(data)
            data.file_like = os.path.abspath(data.file_like)
    fields.set_data_dtype(data.dtype.newbyteorder("="))
    extensions = tuple((each.get_code(), each.content) for each in image.header.extensions)
    return partial(_read, nifti_header.NiftiHeader(fields, extensions), data)


def _read(header: nifti_header.NiftiHeader, data: Any, reading: ReadOptions) -> Raster:
    shape, dtype = nifti.layout(header.fields)

    def as_stored(array: Array) -> Array:
        array = array.T
        return np.ascontiguousarray(array).view(np.uint8).reshape(shape) if array.dtype.names else array

    def decode(resources: Resources) -> Array:
        with decoding("its data", math.prod(shape) * dtype.itemsize):
            stored = data.get_unscaled()
        return np.asarray(as_stored(stored), dtype.newbyteorder("="))

    samples: Source
    if isinstance(data, np.ndarray):
        samples = InMemory(as_stored(data))
    else:
        samples = Decoded(shape, dtype.newbyteorder("="), decode, memory=2 * math.prod(shape) * dtype.itemsize)
    return nifti.image_of(header, samples)


def export(image: Raster, read: Callable[[Raster], Array], options: WriteOptions) -> Any:
    image = files.adapt(image, "image.nii", options)
    held = replace(image, samples=InMemory(read(image)))
    contents = b"".join(nifti.single_file(held, UNLIMITED))
    is_nifti1 = int.from_bytes(contents[:4], "little") == nifti1.Nifti1Header.sizeof_hdr
    return (nifti1.Nifti1Image if is_nifti1 else nifti2.Nifti2Image).from_bytes(contents)
