"""Numba kernels that process one block of rows.

Annotations describe the scalar case: on dense rows, an `int` column index or a `float` value may be
a SIMD index or vector (see `vectors`). Imports stay eager, because Numba reads `__globals__`.
"""
