"""The box round a mask's foreground, on the grid of the image that is cropped to it."""

from collections.abc import Iterator, Sequence

import numpy as np

from resizecli.arrays import Array, Region
from resizecli.messages import ResizeError, option
from resizecli.model.raster import Raster
from resizecli.model.units import Box, TypedLength
from resizecli.sources.looking import regions
from resizecli.sources.source import Resources
from resizecli.steps.nodata import marker_of
from resizecli.steps.pixels import real_values
from resizecli.steps.recipe import Foreground
from resizecli.steps.reference import positions_in, reference_of

_ROUNDING = 1e-3  # of a sample
_MICROSCOPIC = 0.02  # mm between samples


def foreground_of(mask: Raster, name: str, resources: Resources) -> Foreground:
    """Read a mask block by block, and keep where each row's foreground begins and ends."""
    reference, mask = reference_of(mask, name), real_values(mask)
    ends = np.concatenate([row for part in regions(mask.samples, resources) for row in _ends_of_rows(mask, *part)])
    if not len(ends):
        raise ResizeError("the mask is empty, so there is nothing to crop to")
    return Foreground(reference, ends)


def _ends_of_rows(mask: Raster, region: Region, block: Array) -> Iterator[Array]:
    """Yield the index (x, y, z) of the first sample of each row that is in the foreground, and then of the last."""
    is_inside = block.real > 0
    if (marker := marker_of(mask)) and marker.value > 0:
        is_inside &= block != marker.value
    if mask.alpha and region[-1].stop == mask.channels:  # Alpha is no label, but what it hides is background.
        is_inside = is_inside[..., :-1] & is_inside[..., -1:]
    spatial = [at for at, axis in enumerate(mask.axes) if axis in "XYZ"]
    is_inside = np.asarray(is_inside.any(axis=tuple(at for at in range(block.ndim) if at not in spatial)))
    rows = np.argwhere(is_inside.any(axis=-1))
    lines = is_inside[tuple(rows.T)].reshape(-1, is_inside.shape[-1])[: len(rows)]
    for along in (lines.argmax(axis=1), lines.shape[1] - 1 - lines[:, ::-1].argmax(axis=1)):
        ends = np.zeros((len(rows), 3), np.int32)
        for at, index in zip(spatial, (*rows.T, along), strict=True):
            ends[:, "XYZ".index(mask.axes[at])] = index + region[at].start
        yield ends


def box_round(foreground: Foreground, image: Raster, margins: dict[str, TypedLength | None]) -> Box:
    """Return the box of all the image's samples that the foreground and its margins reach."""
    name = foreground.grid.name
    try:
        matrix = positions_in(image, foreground.grid)
    except ResizeError as error:  # What follows the cause is advice for a target.
        raise ResizeError(option("crop_to", name), f": {str(error).partition(';')[0]}") from error
    starts, sizes = [], []
    for axis, length in image.size.items():
        row = matrix["XYZ".index(axis)]
        centres = (foreground.ends * row[:3]).sum(axis=1) + row[3]
        reach = sum(abs(row["XYZ".index(own)]) for own in foreground.grid.space.size) / 2
        start, stop = _covering(image, axis, (centres.min() - reach, centres.max() + reach), margins.get(axis))
        if start >= length or stop <= 0:
            raise ResizeError(f"the foreground of {name} lies outside it")
        starts.append(max(start, 0))
        sizes.append(max(min(stop, length) - starts[-1], 1))
    return Box(tuple(sizes), tuple(starts))


def _covering(image: Raster, axis: str, ends: Sequence[float], margin: TypedLength | None) -> tuple[int, int]:
    """Return the start and the stop of the samples that a stretch overlaps, with a margin to each side."""
    geometry, in_samples, in_steps = image.geometry, 0.0, 0.0
    uneven = geometry.uneven if geometry and geometry.uneven and geometry.uneven.axis == axis else None
    if margin is None or margin.unit == "px":
        in_samples = margin.number if margin is not None else 0
    elif geometry and (uneven or axis in geometry.calibrated):
        step = float(np.linalg.norm(geometry.affine[:3, "XYZ".index(axis)]))
        in_steps = margin / step
        if not margin.unit and step < _MICROSCOPIC and in_steps > max(image.size.values()):
            bare, microns, samples = (option("margin", f"{margin.number:g}{unit}") for unit in ("", "um", "px"))
            raise ResizeError(bare, " (in mm) is wider than the image; did you mean ", microns, " or ", samples, "?")
    elif margin.unit and image.size[axis] > 1:
        raise ResizeError(f"it has no spacing in mm along {axis}; give ", option("margin"), " in samples, with no unit")
    else:
        in_samples = margin.number
    low, high = ends[0] - in_steps, ends[1] + in_steps
    if uneven:
        low, high = np.interp([low, high], uneven.sites, np.arange(len(uneven.sites)))
    return int(np.floor(low - in_samples + 0.5 + _ROUNDING)), int(np.ceil(high + in_samples + 0.5 - _ROUNDING))
