"""Exact, fast resizing of pictures and medical volumes."""

__version__ = "0.1.0"
