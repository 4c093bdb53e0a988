"""Planning a resize, as the steps that an image and a recipe choose from one table.

A step's module is imported only when the step is chosen. To add a step, write its function and give it a row.
A plain resize takes the rows that are `_always` chosen, `map_onto_target` and `filter_intensities`. So it leads
through mapping.py, sizes.py and values.py, and its samples are made in resampled.py.

A step only plans: it wraps the samples in a view, and reads none. `Raster.moved`, `through` and `arranged` keep the
geometry, the validity mask and the levels true.
"""

from collections.abc import Callable
from dataclasses import field
from functools import cache, partial
from importlib import import_module
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from resizecli.arrays import Array
from resizecli.frozen import record, replace
from resizecli.messages import Note, ResizeError
from resizecli.model.raster import Mask, Raster
from resizecli.model.space import Geometry, compose
from resizecli.resample.grid import Grid
from resizecli.resample.method import Method
from resizecli.resample.resampler import Resampler
from resizecli.sources.source import Source
from resizecli.steps.recipe import Recipe

_Result = TypeVar("_Result")


def _always(plan: "ResizePlan") -> bool:
    return True


# Each row has a step, as its module in this package and its function, and the condition under which it is chosen.

# These steps come before the target, and all targets share them. Each takes an image and a recipe, and returns a view.
# `selected` stays first, since a store's label images and the survey of a region repeat it on their own.
PREPARING: dict[str, Callable[[Raster, Recipe], object]] = {
    "selection.selected": lambda image, recipe: recipe.orient or recipe.region or recipe.crop_to,
    "nodata.with_marker": lambda image, recipe: recipe.nodata is not None or _declares_marker(image),
    "channels.first_frame": lambda image, recipe: recipe.colour and _has_frames(image, recipe),
    "channels.convert": lambda image, recipe: _changes_channels(image, recipe) and not _may_wait(image, recipe),
}

# These steps follow. Each takes the `ResizePlan` that the earlier ones have left, and changes it.
RESIZING: dict[str, Callable[["ResizePlan"], object]] = {
    # What is resized, and by which method.
    "unnamed_axes.settle_axes": lambda plan: plan.image.guess,
    "resize.resize_further_pages": lambda plan: plan.image.further_pages,
    "mapping.choose_method": _always,
    "values.check": lambda plan: plan.recipe.window or plan.recipe.linear_light or plan.image.samples.dtype.kind == "c",
    "sums.take_amounts": lambda plan: plan.recipe.sums,
    "spacing.turn_values": lambda plan: plan.recipe.along_stored_axes,
    "reference.respace": lambda plan: plan.recipe.reference and plan.recipe.target == "spacing",
    "square.square_target": lambda plan: _may_need_squaring(plan.image, plan.recipe),
    # Where each output lies in the input.
    "mapping.check_kernel_count": lambda plan: plan.method.kernels,
    "reference.map_onto_reference": lambda plan: plan.recipe.reference,
    "mapping.map_onto_target": lambda plan: not plan.recipe.reference,
    "sums.reach_every_input": lambda plan: plan.recipe.sums,
    "mapping.add_canvas": lambda plan: plan.recipe.canvas,
    "mapping.refuse_sliver": _always,
    "mapping.heed_spacings": lambda plan: plan.image.geometry and len(plan.mapping.grids) == 3,
    "selection.start_from_level": lambda plan: plan.recipe.draft,
    "channels.convert_where_smaller": lambda plan: _may_wait(plan.image, plan.recipe),
    "reference.add_missing_axes": lambda plan: plan.mapping.geometry,
    "mapping.choose_resampler": _always,
    # The samples of the result.
    "validity.resize_mask": lambda plan: plan.image.mask,
    "labels.vote": lambda plan: plan.image.labels and not (plan.mask or plan.recipe.argmax),
    "validity.vote_among_valid": lambda plan: plan.image.labels and plan.mask and not plan.recipe.argmax,
    "values.filter_intensities": lambda plan: not (plan.image.labels or plan.recipe.argmax),
    "argmax.choose_classes": lambda plan: plan.recipe.argmax,
    "nodata.choose_result_marker": lambda plan: _declares_marker(plan.image),
    # From here on, `plan.image` is the result.
    "resize.move_onto_target": _always,
    "reference.take_geometry": lambda plan: plan.mapping.geometry,
    "spacing.take_dpi": lambda plan: plan.recipe.is_in_dpi,
    "viewing.describe_windowed": lambda plan: plan.recipe.window,
    "values.note_unreachable_fill": lambda plan: plan.image.measurement.rescale != (1, 0) and plan.mapping.fills,
    "resize.add_header_notes": lambda plan: plan.image.header,
}


def _declares_marker(image: Raster) -> bool:
    return image.nodata is not None or image.measurement.padding_value is not None


def _has_indirect_colours(image: Raster) -> bool:
    return image.picture.palette is not None or image.picture.premultiplied


def _has_frames(image: Raster, recipe: Recipe) -> bool:
    """Tell whether an image is an animation. To a matched library, the pages of a document are frames too."""
    if image.is_scene:
        return False
    has_pages = image.further_pages or (image.axes[0] == "Q" and image.samples.shape[0] > 1 and not image.guess)
    return bool(image.picture.animation or (recipe.match and image.colour and image.stored and has_pages))


def _changes_channels(image: Raster, recipe: Recipe) -> bool:
    return recipe.may_change_channels or _has_indirect_colours(image)


def _may_wait(image: Raster, recipe: Recipe) -> bool:
    """Tell whether a change of colour may wait until a picture has been shrunk."""
    if not (recipe.colour and image.colour and recipe.filters_any_colours_alike):
        return False
    has_gaps = image.nodata is not None or image.mask
    is_plain = not (image.labels or image.guess or image.geometry or has_gaps or _has_indirect_colours(image))
    return is_plain and image.samples.dtype.kind == "u"


def _may_need_squaring(image: Raster, recipe: Recipe) -> bool:
    may_square_shear = recipe.target == "spacing" or image.measurement.shear == "gantry"
    return recipe.deoblique or bool(image.geometry and (image.geometry.uneven or may_square_shear))


@record(eq=False)
class Mapping:
    """Where each output sample lies in the input. The taps, the header and the JSON all come from this one value."""

    size: dict[str, int]  # of the target, by axis letter
    matrix: Array  # 4x4, from the target's index (x, y, z, 1) to a position in the input
    grids: dict[str, Grid]  # for each resized axis of the input, in MATLAB's order; empty if the axes are oblique
    becomes: str = "XYZ"  # the output's axis that each of the input's x, y and z turns into
    geometry: Geometry | None = None  # a reference's, which the output takes in place of its own
    notes: tuple[Note, ...] = ()
    canvas: dict[str, range] = field(default_factory=dict)  # by the output's axis: what it covers of the target

    def origin_of(self, axis: str) -> str:
        """Return the input's axis that turns into one of the output's."""
        return "XYZ"[self.becomes.index(axis)]

    @property
    def fills(self) -> bool:
        """Whether some outputs may lie outside the input."""
        padded = any(span.start < 0 or span.stop > self.size[axis] for axis, span in self.canvas.items())
        ends = (grid.outside(np.array([0, grid.outputs - 1])).any() for grid in self.grids.values() if grid.bounded)
        return padded or not self.grids or any(ends)

    @property
    def to_target(self) -> Array:
        """The map from an output's index to that of the target, which is the result before any canvas."""
        return index_map_of(offsets=[self.canvas[axis].start if axis in self.canvas else 0 for axis in "XYZ"])

    @property
    def to_input(self) -> Array:
        """The map from an output's index to the position in the input that its value really comes from."""
        return compose(self.matrix, self.to_target) if self.canvas else self.matrix


def index_map_of(steps: ArrayLike = 1, offsets: ArrayLike = 0) -> Array:
    """Return the 4x4 map that multiplies x, y and z by `steps`, and then adds `offsets`."""
    index_map = np.eye(4)
    index_map[range(3), range(3)], index_map[:3, 3] = steps, offsets
    return index_map


class ResizePlan:
    """The plan of one resize. The steps fill it in, and nothing changes it afterwards."""

    image: Raster  # the input at first, and in the end the result
    recipe: Recipe
    method: Method
    mapping: Mapping
    remaining_grids: dict[str, Grid] | None = None  # replace the mapping's, once a step has made the image smaller
    resampler: Resampler
    samples: Source  # of the result
    mask: Mask | None = None  # of the result
    further_plans: tuple["ResizePlan", ...] = ()  # of its further pages
    by_position: bool = False  # its slices are sampled by their true positions

    def __init__(self, image: Raster, recipe: Recipe) -> None:
        self.image, self.recipe = image, recipe
        self.windowed = partial(through_own_window, image, recipe)


def resize(image: Raster, recipe: Recipe) -> ResizePlan:
    """Plan a resize from headers. Nothing is read until the result's samples are."""
    return resize_prepared(prepared(image, recipe), recipe)


def prepared(image: Raster, recipe: Recipe) -> Raster:
    """Return the image after the steps that come before the target."""
    if image.further_pages:
        image = replace(image, further_pages=_for_further_pages(prepared, image, recipe))
    if recipe.labels is not None or recipe.argmax:
        image = replace(image, labels=bool(recipe.labels))
    if not all(image.samples.shape) or not image.size:
        raise ResizeError(f"there is nothing to resize in the shape {image.samples.shape}")
    for step, is_chosen in PREPARING.items():
        if is_chosen(image, recipe):
            image = _function_of(step)(image, recipe)
    return image


def resize_prepared(image: Raster, recipe: Recipe) -> ResizePlan:
    plan = ResizePlan(image, recipe)
    for step, is_chosen in RESIZING.items():
        if is_chosen(plan):
            _function_of(step)(plan)
    return plan


@cache
def _function_of(step: str) -> Any:
    module, name = step.split(".")
    return getattr(import_module(f"{__package__}.{module}"), name)


def resize_further_pages(plan: ResizePlan) -> None:
    plan.further_plans = _for_further_pages(resize_prepared, plan.image, plan.recipe)
    plan.image = replace(plan.image, further_pages=tuple(each.image for each in plan.further_plans))


def _for_further_pages(step: Callable[[Raster, Recipe], _Result], image: Raster, recipe: Recipe) -> tuple[_Result, ...]:
    """Take each further page through a step. An error names the page, as it may be untrue of the first."""
    results = []
    for number, page in enumerate(image.further_pages, 2):
        try:
            results.append(step(page, recipe))
        except ResizeError as error:
            raise type(error)(f"{'scene' if page.is_scene else 'page'} {number}: ", *error.args) from error
    return tuple(results)


def move_onto_target(plan: ResizePlan) -> None:
    """Give the image its new samples and its new position, both of which come from the one mapping."""
    image, samples, to_input = plan.image, plan.samples, plan.mapping.to_input
    is_alike = (samples.shape, samples.dtype) == (image.samples.shape, image.samples.dtype)
    changes_values = plan.recipe.window or plan.recipe.argmax
    if is_alike and not changes_values and np.array_equal(to_input, np.eye(4)) and plan.resampler.copies:
        samples.copy_of = image.samples
    notes = image.notes + plan.mapping.notes
    plan.image = image.moved(to_input, samples=samples, mask=plan.mask, levels=(), notes=notes, windowed=plan.windowed)


def add_header_notes(plan: ResizePlan) -> None:
    if plan.image.header and (notes := plan.image.header.notes_on_move(plan.image)):
        plan.image = replace(plan.image, notes=(*plan.image.notes, *notes))


def through_own_window(image: Raster, recipe: Recipe) -> Source:
    """Resize a prepared image through its header's window, or else through the range of its values."""
    recipe = replace(recipe, window="header" if image.measurement.window else "auto")
    return resize_prepared(image, recipe).image.samples
