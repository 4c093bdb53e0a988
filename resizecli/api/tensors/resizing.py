"""What surrounds the operator: types, memory order, complex values, clipping and class scores."""

import math
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from resizecli.api.checks import as_array
from resizecli.api.resampling import best_classes
from resizecli.api.tensors import operator
from resizecli.api.tensors.running import description_of, to_text
from resizecli.backends.stages import Chain, Clamp, Fill
from resizecli.backends.torch import TorchBackend, torch_type
from resizecli.messages import ResizeError
from resizecli.resample.separable import Separable
from resizecli.resample.values import checked_type


def has_affine(tensor: Tensor) -> bool:
    """Tell whether a tensor carries its place in the world, as MONAI's MetaTensor does."""
    return hasattr(type(tensor), "affine")


class TensorResize:
    """A plan's resize, for tensors of one rank. Only the resized axes have fixed lengths."""

    def __init__(self, resampler: Separable, class_axis: int | None, dtype: Any, threads: int | None) -> None:
        self._resampler, self._class_axis, self._threads = resampler, class_axis, threads
        self._dtype = dtype if dtype is None or isinstance(dtype, torch.dtype) else torch_type(checked_type(dtype))
        self._settings = to_text(description_of(resampler.grids, resampler.method, threads))
        self._clips = resampler.range_axes(max(resampler.axes) + 1) is not None

    def __call__(self, tensor: Tensor) -> Tensor:
        if has_affine(tensor):  # MONAI would copy the old affine to the result.
            tensor = tensor.as_subclass(Tensor)
        if self._class_axis is not None:
            return self._best_classes(tensor, self._class_axis)
        dtype = tensor.dtype if self._dtype is None else self._dtype
        if self._dtype is None and self._resampler.method.sums and not (dtype.is_floating_point or dtype.is_complex):
            dtype = torch.float32 if dtype.itemsize <= 2 else torch.float64
        if tensor.is_complex() or dtype.is_complex:
            return self._complex(tensor, dtype)
        if self._resampler.method.labels or not dtype.is_floating_point:
            if dtype == torch.bfloat16:
                raise ResizeError("bfloat16 cannot hold labels; convert to float32 first")
            return self._resized(tensor.detach(), dtype)
        result = self._resized(tensor, dtype)
        return self._clipped(result, tensor) if self._clips and tensor.dtype != torch.bool else result

    def _resized(self, tensor: Tensor, dtype: torch.dtype) -> Tensor:
        """Run the operator in the order of memory, so that channels last is neither copied nor lost."""
        axes = self._resampler.axes
        if tensor.is_contiguous() or 0 in tensor.stride():
            return operator.resize(tensor, axes, self._settings, dtype)
        order = sorted(range(tensor.ndim), key=tensor.stride, reverse=True)
        result = operator.resize(tensor.permute(order), [order.index(axis) for axis in axes], self._settings, dtype)
        return result.permute([order.index(axis) for axis in range(tensor.ndim)])

    def _complex(self, tensor: Tensor, dtype: torch.dtype) -> Tensor:
        if not dtype.is_complex:
            raise ResizeError(f"complex values cannot become {dtype}")
        if self._resampler.method.labels:
            raise ResizeError("a label map holds real numbers")
        if tensor.is_complex():
            return torch.complex(*(self._resized(part, dtype.to_real()) for part in (tensor.real, tensor.imag)))
        result = self._resized(tensor, dtype.to_real())
        return (self._clipped(result, tensor) if self._clips else result).to(dtype)

    def _clipped(self, result: Tensor, tensor: Tensor) -> Tensor:
        """Clamp a result to its input's range, which is found on the device and counts as a constant for gradients."""
        resampler, axes = self._resampler, self._resampler.range_axes(tensor.ndim)
        if not result.numel():
            return result
        values = tensor.detach().to(result.dtype)
        low = values.nan_to_num(math.inf, math.inf, -math.inf).amin(axes, keepdim=True)
        high = values.nan_to_num(-math.inf, math.inf, -math.inf).amax(axes, keepdim=True)
        backend, masks = TorchBackend(result.device, result.dtype), {}
        for axis, taps in resampler.taps.items():
            outputs = range(len(taps.grid.kept))
            if low.shape[axis] > 1:  # Each output slice has the range of the slice that it comes from.
                origins = backend.stored(taps.table(outputs).indices[:, 0], torch.int64)
                low, high = low.index_select(axis, origins), high.index_select(axis, origins)
            if (outside := taps.outside(outputs)) is not None:
                masks[axis] = outside
        return backend.prepare(Chain([Clamp(low, high), Fill(masks, 0.0)]), result.dtype)(result)

    def _best_classes(self, scores: Tensor, axis: int) -> Tensor:
        array = as_array(scores.float() if scores.dtype == torch.bfloat16 else scores)
        dtype = None if self._dtype is None else str(self._dtype).removeprefix("torch.")
        labels = best_classes(array, self._resampler, axis, dtype, self._threads or torch.get_num_threads())
        return torch.from_numpy(labels).to(scores.device)


_kept = lru_cache(maxsize=128)(TensorResize)


def resize_planned(
    tensor: Tensor, resampler: Separable, class_axis: int | None, dtype: Any, threads: int | None
) -> Tensor:
    return _kept(resampler, class_axis, dtype, threads)(tensor)
