"""Samples that are read region by region, and the planner that fits the regions to a memory budget.

A source keeps nothing from one reading to the next, since one plan serves many files. Sources lie below the model,
because a Raster holds one and the planner needs nothing else.
"""
