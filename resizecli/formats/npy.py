"""NumPy's .npy: a bare array, whose leading axes are taken to be space."""

from pathlib import Path

from numpy.lib import format as npy_format

from resizecli.errors import ResizeError
from resizecli.formats import raw, volumes
from resizecli.formats.atomic import Destination
from resizecli.formats.libraries import decoding
from resizecli.formats.options import ReadOptions, WriteOptions
from resizecli.imaging.image import Image


def read(path: Path, options: ReadOptions) -> Image:
    with path.open("rb") as file, decoding("its header"):
        old = npy_format.read_magic(file) == (1, 0)
        read_header = npy_format.read_array_header_1_0 if old else npy_format.read_array_header_2_0
        shape, fortran_order, dtype = read_header(file)
        start = file.tell()
    if dtype.hasobject:
        raise ResizeError("the array holds pickled Python objects, which are never loaded; save plain numbers")
    if dtype.kind not in "biufc" or dtype.char in "gG":
        raise ResizeError(f"the array's type is {dtype}; save it as integers or floats of up to 64 bits")
    if options.array_rank == 3 and len(shape) < 3:
        raise ResizeError(f"three values were given for an array of shape {shape}; give one or two")
    space = "XYZ" if options.array_rank == 3 else "YX"[-len(shape) :]
    axes = space.ljust(len(shape), "Q")
    if fortran_order:
        shape, axes = shape[::-1], axes[::-1]
    samples = raw.stored_samples(path, shape, dtype, start=start)
    pass_order = "XYZ" if options.array_rank == 3 else "YXZ"
    return Image(samples, axes, "npy", column_major=fortran_order, pass_order=pass_order)


def adapt(image: Image, suffix: str, options: WriteOptions) -> Image:
    image = volumes.with_real_values(image)
    if image.colour != "cmyk":
        image = volumes.as_measurements(image, "npy")
    if image.geometry:
        lost = "spacing and position" if image.geometry.placed else "spacing"
        image = image.noting(f".npy has no place for the {lost}")
    if image.column_major and image.axes.endswith("S"):  # last for its users, so slowest in Fortran order
        last = len(image.axes) - 1
        image = volumes.arranged(image, [("C", last), *volumes.lettered(image, range(last))])
    return image


def write(image: Image, destination: Destination, options: WriteOptions) -> None:
    samples, file = image.samples, destination.open()
    header = {
        "descr": samples.dtype.newbyteorder("<").str,
        "fortran_order": image.column_major,
        "shape": tuple(map(int, samples.shape[::-1] if image.column_major else samples.shape)),
    }
    npy_format.write_array_header_1_0(file, header)
    file.writelines(raw.sample_bytes(samples))
