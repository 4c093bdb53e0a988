"""The grid that parallel frames lie on (PS3.3, C.7.6.2)."""

from collections.abc import Sequence

import numpy as np

from resizecli.arrays import Array
from resizecli.formats.dicom.frames import Frame
from resizecli.formats.volumes import affines
from resizecli.frozen import replace
from resizecli.model.space import Geometry, Uneven

_ROUNDING_MM = 0.02  # positions are decimal text, often with two places
_UNEVENNESS = 0.03  # of a step: how far beyond that a slice may be from its place on the grid
_DRIFT = 0.1  # of a pixel: how far rounding may move the last slice sideways, with no tilt
_HOLE = 1.75  # times the step beside it; one missing slice makes it 2
_HOLE_AMONG_IRREGULAR = 2.5  # times the next widest gap, in a series that has no step
_MOST_HOLES_IN_A_ROW = 3  # more equal gaps than this are a step of their own
_MOST_SLICES = 1 << 16  # of a segmentation, with the empty ones that it leaves out


def axes_of(frame: Frame) -> Array:
    assert frame.orientation is not None
    return frame.orientation


def corners(frames: Sequence[Frame]) -> Array:
    return np.array([frame.position for frame in frames])


def by_height(frames: Sequence[Frame]) -> list[list[Frame]]:
    """Return the frames at each position along the normal, lowest first."""
    heights = corners(frames) @ axes_of(frames[0])[2]
    order = np.argsort(heights, kind="stable")
    same = max(1e-4, min(_ROUNDING_MM, min(frames[0].spacing or (0,)) / 20))
    groups = np.split(order, np.flatnonzero(np.diff(heights[order]) >= same) + 1)
    return [[frames[at] for at in sorted(group)] for group in groups]


def lie_in_line(frames: Sequence[Frame]) -> bool:
    """Return whether the frames' corners lie on one line, which a tilted gantry slants."""
    points = corners(frames)
    heights = points @ axes_of(frames[0])[2]
    low, high, gaps = heights.argmin(), heights.argmax(), len(by_height(frames)) - 1
    if not gaps:
        return bool(np.ptp(points, axis=0).max() <= min(frames[0].spacing or (0,)) / 2)
    span = heights[high] - heights[low]
    errors = points - points[low] - np.outer((heights - heights[low]) / span, points[high] - points[low])
    return bool(np.linalg.norm(errors, axis=1).max() <= _tolerance(span / gaps))


def _tolerance(step: float) -> float:
    return min(_ROUNDING_MM, step / 10) + _UNEVENNESS * step


def _fits(heights: Array, places: Array) -> bool:
    step = heights[-1] / places[-1]
    return bool(np.abs(heights - places * step).max() <= _tolerance(step))


def places_with_gaps(slices: Sequence[Frame], slice_step: float, thickness: float) -> list[int]:
    """Return each slice's index on the grid of a segmentation, which leaves out its empty slices."""
    heights, plain = (corners(slices) - slices[0].position) @ axes_of(slices[0])[2], np.arange(len(slices))
    if len(slices) > 1:
        # Slices may be thinner than their spacing, so a run of even gaps says more than the thickness does.
        smallest, is_even = np.diff(heights).min(), len(slices) > 2 and _fits(heights, plain)
        for step in (slice_step, smallest) if is_even else (slice_step, thickness, smallest):
            if step and heights[-1] / step < _MOST_SLICES:
                places = np.append(0, np.cumsum(np.rint(np.diff(heights) / step)))
                is_whole = np.diff(places).all() and abs(heights[-1] / places[-1] - step) <= _tolerance(step)
                if is_whole and _fits(heights, places):
                    return [int(place) for place in places]
    return list(range(len(slices)))


def _steps(gaps: Array) -> Array:
    """Return the places of the gaps that the scan was made with, which are those that a neighbour repeats."""
    changes = np.abs(np.diff(gaps)) > [_tolerance(gap) + _ROUNDING_MM for gap in gaps[1:]]
    runs = np.split(np.arange(len(gaps)), np.flatnonzero(changes) + 1)

    def are_equal_holes(run: Array) -> bool:
        is_inside = run[0] > 0 and run[-1] < len(gaps) - 1
        is_wider = is_inside and gaps[run[0]] > _HOLE * max(gaps[run[0] - 1], gaps[run[-1] + 1])
        return bool(is_wider) and len(run) <= _MOST_HOLES_IN_A_ROW

    return np.array([at for run in runs if len(run) > 1 and not are_equal_holes(run) for at in run], int)


def _skipped_gaps(heights: Array, instances: Array) -> Array | None:
    """Tell for each gap whether the files' numbers skip, if they count along an even grid that lacks several slices."""
    counts = np.abs(np.diff(instances))
    if not counts.all():
        return None
    places = np.append(0, np.cumsum(counts / counts.min()))
    return counts > counts.min() if places[-1] > len(heights) and _fits(heights, places) else None


def _holes(heights: Array, thicknesses: Array, instances: Array) -> Array:
    """Tell for each gap whether slices are missing in it.

    Steps may change on purpose, as from thin slices to thick ones. So unless the files' numbers tell, each gap is
    measured against the wider of the nearest steps on its two sides.
    """
    gaps = np.diff(heights)
    is_bare: Array = gaps > np.maximum(thicknesses[1:], thicknesses[:-1]) * (1 + _UNEVENNESS)
    if (skipped := _skipped_gaps(heights, instances)) is not None:
        return is_bare & skipped
    if len(steps := _steps(gaps)):
        after = np.searchsorted(steps, np.arange(len(gaps)))
        widest = _HOLE * gaps[steps[np.clip([after - 1, after], 0, len(steps) - 1)]].max(axis=0)
    else:
        widest = _HOLE_AMONG_IRREGULAR * np.sort(gaps)[-2]
    holes: Array = is_bare & (gaps > widest)
    return holes


def geometry_of(slices: Sequence[Frame], places: Sequence[int], thicknesses: Sequence[float], whole: bool) -> Geometry:
    """Return the grid of slices that are in order, and have these indices along z. If `whole`, none can be missing."""
    first = slices[0]
    assert first.spacing
    x, y, normal = axes_of(first)
    points, uneven = corners(slices), None
    step = normal * (thicknesses[0] or 1.0)
    if len(slices) > 1:
        step = (points[-1] - points[0]) / places[-1]
        upright = normal * (step @ normal)
        drift = np.linalg.norm(step - upright) * places[-1]
        if drift <= max(_ROUNDING_MM, _DRIFT * min(first.spacing)):  # More drift means a tilted gantry.
            step = upright
        heights = np.abs((points - points[0]) @ normal)
        if not _fits(heights, np.array(places)):
            instances = np.array([frame.instance for frame in slices])
            holes = _holes(heights, np.array(thicknesses), instances) & (not whole)
            uneven = Uneven("Z", heights * places[-1] / heights[-1], np.append(0, np.cumsum(holes)))
    columns = np.transpose([x * first.spacing[0], y * first.spacing[1], step])
    geometry = affines.placed(columns, points[0], affines.LPS_TO_RAS)
    return replace(geometry, calibrated="XY", uneven=uneven) if uneven or len(slices) == 1 else geometry
