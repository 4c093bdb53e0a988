"""Resizing an image: its samples, lazily, and its geometry from the same grids."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from resizecli.errors import ResizeError
from resizecli.imaging import values
from resizecli.imaging.image import MOST_CHANNELS, UNNAMED_AXES, Image
from resizecli.imaging.recipe import Recipe
from resizecli.imaging.resampling import Job, separable
from resizecli.imaging.samples import Array
from resizecli.imaging.targets import target_grids
from resizecli.resample.conventions import convention_of
from resizecli.resample.grid import Grid
from resizecli.resample.method import CustomKernel, Method


@dataclass(frozen=True)
class Resized:
    image: Image
    method: Method
    grids: dict[str, Grid]  # by axis letter; empty for an oblique grid
    memory: int  # about how many bytes making its samples takes, with the input's and their own


def resize(
    image: Image,
    recipe: Recipe,
    threads: int = 1,
    budget: int = 1 << 62,
    note: Callable[[str], None] = lambda _: None,
) -> Resized:
    """Nothing is read until the result's samples are. `note` gets what the user should be told, then or now."""
    image = replace(image, labels=image.labels if recipe.labels is None else recipe.labels)
    if not all(image.samples.shape) or not image.size:
        raise ResizeError(f"there is nothing to resize in the shape {image.samples.shape}")
    job = Job(recipe, recipe.method(image.labels), threads, budget, note)
    values.check(image, recipe, job.method)
    if recipe.reference:
        from resizecli.imaging import like

        if like.shares_world(image, recipe.reference):
            placed, grids, memory = like.on_reference_grid(image, recipe.reference, job)
            return Resized(placed, job.method, grids, memory)
        recipe = replace(recipe, target="size", values=like.shared_size(image, recipe.reference))
    grids = target_grids(image, recipe, job.method)
    if len(recipe.values) == 1 and "Z" not in image.size:
        _note_possible_depth(image, note)
    if recipe.target == "spacing" and all(grid.step > 2 * grid.inputs for grid in grids.values()):
        note("the spacing is wider than the whole image; it is in mm unless a unit follows, as in 1um")
    return _on_grids(image, grids, job)


def _note_possible_depth(image: Image, note: Callable[[str], None]) -> None:
    """One value reads as "every axis", so say when an axis that may be z is left alone."""
    shape = image.samples.shape[:: -1 if image.column_major else 1]
    if image.format == "npy" and len(shape) > 2 and shape[2] > MOST_CHANNELS:
        note(f"its third axis, of {shape[2]}, is not resized; give three values for a volume, or two for a picture")
    elif UNNAMED_AXES in image.oddities:
        note(f"{UNNAMED_AXES}, so only x and y are resized; save it with axes such as TZYX")


def _on_grids(image: Image, grids: dict[str, Grid], job: Job) -> Resized:
    samples, memory = separable(*_drafted(image, grids, job), job)
    moved = with_index_map(image, _index_map(grids, job, samples.dtype))
    return Resized(replace(moved, samples=samples, reduced=None), job.method, grids, memory)


def with_index_map(image: Image, index_map: Array) -> Image:
    """For samples whose index (x, y, z, 1) maps so to the old one."""
    geometry = image.geometry and replace(image.geometry, affine=_compose(image.geometry.affine, index_map))
    total = None if image.index_map is None else _compose(image.index_map, index_map)
    return replace(image, geometry=geometry, index_map=total)


def _compose(first: Array, second: Array) -> Array:
    product: Array = (first[:, :, None] * second).sum(axis=1)  # matmul's last bits depend on the CPU
    return product


def _index_map(grids: dict[str, Grid], job: Job, dtype: np.dtype[Any]) -> Array:
    kernel, shifts = job.method.kernel, [0.0] * len(grids)
    if isinstance(kernel, CustomKernel):
        from resizecli.resample import custom

        shifts = custom.shifts(kernel.array, tuple(grids.values()))
        if not custom.sums_to_one(kernel.array):
            job.note(f"the kernel sums to {kernel.array.sum():.6g}, not 1, and scales the values by as much")
        moves = [
            f"{shift:+.3g} along {axis}" for axis, shift in sorted(zip(grids, shifts, strict=True)) if abs(shift) > 0.01
        ]
        if moves:
            job.note(f"the kernel's centre of mass shifts the result, in input samples: {', '.join(moves)}")
    index_map, convention = np.eye(4), convention_of(job.method)
    for (axis, grid), shift in zip(grids.items(), shifts, strict=True):
        if convention.leaves_alone(grid, dtype):
            continue
        at = "XYZ".index(axis)
        index_map[at, at] = grid.step or grid.inputs / grid.outputs
        index_map[at, 3] = convention.true_offset(grid) + grid.kept.start * grid.step + shift
    return index_map


def _drafted(image: Image, grids: dict[str, Grid], job: Job) -> tuple[Image, dict[str, Grid]]:
    """Let the decoder do as much of the shrink as it can, where that is close to what was asked for."""
    method = job.method
    averages = method.antialias and method.kernel != "gaussian" and not (method.labels or job.recipe.linear_light)
    factor = next((factor for factor in (8, 4, 2) if all(grid.step >= factor for grid in grids.values())), 0)
    if not (job.recipe.draft and averages and factor and image.reduced):
        return image, grids
    reduced = {}
    for axis, grid in grids.items():
        offset = (grid.offset + 0.5) / factor - 0.5
        inputs = math.ceil(grid.inputs / factor)
        reduced[axis] = replace(grid, inputs=inputs, step=grid.step / factor, offset=offset, scale=grid.scale * factor)
    return replace(image, samples=image.reduced(factor)), reduced
