"""Finding the recipe that turns one image into another."""

import math
from collections.abc import Iterator
from fractions import Fraction
from functools import partial
from itertools import chain, product
from typing import NamedTuple

import numpy as np

from resizecli.arrays import Array
from resizecli.frozen import replace
from resizecli.messages import ResizeError
from resizecli.model.raster import Raster
from resizecli.resample.convention import convention_named
from resizecli.resample.method import PADDINGS, Method, matches
from resizecli.sources.source import Resources
from resizecli.steps.pixels import in_palette_colours
from resizecli.steps.recipe import Recipe
from resizecli.steps.resize import resize

_REFINED = 6  # how many of the best are also tried with the other edge rules


class Candidate(NamedTuple):
    recipe: Recipe
    method: Method
    differing: int
    max_difference: float
    rms: float
    rounding_apart: bool  # integers that differ by one level at most

    @property
    def rank(self) -> tuple[bool, bool, float]:
        """Lower is better. Within one level is a match only for a library whose integers we match no closer."""
        may_be_apart = convention_named(self.method.match).integers_within_one and not self.recipe.padding
        as_promised = self.rounding_apart and may_be_apart
        return self.differing > 0, self.differing > 0 and not as_promised, self.rms


def identify(original: Raster, resized: Raster, threads: int) -> list[Candidate]:
    """Return the candidates, best first. Another edge rule is listed only where it makes a difference."""
    wanted = _aligned(in_palette_colours(resized), in_palette_colours(original))
    tried: dict[object, Candidate] = {}

    def attempt(recipe: Recipe, unlike: Candidate | None = None) -> None:
        try:
            result = resize(original, recipe)
        except ResizeError:
            return  # This library makes nothing of that scale.
        key = (result.method, *result.mapping.grids.values())
        if result.image.samples.shape == wanted.shape and key not in tried:
            differing, largest, rms = _difference(result.image.samples.read(Resources(threads)), wanted)
            if not unlike or rms != unlike.rms:
                is_near = wanted.dtype.kind in "iu" and largest <= 1
                tried[key] = Candidate(recipe, result.method, differing, largest, rms, is_near)

    for target in _targets(original, resized):
        for match in sorted(matches(), key=lambda name: convention_named(name).precedence):
            convention = convention_named(match)
            if convention.works_in_float64 and wanted.dtype.kind not in "iu":
                continue  # It differs from its plain twin only for integers.
            for kernel, antialias, aligned in chain.from_iterable(product(*offer) for offer in convention.offers):
                settings = replace(target, match=match, kernel=kernel, antialias=antialias, align_corners=aligned)
                plain = replace(settings, match=convention.variant_of or "")
                attempt(settings, unlike=next((each for each in tried.values() if each.recipe == plain), None))
    for best in sorted(tried.values(), key=lambda candidate: candidate.rms)[:_REFINED]:
        for padding in PADDINGS if best.differing else ():
            attempt(replace(best.recipe, padding=padding), unlike=best)
    if not tried:
        raise ResizeError(f"no resize turns {original.samples.dtype} into {resized.samples.dtype}")
    return sorted(tried.values(), key=lambda candidate: candidate.rank)


def _aligned(resized: Raster, original: Raster) -> Array:
    """Return the resized samples in the original's order of axes."""
    others = [
        [n for axis, n in zip(i.axes, i.samples.shape, strict=True) if axis not in "XYZ"] for i in (original, resized)
    ]
    letters = [i.axes.replace("S", "Q") for i in (original, resized)]
    if sorted(letters[0]) != sorted(letters[1]) or sorted(others[0]) != sorted(others[1]):
        shapes = [f"{i.axes} {i.samples.shape}" for i in (original, resized)]
        raise ResizeError(f"resizing cannot turn {shapes[0]} into {shapes[1]}: their channels or axes differ")
    order = np.argsort(list(letters[1]), kind="stable")[np.argsort(np.argsort(list(letters[0]), kind="stable"))]
    return resized.samples.read().transpose(order)


def _targets(original: Raster, resized: Raster) -> Iterator[Recipe]:
    """Yield the size itself, and the round scales that could have given it, whose grids differ slightly."""
    pairs = list(zip(original.size.values(), resized.size.values(), strict=True))
    dtype = None if resized.samples.dtype == original.samples.dtype else resized.samples.dtype.name
    plain = partial(Recipe, dtype=dtype, labels=False, nodata="none")  # Libraries take every sample for an intensity.
    yield plain("size", tuple(resized.size.values()))
    longest, its_output = max(pairs)
    ratio = Fraction(its_output, longest)
    guesses = [ratio.limit_denominator(limit) for limit in (2, 4, 8, 16)]
    guesses += [round(ratio, digits) for digits in (1, 2, 3)]
    for scale in dict.fromkeys(guesses):
        if scale and all(abs(n * scale - m) <= 1 for n, m in pairs):
            is_decimal = 1000 % scale.denominator == 0
            yield plain("scale", (float(scale) if is_decimal else scale,))
            if scale.numerator == 1 and any(n % scale.denominator for n, _ in pairs):
                yield plain("scale", (scale,), modcrop=scale.denominator)


def _difference(ours: Array, theirs: Array) -> tuple[int, float, float]:
    differs = ours != theirs
    if ours.dtype.kind in "fc":
        differs &= ~(np.isnan(ours) & np.isnan(theirs))
    gaps = np.abs(np.subtract(ours[differs], theirs[differs], dtype=np.result_type(ours, np.float64)))
    gaps = np.nan_to_num(gaps, nan=1e100, posinf=1e100)
    return len(gaps), float(gaps.max(initial=0)), math.sqrt(np.square(gaps).sum() / ours.size)
