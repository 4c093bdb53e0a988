"""Stand-ins for SciPy's `zoom`, and for the functions that scikit-image and nnU-Net build on it."""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from resizecli.api.checks import as_array
from resizecli.api.resampling import resampling
from resizecli.arrays import FLOAT64, Array, DType, range_of
from resizecli.backends.cpu.runner import converted, run, truncated
from resizecli.backends.stages import Chain
from resizecli.frozen import replace
from resizecli.messages import ResizeError
from resizecli.resample import taps
from resizecli.resample.conventions.nnunet import ANISOTROPY_THRESHOLD, thick_axis
from resizecli.resample.conventions.scipy import ENDS_OVERLAP, ORDERS
from resizecli.resample.conventions.skimage import gaussian, gaussian_filter
from resizecli.resample.filters import SPLINE_ORDERS, spline_prefilter
from resizecli.resample.method import Method
from resizecli.resample.separable import Separable, separable
from resizecli.resample.settings import grids_for_size
from resizecli.resample.values import applying, checked_type
from resizecli.threads import usable_cores

_KERNELS = {order: kernel for kernel, order in ORDERS.items()}
_SCIPY_PADDINGS = {
    "constant": "mirror",  # It fills the outputs that lie past the first or last sample, and mirrors for the others.
    "grid-constant": "zero",
    "grid-mirror": "reflect",
    "grid-wrap": "wrap",
    "mirror": "mirror",
    "nearest": "replicate",
    "reflect": "reflect",
    "wrap": ENDS_OVERLAP,
}
# scikit-image names its modes as `numpy.pad` does.
_NUMPY_PADDINGS = {"constant": "zero", "edge": "replicate", "symmetric": "reflect", "reflect": "mirror", "wrap": "wrap"}
_PADDING_MODES: dict[str, Any] = {padding: mode for mode, padding in _NUMPY_PADDINGS.items()}
_LONG_LINE, _FEW_LINES, _BLOCK = 4096, 256, 128
_MARGIN = 4  # coefficients past each end, which the outputs there reach


def zoom(
    input: ArrayLike,
    zoom: float | Sequence[float],
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: complex = 0.0,
    prefilter: bool = True,
    *,
    grid_mode: bool = False,
) -> Array:
    """Zoom an array with a spline of order 0 to 5, as scipy.ndimage.zoom does.

    `zoom` is one factor, or one for each axis. `output` is a type, or an array to write into. The first and last
    samples stay in place, unless `grid_mode` keeps the outer edges in place instead.
    """
    array = np.asarray(input)
    if order not in _KERNELS or mode not in _SCIPY_PADDINGS:
        raise RuntimeError(f"the order must be 0 to 5, and the mode one of {', '.join(_SCIPY_PADDINGS)}")
    factors = [zoom] * array.ndim if np.ndim(zoom) == 0 else list(np.asarray(zoom))
    if not array.ndim or len(factors) != array.ndim:
        raise RuntimeError("the input needs at least one axis, and zoom one factor or one for each axis")
    shape = tuple(round(length * factor) for length, factor in zip(array.shape, factors, strict=True))
    is_array = isinstance(output, np.ndarray)
    dtype = array.dtype if output is None else output.dtype if is_array else np.dtype(output)
    if array.dtype.kind == "c" and not is_array:
        dtype = np.promote_types(dtype, np.complex64)
    if is_array and (output.shape != shape or (array.dtype.kind == "c" and dtype.kind != "c")):
        raise RuntimeError(f"the output must have the shape {shape}, and be complex if the input is")

    if prefilter and all(factor == 1 for factor in factors):
        result = array.astype(dtype.newbyteorder("="), order="C")
    elif 0 in shape:
        result = np.zeros(shape, dtype)
    else:
        padding = _SCIPY_PADDINGS[mode]
        method = Method("scipy", _KERNELS[order], False, padding, align_corners=not grid_mode, prefilter=prefilter)
        result = _zoomed(array, shape, method, cval, dtype)
        if mode == "constant":
            _fill_outside(result, array.shape, method, cval)
    if not is_array:
        return result
    output[...] = result
    return cast(Array, output)


def _zoomed(array: Array, shape: tuple[int, ...], method: Method, cval: complex, dtype: DType) -> Array:
    """Resize as SciPy does. `cval` takes the place of zeros beyond the edges."""
    dtype = dtype.newbyteorder("=")
    if array.dtype == bool:
        array = array.view(np.uint8)
    if dtype.kind == "b":  # SciPy casts its sums to bytes, which drops their fractions
        return np.asarray(truncated(_zoomed(array, shape, method, cval, FLOAT64)) != 0)
    if method.padding != "zero" or cval == 0:
        return _to_shape(array, shape, method, dtype)
    if method.prefilter and method.kernel not in ("nearest", "linear"):
        cval = np.array(cval).astype(array.dtype).item()  # SciPy pads the input with it
    result = _to_shape(array, shape, method, np.promote_types(dtype, FLOAT64))
    inside = [_to_shape(np.ones(old), [new], method, FLOAT64) for old, new in zip(array.shape, shape, strict=True)]
    _add_constant(result, inside, cval)
    return converted(result, dtype)


def _fill_outside(result: Array, lengths: Sequence[int], method: Method, cval: complex) -> None:
    """Fill what lies past the end samples. As in SciPy, a rounding error can put the last output there."""
    for axis, grid in enumerate(grids_for_size(lengths, result.shape, method)):
        positions = grid.positions(np.arange(grid.outputs))
        if (outside := (positions < 0) | (positions > grid.inputs - 1)).any():
            result[(slice(None),) * axis + (outside,)] = converted(np.array([cval]), result.dtype)[0]


def resize(
    image: ArrayLike,
    output_shape: Iterable[float],
    order: int | None = None,
    mode: str = "reflect",
    cval: float = 0,
    clip: bool = True,
    preserve_range: bool = False,
    anti_aliasing: bool | None = None,
    anti_aliasing_sigma: float | Sequence[float] | None = None,
) -> Array:
    """Resize an array to `output_shape` with a spline of order 0 to 5, as skimage.transform.resize does.

    Unless the order is 0, integers become floats: from 0 to 1, or as they are with `preserve_range`. An axis that
    shrinks is blurred first, unless `anti_aliasing` is False, and `clip` keeps the result in the input's range.
    """
    array, wanted = _with_equal_ranks(np.asarray(image), tuple(output_shape))
    is_bool, factors = array.dtype == bool, np.divide(array.shape, wanted)
    if anti_aliasing is None:
        anti_aliasing = not (is_bool or (array.dtype.kind in "iu" and order == 0)) and bool((factors > 1).any())
    order = int(not is_bool) if order is None else order
    if order not in _KERNELS or mode not in _NUMPY_PADDINGS:
        raise ResizeError(f"the order must be 0 to 5, and the mode one of {', '.join(_NUMPY_PADDINGS)}")
    if is_bool and (order or anti_aliasing):
        raise ResizeError("a boolean image takes only the order 0, without anti_aliasing")
    array = array.astype(np.float32 if array.dtype == np.float16 else checked_type(array.dtype), copy=False)
    if order and array.dtype.kind != "f":
        array = _as_floats(array, preserve_range)

    blurred, padding = array, _NUMPY_PADDINGS[mode]
    if anti_aliasing:
        sigmas = np.maximum(0, (factors - 1) / 2) if anti_aliasing_sigma is None else anti_aliasing_sigma
        if np.min(sigmas) < 0:
            raise ResizeError("anti_aliasing_sigma must not be negative")
        for axis, sigma in enumerate(np.broadcast_to(sigmas, array.ndim)):
            if gaussian_filter(sigma).radius:
                blurred = _blurred(blurred, axis, sigma, padding, cval)
    shape = tuple(round(length * (1 / factor)) for length, factor in zip(array.shape, factors, strict=True))
    result = _zoomed(blurred, shape, Method("scipy", _KERNELS[order], False, padding), cval, array.dtype)
    if clip:
        low, high = range_of(array)
        if mode == "constant" and not low <= cval <= high and (ends := range_of(result))[0] <= cval <= ends[1]:
            low, high = min(low, array.dtype.type(cval)), max(high, array.dtype.type(cval))
        np.clip(result, low, high, out=result)
    return result


def _with_equal_ranks(array: Array, shape: tuple[float, ...]) -> tuple[Array, tuple[float, ...]]:
    """Give the array further axes of length 1, or the shape the array's channels."""
    if len(shape) < array.ndim - 1:
        raise ResizeError(f"output_shape has {len(shape)} lengths, but the image has {array.ndim} axes")
    if not array.size or min(shape, default=1) <= 0.5:
        raise ResizeError("neither the image nor output_shape may be empty")
    return array.reshape(array.shape + (1,) * (len(shape) - array.ndim)), shape + array.shape[len(shape) :]


def _as_floats(array: Array, preserve_range: bool) -> Array:
    if array.dtype.kind == "c":
        raise ResizeError("complex values take only the order 0; resize the real and imaginary parts separately")
    floats = array.astype(FLOAT64)
    if not preserve_range:
        floats *= 1 / np.iinfo(array.dtype).max
        np.maximum(floats, -1, out=floats)
    return floats


def _blurred(array: Array, axis: int, sigma: float, padding: str, cval: float) -> Array:
    """Blur along one axis, keeping the type as SciPy does."""
    filter, length = gaussian_filter(sigma), array.shape[axis]
    if taps.is_far_wider(2 * filter.radius, length):
        table = taps.blurring(filter, length, padding, np.arange(length))
    else:
        table = taps.sliding(gaussian(sigma), length, padding, np.arange(length))
    dtype = array.dtype if array.dtype.kind in "fc" else FLOAT64
    result = run(Chain(applying({axis: table}, array.dtype, dtype, FLOAT64)), array, usable_cores())
    if padding == "zero" and cval:
        inside = [table.weights.sum(axis=1) if at == axis else np.ones(1) for at in range(array.ndim)]
        _add_constant(result, inside, cval)
    return result if dtype == array.dtype else truncated(result).astype(array.dtype)


def resample_data_or_seg_to_shape(
    data: Any,
    new_shape: Sequence[int],
    current_spacing: Sequence[float],
    new_spacing: Sequence[float],
    is_seg: bool = False,
    order: int = 3,
    order_z: int = 0,
    force_separate_z: bool | None = False,
    separate_z_anisotropy_threshold: float = ANISOTROPY_THRESHOLD,
) -> Array:
    """Resize an array or tensor of channels and three axes to `new_shape`, as nnU-Net's function does.

    With `force_separate_z`, or if that is None and the slices are thick, each slice is resized by itself, and
    `order_z` applies across them. With `is_seg` the values are labels, and each is resized by itself.
    """
    array, shape = as_array(data), tuple(map(int, new_shape))
    if array.ndim != 4 or len(shape) != 3:
        raise ResizeError("the data must have channels and three axes, and new_shape three lengths")
    if order not in _KERNELS or order_z not in _KERNELS:
        raise ResizeError("order and order_z must be 0 to 5")
    if shape == array.shape[1:]:
        return array
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    if force_separate_z is None:
        across = thick_axis(current_spacing, new_spacing, separate_z_anisotropy_threshold)
    else:
        across = thick_axis(current_spacing, current_spacing, 1) if force_separate_z else None

    method = Method("nnunet", _KERNELS[order], False, "replicate")
    resample = _labels_to_shape if is_seg else _to_shape
    if across is not None:
        method = replace(method, kernels=tuple(_KERNELS[0 if axis == across else order] for axis in range(3)))
    if across is None or order_z == 0 or shape[across] == array.shape[1 + across]:
        return resample(array, shape, method, array.dtype)

    slices = resample(array, (*shape[:across], array.shape[1 + across], *shape[across + 1 :]), method, FLOAT64)
    method = Method("scipy", _KERNELS[order_z], False, "replicate")
    if not is_seg:
        values = _to_shape(slices, shape, method, FLOAT64)
        return (values if array.dtype.kind == "f" else truncated(values)).astype(array.dtype)
    labels = np.zeros((len(array), *shape), array.dtype)
    for label in np.unique(slices):
        labels[_to_shape((slices == label).view(np.uint8), shape, method, FLOAT64) > 0.5] = label
    return labels


def _labels_to_shape(labels: Array, shape: Sequence[int], method: Method, dtype: Any) -> Array:
    if method.kernel in ("nearest", "linear"):
        return _to_shape(labels, shape, replace(method, labels=True), dtype)
    # A vote over a spline's whole window would take far longer than resizing each label's mask.
    result = np.zeros((len(labels), *shape), dtype)
    best = np.full(result.shape, -np.inf)
    for label in np.unique(labels):
        score = _to_shape((labels == label).view(np.uint8), shape, method, FLOAT64)
        result[score > best] = label
        np.maximum(best, score, out=best)
    return result


def _to_shape(array: Array, shape: Sequence[int], method: Method, dtype: DTypeLike) -> Array:
    """Resize the last axes of an array, one for each length in `shape`."""
    first = array.ndim - len(shape)
    grids = grids_for_size(array.shape[first:], shape, method)
    resampler = separable(tuple(range(first, array.ndim)), grids, method)
    if _is_long_line(array, resampler):
        array, resampler = _prefiltered(array, resampler)
    result = resampling(array.shape, array.dtype, resampler, dtype)(array, usable_cores())
    return np.ascontiguousarray(result)  # The originals return C order.


def _is_long_line(array: Array, resampler: Separable) -> bool:
    """Tell whether a spline's table would cost far more than the samples, as it does for a recording."""
    method, grids = resampler.method, [each.grid for each in resampler.taps.values()]
    is_spline = method.match == "scipy" and method.prefilter and method.kernel in SPLINE_ORDERS
    is_long = len(grids) == 1 and min(grids[0].inputs, grids[0].outputs) > _LONG_LINE
    return is_spline and is_long and method.padding in _PADDING_MODES and array.size <= _FEW_LINES * grids[0].inputs


def _prefiltered(array: Array, resampler: Separable) -> tuple[Array, Separable]:
    """Return the coefficients of the spline along the one axis that changes, and the resampler that evaluates it.

    The line is cut into overlapping blocks, which all take one short table.
    """
    ((axis, own),), method = resampler.taps.items(), resampler.method
    grid, weights = own.grid, spline_prefilter(SPLINE_ORDERS[str(method.kernel)])
    radius, length = len(weights) // 2, -(-(grid.inputs + 2 * _MARGIN) // _BLOCK) * _BLOCK
    ends = (radius + _MARGIN, radius + length - grid.inputs - _MARGIN)
    lines = np.pad(np.moveaxis(array, axis, -1), [(0, 0)] * (array.ndim - 1) + [ends], _PADDING_MODES[method.padding])
    blocks = np.lib.stride_tricks.sliding_window_view(lines, _BLOCK + 2 * radius, -1)[..., ::_BLOCK, :].copy()
    table = taps.sliding(weights, blocks.shape[-1], "zero", np.arange(_BLOCK) + radius)
    chain = Chain(applying({array.ndim: table}, array.dtype, np.promote_types(array.dtype, FLOAT64), FLOAT64))
    coefficients = np.moveaxis(run(chain, blocks, usable_cores()).reshape(*lines.shape[:-1], length), -1, axis)
    moved = replace(grid, inputs=length, offset=grid.offset + _MARGIN)
    return coefficients, separable((axis,), (moved,), replace(method, prefilter=False))


def _add_constant(result: Array, weights_inside: Sequence[Array], constant: complex) -> None:
    """Turn a result that had zeros beyond the edges into one that had `constant`.

    For each axis, `weights_inside` gives how much of each output's weight lay on the input.
    """
    outside = 1 - reduce(np.multiply, np.ix_(*weights_inside))
    np.add(result, constant * outside, out=result, where=np.abs(outside) > 1e-13, casting="same_kind")
