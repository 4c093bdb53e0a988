"""Samples that are read region by region, and the planner that fits the regions to a memory budget."""
