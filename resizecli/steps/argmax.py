"""Labels from class scores. Only a tile of the resized scores exists at any time."""

import math
from contextlib import ExitStack

import numpy as np
from numpy.typing import DTypeLike

from resizecli.arrays import Array, DType, Region, Shape, count_of
from resizecli.backends.cpu.runner import run
from resizecli.backends.stages import Argmax, Chain
from resizecli.frozen import replace
from resizecli.messages import ResizeError, option
from resizecli.model.raster import Metadata
from resizecli.resample.resampler import Resampler
from resizecli.resample.values import Nodata, ValueSteps, checked_type, kernel_type
from resizecli.sources.planner import Cost, Demand
from resizecli.sources.source import Reader, Resources, Source, from_tiles
from resizecli.steps.nodata import nodata_step
from resizecli.steps.pixels import real_values
from resizecli.steps.resampled import Resampled
from resizecli.steps.resize import ResizePlan

_SCORES_PER_TILE = 12 << 20


class BestClass(Source):
    """The place along `axis` of the highest score, once `scores` are resized. That axis is gone."""

    def __init__(
        self, scores: Source, resampler: Resampler, axis: int, dtype: DTypeLike | None, nodata: Nodata | None = None
    ) -> None:
        if scores.dtype.kind == "c":
            raise ResizeError("complex values have no highest one, so they cannot be class scores")
        # The kernel rounds to float16 itself, which NumPy does slowly.
        halves = scores.dtype == np.float16
        steps = ValueSteps(scores.dtype, kernel_type(scores.dtype) if halves else scores.dtype, nodata=nodata)
        self._scores = Resampled(scores, resampler, steps)
        self._axis, self._classes = axis, scores.shape[axis]
        shape = self._scores.shape
        super().__init__(shape[:axis] + shape[axis + 1 :], _label_type(self._classes, dtype))
        self._chain = Chain([Argmax(axis, halves, self.dtype)])

    def _tile(self, extent: Shape) -> Shape:
        """Return a part of `extent` with few enough scores. Whole rows are the quickest to filter."""
        tile = list(extent)
        while math.prod(tile) > max(1, _SCORES_PER_TILE // self._classes):
            longest = max(tile[:-1], default=1)
            axis = tile.index(longest) if longest > 1 else -1
            tile[axis] = -(-tile[axis] // 2)
        return tuple(tile)

    def _demand_for_scores(self, demand: Demand) -> Demand:
        tile = self._tile(demand.extent)
        extent = (*tile[: self._axis], self._classes, *tile[self._axis :])
        regions = demand.regions * count_of(demand.extent, tile)
        return demand._replace(extent=extent, regions=regions, in_order=demand.in_order and tile == demand.extent)

    def cost(self, demand: Demand) -> Cost:
        memory, work = self._scores.cost(self._demand_for_scores(demand))
        return Cost(memory + self.bytes_in(demand.extent) + 8 * math.prod(self._tile(demand.extent)), work)

    def reader(self, demand: Demand, resources: Resources, cleanup: ExitStack) -> Reader:
        read_scores = self._scores.reader(self._demand_for_scores(demand), resources, cleanup)

        def read_tile(tile: Region) -> Array:
            with_classes = (*tile[: self._axis], range(self._classes), *tile[self._axis :])
            return run(self._chain, read_scores(with_classes), resources.threads)

        return lambda region: from_tiles(read_tile, region, self._tile(demand.extent), self.dtype)


def _label_type(classes: int, wanted: DTypeLike | None) -> DType:
    dtype = np.min_scalar_type(classes - 1) if wanted is None else checked_type(wanted)
    if np.array(classes - 1).astype(dtype) != classes - 1:
        raise ResizeError(f"the labels of {classes} classes do not fit {dtype}; choose a wider type")
    return dtype


def choose_classes(plan: ResizePlan) -> None:
    """Make the label map that an image of class scores gives when it is resized."""
    image, recipe, resampler = plan.image, plan.recipe, plan.resampler
    places = [at for at, axis in enumerate(image.axes) if axis not in "XYZ" and image.samples.shape[at] > 1]
    places = [at for at in places if image.axes[at] in "CS"] or places
    if image.alpha:
        raise ResizeError(option("argmax"), " would take its alpha for a class; save the scores without alpha")
    if len(places) != 1:
        found = "several such axes" if places else "one value at each place"
        raise ResizeError(option("argmax"), f" needs one axis of class scores, but it has {found}")
    (axis,) = places
    scores = real_values(image)
    nodata = nodata_step(scores, replace(recipe, dtype=None), resampler.method)
    if image.axes[axis] == "T":
        image = image.with_picture(animation=None)
    labels = replace(
        image.with_measurement(rescale=(1.0, 0.0), window=None),
        samples=BestClass(scores.samples, resampler, axis, recipe.dtype, nodata),
        nodata=None,
        axes=image.axes[:axis] + image.axes[axis + 1 :],
        labels=True,
        colour="grey" if image.colour else None,
        metadata=Metadata(dpi=image.metadata.dpi),
        header=None,  # it describes the scores
    )
    if image.header and (lost := image.header.format_only_metadata):
        labels = labels.noting("metadata-dropped", f"not kept with the labels: {', '.join(lost)}")
    # NIfTI puts a time axis of length 1 before a voxel's components.
    lengths = enumerate(labels.samples.shape)
    kept = [at for at, length in lengths if length > 1 or labels.axes[at] != "T"]
    plan.image = labels.arranged(labels.axis_layout(kept))
    plan.samples = plan.image.samples
