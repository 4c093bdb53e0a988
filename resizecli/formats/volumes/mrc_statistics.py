"""The statistics in an MRC header, gathered while the samples are written."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from resizecli.arrays import Array
from resizecli.sources.source import Resources, Source, regrouped

UNDETERMINED = {"dmin": 0.0, "dmax": -1.0, "dmean": -2.0, "rms": -1.0}  # as MRC2014 spells it

_BLOCK = 1 << 16  # values are summed in blocks of one size, so that the sums do not depend on the regions


class Statistics:
    def __init__(self, samples: Source) -> None:
        self._samples = samples
        self._count, self._least, self._greatest = 0, math.inf, -math.inf
        self._mean: complex = 0.0
        self._squares = 0.0  # of the deviations from the mean

    def blocks(self, resources: Resources) -> Iterator[Array]:
        """Yield the samples in order, and count them in."""
        whole, rest = divmod(math.prod(self._samples.shape), _BLOCK)
        shapes = itertools.chain(itertools.repeat((_BLOCK,), whole), [(rest,)])
        for block in regrouped(self._samples.chunks(resources), shapes):
            with np.errstate(invalid="ignore"):
                self._add(block)
            yield block

    def _add(self, block: Array) -> None:
        """Merge a block's mean and deviations with the others', as Chan, Golub and LeVeque do."""
        values = block.astype(np.result_type(block, np.float64))
        mean, count = values.mean(), self._count + block.size
        shift = mean - self._mean
        values -= mean
        parts = values.view(np.float64)
        self._squares += np.square(parts, out=parts).sum() + abs(shift) ** 2 * self._count * block.size / count
        self._mean, self._count = self._mean + shift * block.size / count, count
        if block.dtype.kind != "c":
            self._least, self._greatest = min(self._least, float(block.min())), max(self._greatest, float(block.max()))

    @property
    def fields(self) -> dict[str, float]:
        """The header's fields. They are undetermined if a value is NaN or infinite."""
        if not math.isfinite(self._squares):
            return UNDETERMINED
        rms = min(math.sqrt(self._squares / self._count), float(np.finfo(np.float32).max))
        if self._samples.dtype.kind == "c":
            return UNDETERMINED | {"rms": rms}
        # mrcfile checks the deviation of half floats by summing in that type, and rejects any figure if that overflows.
        largest_sum = max(self._squares, abs(self._mean) * self._count)
        if self._samples.dtype == np.float16 and largest_sum > float(np.finfo(np.float16).max):
            rms = UNDETERMINED["rms"]
        return {"dmin": self._least + 0.0, "dmax": self._greatest + 0.0, "dmean": self._mean.real, "rms": rms}
