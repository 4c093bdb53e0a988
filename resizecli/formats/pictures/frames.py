"""Whole frames from the patches that GIF and APNG store."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from resizecli.arrays import Array

Disposal = Literal["keep", "clear", "restore"]

_BLENDED_AT_ONCE = 1 << 14  # pixels, each of which takes over 200 bytes of floats


@dataclass(frozen=True)
class Patch:
    left: int
    top: int
    width: int
    height: int
    blends: bool  # it is laid over the canvas, and does not replace it
    disposal: Disposal  # what happens to its area before the next patch


def can_show_through(patches: Iterable[Patch], width: int, height: int) -> bool:
    """Whether some frame may leave the transparent canvas bare, when patches that do not blend are opaque."""
    bare = True
    for patch in patches:
        covers = patch.left == patch.top == 0 and patch.width >= width and patch.height >= height
        if bare and (patch.blends or not covers):
            return True
        bare = patch.disposal == "clear" or (bare and patch.disposal == "restore")
    return False


def composite(layers: Iterable[tuple[Patch, Array]], shape: tuple[int, int, int]) -> Iterator[Array]:
    """The canvas of `shape` after each patch. The pixels of a patch that blends end in alpha."""
    canvas = None
    for patch, pixels in layers:
        if canvas is None:
            canvas = np.zeros(shape, pixels.dtype)
        area = canvas[patch.top : patch.top + patch.height, patch.left : patch.left + patch.width]
        pixels = pixels[: area.shape[0], : area.shape[1]]
        before = area.copy() if patch.disposal == "restore" else 0
        if patch.blends:
            rows = 1 + _BLENDED_AT_ONCE // (1 + area.shape[1])
            for top in range(0, len(area), rows):
                _blend(pixels[top : top + rows], area[top : top + rows])
        else:
            area[...] = pixels
        yield canvas.copy()
        if patch.disposal != "keep":
            area[...] = before


def _blend(upper: Array, lower: Array) -> None:
    opaque, alpha = np.iinfo(upper.dtype).max, upper[..., -1:]
    np.copyto(lower, upper, where=alpha == opaque)
    partial = ((alpha > 0) & (alpha < opaque))[..., 0]
    over, under = upper[partial] / opaque, lower[partial] / opaque
    under_weight = under[:, -1:] * (1 - over[:, -1:])
    total = over[:, -1:] + under_weight
    colours = (over[:, :-1] * over[:, -1:] + under[:, :-1] * under_weight) / total
    lower[partial] = np.rint(np.hstack([colours, total]) * opaque)
