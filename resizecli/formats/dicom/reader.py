"""DICOM, which is only read: one file, or a folder that holds one series."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.uid import UID, RLELossless, UncompressedTransferSyntaxes

from resizecli.arrays import Array, DType, Region, Shape
from resizecli.errors import ResizeError
from resizecli.formats import registry
from resizecli.formats.companions import DICOM_START
from resizecli.formats.dicom import frames as dicom_frames
from resizecli.formats.dicom import pixels as dicom_pixels
from resizecli.formats.dicom.fields import integer, number, text
from resizecli.formats.dicom.frames import Frame
from resizecli.formats.options import ReadOptions
from resizecli.formats.volumes import affines, fitting
from resizecli.model.raster import WHITE_IS_ZERO, Raster
from resizecli.model.space import Geometry
from resizecli.notes import Note
from resizecli.pipeline.real_values import real_type, rescaled
from resizecli.sources.cache import Filler
from resizecli.sources.source import Source
from resizecli.sources.stored import Chunked, Decoded
from resizecli.threads import for_each

_INVERTED = Note(WHITE_IS_ZERO, "its lowest values are meant to be white (MONOCHROME1); they are not inverted")
_SIGNATURE_END = 132
_BYTES_PER_FRAME_SAMPLE = 12  # one frame at a time is decoded, and rescaled in floats


def read(path: Path, options: ReadOptions) -> Raster:
    others, paths = [], [path]
    if path.is_dir():
        others = sorted(file for file in path.iterdir() if not file.name.startswith("."))
        paths = list(filter(_is_dicom, others))
    dataset, frames, unknown = _series(paths)
    suffixes = {frame.path.suffix for frame in frames}
    unknown += [file for file in sorted({*others} - {*paths}) if _may_be_a_slice(file, suffixes)]
    plane, stored = dicom_pixels.layout(dataset)
    frames, geometry, outer = _arranged(dataset, frames)
    rgb = len(plane) == 3
    if rgb:
        frames = [replace(frame, rescale=(1.0, 0.0)) for frame in frames]
    rescales = list({frame.rescale for frame in frames})
    real = stored if rescales == [(1, 0)] else real_type(stored, rescales, integer(dataset, "BitsStored"))
    shape = (len(frames), *plane) if outer else plane
    inverted = text(dataset, "PhotometricInterpretation") == "MONOCHROME1"
    remarks = (_INVERTED,) if inverted else ()
    return fitting.volume(
        _samples(frames, shape, real, _decoder_copies(dataset) * stored.itemsize),
        outer + ("YXS" if rgb else "YX"),
        "dicom",
        colour="rgb" if rgb else None,
        geometry=geometry,
        window=frames[len(frames) // 2].window,
        time_step=(number(dataset, "FrameTime") / 1000 or None) if outer == "T" else None,
        header_warnings=(*affines.shear_warnings(geometry), *remarks),
        notes=(*remarks, *_left_out(unknown)),
    )


def _is_dicom(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(_SIGNATURE_END)
    if DICOM_START.match(start):
        return True
    if (format := registry.by_name(path.name)) and format.name == "dicom":
        raise ResizeError(f"{path.name} is not DICOM; the file is truncated or damaged")
    return False


def _may_be_a_slice(path: Path, suffixes: set[str]) -> bool:
    """Whether what is not DICOM may have been: it is named as slices are, and is lost, very short or not text."""
    if path.suffix[1:].isalpha() and path.suffix not in suffixes:
        return False
    if not path.is_file():
        return not path.exists()  # a broken link
    with path.open("rb") as file:
        start = file.read(_SIGNATURE_END)
    return len(start) < _SIGNATURE_END or b"\0" in start


def _left_out(paths: Sequence[Path]) -> tuple[Note, ...]:
    if not paths:
        return ()
    names = ", ".join(path.name for path in paths[:4])
    if len(paths) > 4:
        names += f" and {len(paths) - 4} more"
    return (
        Note("files-left-out", f"left out, as empty or not readable as DICOM: {names}; check that no slice is missing"),
    )


def _kind(dataset: Dataset) -> UID:
    return UID(text(dataset.file_meta, "MediaStorageSOPClassUID") or text(dataset, "SOPClassUID"))


def _series(paths: Sequence[Path]) -> tuple[Dataset, list[Frame], list[Path]]:
    """The header of one image, the frames of all, and the files that do not say what they are."""
    series: dict[str, Dataset] = {}
    layouts, frames, imageless = set(), list[Frame](), dict[Path, UID]()
    for path in paths:
        dataset = dicom_pixels.load(path, header_only=True)
        if "BitsAllocated" not in dataset:  # a report, a directory or contours, unless it should be an image
            imageless[path] = _kind(dataset)
            if not dataset or "Image Storage" in imageless[path].name:
                raise _no_image(path)
            continue
        if "MOSAIC" in text(dataset, "ImageType"):
            which = path.name if len(paths) > 1 else "this"
            raise ResizeError(f"{which} is a Siemens mosaic, with all slices in one picture; convert it with dcm2niix")
        series.setdefault(text(dataset, "SeriesInstanceUID"), dataset)
        layouts.add((dicom_pixels.layout(dataset), integer(dataset, "BitsStored")))
        frames += dicom_frames.frames_of(path, dataset)
    if not series:
        raise ResizeError("it holds no DICOM image")
    if len(series) > 1:
        names = [
            f"{text(one, 'SeriesNumber')} {text(one, 'SeriesDescription')}".strip() or identifier
            for identifier, one in series.items()
        ]
        shown = ", ".join(map(repr, names[:4])) + ", ..." * (len(names) > 4)
        raise ResizeError(f"the folder holds {len(names)} DICOM series ({shown}); put each in a folder of its own")
    if len(layouts) > 1:
        raise ResizeError("the slices differ in size or type; keep one stack in the folder")
    (first,) = series.values()
    for path, kind in imageless.items():
        if kind and kind == _kind(first):
            raise _no_image(path)
    return first, frames, [path for path, kind in imageless.items() if kind.name == kind]  # no known name


def _no_image(path: Path) -> ResizeError:
    return ResizeError(f"{path.name} has no image in it; the file is truncated or damaged")


def _arranged(dataset: Dataset, frames: list[Frame]) -> tuple[list[Frame], Geometry | None, str]:
    """The frames in order, their geometry, and the letter of the axis that they lie along, if any."""
    if all(frame.position is not None for frame in frames) and frames[0].spacing:
        frames, geometry = dicom_frames.stacked(frames)
        return (frames, geometry, "Z") if len(frames) > 1 else (frames, replace(geometry, calibrated="XY"), "")
    if len({frame.path for frame in frames}) > 1:
        raise ResizeError("the images have no positions to stack them by; name the files instead of the folder")
    between = number(dataset, "SpacingBetweenSlices") if len(frames) > 1 else 0
    geometry_or_none = affines.unplaced([*(frames[0].spacing or (0, 0)), between])
    return frames, geometry_or_none, "Z" if between else "T" * (len(frames) > 1)


def _decoder_copies(dataset: Dataset) -> float:
    """How many times a file's stored samples decoding it holds, as measured with benchmarks/codec_memory.py."""
    syntax = UID(text(dataset.file_meta, "TransferSyntaxUID"))
    by_pydicom = syntax in (*UncompressedTransferSyntaxes, RLELossless)
    if by_pydicom and "YBR" in text(dataset, "PhotometricInterpretation"):
        return 10  # it converts all the frames at once, in floats
    return 3 if syntax.is_deflated else 2


def _samples(frames: Sequence[Frame], shape: Shape, dtype: DType, bytes_per_sample: float) -> Source:
    by_file: dict[Path, list[int]] = {}
    for at, frame in enumerate(frames):
        by_file.setdefault(frame.path, []).append(at)
    frame_samples = math.prod(shape) // len(frames)
    frame_memory = frame_samples * _BYTES_PER_FRAME_SAMPLE
    file_memory = frame_memory + max(
        len(places) * frame_samples * bytes_per_sample + path.stat().st_size for path, places in by_file.items()
    )

    def real(frame: Frame, decoded: Array) -> Array:
        return rescaled(decoded[frame.index], *frame.rescale, dtype)

    def slices(threads: int) -> AbstractContextManager[Filler]:
        def fill(region: Region, into: Array) -> None:
            def decode(at: int) -> None:
                frame = frames[region[0][at]]
                into[at] = real(frame, dicom_pixels.decode(frame.path))

            for_each(decode, range(len(into)), threads)

        return nullcontext(fill)

    def all_at_once(threads: int) -> Array:
        result = np.empty((len(frames), frame_samples), dtype)
        for path, places in by_file.items():
            decoded = dicom_pixels.decode(path)
            for at in places:
                result[at] = real(frames[at], decoded).reshape(-1)
            del decoded
        return result

    if len(frames) == len(by_file) > 1:
        return Chunked(shape, dtype, (1, *shape[1:]), slices, file_memory)
    nbytes = math.prod(shape) * dtype.itemsize
    # The result is filled only once the first file is decoded.
    memory = file_memory + nbytes if len(by_file) > 1 else max(file_memory, 2 * nbytes + frame_memory)
    return Decoded(shape, dtype, all_at_once, memory)
