"""Exact, fast resizing of pictures and medical volumes."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from resizecli.errors import ResizeError

if TYPE_CHECKING:
    from resizecli.resample.api import Plan, imresize, imresize3, plan
    from resizecli.resample.blocks import batch_to_space, space_to_batch
    from resizecli.resample.onnx import onnx_resize

__version__ = "0.1.0"
__all__ = [
    "Plan",
    "ResizeError",
    "batch_to_space",
    "imresize",
    "imresize3",
    "onnx_resize",
    "plan",
    "space_to_batch",
]

_MODULES = {"batch_to_space": "blocks", "space_to_batch": "blocks", "onnx_resize": "onnx"}


def __getattr__(name: str) -> Any:
    """Load on first use, so that the command's help does not wait for NumPy."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"resizecli.resample.{_MODULES.get(name, 'api')}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
