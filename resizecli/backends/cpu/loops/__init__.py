"""The Numba source of every kernel, imported only when one must be compiled.

A kernel is made by a function of its variant (types, lanes), takes only 64-bit integers (addresses and counts),
and never allocates or raises. That is what lets its object code run without Numba.
"""
