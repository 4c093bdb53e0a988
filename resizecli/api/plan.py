"""A resize prepared for one shape, with its adjoint and its matrices."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from resizecli.api.checks import as_array, as_list, checked_axes, is_compiling, is_tensor, positive_number, whole_number
from resizecli.api.resampling import best_classes, resampling
from resizecli.arrays import FLOAT64, Array, DType
from resizecli.backends.cpu.runner import run
from resizecli.backends.stages import Chain, Table
from resizecli.frozen import replace
from resizecli.messages import ResizeError, option
from resizecli.resample.adjoint import adjoint_of, linear_tables
from resizecli.resample.grid import Scale
from resizecli.resample.method import DEFAULT_SIGMA, CustomKernel
from resizecli.resample.separable import Separable, separable
from resizecli.resample.settings import grids_for_scale, grids_for_size, resolve_method, with_output_size
from resizecli.resample.values import applying, checked_type, kernel_type, type_of_sums
from resizecli.threads import usable_cores

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

Value = TypeVar("Value")
Scales = Scale | Sequence[Scale] | None
Sizes = float | Sequence[float | None] | None


class Plan:
    """A resize prepared for arrays of one shape; call it on each. `shape` is the shape of its results."""

    def __init__(
        self,
        shape: Sequence[int],
        scale: Scales = None,
        size: Sizes = None,
        *,
        axes: int | Sequence[int] | None = None,
        kernel: "str | Sequence[str] | ArrayLike | None" = None,
        antialias: bool | None = None,
        padding: str | None = None,
        sigma: float | None = None,
        match: str = "matlab",
        align_corners: bool = False,
        output_size: int | Sequence[int] | None = None,
        labels: bool = False,
        argmax_axis: int | None = None,
        dtype: "DTypeLike | None" = None,
        threads: int | None = None,
    ) -> None:
        self._input_shape = tuple(whole_number("shape", length, least=0) for length in as_list(shape))
        self._axes = checked_axes((0, 1) if axes is None else axes, len(self._input_shape))
        self._is_for_arrays = axes is None and len(self._input_shape) > 2  # A tensor has other default axes.
        self._dtype = "float32" if isinstance(dtype, str) and dtype.lower() == "float" else dtype  # as in the command
        self._threads = None if threads is None else whole_number("threads", threads)
        ascending = sorted(range(len(self._axes)), key=self._axes.__getitem__)

        def per_axis(name: str, values: Any, check: Callable[[str, Any], Value]) -> list[Value]:
            """Check one value, or one for each of `axes`, and return them in the order of the array's axes."""
            listed = as_list(values)
            if len(listed) not in (1, len(ascending)):
                raise ResizeError(f"{name} has {len(listed)} values, but {len(ascending)} axes are resized")
            return [check(name, listed[at % len(listed)]) for at in ascending]

        method = resolve_method(
            match=match,
            kernel=kernel,
            antialias=antialias,
            padding=padding,
            sigma=DEFAULT_SIGMA if sigma is None else sigma,
            align_corners=align_corners,
            labels=labels,
        )
        if sigma is not None and "gaussian" not in method.all_kernels:
            raise ResizeError(option("sigma"), " applies only with ", option("kernel", "gaussian"))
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
            sizes = per_axis(
                "size", size, lambda name, value: None if value is None else float(positive_number(name, value))
            )
            grids = grids_for_size(lengths, sizes, method)
        else:
            scales = per_axis("scale", scale, positive_number)
            grids = grids_for_scale(lengths, scales, method)
            if output_size is not None:
                grids = tuple(map(with_output_size, grids, scales, per_axis("output_size", output_size, whole_number)))
        self._resampler = separable(tuple(sorted(self._axes)), grids, method)
        self._by_type: dict[DType, Callable[[Array, int], Array]] = {}
        self.shape = self._resampler.output_shape(self._input_shape)
        self._class_axis = None if argmax_axis is None else checked_axes([argmax_axis], len(self.shape))[0]
        if self._class_axis is not None:
            if labels or self._class_axis in self._axes or not self.shape[self._class_axis]:
                raise ResizeError("argmax_axis must be an axis of class scores that is not resized, without labels")
            self.shape = self.shape[: self._class_axis] + self.shape[self._class_axis + 1 :]

    def __call__(self, array: Any) -> Any:
        """Resize an array or torch tensor of the planned shape."""
        if is_tensor(array):
            if self._is_for_arrays:
                raise ResizeError("a plan without axes resizes the first two; for a tensor, give axes=(-2, -1)")
            if is_compiling():
                from resizecli.api.tensors.compiled_plans import resize_planned
            else:
                from resizecli.api.tensors.resizing import resize_planned

            return resize_planned(_checked_shape(array, self._input_shape), *self._for_tensors())
        values, threads = _checked_shape(as_array(array), self._input_shape), self._threads or usable_cores()
        if self._class_axis is not None:
            return best_classes(values, self._resampler, self._class_axis, self._dtype, threads)
        if (resample := self._by_type.get(src := values.dtype)) is None:
            own = type_of_sums(checked_type(src)) if self._resampler.method.sums else src
            dst = own if self._dtype is None else self._dtype
            resample = self._by_type[src] = resampling(values.shape, src, self._resampler, dst)
        return resample(values, threads)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_by_type": {}}

    def _for_tensors(self) -> tuple[Separable, int | None, Any, int | None]:
        return self._resampler, self._class_axis, self._dtype, self._threads

    def adjoint(self, gradient: "ArrayLike") -> Array:
        """Apply the transpose of the float resize, which is its backward pass."""
        values = _checked_shape(as_array(gradient), self.shape)
        dtype = checked_type(values.dtype) if values.dtype.kind in "fc" else FLOAT64
        self._check_linear()
        if not values.size:
            return np.zeros(self._input_shape, dtype)
        gain, terms = adjoint_of(self._resampler, values.ndim)
        if not isinstance(self._resampler.method.kernel, CustomKernel):
            return self._apply(terms[0], values, dtype)
        weighted = values if gain is None else values * gain
        total = np.zeros(self._input_shape, np.result_type(values, FLOAT64))
        for term in terms:
            total += self._apply(term, weighted, total.dtype)
        return total.astype(dtype, copy=False)

    def _apply(self, tables: dict[int, Table], values: Array, dtype: DType) -> Array:
        src = checked_type(values.dtype)
        chain = Chain(applying(tables, src, dtype, between=kernel_type(dtype)))
        return run(chain, values.astype(src, copy=False), self._threads or usable_cores())

    def matrices(self) -> list[Array]:
        """Return the dense float64 matrix of outputs by inputs for each of `axes`."""
        if isinstance(self._resampler.method.kernel, CustomKernel):
            raise ResizeError("a custom kernel need not be separable, so it has no matrix for each axis")
        self._check_linear()
        tables, shape = linear_tables(self._resampler), self._input_shape
        return [tables[axis].matrix(shape[axis]) if axis in tables else np.eye(shape[axis]) for axis in self._axes]

    def _check_linear(self) -> None:
        if self._resampler.method.labels or self._class_axis is not None:
            raise ResizeError("choosing labels is not linear, so it has no adjoint or matrices")


def _checked_shape(array: Any, shape: tuple[int, ...]) -> Any:
    """Return an array or a tensor, if it has this shape."""
    if tuple(array.shape) != shape:
        raise ResizeError(f"this plan needs the shape {shape}, not {tuple(array.shape)}")
    return array


plan = Plan
