"""Choosing what happens to an image's values: alpha, linear light, clamping, filling and the output's type."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Literal

import numpy as np

from resizecli.arrays import Array, DType
from resizecli.backends.stages import Window
from resizecli.messages import Note, ResizeError, option
from resizecli.model.raster import Bounds, Raster
from resizecli.resample.convention import convention_of
from resizecli.resample.resampler import Resampler
from resizecli.resample.values import PixelEncoding, Ranges, ValueSteps, checked_type
from resizecli.sources.source import Source
from resizecli.steps import pixels
from resizecli.steps.colour import is_linear_light
from resizecli.steps.recipe import FillChoice, Recipe
from resizecli.steps.resampled import Resampled, Rule, Statistics
from resizecli.steps.resize import ResizePlan

_BRIGHTEST_FLOAT = 4  # for floats whose white is 1, with room for overshoot and highlights


def check(plan: ResizePlan) -> None:
    """Refuse, from the header, what cannot apply."""
    image, recipe, dtype = plan.image, plan.recipe, plan.image.samples.dtype
    if recipe.linear_light and (image.labels or image.colour not in ("grey", "rgb")):
        raise ResizeError(option("linear_light"), " is for grey and RGB pictures, not measurements, labels or CMYK")
    if recipe.linear_light and dtype not in pixels.DEPTHS:
        raise ResizeError(option("linear_light"), f" is for 8- and 16-bit pictures, not {dtype}")
    if dtype.kind == "c" and (recipe.clamp or np.dtype(recipe.dtype or "c8").kind != "c"):
        raise ResizeError("complex values have no range to clamp to, and cannot become another type")
    if recipe.window and (image.labels or dtype.kind == "c"):
        raise ResizeError(option("window"), " is for intensities, not labels or complex values")
    if recipe.window and (image.alpha or image.colour == "cmyk"):
        raise ResizeError(option("window"), " is for intensities, not alpha or CMYK; add ", option("colour", "rgb"))
    if recipe.window == "header" and not image.measurement.window:
        raise ResizeError("its header has no window; use ", option("window", "auto"), ", or a centre and width")


def filter_intensities(plan: ResizePlan) -> None:
    plan.samples = resized_intensities(plan.image, plan.recipe, plan.resampler)


def resized_intensities(image: Raster, recipe: Recipe, resampler: Resampler) -> Source:
    """Return intensities or colours, resized. The rules are for what depends on the range or the alpha of the input."""
    steps, rules = plain_steps(image, recipe, resampler), _Rules(image, recipe, resampler)
    is_encoded = rules.is_straight or recipe.linear_light
    # Planning allows for the costlier case: that a picture has some transparency, and that its depth is scaled.
    costliest = steps._replace(gain=2) if image.colour is not None and steps.src != steps.dst else steps
    if is_encoded:
        costliest = rules.encoded(costliest)
    if recipe.window:
        costliest = costliest._replace(window=Window(0, 1, image.measurement.window_curve))
    costliest = with_fill(image, recipe, costliest)
    table: list[tuple[Rule, object]] = [
        (rules.with_window, recipe.window),
        (rules.with_gain, steps.src != steps.dst and steps.dst.kind in "iu" and not (recipe.window or recipe.sums)),
        (partial(with_fill, image, recipe), recipe.window or recipe.fill == "min"),
        (rules.with_encoding, is_encoded),
        (rules.with_limits, steps.nodata or recipe.clamp or image.measurement.bounds),
    ]
    chosen = [rule for rule, is_chosen in table if is_chosen]
    watcher = partial(_noting_saturation, steps) if recipe.sums and steps.dst.kind in "iu" else None
    return Resampled(image.samples, resampler, steps._replace(fill=costliest.fill), chosen, costliest, watcher)


@contextmanager
def _noting_saturation(steps: ValueSteps, statistics: Statistics) -> Iterator[Callable[[Array], None]]:
    """Watch the regions of sums that are stored as integers."""
    low, high = np.iinfo(steps.dst).min, np.iinfo(steps.dst).max
    marker = steps.nodata and steps.nodata.written.value
    # Real sums stop one short of a limit that marks the missing ones.
    limits = [high - (marker == high), *([low + (marker == low)] if low else [])]

    def watch(sums: Array) -> None:
        if any((sums == limit).any() for limit in limits):
            cause = f"some sums reach the limit of {sums.dtype}, so the total may not be kept; choose a wider "
            statistics.note(Note("values-clipped", cause, option("dtype")))

    yield watch


def plain_steps(image: Raster, recipe: Recipe, resampler: Resampler) -> ValueSteps:
    """Return the steps that only change the type and skip nodata."""
    src = image.samples.dtype
    dst = checked_type(np.uint8 if recipe.window else recipe.dtype or src)
    if image.nodata is None and image.mask is None and src.kind not in "fc":
        return ValueSteps(src, dst)
    from resizecli.steps.nodata import nodata_step

    return ValueSteps(src, dst, nodata=nodata_step(image, recipe, resampler.method))


class _Rules:
    """The ways in which an image's samples can complete its value steps."""

    def __init__(self, image: Raster, recipe: Recipe, resampler: Resampler) -> None:
        self._image, self._recipe, self._resampler = image, recipe, resampler
        self.is_straight = image.alpha and not image.picture.premultiplied
        self._premultiplies = convention_of(resampler.method).premultiplies if self.is_straight else None

    def with_encoding(self, steps: ValueSteps, statistics: Statistics) -> ValueSteps:
        if not (self._premultiplies or self._recipe.linear_light) or self._resampler.copies:
            return steps
        # Opaque pixels must come out as they would without alpha, unless the filter itself changes alpha.
        changes_alpha = not self._resampler.method.sums_to_one
        return self.encoded(steps) if self._recipe.linear_light or changes_alpha or not statistics.is_opaque else steps

    def encoded(self, steps: ValueSteps) -> ValueSteps:
        image, linear = self._image, self._recipe.linear_light
        fits_pillow = steps.src == steps.dst == np.uint8 and image.channels in (2, 4) and not linear
        return steps._replace(
            encoding=PixelEncoding(image.channels, image.alpha, linear),
            premultiplies_bytes=self._premultiplies == "as bytes" and fits_pillow,
        )

    def with_limits(self, steps: ValueSteps, statistics: Statistics) -> ValueSteps:
        """Clamp to the input's range or to a quantity's bounds. Samples that are only copied keep their marker."""
        only_copies = self._resampler.copies and steps.src == steps.dst and not steps.window
        if steps.nodata and only_copies and not steps.nodata.marker.is_huge:
            return steps._replace(nodata=None)
        if self._recipe.clamp:
            return steps._replace(ranges=self._ranges(statistics))
        if self._image.measurement.bounds and self._recipe.match is None and not self._resampler.copies:
            return steps._replace(ranges=self._bounds(self._image.measurement.bounds, steps.dst, statistics))
        return steps

    def _bounds(self, bounds: Bounds, dtype: DType, statistics: Statistics) -> Ranges | None:
        """Return a quantity's bounds as stored values. Where the input itself passes one, that is the limit."""
        slope, intercept = self._image.measurement.rescale
        low, high = sorted((end - intercept) / slope for end in bounds)
        if dtype.kind in "iu":
            low, high = np.ceil(low), np.floor(high)
            if low <= np.iinfo(dtype).min and high >= np.iinfo(dtype).max:
                return None
        least, greatest = statistics.range
        ends = np.array([np.fmin(low, least), np.fmax(high, greatest)], float)
        return Ranges(*ends.reshape(2, *[1] * len(self._image.axes)))

    def _ranges(self, statistics: Statistics) -> Ranges:
        """Return the input's range. Alpha has its own."""
        image = self._image
        ends = statistics.ranges_with_alpha.repeat([image.channels - 1, 1], axis=0) if image.alpha else statistics.range
        low, high = np.transpose(ends).reshape(2, *[1] * (len(image.axes) - 1), -1)
        return Ranges(low, high)

    def with_window(self, steps: ValueSteps, statistics: Statistics) -> ValueSteps:
        image, wanted = self._image, self._recipe.window
        slope, intercept = image.measurement.rescale
        if isinstance(wanted, tuple):
            low, high = wanted[0] - wanted[1] / 2, wanted[0] + wanted[1] / 2
        elif wanted == "header" and image.measurement.window:
            low, high = (0, 1) if image.measurement.window_curve else image.measurement.window
        else:
            low, high = sorted(float(end) * slope + intercept for end in statistics.finite_range)
            high += low == high  # a constant image is black
        black, white = (high, low) if image.measurement.white_is_zero else (low, high)
        curve = image.measurement.window_curve if wanted == "header" else None
        return steps._replace(window=Window((black - intercept) / slope, (white - intercept) / slope, curve))

    def with_gain(self, steps: ValueSteps, statistics: Statistics) -> ValueSteps:
        """Add the factor that keeps a picture's white white in another depth. Other values are kept."""
        src, dst, is_picture = steps.src, steps.dst, self._image.colour is not None
        limits, note = np.iinfo(dst), statistics.note
        if is_picture and src in pixels.DEPTHS and dst in pixels.DEPTHS:
            note(Note("depth-scaled", f"scaled from {8 * src.itemsize} to {limits.bits} bits"))
            return steps._replace(gain=limits.max / np.iinfo(src).max)
        if np.can_cast(src, dst):
            return steps
        low, high = map(float, statistics.range)
        if is_linear_light(self._image) or (src.kind == "f" and low > -1 and high < _BRIGHTEST_FLOAT):
            if is_picture and dst in pixels.DEPTHS:
                clipping = ", clipping what lay outside" if low < 0 or high > 1 else ""
                note(Note("depth-scaled", f"scaled from 0..1 to 0..{limits.max}{clipping}"))
                return steps._replace(gain=limits.max)
            note(Note("values-rounded", f"its values, {low:g} to {high:g}, are rounded to whole numbers, not scaled"))
        if low < limits.min or high > limits.max:
            note(Note("values-clipped", f"its values, {low:g} to {high:g}, are clipped to fit {dst}, not scaled"))
        return steps


def fill_of(image: Raster, recipe: Recipe) -> FillChoice | Literal["nodata"]:
    """Return what goes outside the input. Unless the recipe says, that is a CT's air, or else no data, or else 0."""
    if recipe.fill_given:
        return recipe.fill
    outside = image.measurement.outside
    if outside is not None and recipe.nodata in (None, "none") and not (image.labels or recipe.window):
        return outside
    return recipe.fill if image.nodata is None else "nodata"


def with_fill(image: Raster, recipe: Recipe, steps: ValueSteps, statistics: Statistics | None = None) -> ValueSteps:
    """Return `steps` with the fill in the result's own units. Without `statistics`, this only checks the fill."""
    fill, (slope, intercept) = fill_of(image, recipe), image.measurement.rescale
    if fill == "nodata":
        assert steps.nodata
        marker = steps.nodata.written.value
        return steps._replace(fill=(*[marker] * (image.channels - 1), 0) if image.alpha else marker)
    if fill is None:
        return steps._replace(fill=None)
    if isinstance(fill, tuple) and image.labels and image.channels == 1:
        return steps._replace(fill=-intercept / slope)  # black is the label 0, and other colours are refused
    if isinstance(fill, tuple):
        return steps._replace(fill=_colour(fill, image, _white(steps)))
    if fill != "min":
        stored = (fill - intercept) / slope
        if recipe.fill and not steps.window:
            _check_fits(fill, stored, steps.dst)
        value = steps.windowed(stored)
        return steps._replace(fill=_opaque(value, image, steps) if recipe.fill_given else value)
    if steps.src.kind == "c":
        raise ResizeError("complex values have no least one; give ", option("fill"), " a number")
    ends = [0, 0] if statistics is None else statistics.ranges_with_alpha[0] if image.alpha else statistics.range
    least = steps.windowed(float(ends[0 if slope > 0 else 1]) * steps.gain)
    return steps._replace(fill=_opaque(least, image, steps))


def _opaque(value: float, image: Raster, steps: ValueSteps) -> float | tuple[float, ...]:
    return (*[value] * (image.channels - 1), _white(steps)) if image.alpha else value


def _check_fits(fill: float, stored: float, dtype: DType) -> None:
    if dtype.kind in "biu":
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if not (math.isfinite(stored) and low <= round(stored) <= high):
            advice = "choose another value, or a "
            raise ResizeError(option("fill", f"{fill:g}"), f" does not fit {dtype}; {advice}", option("dtype"))


def _white(steps: ValueSteps) -> float:
    """Return the result's white. A type that is no picture's depth keeps the input's values, and so its white."""
    return pixels.white(steps.dst if steps.dst in pixels.DEPTHS else steps.src)


def _colour(rgba: tuple[int, ...], image: Raster, white: float) -> float | tuple[float, ...]:
    shares, alpha = pixels.shares_of(rgba[:3], image), rgba[3] / 255
    shares = [share * alpha for share in shares] if image.picture.premultiplied else shares
    values = tuple(float(share * white) for share in ([*shares, alpha] if image.alpha else shares))
    return values if len(values) > 1 else values[0]


def note_unreachable_fill(plan: ResizePlan) -> None:
    """Note when a slope and intercept put even the default fill out of the stored type's range."""
    image, dtype = plan.image, plan.image.samples.dtype
    if fill_of(image, plan.recipe) != 0 or dtype.kind not in "iu":
        return
    slope, intercept = image.measurement.rescale
    ends = [end * slope + intercept for end in (np.iinfo(dtype).min, np.iinfo(dtype).max)]
    if not (min(ends) <= abs(slope) and max(ends) >= -abs(slope)):
        cause = f"its slope and intercept cannot reach 0, so any fill is {min(ends, key=abs):g}"
        plan.image = image.noting("fill-out-of-range", cause)
