"""The mathematics of a resize: grids, filters, conventions and tap tables, turned into stages for a back end."""
