"""Checking a user's settings, and completing them with a convention's defaults: a method, and a grid for each axis."""

import math
import re
from collections.abc import Sequence
from fractions import Fraction
from typing import TYPE_CHECKING

import numpy as np

from resizecli.frozen import replace
from resizecli.messages import ResizeError
from resizecli.resample.convention import convention_named, convention_of
from resizecli.resample.grid import Grid, Scale
from resizecli.resample.method import DEFAULT_SIGMA, KERNELS, NEAREST, PADDINGS, CustomKernel, Method, choice, matches

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

MAX_LENGTH = 2**31


def resolve_method(
    *,
    match: str = "matlab",
    kernel: "str | CustomKernel | ArrayLike | None" = None,
    antialias: bool | None = None,
    padding: str | None = None,
    sigma: float = DEFAULT_SIGMA,
    align_corners: bool = False,
    labels: bool = False,
    rounds_once: bool = False,
) -> Method:
    match = choice("match", match, matches())
    convention = convention_named(match)
    for name, flag in (("antialias", antialias), ("align_corners", align_corners), ("labels", labels)):
        if not isinstance(flag, int | np.integer | np.bool_ | None):  # the text "false" would count as true
            raise ResizeError(f"{name} must be True or False, not {flag!r}")
    is_default = kernel is None and match == "matlab"
    if kernel is None:
        kernel = convention.label_kernel if labels else convention.kernel
    names = [convention.cubic_kernel if name == "cubic" else name for name in kernel_names(kernel)]
    resolved = next((name for name in names if name not in NEAREST), names[0]) if names else custom_kernel(kernel)
    if isinstance(resolved, CustomKernel):
        if labels or align_corners or antialias is not None or not convention.takes_custom_kernels:
            raise ResizeError("a custom kernel is used as given, without labels, antialias, align corners or match")
        antialias = False
    if "sum" in names:
        if labels:
            raise ResizeError("labels cannot be added up, so the kernel sum is not for a label map")
        if match != "matlab" or align_corners or padding is not None or antialias is not None:
            raise ResizeError("the kernel sum follows the overlaps, without antialias, padding, align corners or match")
    if antialias and resolved in NEAREST and not convention.can_antialias_nearest:
        raise ResizeError(f"{match}'s {resolved} has no antialiasing; use the box kernel")
    if antialias is None:
        antialias = convention.default_antialias(str(resolved), bool(labels))
    if not (isinstance(sigma, int | float | np.integer | np.floating) and 0 < sigma < math.inf):
        raise ResizeError(f"sigma must be a positive number, not {sigma!r}")
    if padding is None:
        padding = convention.default_padding(str(resolved), bool(antialias))
    return Method(
        match=match,
        kernel=resolved,
        antialias=bool(antialias),
        padding=choice("padding", padding, PADDINGS),
        sigma=float(sigma),
        align_corners=bool(align_corners) or convention.aligns_corners,
        labels=bool(labels),
        rounds_once=rounds_once or "sum" in names,
        kernels=tuple(names) if len(names) > 1 else (),
        keeps_volumes=bool(labels and is_default and antialias),
    )


def kernel_names(kernel: object) -> list[str]:
    """Return the one name, or the name for each axis, that a kernel setting gives. An array of weights gives none."""
    if isinstance(kernel, tuple | list) and kernel and all(isinstance(name, str) for name in kernel):
        kernel = ",".join(kernel)
    if not isinstance(kernel, str):
        return []
    return [choice("kernel", name, KERNELS) for name in re.split(r"\s*,\s*|\s+", kernel.strip())]


def custom_kernel(kernel: "CustomKernel | ArrayLike") -> CustomKernel:
    if isinstance(kernel, CustomKernel):
        return kernel
    try:
        weights = np.asarray(kernel)
    except (ValueError, TypeError) as error:
        raise ResizeError(f"the kernel is not an array: {error}") from error
    if weights.dtype.kind not in "biuf" or not weights.ndim or not weights.size or not np.isfinite(weights).all():
        raise ResizeError("a kernel is a name, or an array of finite real numbers")
    return CustomKernel(weights.shape, weights.astype(np.float64).tobytes())


def grids_for_scale(lengths: Sequence[int], scales: Sequence[Scale], method: Method) -> tuple[Grid, ...]:
    for length, scale in zip(lengths, scales, strict=True):
        check_length(length * float(scale))
    if isinstance(method.kernel, CustomKernel):
        return _strided(lengths, scales, method.kernel)
    grids = []
    for place, (length, scale) in enumerate(zip(lengths, scales, strict=True)):
        convention = convention_of(method.along(place))
        outputs = convention.length(length, scale)
        if outputs < 1:
            raise ResizeError(f"{method.match} leaves nothing of {length} samples at scale {scale}; give a size")
        grids.append(convention.grid(length, outputs, float(scale), from_size=False))
    return tuple(convention_of(method).adjusted(grids))


def grids_for_size(lengths: Sequence[int], sizes: Sequence[float | None], method: Method) -> tuple[Grid, ...]:
    given = {axis: size for axis, size in enumerate(sizes) if size is not None}
    if not given:
        raise ResizeError("a size needs at least one value")
    for size in given.values():
        check_length(size)
    outputs = {axis: math.ceil(size) for axis, size in given.items()}
    scales: list[Scale] = [outputs.get(axis, 0) / length for axis, length in enumerate(lengths)]
    if len(given) < len(sizes):
        ratio, *others = {Fraction(count, lengths[axis]) for axis, count in outputs.items()}
        if others:
            raise ResizeError("the given sizes scale differently, so no aspect ratio can be kept; give every size")
        outputs, scales = dict(enumerate(check_length(length * ratio) for length in lengths)), [ratio] * len(lengths)
    if isinstance(method.kernel, CustomKernel):
        return _strided(lengths, scales, method.kernel)
    grids = [
        convention_of(method.along(place)).grid(length, outputs[place], float(scale), from_size=True)
        for place, (length, scale) in enumerate(zip(lengths, scales, strict=True))
    ]
    return tuple(convention_of(method).adjusted(grids))


def with_output_size(grid: Grid, scale: Scale, size: int) -> Grid:
    """Crop or fill a grid at its end, to a size that a shrink by 1 / scale would turn into `grid.inputs`."""
    exact = Fraction(scale).limit_denominator(10**9)
    shortest = max(1, min(math.floor((grid.inputs - 1) * exact) + 1, math.floor(grid.inputs * exact)))
    longest = max(math.ceil((grid.inputs + 1) * exact) - 1, grid.outputs)
    if not shortest <= size <= longest:
        raise ResizeError(
            f"{grid.inputs} samples at scale {float(scale):g} can become {shortest} to {longest}, not {size}"
        )
    if size < grid.outputs:
        return replace(grid, crop=range(size))
    return replace(grid, outputs=size, appended=grid.appended + size - grid.outputs)


def _strided(lengths: Sequence[int], scales: Sequence[Scale], kernel: CustomKernel) -> tuple[Grid, ...]:
    if len(kernel.shape) != len(lengths):
        raise ResizeError(f"the kernel has {len(kernel.shape)} axes, but {len(lengths)} are resized")
    grids = []
    for length, scale in zip(lengths, scales, strict=True):
        stride = round(1 / scale)
        if not math.isclose(stride * scale, 1, rel_tol=1e-9):
            raise ResizeError(f"a custom kernel needs a scale of 1, 1/2, 1/3 and so on, not {float(scale):g}")
        grids.append(Grid.of_step(length, -(-length // stride), stride))
    return tuple(grids)


def check_length(length: Scale) -> int:
    if length > MAX_LENGTH:
        raise ResizeError(f"an axis would be over {MAX_LENGTH:,} samples long; check the scale or size")
    if length < 1 / MAX_LENGTH:
        raise ResizeError("the scale is too small to mean anything")
    return math.ceil(length)
