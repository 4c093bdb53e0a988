"""Zarr and OME-Zarr. Headers are plain JSON, and TensorStore, which is slow to import, is loaded only for chunks."""

from resizecli.formats.zarr.adapter import adapt
from resizecli.formats.zarr.reader import read
from resizecli.formats.zarr.replacing import check_replaceable
from resizecli.formats.zarr.writer import write

__all__ = ["adapt", "check_replaceable", "read", "write"]
