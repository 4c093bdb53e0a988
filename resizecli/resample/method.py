"""The settings that decide how samples are filtered, and their names. Importing this loads no array library."""

import os
from collections.abc import Collection, Iterable
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from resizecli.frozen import record, replace
from resizecli.messages import UsageError
from resizecli.resample import conventions

if TYPE_CHECKING:
    from resizecli.arrays import Array

DEFAULT_SIGMA = 2.0
NEAREST = ("nearest", "nearest-exact")
KERNELS = (
    *("cubic", "linear", "nearest", "box", "lanczos2", "lanczos3", "gaussian"),
    *("hamming", "nearest-exact", "lanczos4", "area", "sum", "mitchell", "lanczos5"),
    *("bspline", "bspline2", "bspline4", "bspline5"),
)
PADDINGS = ("reflect", "mirror", "replicate", "wrap", "zero", "exclude")

_OTHER_SPELLINGS = {
    "bicubic": "cubic",
    "bilinear": "linear",
    "trilinear": "linear",
    "triangle": "linear",
    "lanczos": "lanczos3",
    "bspline3": "bspline",
    "b-spline": "bspline",
    "symmetric": "reflect",
    "pil": "pillow",
    "cv2": "opencv",
    "simpleitk": "itk",
    "nnu-net": "nnunet",
    "scikit-image": "skimage",
}


class CustomKernel(NamedTuple):
    """An array of weights, as a value that can be hashed."""

    shape: tuple[int, ...]
    float64_bytes: bytes

    @property
    def array(self) -> "Array":
        import numpy as np

        return np.frombuffer(self.float64_bytes).reshape(self.shape)


@record()
class Method:
    """Complete settings; `settings.resolve_method` fills in a convention's defaults."""

    match: str
    kernel: str | CustomKernel
    antialias: bool
    padding: str
    sigma: float = DEFAULT_SIGMA
    align_corners: bool = False
    labels: bool = False
    kernels: tuple[str, ...] = ()  # one for each axis, if so given; `kernel` is then one that filters
    rounds_once: bool = False  # integers are rounded after the last pass alone, with ties to even
    prefilter: bool = True  # False takes the samples for a spline's coefficients
    single_precision: bool = False  # the result is float32 at best, so a spline needs fewer taps
    keeps_volumes: bool = False  # unless labels are only enlarged, their vote is balanced

    @property
    def all_kernels(self) -> tuple[str | CustomKernel, ...]:
        return self.kernels or (self.kernel,)

    @property
    def edge_rule(self) -> str:
        """The padding that the kernel really sees. An area holds only the samples that there are."""
        return "exclude" if self.kernel in ("area", "sum") else self.padding

    @property
    def sums(self) -> bool:
        return "sum" in self.all_kernels

    @property
    def sums_to_one(self) -> bool:
        """Whether each output's weights add up to 1."""
        return self.padding != "zero" and isinstance(self.kernel, str) and not self.sums

    def along(self, place: int) -> "Method":
        """Return the settings of one axis. An axis beyond those with a kernel is a single slice's, and is copied."""
        if not self.kernels:
            return self
        kernel = self.kernels[place] if place < len(self.kernels) else "nearest"
        return replace(self, kernel=kernel, kernels=(), antialias=self.antialias and kernel not in NEAREST)

    def for_axes(self, places: Iterable[int]) -> "Method":
        """Return the settings with the kernels of these axes, in this order."""
        return replace(self, kernels=tuple(str(self.along(at).kernel) for at in places)) if self.kernels else self


@cache
def matches() -> tuple[str, ...]:
    """Return the name of each convention, which is that of its file."""
    files = (name for folder in conventions.__path__ for name in os.listdir(folder))
    modules = {name.removesuffix(".py") for name in files if name.endswith(".py")} - {"__init__"}
    return tuple(sorted(module.replace("_", "-") for module in modules))


def choice(setting: str, value: object, valid: Collection[str]) -> str:
    """Return the name in `valid` that `value` spells."""
    name = str(value).strip().lower()
    for spelling in (name, name.replace("_", "-"), _OTHER_SPELLINGS.get(name, name)):
        if spelling in valid:
            return spelling
    raise UsageError(f"unknown {setting} {value!r}; use one of {', '.join(valid)}")
