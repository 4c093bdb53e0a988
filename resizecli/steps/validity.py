"""Resizing an image that has a validity mask. Masked pixels get no weight, and the result has a mask of its own."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack

import numpy as np

from resizecli.arrays import UINT8, Array, Region, extent_of
from resizecli.backends.cpu.runner import run
from resizecli.backends.stages import Chain, Marker, Relabel, held
from resizecli.frozen import replace
from resizecli.messages import ResizeError, option
from resizecli.model.raster import Mask, Raster
from resizecli.model.space import solve
from resizecli.resample.values import Nodata, ValueSteps, checked_type
from resizecli.sources.planner import Cost, Demand
from resizecli.sources.source import Cropped, Mapped, Reader, Rearranged, Resources, Source
from resizecli.steps.labels import resized_labels
from resizecli.steps.orientation import turned
from resizecli.steps.resampled import Resampled
from resizecli.steps.resize import ResizePlan

VALID = 255  # as GDAL has it


def masking_markers(image: Raster, stored: Raster, markers: Mapping[int, float], needs_all: bool = False) -> Raster:
    """Mask the pixels of a picture where any band has its marker, or where all do. `stored` has the file's values."""
    values = {band: held(value, stored.samples.dtype) for band, value in markers.items() if 0 <= band < stored.channels}
    usable = {band: Marker(value) for band, value in values.items() if value is not None}
    if not usable:
        return image

    def validity_of(pixels: Array) -> Array:
        found = np.array([marker.found_in(pixels[..., band]) for band, marker in usable.items()])
        return np.where(found.all(axis=0) if needs_all else found.any(axis=0), 0, VALID)

    bands = Rearranged(stored.samples, [stored.axes.index(axis) if axis in stored.axes else None for axis in "ZYXS"])
    mask = Mask(Mapped(bands, validity_of, UINT8, rank=3), solve(stored.to_input, image.to_input), is_internal=True)
    return replace(image, mask=mask, nodata=None, levels=())


def aligned(image: Raster) -> Raster:
    """Return the image's mask with the axes ZYX, turned and cropped as the image has been."""
    assert image.mask
    directions = image.mask.to_mask[:3, :3]
    origins = "".join("XYZ"[np.abs(column).argmax()] for column in directions.T)
    reversed_axes = "".join(axis for axis, row in zip("XYZ", directions, strict=True) if row.min() < 0)
    mask = turned(Raster(image.mask.samples, "ZYX", "mask"), origins, reversed_axes)
    starts = solve(mask.to_input, image.mask.to_mask)[:3, 3].round().astype(int).tolist()
    spans = [range(start, start + length) for start, length in zip(starts, image.space.lengths, strict=True)]
    if any(span.stop > length for span, length in zip(spans, mask.space.lengths, strict=True)):
        raise ResizeError("its validity mask does not fit these axes; to ignore it, add ", option("nodata", "none"))
    return replace(mask, samples=Cropped(mask.samples, tuple(reversed(spans))))


def resize_mask(plan: ResizePlan) -> None:
    """Make the mask of the result, and have the image's samples tell the filter which of them are masked."""
    image, recipe, resampler = plan.image, plan.recipe, plan.resampler
    assert image.mask
    # The mask is resized as an image whose nodata marker is 0, so it masks just the outputs that have no data.
    fill = None if recipe.fill is None else VALID * recipe.fill_given
    nodata = Nodata(Marker(0), Marker(0), resampler.method.sums_to_one, keeps_total=resampler.method.sums)
    steps = ValueSteps(UINT8, UINT8, nodata=nodata, fill=fill)
    weighed = Resampled(_with_axes_of(image), resampler, steps)
    order = [image.axes.index(axis) if axis in image.axes else None for axis in map(plan.mapping.origin_of, "ZYX")]
    samples = Mapped(Rearranged(weighed, order), lambda values: np.where(values, VALID, 0), UINT8)
    plan.mask = Mask(samples, np.eye(4), image.mask.is_internal)
    if recipe.argmax:
        plan.image = _with_spare_marker(image)
    elif not (image.labels or resampler.copies):
        plan.image = replace(image, samples=_skipping_masked(image))


def _skipping_masked(image: Raster) -> Source:
    marker = np.nan if image.nodata is None and image.samples.dtype.kind in "fc" else image.nodata

    def marked(samples: Array, is_masked: Array) -> Array:
        if marker is not None:
            return np.where(is_masked, samples.dtype.type(marker), samples)
        # Integers may use every value of their type, so that none is left for a marker.
        return np.ma.MaskedArray(samples, is_masked) if is_masked.any() else samples

    return _Masked(image, marked, image.samples.dtype)


def _with_spare_marker(image: Raster) -> Raster:
    """Return labels or scores with a nodata marker in place of the masked samples, in a wider type if need be."""
    dtype, marker = image.samples.dtype, image.nodata
    if marker is None and dtype.kind in "biu":
        dtype = np.dtype(f"i{min(2 * dtype.itemsize, 8)}")
        marker = np.iinfo(dtype).min
    stored = dtype.type(np.nan if marker is None else marker)
    samples = _Masked(image, lambda samples, is_masked: np.where(is_masked, stored, samples.astype(dtype)), dtype)
    return replace(image, samples=samples, nodata=float(stored), mask=None)


def vote_among_valid(plan: ResizePlan) -> None:
    """Resize labels by a vote in which masked samples have no say."""
    image, recipe, wide = plan.image, plan.recipe, _with_spare_marker(plan.image)
    if image.nodata is not None:
        plan.samples = resized_labels(wide, plan.resampler, recipe)
        return
    assert wide.nodata is not None
    dtype = checked_type(recipe.dtype or image.samples.dtype)
    marker, narrowing = Marker(wide.nodata), Chain([Relabel(dtype)])
    labels = resized_labels(wide, plan.resampler, replace(recipe, dtype=None))
    plan.samples = Mapped(labels, lambda some: run(narrowing, np.where(marker.found_in(some), 0, some), 1), dtype)


def _with_axes_of(image: Raster) -> Source:
    """Return the image's mask with the image's axes. Those that are not space have the length 1."""
    return Rearranged(aligned(image).samples, ["ZYX".index(axis) if axis in "ZYX" else None for axis in image.axes])


class _Masked(Source):
    """An image's samples, each region of which goes through `function` together with which of them are masked."""

    def __init__(self, image: Raster, function: Callable[[Array, Array], Array], dtype: np.dtype) -> None:
        super().__init__(image.samples.shape, dtype)
        self._samples, self._mask, self._function = image.samples, _with_axes_of(image), function
        self._alpha = image.channels - 1 if image.alpha else None

    def _mask_demand(self, demand: Demand) -> Demand:
        return demand._replace(extent=tuple(map(min, demand.extent, self._mask.shape)), in_order=False)

    def cost(self, demand: Demand) -> Cost:
        samples, mask = self._samples.cost(demand), self._mask.cost(self._mask_demand(demand))
        return Cost(samples.memory + mask.memory + 3 * self.bytes_in(demand.extent), samples.work + mask.work)

    def reader(self, demand: Demand, resources: Resources, cleanup: ExitStack) -> Reader:
        read_samples = self._samples.reader(demand, resources, cleanup)
        read_mask = self._mask.reader(self._mask_demand(demand), resources._replace(facts=None), cleanup)

        def read(region: Region) -> Array:
            spans = zip(region, self._mask.shape, strict=True)
            is_masked = np.empty(extent_of(region), bool)
            is_masked[...] = read_mask(tuple(span if length > 1 else range(1) for span, length in spans)) == 0
            if self._alpha is not None and self._alpha in region[-1]:  # alpha is never missing
                is_masked[..., -1] = False
            return self._function(read_samples(region), is_masked)

        return read
