"""Resizing bare arrays and tensors: `imresize` and `imresize3`."""

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from resizecli.api.checks import as_array, is_compiling, is_tensor
from resizecli.api.plan import CUBIC, DefaultKernel, Plan, Scales, Sizes
from resizecli.resample.method import DEFAULT_SIGMA

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike


class _DefaultAxes(tuple[int, ...]):
    """Axes that the caller did not choose."""


_FIRST_TWO, _FIRST_THREE = _DefaultAxes((0, 1)), _DefaultAxes((0, 1, 2))


def imresize(
    array: Any,
    scale: Scales = None,
    size: Sizes = None,
    *,
    axes: int | Sequence[int] = _FIRST_TWO,
    kernel: "str | Sequence[str] | ArrayLike" = CUBIC,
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
    if is_tensor(array):
        if isinstance(axes, _DefaultAxes) and array.ndim in (4, 5):
            _warn_of_batch(axes, array.ndim)
        if is_compiling():
            from resizecli.api.tensors.compiled_calls import resize
        else:
            from resizecli.api.tensors.calls import resize

        options = {
            "scale": scale,
            "size": size,
            "axes": tuple(axes) if isinstance(axes, _DefaultAxes) else axes,
            "kernel": None if isinstance(kernel, DefaultKernel) else kernel,
            "antialias": antialias,
            "padding": padding,
            "sigma": sigma,
            "match": match,
            "align_corners": align_corners,
            "output_size": output_size,
            "labels": labels,
            "argmax_axis": argmax_axis,
            "dtype": dtype,
            "threads": threads,
        }
        return resize(array, options)
    values = as_array(array)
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
    axes: int | Sequence[int] = _FIRST_THREE,
    kernel: "str | Sequence[str] | ArrayLike" = CUBIC,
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


def _warn_of_batch(axes: _DefaultAxes, rank: int) -> None:
    warnings.warn(
        f"the axes {axes} are resized, which in a batch include its items and channels; pass "
        f"axes={tuple(range(rank - len(axes), rank))} to resize the last ones, or axes={axes} to keep this result",
        stacklevel=3 if axes is _FIRST_TWO else 4,  # imresize3 calls imresize
    )
