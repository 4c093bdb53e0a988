"""An image as the phases of a block: every nth sample along each axis, from each start."""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np

from resizecli.frozen import replace
from resizecli.messages import ResizeError
from resizecli.model.raster import Raster
from resizecli.sources.stored import InMemory

_MOST_PHASES = 1 << 16


def block_by_axis(image: Raster, block: Sequence[int]) -> dict[str, int]:
    """Return the sides that `block` gives for X, Y and perhaps Z, in the order that phases are counted in."""
    if len(block) not in (1, len(image.size)):
        raise ResizeError(f"--block has {len(block)} values, but this takes one or {len(image.size)}")
    sides = {axis: block[at % len(block)] for at, axis in enumerate(image.size)}
    if math.prod(sides.values()) > _MOST_PHASES:
        raise ResizeError(f"the block has over {_MOST_PHASES:,} phases; choose a smaller one")
    return {axis: sides[axis] for axis in image.pass_order if axis in sides}


def split(image: Raster, block: dict[str, int]) -> list[Raster]:
    """Where a length is no multiple of the block, later phases are one shorter, so merging needs no other record."""
    if any(image.size[axis] < side for axis, side in block.items()):
        raise ResizeError(f"the block is larger than its {'x'.join(map(str, image.size.values()))} samples")
    array = image.samples.read()
    phases = []
    for starts in product(*map(range, block.values())):
        index_map = np.eye(4)
        for axis, start in zip(block, starts, strict=True):
            index_map["XYZ".index(axis), ["XYZ".index(axis), 3]] = block[axis], start
        phases.append(image.moved(index_map, samples=InMemory(array[_selection(image, block, starts)])))
    return phases


def merge(phases: Sequence[Raster], block: dict[str, int]) -> Raster:
    first, all_starts = phases[0], list(product(*map(range, block.values())))
    if len(phases) != len(all_starts):
        raise ResizeError(f"it holds {len(phases)} phases, but this block has {len(all_starts)}")
    if any((phase.axes, phase.samples.dtype) != (first.axes, first.samples.dtype) for phase in phases):
        raise ResizeError("its phases differ in axes or type")
    shape = list(first.samples.shape)
    for at, axis in enumerate(block):
        along = [phase for phase, starts in zip(phases, all_starts, strict=True) if sum(starts) == starts[at]]
        shape[first.axes.index(axis)] = sum(phase.size[axis] for phase in along)
    array = np.empty(shape, first.samples.dtype)
    for phase, starts in zip(phases, all_starts, strict=True):
        part = array[_selection(first, block, starts)]
        if part.shape != phase.samples.shape:
            raise ResizeError("the sizes of its phases do not fit this block")
        part[...] = phase.samples.read()
    index_map = np.diag([1 / block.get(axis, 1) for axis in "XYZ"] + [1])
    return first.moved(index_map, samples=InMemory(array))


def tiled(image: Raster, block: dict[str, int], undo: bool = False) -> Raster:
    """Return the phases side by side in an image of the same shape, or with `undo` the image that they came from."""
    array = image.samples.read()
    for axis, side in block.items():
        by_phase = np.argsort(np.arange(image.size[axis]) % side, kind="stable")
        array = array.take(np.argsort(by_phase) if undo else by_phase, image.axes.index(axis))
    return replace(image, samples=InMemory(array))


def _selection(image: Raster, block: dict[str, int], starts: Sequence[int]) -> tuple[slice, ...]:
    start_of = dict(zip(block, starts, strict=True))
    return tuple(slice(start_of.get(axis), None, block.get(axis)) for axis in image.axes)
