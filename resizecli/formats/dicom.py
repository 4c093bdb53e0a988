"""DICOM, which is only read: one file, or a folder that holds one series."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from resizecli.errors import ResizeError, missing_extra
from resizecli.formats import catalogue, volumes
from resizecli.formats.options import ReadOptions
from resizecli.imaging.image import Geometry, Image
from resizecli.imaging.samples import Array, Samples
from resizecli.threads import ordered_map

if find_spec("pydicom") is None:
    raise missing_extra("reading DICOM", "dicom")

from resizecli.formats import dicom_frames, dicom_pixels
from resizecli.formats.dicom_frames import Frame

if TYPE_CHECKING:
    from pydicom import Dataset

_BARE_START = re.compile(rb"[\x02\x08]\0[\0-\x18]\0")  # the first tag of a file with no preamble


def read(path: Path, options: ReadOptions) -> Image:
    dataset, frames = _series(sorted(filter(_is_dicom, path.iterdir())) if path.is_dir() else [path])
    plane, stored = dicom_pixels.layout(dataset)
    frames, geometry, outer = _arranged(dataset, frames)
    rgb = len(plane) == 3
    if rgb:
        frames = [replace(frame, rescale=(1.0, 0.0)) for frame in frames]
    rescales = list({frame.rescale for frame in frames})
    real = stored if rescales == [(1, 0)] else volumes.real_type(stored, rescales, dataset.get("BitsStored"))
    shape = (len(frames), *plane) if outer else plane
    inverted = dataset.get("PhotometricInterpretation") == "MONOCHROME1"
    remarks = ("its lowest values are meant to be white (MONOCHROME1); they are not inverted",) * inverted
    return volumes.volume(
        _samples(frames, shape, real, options.threads),
        outer + "YX" + "S" * rgb,
        "dicom",
        colour="rgb" if rgb else None,
        geometry=geometry,
        time_step=float(dataset.FrameTime) / 1000 if outer == "T" and dataset.get("FrameTime") else None,
        oddities=(*volumes.shear_oddities(geometry), *remarks),
        notes=remarks,
    )


def _is_dicom(path: Path) -> bool:
    if path.name.startswith(".") or not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(132)
    if start[128:] == b"DICM" or _BARE_START.match(start):
        return True
    if (format := catalogue.by_name(path.name)) and format.name == "dicom":
        raise ResizeError(f"{path.name} is not DICOM; the file is truncated or damaged")
    return False


def _series(paths: Sequence[Path]) -> "tuple[Dataset, list[Frame]]":
    """The header of one image, and the frames of all."""
    series: dict[str, Dataset] = {}
    layouts, frames = set(), list[Frame]()
    for path in paths:
        dataset = dicom_pixels.load(path, header_only=True)
        if "BitsAllocated" not in dataset:  # a report, a directory or contours, unless it should be an image
            kind = dataset.file_meta.get("MediaStorageSOPClassUID")
            if not dataset or (kind and "Image Storage" in kind.name):
                raise ResizeError(f"{path.name} has no image in it; the file is truncated or damaged")
            continue
        if "MOSAIC" in (dataset.get("ImageType") or ()):
            which = path.name if len(paths) > 1 else "this"
            raise ResizeError(f"{which} is a Siemens mosaic, with all slices in one picture; convert it with dcm2niix")
        series.setdefault(str(dataset.get("SeriesInstanceUID")), dataset)
        layouts.add((dicom_pixels.layout(dataset), dataset.get("BitsStored")))
        frames += dicom_frames.frames_of(path, dataset)
    if not series:
        raise ResizeError("it holds no DICOM image")
    if len(series) > 1:
        names = [
            f"{one.get('SeriesNumber') or ''} {one.get('SeriesDescription') or ''}".strip() or identifier
            for identifier, one in series.items()
        ]
        shown = ", ".join(map(repr, names[:4])) + ", ..." * (len(names) > 4)
        raise ResizeError(f"the folder holds {len(names)} DICOM series ({shown}); put each in a folder of its own")
    if len(layouts) > 1:
        raise ResizeError("the slices differ in size or type; keep one stack in the folder")
    return next(iter(series.values())), frames


def _arranged(dataset: "Dataset", frames: list[Frame]) -> tuple[list[Frame], Geometry | None, str]:
    """The frames in order, their geometry, and the letter of the axis that they lie along, if any."""
    if all(frame.position is not None for frame in frames) and frames[0].spacing:
        frames, geometry = dicom_frames.stacked(frames)
        return (frames, geometry, "Z") if len(frames) > 1 else (frames, replace(geometry, calibrated="XY"), "")
    if len({frame.path for frame in frames}) > 1:
        raise ResizeError("the images have no positions to stack them by; name the files instead of the folder")
    between = float(dataset.get("SpacingBetweenSlices") or 0) if len(frames) > 1 else 0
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
