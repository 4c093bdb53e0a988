"""Checking what callers pass: arrays, tensors, axes and numbers."""

import math
import numbers
import operator
import pickle
import sys
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from resizecli.arrays import Array, DType
from resizecli.messages import ResizeError
from resizecli.resample.grid import Scale


def check_fits(shape: tuple[int, ...], dtype: DType) -> None:
    """Refuse a mistyped scale before minutes go on its tables. Pages that are never touched cost nothing."""
    size = math.prod(shape) * dtype.itemsize
    try:
        np.empty(size if size > 1 << 30 else 0, np.uint8)
    except (MemoryError, ValueError) as error:
        raise ResizeError(f"a result of the shape {shape} needs {size / 1e9:,.0f} GB; check the scale") from error


def plan_key(shape: tuple[int, ...], options: dict[str, Any]) -> bytes | None:
    """Return what a plan is kept under. Pickle takes lists and arrays, and tells 1 from True."""
    try:
        return pickle.dumps((shape, *options.values()))
    except (pickle.PicklingError, TypeError, AttributeError):  # The plan will say what is wrong.
        return None


def is_tensor(array: Any) -> bool:
    return "torch" in sys.modules and isinstance(array, sys.modules["torch"].Tensor)


def is_compiling() -> bool:
    """Return whether torch.compile is tracing the caller, which has been given a tensor."""
    torch = sys.modules["torch"]
    # A torch that lacks this function is too old, and `api.tensors` says so.
    return (
        hasattr(torch, "compiler")
        and hasattr(torch.compiler, "is_dynamo_compiling")
        and torch.compiler.is_dynamo_compiling()
    )


def as_array(array: Any) -> Array:
    try:
        return np.asarray(array.numpy(force=True) if is_tensor(array) else array)
    except (ValueError, TypeError) as error:
        raise ResizeError(f"not an array: {error}") from error


def as_list(values: Any) -> list[Any]:
    if hasattr(values, "tolist"):
        values = values.tolist()
    return list(values) if isinstance(values, (tuple, list, Sequence)) and not isinstance(values, str) else [values]


def checked_axes(axes: Any, rank: int) -> tuple[int, ...]:
    listed = [whole_number("an axis", axis, least=-math.inf) for axis in as_list(axes)]
    if not listed or not all(-rank <= axis < rank for axis in listed):
        raise ResizeError(f"the axes {tuple(listed)} do not fit an array of rank {rank}; pass axes that do")
    if len({axis % rank for axis in listed}) < len(listed):
        raise ResizeError(f"the axes {tuple(listed)} name one axis twice")
    return tuple(axis % rank for axis in listed)


def whole_number(name: str, value: Any, least: float = 1) -> int:
    if not isinstance(value, (int, numbers.Integral)) or value < least:
        bound = f" of at least {least}" if least > -math.inf else ""
        raise ResizeError(f"{name} must be a whole number{bound}, not {value!r}")
    return operator.index(value)


def positive_number(name: str, value: Any) -> Scale:
    if not isinstance(value, (float, int, numbers.Real)) or isinstance(value, bool) or not 0 < float(value) < math.inf:
        raise ResizeError(f"{name} must be a positive number, not {value!r}")
    return value if isinstance(value, Fraction) else float(value)
