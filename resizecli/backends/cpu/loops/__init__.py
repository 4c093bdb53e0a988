"""The Numba source of every kernel, imported only when one must be compiled.

A kernel is made by a function of its variant (types, lanes), takes only 64-bit integers (addresses and counts),
and never allocates or raises. That is what lets its object code run without Numba.

A pass adds weighted rows, with vector lanes along the row, so each lane sums in MATLAB's order. For the innermost axis,
strips of lines are transposed, run through the same loop, and transposed back. Each way of summing is exact:

- float64 is MATLAB's own.
- Fused float64 rounds no product, if samples have up to 16 bits or are float32, and each weight fits float32.
- For uint8, weights are cut into int16 digits, or sums are float32. A sum that lies within its error bound of a half
  is redone in float64.

Plain float32 sums, fixed-point weights, any other fused multiply-add, or another order of adding change some results.
"""
