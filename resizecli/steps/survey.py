"""The one step that looks at an image's values, for what its header and the options leave open.

It finds whether they are labels, whether some are NaN, and whether they are a CT's, which has air round it.
A question is asked only if its answer can change the result, and reading stops as soon as the answer is clear.
"""

import math
import os
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache, partial
from typing import NamedTuple

import numpy as np

from resizecli.frozen import replace
from resizecli.model.raster import AIR, MOST_CHANNELS, Raster
from resizecli.resample.method import CustomKernel
from resizecli.sources.looking import Slot, blocks
from resizecli.sources.source import Resources
from resizecli.steps.pixels import map_values
from resizecli.steps.recipe import Recipe
from resizecli.steps.resize import ResizePlan

_MASK_WORD = re.compile(
    r"(?<!da)mask|label|segment|annot|trimap|ground ?truth|semantic|panoptic|seg[sm]?\b|\b(gts?|lbls?|msks?|anno?s?)\b"
)
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|[\W\d_]+")
_SUBSET = re.compile(r"(train(ing)?|val(id(ation)?)?|test(ing)?)?[\d_-]*", re.IGNORECASE)

_AIR_IN_CT, _LEAST_SHARE_OF_AIR = (-1100, -900), 0.1
_LARGEST_READ_FOR_A_REGION = 1 << 28  # samples


class Findings(NamedTuple):
    is_mask: bool = False
    has_nan: bool = False
    is_ct: bool = False
    further: tuple["Findings", ...] = ()  # for each further scene, or empty if none of them has any

    def with_further(self, further: Iterable["Findings"]) -> "Findings":
        further = tuple(further)
        return self._replace(further=further) if any(map(any, further)) else self


def questions(image: Raster, plans: Sequence[ResizePlan], path: str | None) -> Findings:
    """Return the findings that would change some resizes, which have been planned from the image's header."""
    asked = _own_questions(image, plans, path)
    if not image.is_scene:
        return asked
    further = zip(image.further_pages, *(plan.further_plans for plan in plans), strict=True)
    return asked.with_further(_own_questions(scene, own, path) for scene, *own in further)


def _own_questions(image: Raster, plans: Sequence[ResizePlan], path: str | None) -> Findings:
    recipe, dtype = plans[0].recipe, image.samples.dtype
    needs_intensities = any(map(_needs_intensities, plans))
    is_mask = recipe.labels is None and not (image.labels or needs_intensities) and may_be_mask(image, path)
    if dtype.kind not in "if" and image.measurement.rescale == (1, 0):
        return Findings(is_mask)
    plans = [plan for plan in plans if not (plan.recipe.window or plan.recipe.argmax)]
    fills = any(not plan.recipe.fill_given and plan.mapping.fills for plan in plans)
    rounds = any(plan.image.samples.dtype.kind != "f" for plan in plans)
    # Otherwise NaN needs no look ahead, as each region skips its own.
    has_nan = dtype.kind == "f" and image.nodata is None and recipe.nodata is None and (fills or rounds)
    return Findings(is_mask, has_nan, is_ct=fills and not (plans[0].method.labels or recipe.sums) and _may_be_ct(image))


def _needs_intensities(plan: ResizePlan) -> bool:
    recipe = plan.recipe
    is_for_intensities = recipe.sums or isinstance(recipe.kernel, CustomKernel)
    return bool(recipe.window or recipe.linear_light or recipe.argmax or is_for_intensities)


def may_be_mask(image: Raster, path: str | None) -> bool:
    """Tell whether only the samples can say that an image is no label map."""
    dtype, channels = image.samples.dtype, image.channels
    has_several_pictures = image.picture.animation or (image.further_pages and not image.is_scene)
    if not image.lossless or has_several_pictures or image.measurement.bounds or dtype.kind == "c":
        return False
    if channels == 1 or image.picture.from_palette:
        return True
    return dtype == np.uint8 and channels <= MOST_CHANNELS and has_mask_word(path)


def has_mask_word(path: str | None) -> bool:
    """Tell whether a file's name or its folder's calls it a mask."""
    if not path:
        return False
    folder, _, name = os.path.abspath(path).rpartition(os.sep)
    return bool(_MASK_WORD.search(_WORD_BREAK.sub(" ", f"{_telling_name(folder)} {name}").lower()))


@lru_cache(maxsize=16)
def _telling_name(folder: str) -> str:
    """Return a folder's name. One such as `train` stands for its parent."""
    parent, name = os.path.split(folder)
    while name and _SUBSET.fullmatch(name):
        parent, name = os.path.split(parent)
    return name


def survey(image: Raster, asked: Findings, recipe: Recipe, path: str | None, resources: Resources) -> Findings:
    """Answer the questions that are `asked`."""
    if not any(asked):
        return asked
    further = [survey(*each, recipe, path, resources) for each in zip(image.further_pages, asked.further, strict=False)]
    if isinstance(image.samples, Slot):
        image = replace(image, samples=image.samples.for_looking(resources))
    if (recipe.region or recipe.crop_to) and math.prod(image.samples.shape) > _LARGEST_READ_FOR_A_REGION:
        from resizecli.steps.selection import selected

        image = selected(image, recipe)
    if is_mask := asked.is_mask:
        from resizecli.steps import masks

        is_mask = masks.is_mask(masks.with_missing(image, recipe), has_mask_word(path), resources)
    has_nan = asked.has_nan and _has_nan(image, np.dtype(recipe.dtype or float).kind != "f", resources)
    is_ct = asked.is_ct and not is_mask and _is_ct(image, resources)
    return Findings(is_mask, has_nan, is_ct).with_further(further)


def _has_nan(image: Raster, or_infinity: bool, resources: Resources) -> bool:
    """Tell whether any sample is NaN. Where the result has no room for infinity, that counts too."""
    ends = ((block.min(), block.max() if or_infinity else 0) for block in blocks(image.samples, resources))
    return any(not np.isfinite(pair).all() if or_infinity else np.isnan(pair[0]) for pair in ends)


def _may_be_ct(image: Raster) -> bool:
    """Tell whether only the values can say. A flat image with a marker is a map, whose values may be depths."""
    is_map = image.nodata is not None and image.size.get("Z", 1) == 1
    return image.measurement.outside is None and image.channels == 1 and not is_map


def _is_ct(image: Raster, resources: Resources) -> bool:
    slope, intercept = image.measurement.rescale
    low, high = sorted((end - intercept) / slope for end in _AIR_IN_CT)
    if image.samples.dtype.kind in "iu":  # integers are compared many times faster with their like
        low, high = math.ceil(low), math.floor(high)
    needed = _LEAST_SHARE_OF_AIR * math.prod(image.samples.shape)
    for block in blocks(image.samples, resources):
        needed -= np.count_nonzero((block >= low) & (block <= high))
        if needed <= 0:
            return True
    return False


def with_findings(image: Raster, found: Findings, recipe: Recipe, read_as_labels: Callable[[], Raster]) -> Raster:
    """Return the image as if its header had said what a survey found."""
    read_as_labels = cache(read_as_labels)
    first = _with_own_findings(image, found, recipe, read_as_labels)
    if not image.is_scene:
        return first

    def scene_as_labels(at: int) -> Raster:
        return read_as_labels().further_pages[at]

    further = list(image.further_pages)
    for at, own in enumerate(found.further):
        further[at] = _with_own_findings(further[at], own, recipe, partial(scene_as_labels, at))
    return replace(first, further_pages=tuple(further))


def _with_own_findings(image: Raster, found: Findings, recipe: Recipe, read_as_labels: Callable[[], Raster]) -> Raster:
    is_labels = found.is_mask or (image.labels if recipe.labels is None else recipe.labels)
    if found.has_nan and is_labels and np.dtype(recipe.dtype or float).kind != "f":
        image = map_values(image, np.nan_to_num, image.samples.dtype)  # any other integer may be a label
    elif found.has_nan:
        image = replace(image, nodata=math.nan)
    if found.is_ct:
        image = image.with_measurement(outside=AIR)
    if not found.is_mask:
        return image
    stored = image.stored
    if recipe.colour:  # the colours that were asked for are the labels
        from resizecli.steps.channels import with_wanted_channels

        return replace(with_wanted_channels(image, Recipe(colour=recipe.colour, match=recipe.match)), labels=True)
    image = replace(read_as_labels() if image.hides_labels else image, labels=True)
    if stored and image.stored:  # a file whose samples do not change is not written anew just to mark it
        as_stored = replace(image.stored.image, labels=True)
        image = replace(image, stored=stored._replace(image=as_stored))
    return image
