"""A resize as text, so that a compiled or exported graph holds all that it needs to build the tables again."""

import ast
import json
import operator
from dataclasses import fields
from functools import lru_cache
from typing import Any, NamedTuple

from resizecli.resample.grid import Grid
from resizecli.resample.method import CustomKernel, Method

_GRID_FIELDS, _METHOD_FIELDS = (tuple(field.name for field in fields(kind)) for kind in (Grid, Method))


class Settings(NamedTuple):
    grids: tuple[Grid, ...]
    method: Method
    threads: int | None  # None follows torch


def described(grids: tuple[Grid, ...], method: Method, threads: int | None) -> dict[str, Any]:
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
def from_text(text: str) -> Settings:
    description = json.loads(text)
    grids = [Grid(**grid | {"crop": grid["crop"] and range(*grid["crop"])}) for grid in description["grids"]]
    method = description["method"]
    method["kernels"] = tuple(method["kernels"])
    if not isinstance(method["kernel"], str):
        shape, weights = method["kernel"]
        method["kernel"] = CustomKernel(tuple(shape), ast.literal_eval(weights))
    return Settings(tuple(grids), Method(**method), description["threads"])
