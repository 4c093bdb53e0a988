"""Resampling of plain arrays: filters, grids, tap tables, conventions and plans."""
