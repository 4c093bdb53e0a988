"""Measuring label maps: the volume of each label, where the labels lie, and how well two maps agree."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from resizecli.arrays import Array
from resizecli.frozen import replace
from resizecli.model.raster import Raster
from resizecli.sources.looking import blocks, regions
from resizecli.sources.source import Mapped, Resources
from resizecli.steps.pixels import in_palette_colours, map_pixels

MOST_LABELS = 1000
_COUNTED_AT_A_TIME = 1 << 20  # samples

Counts = dict[str, int]  # of samples, by the name of their label


def numbered(image: Raster) -> Raster:
    """Return a label map with one number for each pixel. A colour becomes 0xRRGGBB, so that black is the background."""
    if image.channels == 1:
        return image
    colours = 3 if image.channels > 2 else 1
    weights = np.int64(256**image.samples.dtype.itemsize) ** np.arange(colours)[::-1]

    def number(pixels: Array) -> Array:
        return np.asarray((pixels[..., :colours] * weights).sum(axis=-1, keepdims=True, dtype=np.int64))

    samples = Mapped(image.samples, number, np.int64, rank=len(image.axes) - 1, channels=(1,))
    return replace(image, samples=samples, levels=(), alpha=False, nodata=None)


def alike(a: Raster, b: Raster) -> tuple[Raster, Raster]:
    """Return two label maps in the same terms, where a format has made colours of one's palette or greys."""
    if a.channels == b.channels:
        return a, b
    a, b = in_palette_colours(a), in_palette_colours(b)
    return (_first_channel(a), _first_channel(b)) if min(a.channels, b.channels) == 1 else (a, b)


def _first_channel(image: Raster) -> Raster:
    return image if image.channels == 1 else map_pixels(image, lambda pixels: pixels[:, :1], 1)


def real_labels(stored: Array, image: Raster) -> Array:
    """Return the labels that some stored values stand for, with 0 wherever there is none."""
    stored = np.asarray(stored).real
    slope, intercept = image.measurement.rescale
    labels = stored if (slope, intercept) == (1, 0) else np.round(stored * np.float64(slope) + intercept, 1)
    if labels.dtype.kind == "f":
        labels = np.where(np.isfinite(labels), labels, 0)
    return labels if image.nodata is None else np.where(stored == image.nodata, 0, labels)


def name_of(label: float, image: Raster) -> str:
    if image.channels > 2:
        return f"#{int(label):0{6 * image.samples.dtype.itemsize}x}"
    return str(int(label)) if label == int(label) else f"{label:g}"


def number_of(name: str) -> float:
    return int(name[1:], 16) if name.startswith("#") else float(name)


def counts_of(image: Raster, resources: Resources) -> Counts | None:
    """Count the samples of each label but the background. Return None if there are too many labels."""
    numbers, found = numbered(image), Counter[float]()
    for block in blocks(numbers.samples, resources):
        for counts in _counted(block, numbers):
            found.update(counts)
            if len(found) > MOST_LABELS:
                return None
    return _named(found, image)


def _counted(stored: Array, image: Raster) -> Iterator[dict[float, int]]:
    flat = np.asarray(stored).ravel(order="K")
    for start in range(0, flat.size, _COUNTED_AT_A_TIME):
        piece = flat[start : start + _COUNTED_AT_A_TIME]
        ends = np.append(np.flatnonzero(piece[1:] != piece[:-1]), piece.size - 1)  # Runs are far fewer to sort.
        labels, places = np.unique(real_labels(piece[ends], image), return_inverse=True)
        counts = np.bincount(places, np.diff(ends, prepend=-1)).astype(np.int64)
        yield {label: count for label, count in zip(labels.tolist(), counts.tolist(), strict=True) if label}


def _named(counts: Counter[float], image: Raster) -> Counts:
    return {name_of(label, image): counts[label] for label in sorted(counts)}


def counts_in(labels: Array, image: Raster) -> Counts:
    """Count the `real_labels` of an image, which are in memory."""
    found = Counter[float]()
    for counts in _counted(labels, Raster(image.samples, image.axes, "")):
        found.update(counts)
    return _named(found, image)


def is_blank(image: Raster, resources: Resources) -> bool:
    """Tell whether every sample is 0. As a rule the first few settle it."""
    corner = next(blocks(image.samples, resources, tuple(min(length, 8) for length in image.samples.shape)))
    return not corner.any() and not any(block.any() for block in blocks(image.samples, resources))


def volume(counts: Counts, name: str, of_sample: float) -> float:
    """Return a label's volume, without the digits that come from a header's single precision."""
    return float(f"{counts.get(name, 0) * of_sample:.7g}") if of_sample != 1 else counts.get(name, 0)


def sample_volume(image: Raster) -> float | None:
    """Return the volume of one sample in mm³, or its area in mm², if the image has a spacing."""
    geometry = image.geometry
    if not geometry or not (geometry.uneven or set(image.size) <= set(geometry.calibrated)):
        return None
    return spanned(geometry.affine, image)


def spanned(matrix: Array, image: Raster) -> float:
    """Return the volume, the area or the length that a matrix makes of one step along each of an image's axes."""
    steps = [matrix[:3, "XYZ".index(axis)] for axis in image.size]
    if len(steps) == 3:
        return abs(float((np.cross(steps[0], steps[1]) * steps[2]).sum()))
    return float(np.sqrt(np.square(np.cross(steps[0], steps[1]) if len(steps) == 2 else steps[0]).sum()))


def fullest_slices(image: Raster, resources: Resources, label: str | None = None) -> dict[str, int] | None:
    """Return for each axis of space and time where most of one label lies, or of all. Return None if there is none."""
    numbers, lengths = numbered(image), dict(zip(image.axes, image.samples.shape, strict=True))
    profiles = {axis: np.zeros(length, np.int64) for axis, length in lengths.items() if axis in "XYZT"}
    for region, block in regions(numbers.samples, resources):
        labels = real_labels(block, numbers)
        if (inside := labels == number_of(label) if label else labels != 0).any():
            for axis, profile in profiles.items():
                at = image.axes.index(axis)
                others = tuple(other for other in range(inside.ndim) if other != at)
                profile[region[at].start : region[at].stop] += inside.view(np.uint8).sum(others, dtype=np.int64)
    if not any(profile.any() for profile in profiles.values()):
        return None
    fullest = {axis: np.flatnonzero(profile == profile.max()) for axis, profile in profiles.items()}
    return {axis: int(slices[len(slices) // 2]) for axis, slices in fullest.items()}
