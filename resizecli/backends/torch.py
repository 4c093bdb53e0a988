"""The torch back end: matrix products on the tensor's own device, so that gradients come free."""

from typing import Any

import torch

from resizecli.backends.stages import Chain, Convert, Correlate, Fill, Pass
from resizecli.backends.table import Table


def run(chain: Chain, tensor: Any) -> Any:
    """Run a chain that was planned for floats, in the tensor's own type."""
    for stage in chain.stages:
        match stage:
            case Pass(axis=axis, table=table):
                tensor = _multiply(tensor, {axis: table})
            case Correlate():
                tensor = sum(_multiply(tensor, term) for term in stage.terms())
                if stage.renormalises:
                    tensor = tensor * tensor.new_tensor(stage.gain(tensor.ndim))
            case Fill(masks=masks, value=value):
                for axis, mask in masks.items():
                    tensor = tensor.index_fill(axis, torch.as_tensor(mask.nonzero()[0], device=tensor.device), value)
            case Convert():
                tensor = tensor.clone()
            case _:
                raise TypeError(f"the torch back end cannot run {type(stage).__name__}")
    return tensor


def _multiply(tensor: Any, tables: dict[int, Table]) -> Any:
    for axis, table in tables.items():
        matrix = tensor.new_tensor(table.matrix(tensor.shape[axis]))
        tensor = (tensor.movedim(axis, -1) @ matrix.T).movedim(-1, axis)
    return tensor
