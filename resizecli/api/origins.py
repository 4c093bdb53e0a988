"""Where an Image comes from: a file, an array, or another library's image.

An origin is read again for each resize, because options such as `labels` change how it is read.
"""

import io
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from resizecli import paths
from resizecli.api.checks import as_array
from resizecli.formats import files, in_memory, registry, series, slice_names
from resizecli.formats.files import Input
from resizecli.formats.in_memory.tensors import placed_tensor
from resizecli.formats.interface import ReadOptions
from resizecli.formats.registry import is_archive_name
from resizecli.frozen import replace
from resizecli.messages import ResizeError, listing
from resizecli.model.raster import Raster
from resizecli.run import options, parsing
from resizecli.storage.partial import Scratch
from resizecli.storage.write_rule import Snapshot


class Origin(NamedTuple):
    """A way to read an image again. All of it can be pickled."""

    read: in_memory.Reader
    input: Input | None = None  # what the samples come from, unless they are in memory
    snapshot: Snapshot = Snapshot()  # of its files, when it was opened
    is_tensor: bool = False  # it is MONAI's or TorchIO's
    labels: bool | None = None  # whether its library calls it a label map

    @classmethod
    def of_input(cls, read: in_memory.Reader, source: Input) -> "Origin":
        origin = cls(read, source, Snapshot(source))
        origin.check_present()
        return origin

    def check_present(self) -> None:
        for path in self.input.files if self.input else ():
            path.stat()  # raises if it is missing

    def check_unchanged(self) -> None:
        """Refuse to pair the header that was read with samples that have been replaced since."""
        self.check_present()
        self.snapshot.check_unchanged()


def origin_of(source: Any, axes: str | None, affine: Any, spacing: Any) -> Origin:
    """Return the origin of whatever was given to `open`."""
    if placed := placed_tensor(source):
        origin = _array_origin(placed.tensor, axes or placed.axes, placed.affine if affine is None else affine, spacing)
        read = partial(_read_as_labels, origin.read) if placed.labels else origin.read
        return Origin(read, is_tensor=True, labels=placed.labels)
    if not describes_itself(source):
        return _array_origin(source, axes, affine, spacing)
    if _is_packed(source):
        origin = _packed_origin(source, {})
    elif isinstance(source, str | os.PathLike):
        origin = _input_origin(Input.at(source).absolute())  # The current folder may change before it is read.
    elif _is_encoded(source):
        origin = Origin(_CopyOfFile(source).read)
    else:
        read, file = in_memory.open_image(source)
        origin = Origin.of_input(read, file) if file else Origin(read)
    if not (affine is None and spacing is None):
        raise ResizeError("affine and spacing describe an array; a file or an image has its own, or input_spacing")
    return origin


def describes_itself(source: Any) -> bool:
    """Tell whether `source` is a path, a file's contents or another library's image, rather than an array."""
    return isinstance(source, str | os.PathLike) or _is_encoded(source) or in_memory.library_of(source) is not None


def _is_encoded(source: Any) -> bool:
    is_flat_view = isinstance(source, memoryview) and source.shape == (source.nbytes,)
    is_file = hasattr(source, "read") and not hasattr(source, "__array__")
    return isinstance(source, bytes | bytearray) or is_flat_view or is_file


class _CopyOfFile:
    """Bytes or an open file, copied to a disk since codecs seek. The copy lasts as long as this object."""

    def __init__(self, contents: Any, name: str = "") -> None:
        file = contents if hasattr(contents, "read") else io.BytesIO(contents)
        if isinstance(file, io.TextIOBase):
            raise ResizeError("this file is open as text; open it with the mode 'rb'")
        if getattr(file, "seekable", bool)():
            file.seek(0)
        # Some formats are known only by their suffix.
        name = name or "file" + registry.split_name(os.path.basename(str(getattr(file, "name", ""))))[1]
        self._path = Path(tempfile.mkdtemp(prefix="resizecli-"), name)
        weakref.finalize(self, _remove_own, self._path.parent, os.getpid())
        with self._path.open("wb") as copy:
            shutil.copyfileobj(file, copy)

    def __reduce__(self) -> tuple[Any, ...]:
        return _CopyOfFile, (self._path.read_bytes(), self._path.name)

    def read(self, reading: ReadOptions) -> Raster:
        return files.read_uncorrected(Input.at(self._path), reading)


class _Unpacked:
    """The one image that an archive or a URL holds. Any copy of it lasts as long as this object."""

    def __init__(self, name: str, values: Mapping[str, Any]) -> None:
        from resizecli.run.unpacker import only_input

        self._name, self._values, folder = name, values, Path(tempfile.mkdtemp(prefix="resizecli-"))
        weakref.finalize(self, _remove_own, folder, os.getpid())
        scratch = Scratch(folder)
        self.input = only_input(name, scratch, values)
        self.shown = scratch.shown(self.input.location)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Unpacked, (self._name, self._values)

    def read(self, reading: ReadOptions) -> Raster:
        return files.read_uncorrected(self.input, reading)


def _is_packed(source: Any) -> bool:
    if not isinstance(source, str | os.PathLike):
        return False
    return (named := Input.at(source)).is_url or (is_archive_name(named.name) and named.path.is_file())


def _packed_origin(source: str | os.PathLike[str], values: Mapping[str, Any]) -> Origin:
    named = Input.at(source).absolute()
    unpacked = _Unpacked(named.address or named.location, values)
    if unpacked.input.is_url:
        return _input_origin(unpacked.input)
    # It has no file that could change, but its name may still call it a mask.
    return Origin(unpacked.read, Input(unpacked.shown, unpacked.input.name, is_url=True))


def _remove_own(folder: Path, process: int) -> None:
    if os.getpid() == process:  # A forked worker shares the folder with its parent.
        shutil.rmtree(folder, ignore_errors=True)


def _read_as_labels(read: in_memory.Reader, reading: ReadOptions) -> Raster:
    return replace(read(reading), labels=True)


def stack_origin(source: Any) -> Origin:
    """Return the origin of a volume whose slices are the files of a folder, or those of a list."""
    from resizecli.run.search import Finder

    if _is_packed(source):
        return _packed_origin(source, {"stack": True})
    names = list(source) if isinstance(source, Iterable) and not isinstance(source, str) else [source]
    if not names or not all(isinstance(name, str | os.PathLike) for name in names):
        raise ResizeError("stack needs a folder of slices, or a list of their paths")
    found = list(Finder({}).find(Input.at(name).absolute() for name in names))
    slices = slice_names.in_natural_order(file for item in found for file in item.input.files)
    if not any(item.error for item in found) and (own := series.of_one_series(slices)):
        return _input_origin(own)
    for item in found:
        is_volume = item.input.is_url or item.input.path.is_dir()  # as a store or a DICOM series is
        if item.error or (is_volume and len(found) > 1):
            raise ResizeError(f"{item.input.location}: {item.error or 'it is a volume, and not one slice'}")
        if is_volume:
            return _input_origin(item.input._replace(slices=()))
    listed = all(item.named for item in found)
    return _input_origin(Input.at(slice_names.common_folder(slices))._replace(slices=slices, listed=listed))


def series_origin(source: Any, wanted: Sequence[int | str]) -> Origin:
    """Return the origin of the one series of a DICOM folder or file that is wanted."""
    if _is_packed(source):
        return _packed_origin(source, {"series": wanted})
    if isinstance(source, str | os.PathLike):
        paths.refuse_special(Path(source))
    if not isinstance(source, str | os.PathLike) or not series.is_dicom(Path(source)):
        raise ResizeError("series chooses among the series of a DICOM folder or file, and this is neither")
    folder = Path(source).absolute()
    images = series.images_among(series.series_in(folder))
    chosen = [each for each in images if any(each in series.matching(images, term) for term in wanted)]
    if len(chosen) != 1:
        names = listing([each.name for each in chosen or images]) or "none"
        cause = "several series match" if chosen else "no series matches"
        raise ResizeError(f"{cause} {' or '.join(map(repr, wanted))}; give one of these: {names}")
    return _input_origin(series.input_of(chosen[0], images, Input.at(folder)))


def _input_origin(source: Input) -> Origin:
    paths.refuse_special(*source.files[:1])
    return Origin.of_input(partial(files.read_uncorrected, source), source)


def _array_origin(source: Any, axes: str | None, affine: Any, spacing: Any) -> Origin:
    source, nodata = in_memory.fill_masked(source) if np.ma.is_masked(source) else (as_array(source), None)
    array = in_memory.checked_array(source)
    if affine is not None and spacing is not None:
        raise ResizeError("give either affine or spacing; an affine holds the spacing")
    steps = () if spacing is None else parsing.spacing("spacing", options.as_text("spacing", spacing))
    if axes is not None and len(str(axes)) != array.ndim:
        raise ResizeError(f"axes={axes!r} does not fit the shape {array.shape}; give a letter for each axis")
    letters = None if axes is None else parsing.axes("axes", str(axes))
    return Origin(in_memory.array_reader(array, letters, None if affine is None else as_array(affine), steps, nodata))
