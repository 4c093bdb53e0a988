"""The settings that decide the samples, with a convention's defaults filled in."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from resizecli.errors import ResizeError
from resizecli.kernels.table import Array

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

KERNELS = (
    *("cubic", "linear", "nearest", "box", "lanczos2", "lanczos3", "gaussian"),
    *("hamming", "nearest-exact", "lanczos4", "area"),
)
NEAREST = ("nearest", "nearest-exact")
PADDINGS = ("reflect", "mirror", "replicate", "wrap", "zero", "exclude")
MATCHES = ("matlab", "matlab-double", "pillow", "torch", "opencv", "onnx")
DEFAULT_SIGMA = 2.0

_OTHER_SPELLINGS = {
    "bicubic": "cubic",
    "bilinear": "linear",
    "trilinear": "linear",
    "triangle": "linear",
    "symmetric": "reflect",
}


class CustomKernel(NamedTuple):
    """An array of weights, as a value that can be hashed."""

    shape: tuple[int, ...]
    float64_bytes: bytes

    @property
    def array(self) -> Array:
        return np.frombuffer(self.float64_bytes).reshape(self.shape)


@dataclass(frozen=True)
class Method:
    match: str
    kernel: str | CustomKernel
    antialias: bool
    padding: str
    sigma: float = DEFAULT_SIGMA
    align_corners: bool = False
    labels: bool = False
    fill: float | None = 0.0  # None repeats the edge


def resolve_method(
    match: str = "matlab",
    kernel: "str | ArrayLike | None" = None,
    antialias: bool | None = None,
    padding: str | None = None,
    sigma: float = DEFAULT_SIGMA,
    align_corners: bool = False,
    labels: bool = False,
    fill: float | None = 0.0,
) -> Method:
    match = choice("match", match, MATCHES)
    is_matlab = match.startswith("matlab")
    for name, flag in (("antialias", antialias), ("align_corners", align_corners), ("labels", labels)):
        if not isinstance(flag, int | np.integer | np.bool_ | None):  # the text "false" would count as true
            raise ResizeError(f"{name} must be True or False, not {flag!r}")
    if kernel is None:
        kernel = "linear" if labels else "cubic"
    resolved = choice("kernel", kernel, KERNELS) if isinstance(kernel, str) else _custom(kernel)
    if isinstance(resolved, CustomKernel):
        if labels or align_corners or antialias is not None or match != "matlab":
            raise ResizeError("a custom kernel is used as given, without labels, antialias, align corners or match")
        antialias = False
    if antialias and resolved in NEAREST and not is_matlab:
        raise ResizeError(f"{match}'s {resolved} has no antialiasing; use the box kernel")
    if antialias is None:
        antialias = (is_matlab or match == "pillow") and resolved not in NEAREST
    if padding is None:
        excludes = match == "pillow" or (match == "torch" and antialias)
        padding = "reflect" if is_matlab else "exclude" if excludes else "replicate"
    if not (isinstance(sigma, int | float | np.integer | np.floating) and 0 < sigma < math.inf):
        raise ResizeError(f"sigma must be a positive number, not {sigma!r}")
    padding = choice("padding", padding, PADDINGS)
    return Method(match, resolved, bool(antialias), padding, float(sigma), bool(align_corners), bool(labels), fill)


def choice(setting: str, value: Any, valid: Collection[str]) -> str:
    name = str(value).strip().lower()
    for spelling in (name, name.replace("_", "-"), _OTHER_SPELLINGS.get(name, name)):
        if spelling in valid:
            return spelling
    raise ResizeError(f"unknown {setting} {value!r}; use one of {', '.join(valid)}")


def _custom(kernel: "ArrayLike") -> CustomKernel:
    try:
        weights = np.asarray(kernel)
    except (ValueError, TypeError) as error:
        raise ResizeError(f"the kernel is not an array: {error}") from error
    if weights.dtype.kind not in "biuf" or not weights.ndim or not weights.size or not np.isfinite(weights).all():
        raise ResizeError("a kernel is a name, or an array of finite real numbers")
    return CustomKernel(weights.shape, weights.astype(np.float64).tobytes())
