"""DICOM, which is only read: one file, or a folder that holds one series."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from resizecli.errors import ResizeError, missing_extra
from resizecli.formats import catalogue, volumes
from resizecli.formats.options import ReadOptions
from resizecli.imaging.image import Geometry, Image
from resizecli.imaging.samples import Array, Samples
from resizecli.threads import ordered_map

if find_spec("pydicom") is None:
    raise missing_extra("reading DICOM", "dicom")

from pydicom import Dataset
from pydicom.uid import UID

from resizecli.formats import dicom_frames, dicom_pixels
from resizecli.formats.dicom_fields import integer, number, text
from resizecli.formats.dicom_frames import Frame

_SIGNATURE_END = 132
_BARE_START = re.compile(rb"[\x02\x08]\0[\0-\x18]\0")  # the first tag of a file with no preamble


def read(path: Path, options: ReadOptions) -> Image:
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
    real = stored if rescales == [(1, 0)] else volumes.real_type(stored, rescales, integer(dataset, "BitsStored"))
    shape = (len(frames), *plane) if outer else plane
    inverted = text(dataset, "PhotometricInterpretation") == "MONOCHROME1"
    remarks = ("its lowest values are meant to be white (MONOCHROME1); they are not inverted",) * inverted
    return volumes.volume(
        _samples(frames, shape, real, options.threads),
        outer + "YX" + "S" * rgb,
        "dicom",
        colour="rgb" if rgb else None,
        geometry=geometry,
        time_step=(number(dataset, "FrameTime") / 1000 or None) if outer == "T" else None,
        oddities=(*volumes.shear_oddities(geometry), *remarks),
        notes=(*remarks, *_left_out(unknown)),
    )


def _is_dicom(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(_SIGNATURE_END)
    if start[128:] == b"DICM" or _BARE_START.match(start):
        return True
    if (format := catalogue.by_name(path.name)) and format.name == "dicom":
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


def _left_out(paths: Sequence[Path]) -> tuple[str, ...]:
    if not paths:
        return ()
    names = ", ".join(path.name for path in paths[:4])
    if len(paths) > 4:
        names += f" and {len(paths) - 4} more"
    return (f"left out, as empty or not readable as DICOM: {names}; check that no slice is missing",)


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
    geometry_or_none = volumes.unplaced([*(frames[0].spacing or (0, 0)), between])
    return frames, geometry_or_none, "Z" if between else "T" * (len(frames) > 1)


def _samples(frames: Sequence[Frame], shape: tuple[int, ...], dtype: np.dtype[Any], threads: int) -> Samples:
    paths = list(dict.fromkeys(frame.path for frame in frames))

    def real(frame: Frame, decoded: Array) -> Array:
        return volumes.rescaled(decoded[frame.index], *frame.rescale, dtype)

    def file_by_file() -> Iterator[Array]:
        return ordered_map(lambda frame: real(frame, dicom_pixels.decode(frame.path)), frames, threads)

    def all_at_once() -> Iterator[Array]:
        decoded = dict(zip(paths, ordered_map(dicom_pixels.decode, paths, threads), strict=True))
        return (real(frame, decoded[frame.path]) for frame in frames)

    streams = len(paths) == len(frames)
    return Samples(shape, dtype, file_by_file if streams else all_at_once, streams)
