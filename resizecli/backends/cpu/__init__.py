"""The CPU back end, which runs stages as machine code. Only this package imports Numba and llvmlite."""
