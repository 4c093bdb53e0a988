"""Zarr and OME-Zarr. Headers are plain JSON, and TensorStore, which is slow to import, is loaded only for chunks."""

from resizecli.formats.zarr.adapter import adapt
from resizecli.formats.zarr.collections import finish_collection, images_in
from resizecli.formats.zarr.reader import is_store, read
from resizecli.formats.zarr.replacing import check_nothing_lost, check_replaceable
from resizecli.formats.zarr.writer import plan_write, write, write_regions
from resizecli.formats.zarr.zipped import pack

__all__ = [
    "adapt",
    "check_nothing_lost",
    "check_replaceable",
    "finish_collection",
    "images_in",
    "is_store",
    "pack",
    "plan_write",
    "read",
    "write",
    "write_regions",
]
