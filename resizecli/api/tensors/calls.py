"""`imresize` on a tensor. Plans are kept, since making one takes longer than a resize on a GPU."""

from typing import Any

import torch
from torch import Tensor

from resizecli.api.checks import checked_axes, plan_key
from resizecli.api.plan import Plan
from resizecli.api.tensors.resizing import TensorResize
from resizecli.api.tensors.running import plain_number

_MOST_PLANS = 128

_plans: dict[bytes, TensorResize] = {}


def resize(tensor: Tensor, options: dict[str, Any]) -> Tensor:
    may_be_symbolic = torch.compiler.is_compiling() or not isinstance(tensor.numel(), int)
    if may_be_symbolic or not (key := plan_key(tuple(tensor.shape), options)):
        return _planned(tensor, options)(tensor)
    if (planned := _plans.get(key)) is None:
        if len(_plans) >= _MOST_PLANS:
            _plans.clear()
        planned = _plans[key] = _planned(tensor, options)
    return planned(tensor)


def _planned(tensor: Tensor, options: dict[str, Any]) -> TensorResize:
    """Make a plan. Of the lengths that are symbolic in a graph, it fixes only those that are resized."""
    options = {name: _without_symbols(value) for name, value in options.items()}
    axes = checked_axes(options["axes"], tensor.ndim)
    shape = [int(n) if axis in axes or not isinstance(n, torch.SymInt) else 1 for axis, n in enumerate(tensor.shape)]
    return TensorResize(*Plan(shape, **options)._for_tensors())


def _without_symbols(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(map(_without_symbols, value))
    return plain_number(value) if isinstance(value, torch.SymInt | torch.SymFloat) else value
