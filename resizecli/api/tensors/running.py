"""From the operator's arguments to a function that runs a resize, or its transpose, on the best back end.

Its settings are text, so that a compiled or exported graph holds all that it needs to build the tables again.
"""

import ast
import json
import operator
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from resizecli.api.checks import check_fits
from resizecli.api.resampling import resampling, whole_work
from resizecli.arrays import FLOAT32, FLOAT64, Array, DType, Shape
from resizecli.backends.cpu.runner import run
from resizecli.backends.stages import Chain, Table
from resizecli.backends.torch import Step, TorchBackend, torch_type
from resizecli.messages import ResizeError
from resizecli.resample.adjoint import adjoint_of
from resizecli.resample.grid import Grid
from resizecli.resample.method import CustomKernel, Method
from resizecli.resample.separable import Separable, separable
from resizecli.resample.values import ValueSteps, checked_type, passes

_GRID_FIELDS, _METHOD_FIELDS = (tuple(field.name for field in fields(kind)) for kind in (Grid, Method))


def description_of(grids: tuple[Grid, ...], method: Method, threads: int | None) -> dict[str, Any]:
    """Return settings as lists and dictionaries of plain values. torch.compile can trace this function."""
    grid_values = [{name: getattr(grid, name) for name in _GRID_FIELDS} for grid in grids]
    for values in grid_values:
        if values["crop"] is not None:
            values["crop"] = [values["crop"].start, values["crop"].stop]
    method_values = {name: getattr(method, name) for name in _METHOD_FIELDS}
    if isinstance(method.kernel, CustomKernel):
        method_values["kernel"] = [method.kernel.shape, repr(method.kernel.float64_bytes)]
    return {"grids": grid_values, "method": method_values, "threads": threads}


def to_text(description: dict[str, Any]) -> str:
    return json.dumps(description, default=plain_number, separators=(",", ":"))


def plain_number(number: Any) -> float:
    """Return the value of a NumPy number or a symbolic one. A graph is then compiled for that value alone."""
    return operator.index(number) if hasattr(number, "__index__") else float(number)


@lru_cache(maxsize=256)
def from_text(text: str) -> tuple[tuple[Grid, ...], Method, int | None]:
    """Return the grids, the method, and the threads, of which None follows torch."""
    description = json.loads(text)
    grids = [Grid(**grid | {"crop": grid["crop"] and range(*grid["crop"])}) for grid in description["grids"]]
    method = description["method"]
    method["kernels"] = tuple(method["kernels"])
    if not isinstance(method["kernel"], str):
        shape, weights = method["kernel"]
        method["kernel"] = CustomKernel(tuple(shape), ast.literal_eval(weights))
    return tuple(grids), Method(**method), description["threads"]


class Work(NamedTuple):
    """One call of the operator, less the tensor's values."""

    shape: Shape
    device: torch.device
    src: torch.dtype
    dst: torch.dtype
    axes: tuple[int, ...]
    settings: str
    transposed: bool

    def result_shape(self) -> Shape:
        shape, (grids, _, _) = list(self.shape), from_text(self.settings)
        for axis, grid in zip(self.axes, grids, strict=True):
            taken, given = (len(grid.kept), grid.inputs) if self.transposed else (grid.inputs, len(grid.kept))
            if shape[axis] != taken:
                raise ResizeError(f"this resize needs a length of {taken} along axis {axis}, not {shape[axis]}")
            shape[axis] = given
        return tuple(shape)


@lru_cache(maxsize=128)
def prepared(*fields: object) -> Step:
    """Return the function that does the `Work` with these fields on the best back end for its device."""
    work = Work._make(fields)
    return prepare(work, _backend_for(work))


def prepare(work: Work, backend: TorchBackend | None) -> Step:
    """Return the function that does some work on a back end, where None is the CPU's kernels."""
    shape, (grids, method, threads) = work.result_shape(), from_text(work.settings)
    if 0 in shape:
        return lambda tensor: tensor.new_zeros(shape, dtype=work.dst)
    if work.device.type == "cpu":
        check_fits(shape, _array_type(work.dst))
    resampler = separable(work.axes, grids, method)
    return (_backward if work.transposed else _forward)(work, resampler, backend, threads)


def plain_backend(work: Work) -> TorchBackend:
    """Return the back end of plain operations. It avoids float64, which some devices lack."""
    return TorchBackend(work.device, torch.float64 if torch.float64 in (work.src, work.dst) else torch.float32)


def _backend_for(work: Work) -> TorchBackend | None:
    name = os.environ.get("RESIZECLI_BACKEND")
    if not name and work.device.type == "cpu":
        return None
    if not name and work.device.type == "cuda":
        return _cuda_backend(work.device)
    if name == "triton":
        from resizecli.backends.triton import TritonBackend

        return TritonBackend(work.device)
    if name and name != "torch":
        raise ResizeError(f"RESIZECLI_BACKEND must be torch or triton, not {name!r}")
    return plain_backend(work)


@cache
def _cuda_backend(device: torch.device) -> TorchBackend:
    """Return the Triton kernel if a trial of it works, and otherwise plain operations with the same float64 sums.

    Triton may be absent or too old. It also builds its launcher, and many containers lack a C compiler or Python.h.
    """
    trial = torch.ones(2, dtype=torch.float32, device=device)
    if torch.cuda.get_device_capability(device) >= (8, 0):
        with suppress(Exception):  # A failed import, build or compile has no common type.
            from resizecli.backends.triton import TritonBackend

            backend = TritonBackend(device)
            backend.weighing(0, Table.of_matrix(np.ones((2, 2))), trial.dtype)(trial)
            return backend
    return TorchBackend(device, torch.float64)


def _forward(work: Work, resampler: Separable, backend: TorchBackend | None, threads: int | None) -> Step:
    src, dst = _array_type(work.src), _array_type(work.dst)
    if resampler.method.labels and work.dst == torch.float16:
        dst = checked_type("float16")  # Labels that do not fit must be refused.
    # Floats are clipped after the operator, which must stay linear. Integers are clipped here, by the CPU.
    is_linear = dst.kind == "f" and not resampler.method.labels
    if is_linear or (backend and resampler.range_axes(len(work.shape)) is None):
        inputs, chain = whole_work(resampler, work.shape, ValueSteps(src, dst))
        if not backend or all(map(backend.can_run, chain.stages)):
            step = _chain_step(chain, work.dst, backend, threads)
            takes_all = all(span.stop - span.start == length for span, length in zip(inputs, work.shape, strict=True))
            return step if takes_all else lambda tensor: step(tensor[inputs])

    def on_the_cpu(tensor: Tensor) -> Tensor:
        values = _as_array(tensor)
        array = resampling(values.shape, values.dtype, resampler, dst)(values, threads or torch.get_num_threads())
        return torch.from_numpy(array).to(work.device, work.dst)

    return on_the_cpu


def _backward(work: Work, resampler: Separable, backend: TorchBackend | None, threads: int | None) -> Step:
    between = FLOAT64 if torch.float64 in (work.src, work.dst) else FLOAT32
    gain, terms = adjoint_of(resampler, len(work.shape))
    chains = [Chain(passes(_smallest_first(term, work.shape), between, _array_type(work.dst))) for term in terms]
    if gain is None and len(chains) == 1:
        return _chain_step(chains[0], work.dst, backend, threads)
    steps = [_chain_step(chain, torch_type(_array_type(work.dst)), backend, threads) for chain in chains]
    factors = None if gain is None else torch.tensor(gain.copy(), dtype=torch_type(between), device=work.device)

    def add_terms(gradient: Tensor) -> Tensor:
        weighted = gradient if factors is None else gradient * factors
        total = steps[0](weighted)
        for step in steps[1:]:
            total += step(weighted)
        return total.to(work.dst)

    return add_terms


def _smallest_first(tables: dict[int, Table], shape: Sequence[int]) -> dict[int, Table]:
    """Order passes so that intermediates stay small, and the slow pass along memory gets the fewest samples."""

    def cost(axis: int) -> tuple[bool, int]:
        grows = len(tables[axis]) > shape[axis]
        return grows, -axis if grows else axis

    return {axis: tables[axis] for axis in sorted(tables, key=cost)}


def _chain_step(chain: Chain, dtype: torch.dtype, backend: TorchBackend | None, threads: int | None) -> Step:
    if backend:
        return backend.prepare(chain, dtype)
    return lambda tensor: torch.from_numpy(run(chain, _as_array(tensor), threads or torch.get_num_threads())).to(dtype)


def _array_type(dtype: torch.dtype) -> DType:
    """Return the type in which the stages see a tensor. Half floats are filtered as float32."""
    if dtype.is_floating_point and dtype.itemsize < 4:
        return FLOAT32
    return checked_type(str(dtype).removeprefix("torch."))


def _as_array(tensor: Tensor) -> Array:
    array: Array = tensor.to(torch_type(_array_type(tensor.dtype))).numpy(force=True)
    return array
