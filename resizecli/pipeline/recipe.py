"""Everything a user asked for that decides the samples."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

from resizecli.model.space import Space
from resizecli.notes import Note
from resizecli.resample.grid import Scale
from resizecli.resample.method import DEFAULT_SIGMA, CustomKernel, Method
from resizecli.resample.settings import resolve_method

Target = Literal["scale", "size", "fit", "cover", "spacing", "like"]

_resolved = lru_cache(maxsize=16)(resolve_method)  # every file of a batch asks


class Reference(NamedTuple):
    """The grid of another image."""

    name: str
    space: Space
    index_order: str = "XYZ"
    bare: bool = False  # it is an array that does not name its axes
    notes: tuple[Note, ...] = ()  # about the reference itself


@dataclass(frozen=True)
class Recipe:
    target: Target
    values: tuple[Scale | None, ...] = ()  # one for all axes, or X, Y and perhaps Z; a spacing is in mm
    reference: Reference | None = None
    output_size: tuple[int, ...] | None = None
    enlarge: bool = False
    modcrop: int | None = None

    match: str = "matlab"
    kernel: str | CustomKernel | None = None
    sigma: float = DEFAULT_SIGMA
    antialias: bool | None = None
    padding: str | None = None
    align_corners: bool = False
    fill: float | None = 0.0  # in real values; None repeats the edge

    labels: bool | None = None  # None leaves it to the header
    dtype: str | None = None
    clamp: bool = False
    linear_light: bool = False
    draft: bool = False

    def method(self, labels: bool) -> Method:
        return _resolved(
            match=self.match,
            kernel=self.kernel,
            antialias=self.antialias,
            padding=self.padding,
            sigma=self.sigma,
            align_corners=self.align_corners,
            labels=bool(labels),
        )

    @property
    def rank(self) -> int:
        """The number of spatial axes that the recipe speaks of, and so that a bare array is taken to have."""
        return max(
            2,
            len(self.values),
            len(self.output_size or ()),
            len(self.reference.space.size) if self.reference else 0,
            len(self.kernel.shape) if isinstance(self.kernel, CustomKernel) else 0,
        )
