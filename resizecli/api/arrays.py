"""Resizing bare arrays and tensors: `imresize`, `imresize3` and `plan`."""

import math
import numbers
import operator
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from resizecli.arrays import FLOAT64, Array, DType, index_of, whole
from resizecli.backends.cpu.runner import run
from resizecli.backends.stages import Chain
from resizecli.backends.table import Table
from resizecli.errors import ResizeError
from resizecli.resample import taps
from resizecli.resample.grid import Scale
from resizecli.resample.method import DEFAULT_SIGMA, CustomKernel
from resizecli.resample.separable import Separable, separable
from resizecli.resample.settings import resolve_method
from resizecli.resample.targets import grids_for_scale, grids_for_size, with_output_size
from resizecli.resample.values import Ranges, ValueSteps, applying, checked_type, kernel_type
from resizecli.threads import usable_cores

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

Value = TypeVar("Value")
Scales = Scale | Sequence[Scale] | None
Sizes = float | Sequence[float | None] | None


class _DefaultKernel(str):
    """The default "cubic". Unlike a "cubic" that was asked for, it gives way to linear for labels."""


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
        kernel: "str | Sequence[str] | ArrayLike" = _CUBIC,
        antialias: bool | None = None,
        padding: str | None = None,
        sigma: float = DEFAULT_SIGMA,
        match: str = "matlab",
        align_corners: bool = False,
        output_size: int | Sequence[int] | None = None,
        labels: bool = False,
        argmax_axis: int | None = None,
        dtype: "DTypeLike | None" = None,
        threads: int | None = None,
    ) -> None:
        self._input_shape = tuple(_whole("shape", length, least=0) for length in _listed(shape))
        self._axes = checked_axes(axes, len(self._input_shape))
        self._dtype = dtype
        self._threads = usable_cores() if threads is None else _whole("threads", threads)
        ascending = sorted(range(len(self._axes)), key=self._axes.__getitem__)

        def per_axis(name: str, values: Any, check: Callable[[str, Any], Value]) -> list[Value]:
            """Check one value, or one for each of `axes`, and return them in the order of the array's axes."""
            listed = _listed(values)
            if len(listed) not in (1, len(ascending)):
                raise ResizeError(f"{name} has {len(listed)} values, but {len(ascending)} axes are resized")
            return [check(name, listed[at % len(listed)]) for at in ascending]

        method = resolve_method(
            match=match,
            kernel=None if kernel is _CUBIC else kernel,
            antialias=antialias,
            padding=padding,
            sigma=sigma,
            align_corners=align_corners,
            labels=labels,
        )
        if isinstance(method.kernel, CustomKernel) and len(method.kernel.shape) == len(ascending):
            method = resolve_method(kernel=method.kernel.array.transpose(ascending), padding=padding)
        if method.kernels:
            method = replace(method, kernels=tuple(per_axis("kernel", method.kernels, lambda _, name: str(name))))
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
        self._resampler = separable(tuple(sorted(self._axes)), grids, method)
        self.shape = self._resampler.output_shape(self._input_shape)
        self._class_axis = None if argmax_axis is None else checked_axes([argmax_axis], len(self.shape))[0]
        if self._class_axis is not None:
            if labels or self._class_axis in self._axes or not self.shape[self._class_axis]:
                raise ResizeError("argmax_axis must be an axis of class scores that is not resized, without labels")
            self.shape = self.shape[: self._class_axis] + self.shape[self._class_axis + 1 :]

    def __call__(self, array: Any) -> Any:
        """Resize an array or torch tensor of the planned shape."""
        if self._class_axis is not None:
            return self._best_classes(_of_shape(array if _is_tensor(array) else as_array(array), self._input_shape))
        if _is_tensor(array):
            return self._resize_tensor(_of_shape(array, self._input_shape))
        values = _of_shape(as_array(array), self._input_shape)
        return self._resize(values, values.dtype if self._dtype is None else self._dtype)

    def _resize(self, array: Array, dtype: "DTypeLike") -> Array:
        return resample_array(array, self._resampler, dtype, self._threads)

    def _best_classes(self, scores: Any) -> Any:
        from resizecli.pipeline.argmax import BestClass
        from resizecli.sources.source import Resources
        from resizecli.sources.stored import InMemory

        assert self._class_axis is not None
        array, dtype = as_array(scores), self._dtype
        checked_type(array.dtype)
        if _is_tensor(scores) and isinstance(dtype, sys.modules["torch"].dtype):
            dtype = str(dtype).removeprefix("torch.")
        source = BestClass(InMemory(array), self._resampler, self._class_axis, dtype)
        check_fits(self.shape, source.dtype)
        labels = source.read(Resources(self._threads)) if array.size else np.zeros(self.shape, source.dtype)
        return sys.modules["torch"].from_numpy(labels).to(scores.device) if _is_tensor(scores) else labels

    def _resize_tensor(self, tensor: Any) -> Any:
        import torch

        from resizecli.backends import torch as torch_backend

        dtype: Any = tensor.dtype if self._dtype is None else self._dtype
        if not isinstance(dtype, torch.dtype):
            dtype = torch.from_numpy(np.empty(0, checked_type(dtype))).dtype
        if tensor.is_complex() and not dtype.is_complex:
            raise ResizeError(f"complex values cannot become {dtype}")
        if self._resampler.method.labels or not (dtype.is_floating_point or dtype.is_complex):
            # There is no gradient to keep, and only the CPU's kernels round and vote exactly.
            if torch.bfloat16 in (dtype, tensor.dtype):
                raise ResizeError("bfloat16 tensors are resized only as floats; convert to float32 first")
            result = self._resize(tensor.numpy(force=True), torch.empty(0, dtype=dtype).numpy().dtype)
            return torch.from_numpy(result).to(tensor.device)
        inputs, chain = _whole_task(self._resampler, self._input_shape, ValueSteps(FLOAT64, FLOAT64))
        tensor = tensor.to(torch.promote_types(tensor.dtype, dtype))
        result = torch_backend.run(chain, tensor[inputs])
        if (axes := self._resampler.range_axes(tensor.ndim)) is not None and not tensor.is_complex():
            ranges = Ranges.along(
                axes, self._input_shape, [(whole(self._input_shape), as_array(tensor.cpu().double()))]
            )
            ranges = self._resampler.ranges_in(whole(self.shape), ranges)
            result = result.clamp(result.new_tensor(ranges.low), result.new_tensor(ranges.high))
        return result.to(dtype)

    def adjoint(self, gradient: "ArrayLike") -> Array:
        """Apply the transpose of the float resize, which is its backward pass."""
        values = _of_shape(as_array(gradient), self.shape)
        dtype = checked_type(values.dtype) if values.dtype.kind in "fc" else FLOAT64
        tables, method = self._linear_tables(), self._resampler.method
        if not isinstance(method.kernel, CustomKernel):
            return self._transpose(dict(reversed(tables.items())), values, dtype)
        correlate = self._resampler.correlation(tables, FLOAT64)
        weighted = values * correlate.gain(values.ndim) if correlate.renormalises else values
        total = np.zeros(self._input_shape, np.result_type(values, FLOAT64))
        for term in correlate.terms():
            total += self._transpose(term, weighted, total.dtype)
        return total.astype(dtype, copy=False)

    def _transpose(self, tables: dict[int, Table], gradient: Array, dtype: DType) -> Array:
        """Apply the transpose of each table, in the order given."""
        if not gradient.size:
            return np.zeros(self._input_shape, dtype)
        backward = {axis: taps.transposed(table, self._input_shape[axis]) for axis, table in tables.items()}
        src = checked_type(gradient.dtype)
        chain = Chain(applying(backward, src, dtype, between=kernel_type(dtype)))
        return run(chain, gradient.astype(src, copy=False), self._threads)

    def matrices(self) -> list[Array]:
        """Return the dense float64 matrix of outputs by inputs for each of `axes`."""
        if isinstance(self._resampler.method.kernel, CustomKernel):
            raise ResizeError("a custom kernel need not be separable, so it has no matrix for each axis")
        tables, shape = self._linear_tables(), self._input_shape
        return [tables[axis].matrix(shape[axis]) if axis in tables else np.eye(shape[axis]) for axis in self._axes]

    def _linear_tables(self) -> dict[int, Table]:
        """Return each axis's whole table, with no weight on the outputs that are fill."""
        if self._resampler.method.labels or self._class_axis is not None:
            raise ResizeError("choosing labels is not linear, so it has no adjoint or matrices")
        tables = {}
        for axis, axis_taps in self._resampler.taps.items():
            table, outside = axis_taps.table(range(self.shape[axis])), axis_taps.outside(range(self.shape[axis]))
            tables[axis] = table if outside is None else Table(table.indices, table.weights * ~outside[:, None])
        return tables


plan = Plan


def imresize(
    array: Any,
    scale: Scales = None,
    size: Sizes = None,
    *,
    axes: int | Sequence[int] = (0, 1),
    kernel: "str | Sequence[str] | ArrayLike" = _CUBIC,
    antialias: bool | None = None,
    padding: str | None = None,
    sigma: float = DEFAULT_SIGMA,
    match: str = "matlab",
    align_corners: bool = False,
    output_size: int | Sequence[int] | None = None,
    labels: bool = False,
    argmax_axis: int | None = None,
    dtype: "DTypeLike | None" = None,
    threads: int | None = None,
) -> Any:
    """Resize an array or torch tensor along `axes`, by default exactly as MATLAB's imresize does.

    Give `scale` or `size`: one value, or one for each of `axes`. None in a size keeps the aspect ratio.
    With `argmax_axis`, that axis holds class scores, and the result is the label of the highest after resizing.
    """
    values = array if _is_tensor(array) else as_array(array)
    return Plan(
        values.shape,
        scale,
        size,
        axes=axes,
        kernel=kernel,
        antialias=antialias,
        padding=padding,
        sigma=sigma,
        match=match,
        align_corners=align_corners,
        output_size=output_size,
        labels=labels,
        argmax_axis=argmax_axis,
        dtype=dtype,
        threads=threads,
    )(values)


def imresize3(
    array: Any,
    scale: Scales = None,
    size: Sizes = None,
    *,
    axes: int | Sequence[int] = (0, 1, 2),
    kernel: "str | Sequence[str] | ArrayLike" = _CUBIC,
    antialias: bool | None = None,
    padding: str | None = None,
    sigma: float = DEFAULT_SIGMA,
    match: str = "matlab",
    align_corners: bool = False,
    output_size: int | Sequence[int] | None = None,
    labels: bool = False,
    argmax_axis: int | None = None,
    dtype: "DTypeLike | None" = None,
    threads: int | None = None,
) -> Any:
    """Resize along three axes, by default exactly as MATLAB's imresize3 does. The arguments are `imresize`'s."""
    return imresize(
        array,
        scale,
        size,
        axes=axes,
        kernel=kernel,
        antialias=antialias,
        padding=padding,
        sigma=sigma,
        match=match,
        align_corners=align_corners,
        output_size=output_size,
        labels=labels,
        argmax_axis=argmax_axis,
        dtype=dtype,
        threads=threads,
    )


def resample_array(array: Array, resampler: Separable, dtype: "DTypeLike", threads: int) -> Array:
    steps, shape = ValueSteps(checked_type(array.dtype), checked_type(dtype)), resampler.output_shape(array.shape)
    check_fits(shape, steps.dst)
    if not array.size:
        return np.zeros(shape, steps.dst)
    # The tables of a very long axis would dwarf the array, and a clip needs the array's range first.
    if any(axis.is_long for axis in resampler.taps.values()) or resampler.range_axes(array.ndim) is not None:
        from resizecli.pipeline.resampled import FixedValues, Resampled
        from resizecli.sources.source import Resources
        from resizecli.sources.stored import InMemory

        return Resampled(InMemory(array), resampler, FixedValues(steps)).read(Resources(threads))
    inputs, chain = _whole_task(resampler, array.shape, steps)
    return run(chain, array[inputs].astype(steps.src, copy=False), threads)


def _whole_task(resampler: Separable, shape: tuple[int, ...], steps: ValueSteps) -> tuple[tuple[slice, ...], Chain]:
    """Return the part of the input that the whole result needs, and the stages that make the result from it."""
    task = resampler.task(shape, whole(resampler.output_shape(shape)), steps)
    return index_of(tuple(span for (span,) in task.inputs)), task.chain


def check_fits(shape: tuple[int, ...], dtype: DType) -> None:
    """Refuse a mistyped scale before minutes go on its tables. Pages that are never touched cost nothing."""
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
