"""MONAI's and TorchIO's images, which are tensors that know their axes and their place. Neither is imported."""

import sys
from typing import Any, NamedTuple

import numpy as np

from resizecli.arrays import Array
from resizecli.messages import ResizeError
from resizecli.model.raster import MOST_CHANNELS

_LPS_TO_RAS = np.array([[-1], [-1], [1], [1]])


class PlacedTensor(NamedTuple):
    tensor: Any
    axes: str
    affine: Array
    labels: bool | None  # None if the library does not say


def placed_tensor(source: Any) -> PlacedTensor | None:
    """Return what a MONAI or TorchIO image says of itself, or None for anything else."""
    if _is_a(source, "torchio", "Image"):
        return PlacedTensor(source.data, "CXYZ", np.asarray(source.affine), source.type == "label")
    if _is_a(source, "monai.data", "MetaTensor"):
        if source.is_batch:
            raise ResizeError("this MetaTensor is a batch, whose images each have their own affine; open one of them")
        return PlacedTensor(source.as_tensor(), _axes_of(source), _affine_of(source), None)
    return None


def _is_a(source: object, module: str, kind: str) -> bool:
    return isinstance(source, getattr(sys.modules.get(module), kind, ()))


def _axes_of(image: Any) -> str:
    """Name a MetaTensor's axes. MONAI's transforms put channels first, but its readers leave them last, or out."""
    shape, as_read = tuple(image.shape), tuple(np.ravel(image.meta.get("spatial_shape", ())).tolist())
    if as_read and (shape[: len(as_read)] == as_read or len(shape) == len(as_read)):
        return "XYZ"[: len(as_read)].ljust(len(shape), "C")
    has_channels = len(shape) > 3 or (len(shape) == 3 and bool(as_read or shape[0] <= MOST_CHANNELS))
    return "XYZ"[: len(shape) - has_channels].rjust(len(shape), "C")


def _affine_of(image: Any) -> Array:
    own, affine = image.affine.numpy(force=True), np.eye(4)
    rank = min(len(own) - 1, 3)
    affine[:rank, :rank], affine[:rank, 3] = own[:rank, :rank], own[:rank, -1]
    return affine * _LPS_TO_RAS if image.meta.get("space") == "LPS" else affine
