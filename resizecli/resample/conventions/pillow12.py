"""Pillow's Image.resize up to version 12, which made most published datasets. It is checked against 12.3."""

from collections.abc import Sequence

from resizecli.resample.conventions import pillow
from resizecli.resample.grid import Grid


class Pillow12(pillow.Pillow):
    precedence = 11
    variant_of = "pillow"

    def order(self, grids: Sequence[Grid]) -> list[int]:
        shrinks_a_strip = len(grids) == 2 and grids[0].inputs > max(100 * grids[1].inputs, grids[0].outputs)
        return [0, 1] if shrinks_a_strip else list(reversed(range(len(grids))))


CONVENTION = Pillow12
