"""`imresize` under torch.compile, in the way that `compiled_plans` describes."""

from typing import Any

import torch
from torch import Tensor

from resizecli.api.tensors import calls
from resizecli.api.tensors.compiled_plans import is_constant
from resizecli.api.tensors.resizing import has_affine

_outside_the_graph = torch.compiler.disable(calls.resize)


def resize(tensor: Tensor, options: dict[str, Any]) -> Tensor:
    if options.get("argmax_axis") is None and is_constant(list(options.values())) and not has_affine(tensor):
        return _in_the_graph(tensor, options)
    return _outside_the_graph(tensor, options)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _in_the_graph(tensor: Tensor, options: dict[str, Any]) -> Tensor:
    return calls.resize(tensor, options)
