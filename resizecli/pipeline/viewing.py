"""Showing measurements, such as an X-ray's, in a picture format that cannot hold their values."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from resizecli.arrays import cut, index_of, whole
from resizecli.model.raster import WHITE_IS_ZERO, Raster
from resizecli.sources.planner import Cost, Demand
from resizecli.sources.source import Reader, Resources, Source
from resizecli.wording import option


def needs_window(image: Raster, holds_sixteen_bits: bool) -> bool:
    """Tell whether measurements would look wrong if their type's range were taken for black to white."""
    if image.labels or image.bare or image.samples.dtype.kind not in "iu":
        return False
    if image.samples.dtype == np.uint8:
        return _is_inverted(image)
    return not holds_sixteen_bits and (image.samples.dtype == np.uint16 or image.window is not None)


def as_viewed(image: Raster) -> Raster:
    """Map the header's window, or else the range of the values, to 8 bits."""
    shown = "the header's window" if image.window else "the range of its values"
    inverted = ", with the lowest white" if _is_inverted(image) else ""
    notes = tuple(note for note in image.notes if note.code != WHITE_IS_ZERO)
    viewed = replace(image, samples=_Viewed(image), rescale=(1.0, 0.0), window=None, nodata=None, notes=notes)
    advice = "choose another with ", option("window"), ", or keep the values with .tif"
    return viewed.noting("depth-scaled", f"{shown} is shown in 8 bits{inverted}; ", *advice)


def _is_inverted(image: Raster) -> bool:
    return any(note.code == WHITE_IS_ZERO for note in image.notes)  # a window has removed this note


class _Viewed(Source):
    """It holds all the samples, since their range may be needed first, and a picture's encoder holds them anyway."""

    def __init__(self, image: Raster) -> None:
        super().__init__(image.samples.shape, np.dtype(np.uint8))
        self._image = image

    def cost(self, demand: Demand) -> Cost:
        base = self._image.samples
        memory, work = base.cost(demand)
        return Cost(memory + 2 * base.nbytes + 2 * self.nbytes, work)

    @contextmanager
    def open(self, demand: Demand, resources: Resources) -> Iterator[Reader]:
        image = self._image
        stored = np.empty(self.shape, image.samples.dtype)
        with image.samples.open(demand, resources) as read:
            for region in cut(whole(self.shape), demand.extent):
                stored[index_of(region)] = read(region)
        slope, intercept = image.rescale
        real = stored if image.nodata is None else stored[stored != image.nodata]
        ends = (real.min(), real.max()) if real.size else (0, 0)
        low, high = image.window or sorted(float(end) * slope + intercept for end in ends)
        shown = np.empty(self.shape, np.uint8)
        for row, values in zip(shown, stored, strict=True):
            share = ((values * np.float64(slope) + intercept - low) / ((high - low) or 1)).clip(0, 1)
            row[...] = np.floor(255 * (1 - share if _is_inverted(image) else share) + 0.5)
        yield lambda region: shown[index_of(region)]
