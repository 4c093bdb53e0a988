"""An image's marker of no data: which one applies, and what it becomes in the result."""

import math
from functools import partial

import numpy as np

from resizecli.arrays import Array, DType
from resizecli.backends.stages import Marker, held, nearest_held
from resizecli.frozen import replace
from resizecli.messages import ResizeError, option
from resizecli.model.raster import Raster
from resizecli.resample.method import Method
from resizecli.resample.values import Nodata, checked_type
from resizecli.steps import pixels
from resizecli.steps.recipe import Recipe
from resizecli.steps.resize import ResizePlan

_TYPING_ERROR = 0.01  # in stored steps; a real value is typed in decimal, and its slope is often a float32


def with_marker(image: Raster, recipe: Recipe) -> Raster:
    """Return the image with the marker that the recipe gives, or else the header, as a value of its stored type."""
    if recipe.nodata == "none":
        return replace(image, nodata=None, mask=None)
    if image.nodata is None and image.measurement.padding_value is not None:
        image = replace(image, nodata=image.measurement.padding_value)
    dtype, (slope, intercept) = image.samples.dtype, image.measurement.rescale
    wanted = image.nodata if recipe.nodata is None else (recipe.nodata - intercept) / slope
    if wanted is None:
        return image
    if dtype.kind in "iu" and image.measurement.rescale != (1, 0) and math.isfinite(wanted):
        wanted = round(wanted) if abs(wanted - round(wanted)) < _TYPING_ERROR else wanted
    if (marker := held(wanted, dtype)) is None:
        message = f"its {dtype} samples cannot hold the nodata marker {wanted * slope + intercept:g}, so all are real"
        return replace(image, nodata=None).noting("nodata-unused", message)
    limit = image.measurement.padding_limit
    if limit is not None and marker == image.measurement.padding_value:  # It stands for the whole range of padding.
        image = pixels.map_values(image, partial(_with_one_padding_value, marker, limit), dtype)
    # The file's own smaller copies have blended a marker that it does not know of.
    return replace(image, nodata=float(marker), levels=image.levels if recipe.nodata is None else ())


def _with_one_padding_value(value: float, limit: float, samples: Array) -> Array:
    low, high = sorted((value, limit))
    return np.where((samples >= low) & (samples <= high), np.array(value, samples.dtype), samples)


def marker_of(image: Raster) -> Marker | None:
    value = None if image.nodata is None else held(image.nodata, image.samples.dtype)
    return None if value is None else Marker(value, image.alpha)


def nodata_step(image: Raster, recipe: Recipe, method: Method) -> Nodata | None:
    """Return how a resize treats the image's marker, or None if no sample can be missing."""
    if image.mask and image.nodata is None:  # Under its own mask, the result is NaN or 0.
        is_float = not recipe.window and checked_type(recipe.dtype or image.samples.dtype).kind in "fc"
        written = Marker(np.nan if is_float else 0)
        return Nodata(
            Marker(np.nan, image.alpha), written, method.sums_to_one, reserves_marker=False, keeps_total=method.sums
        )
    if (marker := marker_of(image) or _nan_marker(image, recipe)) is None:
        return None
    if recipe.window:  # a picture to look at shows black, which is a real value too
        return Nodata(marker, Marker(0), method.sums_to_one, reserves_marker=False)
    if recipe.argmax:  # a class without a score cannot win
        lowest = Marker(nearest_held(-math.inf, image.samples.dtype))
        return Nodata(marker, lowest, method.sums_to_one, reserves_marker=False)
    dtype = checked_type(recipe.dtype or image.samples.dtype)
    if dtype.kind == "b":
        raise ResizeError("bool has no room for a nodata marker; choose another ", option("dtype"))
    if method.sums:  # Moving a sum away from 0 would add to the total.
        written = marker._replace(value=_written_among_sums(marker.value, dtype))
        return Nodata(marker, written, method.sums_to_one, reserves_marker=written.value != 0, keeps_total=True)
    # A scanner's padding is often the value of air too, so real outputs may have it.
    is_padding = recipe.nodata is None and marker.value == image.measurement.padding_value
    written = marker._replace(value=_written(image, marker.value, dtype))
    return Nodata(marker, written, method.sums_to_one, reserves_marker=not is_padding)


def _nan_marker(image: Raster, recipe: Recipe) -> Marker | None:
    """Return NaN for floats, which need no header to say that it is missing. Integer results need a survey for it."""
    may_hold_nan = image.samples.dtype.kind in "fc" and np.dtype(recipe.dtype or float).kind in "fc"
    return Marker(math.nan, image.alpha) if may_hold_nan and recipe.nodata != "none" and not image.labels else None


def _written(image: Raster, marker: float, dtype: DType) -> float:
    """Return the marker in the result's type."""
    stored = image.samples.dtype
    fits = dtype.kind in "fc" if math.isnan(marker) else held(marker, dtype) == marker
    if image.labels and not fits:  # any other value may be a label
        raise ResizeError(f"the nodata marker {marker:g} does not fit {dtype}; choose another ", option("dtype"))
    if image.colour and not image.labels and stored != dtype and stored in pixels.DEPTHS and dtype in pixels.DEPTHS:
        marker *= pixels.white(dtype) / pixels.white(stored)
    return nearest_held(marker, dtype)


def _written_among_sums(marker: float, dtype: DType) -> float:
    """Return the marker in the type of sums. Among integers, it moves out of the way of counts."""
    if dtype.kind not in "iu" or (marker <= 0 and held(marker, dtype) is not None):
        return nearest_held(marker, dtype)
    return np.iinfo(dtype).max if dtype.kind == "u" else np.iinfo(dtype).min


def choose_result_marker(plan: ResizePlan) -> None:
    """Give the image the marker that its resized samples will have."""
    recipe, step = plan.recipe, nodata_step(plan.image, plan.recipe, plan.method)
    image = plan.image.with_measurement(padding_value=None, padding_limit=None)
    if step is None or image.nodata is None or recipe.window or recipe.argmax:
        plan.image = replace(image, nodata=None)
        return
    slope, intercept = image.measurement.rescale
    old, new = (f"{marker.value * slope + intercept:.7g}" for marker in (step.marker, step.written))
    plan.image = replace(image, nodata=float(step.written.value))
    if old != new:
        dtype = checked_type(recipe.dtype or image.samples.dtype)
        plan.image = plan.image.noting("nodata-changed", f"the nodata marker {old} becomes {new} in {dtype}")
