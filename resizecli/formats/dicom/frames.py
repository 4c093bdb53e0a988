"""Where DICOM frames lie, and whether they make one even grid (PS3.3, C.7.6.2 and C.7.6.16)."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from pydicom import Dataset

from resizecli.arrays import Array
from resizecli.errors import ResizeError
from resizecli.formats.dicom import pixels as dicom_pixels
from resizecli.formats.dicom.fields import items, number, numbers, text
from resizecli.formats.volumes import affines
from resizecli.model.raster import window_between
from resizecli.model.space import Geometry

_ROUNDING_MM = 0.02  # positions are decimal text, often with two places
_UNEVENNESS = 0.03  # of a step: how far beyond that a slice may be from its place on the grid


@dataclass(frozen=True, eq=False)
class Frame:
    path: Path
    index: int  # within its file
    position: Array | None  # of the first pixel's centre, in LPS
    orientation: Array | None  # unit vectors along x, y and the normal, as rows
    spacing: tuple[float, float] | None  # x and y
    thickness: float
    rescale: tuple[float, float]
    window: tuple[float, float] | None


def frames_of(path: Path, dataset: Dataset) -> Iterator[Frame]:
    count = dicom_pixels.frame_count(dataset)
    per_frame = items(dataset, "PerFrameFunctionalGroupsSequence")
    shared = items(dataset, "SharedFunctionalGroupsSequence")
    offsets = numbers(dataset, "GridFrameOffsetVector")  # of a dose grid
    if not 0 < count < path.stat().st_size or any(0 < len(listed) < count for listed in (per_frame, offsets)):
        raise ResizeError(f"{path.name} claims {count} frames, which it does not have; the file is damaged")
    window = _window(dataset, [*per_frame[count // 2 : count // 2 + 1], *shared])
    for index in range(count):
        find = partial(_find, dataset, [*per_frame[index : index + 1], *shared])
        orientation = _orientation(find("PlaneOrientationSequence", "ImageOrientationPatient", 6))
        corner, position = find("PlanePositionSequence", "ImagePositionPatient", 3), None
        if corner and orientation is not None and (count == 1 or per_frame or offsets):
            shift = offsets[index] - offsets[0] if offsets else 0
            position = np.array(corner) + shift * orientation[2]
        spacing = find("PixelMeasuresSequence", "PixelSpacing", 2) or numbers(dataset, "ImagerPixelSpacing", 2)
        (thickness,) = find("PixelMeasuresSequence", "SliceThickness", 1) or [0]
        (slope,) = find("PixelValueTransformationSequence", "RescaleSlope", 1) or [0]
        (intercept,) = find("PixelValueTransformationSequence", "RescaleIntercept", 1) or [0.0]
        yield Frame(
            path,
            index,
            position,
            orientation,
            (spacing[1], spacing[0]) if spacing and all(spacing) else None,  # rows come first
            abs(thickness or 1.0),
            (slope or number(dataset, "DoseGridScaling") or 1.0, intercept),
            window,
        )


def _window(dataset: Dataset, groups: list[Dataset]) -> tuple[float, float] | None:
    """Return the first window that an image suggests. One that cannot be read is no reason to refuse the image."""
    with suppress(ResizeError):
        for place in _places(dataset, groups, "FrameVOILUTSequence"):
            if width := number(place, "WindowWidth"):
                low = number(place, "WindowCenter") - width / 2
                # The usual function counts whole values, so a width of 256 spans 0 to 255 (PS3.3, C.11.2.1.2).
                counts = width > 1 and text(place, "VOILUTFunction") in ("", "LINEAR")
                return window_between(low, low + width - 1 if counts else low + width)
    return None


def _find(dataset: Dataset, groups: list[Dataset], sequence: str, name: str, count: int) -> list[float]:
    """An enhanced file's numbers for this frame, or for all frames, or else a classic file's."""
    return next(filter(None, (numbers(place, name, count) for place in _places(dataset, groups, sequence))), [])


def _places(dataset: Dataset, groups: list[Dataset], sequence: str) -> list[Dataset]:
    return [*(item for group in groups for item in items(group, sequence)), dataset]


def _orientation(cosines: Sequence[float]) -> Array | None:
    """Made exactly perpendicular, so that rounding is not taken for shear."""
    if not any(cosines):
        return None
    x, y = np.array(cosines, float).reshape(2, 3)
    normal = np.cross(x, y)
    if not abs(x @ y) < 0.01 < np.linalg.norm(normal):
        raise ResizeError("its rows and columns are not perpendicular; the header is damaged")
    axes = np.array([x, np.cross(normal, x), normal])
    unit: Array = axes / np.linalg.norm(axes, axis=1, keepdims=True)
    return unit


def stacked(frames: Sequence[Frame]) -> tuple[list[Frame], Geometry]:
    """Frames that all have a position, in order along their normal, and their grid."""
    first = frames[0]
    assert first.orientation is not None
    if not np.allclose(np.array([frame.orientation for frame in frames]), first.orientation, rtol=0, atol=1e-3):
        raise ResizeError("the slices differ in orientation, as a localizer's do; keep one stack in the folder")
    spacings = np.array([frame.spacing or (np.nan, np.nan) for frame in frames])
    if np.isnan(spacings).any():
        raise ResizeError("a slice has a position but no pixel spacing; the header is damaged")
    if not np.allclose(spacings, spacings[0], rtol=1e-4, atol=0):
        raise ResizeError("the slices differ in pixel spacing; keep one stack in the folder")
    x, y, normal = first.orientation
    positions = np.array([frame.position for frame in frames])
    order = np.argsort(positions @ normal, kind="stable")
    step = _step(positions[order], normal) if len(frames) > 1 else normal * first.thickness
    columns = np.transpose([x * spacings[0, 0], y * spacings[0, 1], step])
    return [frames[at] for at in order], affines.placed(columns, positions[order[0]], affines.LPS_TO_RAS)


def _step(positions: Array, normal: Array) -> Array:
    heights = positions @ normal
    gaps = np.diff(heights)
    if gaps.min() < 1e-4:
        raise ResizeError(
            f"several images share the position {heights[gaps.argmin()]:g} mm (times, echoes or copies); "
            "keep one of each in the folder, or convert them with dcm2niix"
        )
    step: Array = (positions[-1] - positions[0]) / len(gaps)
    errors = positions - positions[0] - np.outer(range(len(positions)), step)
    allowed = min(_ROUNDING_MM, gaps.mean() / 10) + _UNEVENNESS * gaps.mean()
    if np.abs(errors @ normal).max() > allowed:
        usual = np.sort(gaps)[(len(gaps) - 1) // 2]
        at = np.abs(gaps - usual).argmax()
        raise ResizeError(
            f"the slices are unevenly spaced: a gap of {gaps[at]:.4g} mm from {heights[at]:g} to "
            f"{heights[at + 1]:g}, where others are {usual:.4g} mm; add what is missing, or keep an even run"
        )
    if np.linalg.norm(errors, axis=1).max() > allowed:
        raise ResizeError("the slices do not lie along one line; keep one stack in the folder")
    upright: Array = normal * (step @ normal)
    drift = np.linalg.norm(step - upright) * len(gaps)
    return step if drift > _ROUNDING_MM else upright  # a tilted gantry shears the grid
