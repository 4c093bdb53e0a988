"""How a pass or a recoding becomes steps, for planes of a given shape."""

import math
from typing import Any

import numpy as np

from resizecli.arrays import Shape
from resizecli.backends.cpu import native
from resizecli.backends.cpu.arithmetic import BoundTable, lanes_for
from resizecli.backends.cpu.records import Step
from resizecli.backends.stages import Pass, Recode

FusedStage = Pass | Recode


def shape_after(stages: list[FusedStage], shape: Shape) -> Shape:
    lengths = list(shape)
    for stage in stages:
        if isinstance(stage, Pass):
            lengths[stage.axis] = len(stage.table)
    return tuple(lengths)


class PlaneStage:
    """A stage that treats each plane, the part of `shape` past its first axis, on its own."""

    def __init__(self, stage: FusedStage, shape: Shape, src: np.dtype[Any]) -> None:
        self.shape, self.dtype = shape_after([stage], shape), stage.dtype
        self.src_bytes = math.prod(shape[1:]) * src.itemsize
        self.dst_bytes = math.prod(self.shape[1:]) * stage.dtype.itemsize
        self.strip_bytes = 0
        self.planes_per_strip = 1
        self.step = self._recode(stage, src) if isinstance(stage, Recode) else self._resample(stage, shape, src)

    def _recode(self, stage: Recode, src: np.dtype[Any]) -> Step:
        self._memory: object = stage.curve  # keeps alive what the step points at
        variant = (src.name, stage.dtype.name, stage.channels, int(stage.alpha), int(stage.curve is not None))
        kernel = native.address(f"recode.{stage.direction}", *variant)
        curve = 0 if stage.curve is None else stage.curve.ctypes.data
        return Step(kernel, curve, 1, math.prod(self.shape[1:]), 1, self.src_bytes, self.dst_bytes)

    def _resample(self, stage: Pass, shape: Shape, src: np.dtype[Any]) -> Step:
        lines, width = math.prod(shape[1 : stage.axis]), math.prod(shape[stage.axis + 1 :])
        src_line, dst_line = self.src_bytes // lines, self.dst_bytes // lines
        lanes = lanes_for(src, stage.dtype)
        transposing: tuple[int, ...] = ()
        if wants_strips(shape[0] * lines, width, lanes):
            width *= lanes
            self.strip_bytes = lanes * max(src_line, dst_line)
            self.planes_per_strip = math.ceil(lanes / lines)
            gather = native.address("transpose.strip", src.itemsize, lanes, 1)
            transposing = (lanes, gather, native.address("transpose.strip", stage.dtype.itemsize, lanes, 0))
        offsets = np.multiply(stage.table.indices, width * src.itemsize, order="C")
        self._memory = bound = BoundTable(stage.table, offsets, width, src, stage.dtype, stage.half_to_even)
        return Step(bound.kernel, bound.address, len(stage.table), width, lines, src_line, dst_line, *transposing)


def wants_strips(lines: int, width: int, lanes: int) -> bool:
    """Rows narrower than a vector are transposed, unless the strip would be almost all repeats."""
    return width < lanes and lines * 8 >= lanes
