"""The Python interface: `imresize`, `imresize3` and `plan`."""

import math
import numbers
import operator
import sys
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from resizecli.errors import ResizeError
from resizecli.kernels.table import Array, Table
from resizecli.resample import taps
from resizecli.resample.conventions import Scale
from resizecli.resample.method import DEFAULT_SIGMA, CustomKernel, resolve_method
from resizecli.resample.operators import FLOAT64, Separable, checked_type, kernel_type
from resizecli.resample.resizer import resizer_for
from resizecli.resample.targets import grids_for_scale, grids_for_size, with_output_size
from resizecli.threads import usable_cores

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

Value = TypeVar("Value")
Scales = Scale | Sequence[Scale] | None
Sizes = float | Sequence[float | None] | None


class _DefaultKernel(str):
    """Tells a kernel that was left out, which is linear for labels, from one that was asked for."""


_CUBIC = _DefaultKernel("cubic")


class Plan:
    """A resize prepared for arrays of one shape; call it on each. `shape` is the shape of its results."""

    def __init__(
        self,
        shape: Sequence[int],
        scale: Scales = None,
        size: Sizes = None,
        *,
        axes: int | Sequence[int] = (0, 1),
        kernel: "str | ArrayLike" = _CUBIC,
        antialias: bool | None = None,
        padding: str | None = None,
        sigma: float = DEFAULT_SIGMA,
        match: str = "matlab",
        align_corners: bool = False,
        output_size: int | Sequence[int] | None = None,
        labels: bool = False,
        dtype: "DTypeLike | None" = None,
        threads: int | None = None,
    ) -> None:
        self._input_shape = tuple(_whole("shape", length, least=0) for length in _listed(shape))
        self._axes = checked_axes(axes, len(self._input_shape))
        self._dtype = dtype
        self._threads = usable_cores() if threads is None else _whole("threads", threads)
        ascending = sorted(range(len(self._axes)), key=self._axes.__getitem__)

        def per_axis(name: str, values: Any, check: Callable[[str, Any], Value]) -> list[Value]:
            listed = _listed(values)
            if len(listed) not in (1, len(ascending)):
                raise ResizeError(f"{name} has {len(listed)} values, but {len(ascending)} axes are resized")
            return [check(name, listed[at % len(listed)]) for at in ascending]

        method = resolve_method(
            match, None if kernel is _CUBIC else kernel, antialias, padding, sigma, align_corners, labels
        )
        if isinstance(method.kernel, CustomKernel) and len(method.kernel.shape) == len(ascending):
            method = resolve_method(kernel=method.kernel.array.transpose(ascending), padding=padding)
        lengths = [self._input_shape[axis] for axis in sorted(self._axes)]
        if 0 in lengths:
            raise ResizeError(f"cannot resize an empty axis of the shape {self._input_shape}")
        if (scale is None) == (size is None):
            raise ResizeError("give either a scale or a size; for both, use output_size")
        if scale is None:
            if output_size is not None:
                raise ResizeError("output_size goes with a scale, not with a size")
            sizes = per_axis("size", size, lambda name, value: None if value is None else float(_positive(name, value)))
            grids = grids_for_size(lengths, sizes, method)
        else:
            scales = per_axis("scale", scale, _positive)
            grids = grids_for_scale(lengths, scales, method)
            if output_size is not None:
                grids = tuple(map(with_output_size, grids, scales, per_axis("output_size", output_size, _whole)))
        self._resizer = resizer_for(tuple(sorted(self._axes)), grids, method)
        self.shape = self._resizer.output_shape(self._input_shape)

    def __call__(self, array: Any) -> Any:
        if _is_tensor(array):
            from resizecli.resample.tensors import resize_tensor

            return resize_tensor(self._resizer, _of_shape(array, self._input_shape), self._dtype, self._threads)
        values = _of_shape(as_array(array), self._input_shape)
        src = checked_type(values.dtype)
        dst = src if self._dtype is None else checked_type(self._dtype)
        check_fits(self.shape, dst)
        return self._resizer.operator(src, dst)(values, self._threads)

    def adjoint(self, gradient: "ArrayLike") -> Array:
        """The transpose of the float resize: its backward pass."""
        from resizecli.resample.custom import Correlation

        values = _of_shape(as_array(gradient), self.shape)
        dtype = checked_type(values.dtype) if values.dtype.kind in "fc" else FLOAT64
        tables = self._linear_tables()
        forward = self._resizer.operator(FLOAT64, FLOAT64)
        if isinstance(forward, Correlation):
            return forward.adjoint(values, self._input_shape, self._threads).astype(dtype, copy=False)
        backward = {axis: taps.transposed(tables[axis], self._input_shape[axis]) for axis in reversed(tables)}
        return Separable(backward, dtype, between=kernel_type(dtype))(values, self._threads)

    def matrices(self) -> list[Array]:
        """For each of `axes`, the dense float64 matrix of outputs by inputs."""
        if isinstance(self._resizer.method.kernel, CustomKernel):
            raise ResizeError("a custom kernel need not be separable, so it has no matrix for each axis")
        tables, shape = self._linear_tables(), self._input_shape
        return [
            taps.matrix(tables[axis], shape[axis]) if axis in tables else np.eye(shape[axis]) for axis in self._axes
        ]

    def _linear_tables(self) -> dict[int, Table]:
        if self._resizer.method.labels:
            raise ResizeError("voting on labels is not linear, so it has no adjoint or matrices")
        return self._resizer.linear_tables


plan = Plan


def imresize(
    array: Any,
    scale: Scales = None,
    size: Sizes = None,
    *,
    axes: int | Sequence[int] = (0, 1),
    kernel: "str | ArrayLike" = _CUBIC,
    antialias: bool | None = None,
    padding: str | None = None,
    sigma: float = DEFAULT_SIGMA,
    match: str = "matlab",
    align_corners: bool = False,
    output_size: int | Sequence[int] | None = None,
    labels: bool = False,
    dtype: "DTypeLike | None" = None,
    threads: int | None = None,
) -> Any:
    """Resize an array or torch tensor along `axes`, by default exactly as MATLAB's imresize does.

    Give `scale` or `size`: one value, or one for each of `axes`. None in a size keeps the aspect ratio.
    """
    return _resize_once(**locals())


def imresize3(
    array: Any,
    scale: Scales = None,
    size: Sizes = None,
    *,
    axes: int | Sequence[int] = (0, 1, 2),
    kernel: "str | ArrayLike" = _CUBIC,
    antialias: bool | None = None,
    padding: str | None = None,
    sigma: float = DEFAULT_SIGMA,
    match: str = "matlab",
    align_corners: bool = False,
    output_size: int | Sequence[int] | None = None,
    labels: bool = False,
    dtype: "DTypeLike | None" = None,
    threads: int | None = None,
) -> Any:
    """`imresize` along three axes, as MATLAB's imresize3."""
    return _resize_once(**locals())


def _resize_once(array: Any, **settings: Any) -> Any:
    values = array if _is_tensor(array) else as_array(array)
    return Plan(values.shape, **settings)(values)


def check_fits(shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    """Before minutes go on the tables of a mistyped scale. Pages that are never touched cost nothing."""
    size = math.prod(shape) * dtype.itemsize
    try:
        np.empty(size if size > 1 << 30 else 0, np.uint8)
    except (MemoryError, ValueError) as error:
        raise ResizeError(f"a result of the shape {shape} needs {size / 1e9:,.0f} GB; check the scale") from error


def _is_tensor(array: Any) -> bool:
    return "torch" in sys.modules and isinstance(array, sys.modules["torch"].Tensor)


def as_array(array: Any) -> Array:
    try:
        return np.asarray(array.numpy(force=True) if _is_tensor(array) else array)
    except (ValueError, TypeError) as error:
        raise ResizeError(f"not an array: {error}") from error


def _of_shape(array: Any, shape: tuple[int, ...]) -> Any:
    if tuple(array.shape) != shape:
        raise ResizeError(f"this plan needs the shape {shape}, not {tuple(array.shape)}")
    return array


def _listed(values: Any) -> list[Any]:
    if hasattr(values, "tolist"):
        values = values.tolist()
    return list(values) if isinstance(values, Sequence) and not isinstance(values, str) else [values]


def checked_axes(axes: Any, rank: int) -> tuple[int, ...]:
    listed = [_whole("an axis", axis, least=-math.inf) for axis in _listed(axes)]
    if not listed or not all(-rank <= axis < rank for axis in listed):
        raise ResizeError(f"the axes {tuple(listed)} do not fit an array of rank {rank}; pass axes that do")
    if len({axis % rank for axis in listed}) < len(listed):
        raise ResizeError(f"the axes {tuple(listed)} name one axis twice")
    return tuple(axis % rank for axis in listed)


def _whole(name: str, value: Any, least: float = 1) -> int:
    if not isinstance(value, numbers.Integral) or value < least:
        bound = f" of at least {least}" if least > -math.inf else ""
        raise ResizeError(f"{name} must be a whole number{bound}, not {value!r}")
    return operator.index(value)


def _positive(name: str, value: Any) -> Scale:
    if not isinstance(value, numbers.Real) or isinstance(value, bool) or not 0 < float(value) < math.inf:
        raise ResizeError(f"{name} must be a positive number, not {value!r}")
    return value if isinstance(value, Fraction) else float(value)
