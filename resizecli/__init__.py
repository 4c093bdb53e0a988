"""Exact, fast resizing of pictures and medical volumes.

open                 a file, its bytes, an array, or another library's image, as an Image to resize and save
imresize, imresize3  an array or a torch tensor, by default exactly as MATLAB does
plan                 a reusable resize for arrays of one shape, with its adjoint and matrices
compat               a module of stand-ins for the functions of SciPy, scikit-image, torch and nnU-Net
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from resizecli.messages import Note, ResizeError

if TYPE_CHECKING:
    from resizecli.api.arrays import imresize, imresize3
    from resizecli.api.blocks import batch_to_space, space_to_batch
    from resizecli.api.image import Image as Image
    from resizecli.api.image import open as open
    from resizecli.api.onnx import onnx_resize
    from resizecli.api.plan import Plan, plan

__version__ = "0.2.0"
# `open` and `Image` are left out, so that `from resizecli import *` replaces neither the builtin nor Pillow's.
__all__ = [
    "Note",
    "Plan",
    "ResizeError",
    "batch_to_space",
    "imresize",
    "imresize3",
    "onnx_resize",
    "plan",
    "space_to_batch",
]

_MODULES = {
    **dict.fromkeys(("imresize", "imresize3"), "arrays"),
    **dict.fromkeys(("Plan", "plan"), "plan"),
    **dict.fromkeys(("batch_to_space", "space_to_batch"), "blocks"),
    **dict.fromkeys(("Image", "open"), "image"),
    "onnx_resize": "onnx",
}


def __getattr__(name: str) -> Any:
    """Load on first use, so that the command's help does not wait for NumPy."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import_module("resizecli.forks")  # first, so that a fork on another thread waits for the next import
    globals()[name] = getattr(import_module(f"resizecli.api.{_MODULES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*__all__, *_MODULES, "__version__"})
