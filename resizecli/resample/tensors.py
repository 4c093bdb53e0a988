"""torch tensors: matrix products on the tensor's own device, so gradients come free."""

from typing import Any

import numpy as np
import torch

from resizecli.errors import ResizeError
from resizecli.kernels.table import Table
from resizecli.resample import taps
from resizecli.resample.custom import Correlation
from resizecli.resample.operators import FLOAT64, checked_type
from resizecli.resample.resizer import Resizer


def resize_tensor(resizer: Resizer, tensor: Any, dtype: Any, threads: int) -> Any:
    if dtype is None:
        dtype = tensor.dtype
    elif not isinstance(dtype, torch.dtype):
        dtype = torch.from_numpy(np.empty(0, checked_type(dtype))).dtype
    if tensor.is_complex() and not dtype.is_complex:
        raise ResizeError(f"complex values cannot become {dtype}")
    if resizer.method.labels or not (dtype.is_floating_point or dtype.is_complex):
        # There is no gradient to keep, and only the kernels round and vote exactly.
        if torch.bfloat16 in (dtype, tensor.dtype):
            raise ResizeError("bfloat16 tensors are resized only as floats; convert to float32 first")
        array, wanted = tensor.numpy(force=True), torch.empty(0, dtype=dtype).numpy().dtype
        return torch.from_numpy(resizer.operator(array.dtype, wanted)(array, threads)).to(tensor.device)

    values = tensor.to(torch.promote_types(tensor.dtype, dtype))
    operator = resizer.operator(FLOAT64, FLOAT64)
    if isinstance(operator, Correlation):
        result: Any = sum(_multiply(values, term) for term in operator.terms())
        if operator.renormalises:
            result = result * values.new_tensor(operator.gain(values.ndim))
        return result.to(dtype)
    return _multiply(values, resizer.linear_tables).to(dtype, copy=not resizer.tables)


def _multiply(tensor: Any, tables: dict[int, Table]) -> Any:
    for axis, table in tables.items():
        matrix = tensor.new_tensor(taps.matrix(table, tensor.shape[axis]))
        tensor = (tensor.movedim(axis, -1) @ matrix.T).movedim(-1, axis)
    return tensor
