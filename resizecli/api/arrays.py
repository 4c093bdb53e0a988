"""Resizing bare arrays and tensors: `imresize` and `imresize3`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from resizecli.api.checks import as_array, is_compiling, is_tensor, plan_key
from resizecli.api.plan import Plan, Scales, Sizes
from resizecli.arrays import Shape
from resizecli.messages import ResizeError
from resizecli.resample.separable import is_worth_keeping

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

_MOST_COLOURS = 4
_MOST_PLANS = 32

_plans: dict[bytes | None, Plan] = {}  # Checking the arguments takes longer than resizing a small picture.


def imresize(
    array: Any,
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
) -> Any:
    """Resize an array or torch tensor along `axes`, by default exactly as MATLAB's imresize does.

    Unless they are given, `axes` are an array's first two, as in MATLAB, and a tensor's last two, as in torch.
    Give `scale` or `size`: one value, or one for each of `axes`. None in a size keeps the aspect ratio.
    With `argmax_axis`, that axis holds class scores, and the result is the label of the highest after resizing.
    """
    options: dict[str, Any] = {
        "scale": scale,
        "size": size,
        "axes": axes,
        "kernel": kernel,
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
    if not is_tensor(array):
        values = as_array(array)
        return (_plans.get(key := plan_key(values.shape, options)) or _new_plan(key, values.shape, options))(values)
    if is_compiling():
        from resizecli.api.tensors.compiled_calls import resize
    else:
        from resizecli.api.tensors.calls import resize

    if axes is None:
        options["axes"] = _picture_axes(array.shape)
    return resize(array, options)


def imresize3(
    array: Any,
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
) -> Any:
    """Resize along three axes, by default exactly as MATLAB's imresize3 does. The arguments are `imresize`'s."""
    if axes is None:
        axes = (-3, -2, -1) if is_tensor(array) else (0, 1, 2)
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


def _new_plan(key: bytes | None, shape: Shape, options: dict[str, Any]) -> Plan:
    plan = Plan(shape, **options)
    if key and is_worth_keeping(sum(shape) + sum(plan.shape)):
        if len(_plans) >= _MOST_PLANS:
            _plans.clear()
        _plans[key] = plan
    return plan


def _picture_axes(shape: Sequence[int]) -> tuple[int, int]:
    """Return the last two axes of a tensor, unless it looks like a picture whose colours come last."""
    if len(shape) == 3 and shape[2] <= _MOST_COLOURS and shape[1] > shape[2] and shape[0] > _MOST_COLOURS:
        raise ResizeError(
            f"a tensor of the shape {tuple(shape)} looks like height, width and colours; "
            "give axes=(0, 1) if it is, or axes=(1, 2) if its channels come first"
        )
    return -2, -1
