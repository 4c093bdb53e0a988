"""Everything a user asked for that decides the samples."""

from functools import lru_cache
from typing import Literal, NamedTuple

from resizecli.arrays import Array
from resizecli.frozen import cached_property, record, replace
from resizecli.messages import Note
from resizecli.model.raster import Colour
from resizecli.model.space import OnMap, Space
from resizecli.model.units import Box, TypedLength
from resizecli.resample.grid import Scale
from resizecli.resample.method import DEFAULT_SIGMA, CustomKernel, Method
from resizecli.resample.settings import kernel_names, resolve_method

Target = Literal["scale", "size", "fit", "cover", "aspect", "buckets", "short_side", "area", "spacing", "like"]
CanvasRule = Literal["canvas", "aspect", "crop_to_multiple", "pad_to_multiple"]
Anchor = Literal["start", "centre", "end"]
FillChoice = float | tuple[int, ...] | Literal["min"] | None  # a real value, 8-bit RGBA, or None to repeat the edge

_resolved = lru_cache(maxsize=16)(resolve_method)  # every file of a batch asks


class Reference(NamedTuple):
    """The grid of another image."""

    name: str
    space: Space
    index_order: str = "XYZ"
    bare: bool = False  # it is an array that does not name its axes
    notes: tuple[Note, ...] = ()  # about the reference itself
    on_map: OnMap | None = None


@record(eq=False)
class Foreground:
    """Where a mask is not background."""

    grid: Reference
    ends: Array  # the index (x, y, z) of each row's first and last sample in the foreground


@record()
class Recipe:
    target: Target | None = None
    values: tuple[Scale | None, ...] = ()  # one for all axes, or X, Y and perhaps Z; a spacing is in mm
    buckets: tuple[tuple[int, ...], ...] = ()  # in place of values
    reference: Reference | None = None  # with the target `spacing`, it is respaced first
    output_size: tuple[int, ...] | None = None
    max_side: int | None = None
    enlarge: bool | None = None  # None lets every target enlarge but a fit and an area
    spacing_rule: Literal["finest", "median"] | None = None  # in place of values
    along_stored_axes: bool = False  # the values are for the axes as they were before `orient`

    orient: str | None = None
    deoblique: bool = False
    region: Box | None = None
    crop_to: Foreground | None = None
    margin: tuple[TypedLength | None, ...] = ()
    modcrop: int | None = None
    canvas: tuple[Scale | None, ...] | None = None  # its sides, or what its rule makes them from
    canvas_rule: CanvasRule = "canvas"
    gravity: tuple[Anchor, ...] = ("centre",) * 3  # for x, y and z

    match: str | None = None  # None follows MATLAB, but labels keep their volumes and quantities their bounds
    kernel: str | CustomKernel | None = None  # text may name one for each of x, y and z
    sigma: float = DEFAULT_SIGMA
    antialias: bool | None = None
    padding: str | None = None
    align_corners: bool = False
    fill: FillChoice = 0.0
    fill_given: bool = False  # otherwise a CT's air or a nodata marker takes its place

    labels: bool | None = None  # None leaves it to the header and the samples
    argmax: bool = False
    nodata: float | Literal["none"] | None = None  # a real value; None leaves it to the header
    dtype: str | None = None
    colour: Colour | None = None
    window: tuple[float, float] | Literal["header", "auto"] | None = None  # centre and width
    clamp: bool = False
    linear_light: bool = False
    draft: bool = False
    rounds_once: bool = False  # as the levels of a pyramid may be

    def method(self, labels: bool) -> Method:
        method = _resolved(
            match=self.match or "matlab",
            kernel=self.kernel,
            antialias=self.antialias,
            padding=self.padding,
            sigma=self.sigma,
            align_corners=self.align_corners,
            labels=bool(labels),
            rounds_once=self.rounds_once,
        )
        return replace(method, keeps_volumes=False) if self.match and labels else method

    def onto(self, reference: Reference) -> "Recipe":
        """Return the recipe with a grid in place of the target that it was worked out from."""
        return replace(self, target="like", values=(), output_size=None, enlarge=None, reference=reference)

    @cached_property
    def sums(self) -> bool:
        return "sum" in kernel_names(self.kernel)

    @cached_property
    def is_in_dpi(self) -> bool:
        return any(isinstance(value, TypedLength) and value.unit == "dpi" for value in self.values)

    @property
    def paper(self) -> tuple[int, ...]:
        """The 8-bit colour that alpha is flattened onto."""
        fill = self.fill if self.fill_given else None
        return fill[:3] if isinstance(fill, tuple) and fill[3] == 255 else (255, 255, 255)

    @property
    def needs_own_grid(self) -> bool:
        """Whether it has an option that counts the input's samples, and so has no meaning on another grid."""
        return bool(self.modcrop or self.align_corners or isinstance(self.kernel, CustomKernel))

    @property
    def may_change_channels(self) -> bool:
        return bool(self.colour or self.window or isinstance(self.fill, tuple))

    @property
    def filters_any_colours_alike(self) -> bool:
        """Whether nothing before the canvas depends on the colours' space. A matched library has its own order."""
        uses_values = self.window or self.linear_light or self.dtype or self.argmax or self.fill == "min"
        adds_values = self.reference or self.output_size or self.padding == "zero" or self.sums
        return not (self.match or uses_values or adds_values or isinstance(self.kernel, CustomKernel))

    @property
    def kernel_rank(self) -> int:
        """The number of axes that a custom kernel has, or the number of kernels that are named."""
        return len(self.kernel.shape if isinstance(self.kernel, CustomKernel) else kernel_names(self.kernel))

    @property
    def rank(self) -> int:
        """The number of spatial axes that the recipe speaks of, and so that a bare array is taken to have."""
        return max(
            2,
            len(self.values),
            len(self.buckets[0]) if self.buckets else 0,
            len(self.output_size or ()),
            len(self.canvas or ()),
            len(self.region.size) if self.region else 0,
            len(self.reference.space.size) if self.reference else 0,
            len(self.crop_to.grid.space.size) if self.crop_to else 0,
            self.kernel_rank,
        )
