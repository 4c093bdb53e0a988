"""Everything a user asked for that decides the samples."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from resizecli.imaging.image import Geometry
from resizecli.resample.conventions import Scale
from resizecli.resample.method import DEFAULT_SIGMA, CustomKernel, Method, resolve_method


class Reference(NamedTuple):
    """The grid of another file."""

    name: str
    size: dict[str, int]
    geometry: Geometry | None
    index_order: str = "XYZ"
    bare: bool = False  # an array that does not name its axes


@dataclass(frozen=True)
class Recipe:
    target: Literal["scale", "size", "fit", "cover", "spacing", "like"]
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
        kernel = self.kernel.array if isinstance(self.kernel, CustomKernel) else self.kernel
        return resolve_method(
            self.match,
            kernel,
            self.antialias,
            self.padding,
            self.sigma,
            self.align_corners,
            labels,
            self.fill,
        )
