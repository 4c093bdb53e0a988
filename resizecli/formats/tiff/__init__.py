"""TIFF pictures and stacks, through tifffile."""

from resizecli.formats.tiff.adapter import adapt
from resizecli.formats.tiff.reader import read
from resizecli.formats.tiff.writer import write

__all__ = ["adapt", "read", "write"]
