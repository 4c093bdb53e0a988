"""Machine code that applies tap tables. Only this package imports Numba and llvmlite."""
