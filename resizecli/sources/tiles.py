"""Views for writers of tiles: an image cut into tiles, and one that is kept in a file as it is read."""

from typing import BinaryIO

import numpy as np

from resizecli.arrays import Array, Region, Shape, index_of, whole
from resizecli.sources import flat_files
from resizecli.sources.planner import Demand
from resizecli.sources.source import Reader, Source
from resizecli.sources.stored import Flat
from resizecli.sources.views import View


class Tiled(View):
    """`base` with its axes of rows and columns, `at` and the next, turned into four: two of tiles and two within them.

    So C order goes tile by tile, and the planner can cut a row of tiles that would not fit in memory. Tiles that
    reach past the image repeat its edge, which compresses well and leaves no ringing in a JPEG.
    """

    def __init__(self, base: Source, at: int, tile: tuple[int, int]) -> None:
        counts = (-(-length // side) for length, side in zip(base.shape[at:], tile, strict=False))
        super().__init__(base, (*base.shape[:at], *counts, *tile, *base.shape[at + 2 :]), base.dtype)
        self._at, self._tile = at, tile

    def _base_demand(self, demand: Demand) -> Demand:
        return demand._replace(extent=tuple(map(len, self._base_region(whole(demand.extent)))))

    def _memory(self, extent: Shape) -> int:
        return 2 * self.bytes_in(extent[: self._at + 2] + self.shape[self._at + 2 :])

    def _base_region(self, region: Region) -> Region:
        at, shape = self._at, self.base.shape
        area = (
            range(span.start * side, min(span.stop * side, length))
            for span, side, length in zip(region[at:], self._tile, shape[at:], strict=False)
        )
        return (*region[:at], *area, *whole(shape[at + 2 :]))

    def _read(self, read_base: Reader, region: Region) -> Array:
        at, (height, width) = self._at, self._tile
        samples, down, across = read_base(self._base_region(region)), len(region[at]), len(region[at + 1])
        padding = [(0, 0)] * samples.ndim
        padding[at : at + 2] = (0, down * height - samples.shape[at]), (0, across * width - samples.shape[at + 1])
        if any(after for _, after in padding):
            samples = np.pad(samples, padding, "edge")
        split = samples.reshape(*samples.shape[:at], down, height, across, width, *samples.shape[at + 2 :])
        within = (slice(None),) * (at + 2) + index_of(region[at + 2 :])
        return np.ascontiguousarray(split.swapaxes(at + 1, at + 2)[within])


class Recorded(View):
    """`base`, with each region that is read also written to its place in `file`."""

    def __init__(self, base: Source, file: BinaryIO) -> None:
        super().__init__(base, base.shape, base.dtype)
        self._file = file

    def recording(self) -> Source:
        """Return the samples in the file. Call it once they have all been read."""
        self._file.flush()
        return Flat(self.shape, self.dtype, lambda: open(self._file.fileno(), "rb", closefd=False), 0)

    def _base_demand(self, demand: Demand) -> Demand:
        return demand

    def _memory(self, extent: Shape) -> int:
        return 0

    def _read(self, read_base: Reader, region: Region) -> Array:
        samples = read_base(region)
        flat_files.write_region(self._file, 0, self.shape, region, samples)
        return samples
