"""Elementary functions that LLVM can vectorise.

Numba compiles exp and log to scalar calls into the C library, which prevent loop vectorisation.
In Python these are NumPy's functions; in a kernel they are polynomials, accurate to 2 ulp.
"""

import math

import numpy as np
from numpy.typing import NDArray

from steepest.formulas.jit import inline_function, overload_in_kernels

type FloatArray = NDArray[np.float64]

# Cody-Waite split of ln 2: LN2_HIGH has enough trailing zeros that k * LN2_HIGH is exact.
LN2_HIGH = 0.6931471803691238
LN2_LOW = 1.9082149292705877e-10
SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
# Adding this to x stores round(x) + 1023, the biased exponent, in the low mantissa bits.
ROUNDING_SHIFT = 1.5 * 2.0**52 + 1023


def exp[T: (float, FloatArray)](x: T) -> T:
    result: T = np.exp(x)
    return result


def log(x: float) -> float:
    """Return the natural logarithm of `x`, which must be positive and finite."""
    result: float = np.log(x)
    return result


def sqrt[T: (float, FloatArray)](x: T) -> T:
    result: T = np.sqrt(x)
    return result


@overload_in_kernels(sqrt)
def _compute_sqrt(x: float) -> float:
    return math.sqrt(x)  # unlike np.sqrt, math.sqrt is overloaded for SIMD vectors


@overload_in_kernels(exp)
def _compute_exp(x: float) -> float:
    """exp(x) = 2^k exp(r) with |r| <= ln(2) / 2, and exp(r) from its Taylor series."""
    rounded = x * (1 / math.log(2)) + ROUNDING_SHIFT
    k = rounded - ROUNDING_SHIFT
    r = x - k * LN2_HIGH - k * LN2_LOW
    r2 = r * r
    r4 = r2 * r2
    # Estrin's scheme: the three groups of terms are independent, so they execute in parallel.
    low = 1 / 2 + r * (1 / 6) + r2 * (1 / 24 + r * (1 / 120))
    middle = 1 / 720 + r * (1 / 5040) + r2 * (1 / 40320 + r * (1 / 362880))
    high = 1 / 3628800 + r * (1 / 39916800) + r2 * (1 / 479001600 + r * (1 / 6227020800))
    series = 1 + r + r2 * (low + r4 * (middle + r4 * high))
    power = np.int64(np.float64(rounded).view(np.int64) << 52).view(np.float64)
    return 0.0 if x < -708 else math.inf if x > 709 else float(series * power)


@overload_in_kernels(log)
def _compute_log(x: float) -> float:
    """log(x) = k ln 2 + 2 artanh(s), where x = 2^k m, m is near 1 and s = (m - 1) / (m + 1)."""
    bits = np.float64(x).view(np.int64)
    k = (bits - SQRT_HALF_BITS) >> 52
    m = np.int64(bits - (k << 52)).view(np.float64)
    s = (m - 1) / (m + 1)
    s2 = s * s
    s4 = s2 * s2
    even = 1 / 3 + s4 * (1 / 7 + s4 * (1 / 11 + s4 * (1 / 15 + s4 * (1 / 19))))
    odd = 1 / 5 + s4 * (1 / 9 + s4 * (1 / 13 + s4 * (1 / 17 + s4 * (1 / 21))))
    exponent = float(np.int32(k))
    tail = 2 * s * s2 * (even + s2 * odd) + exponent * LN2_LOW
    return float(exponent * LN2_HIGH + (2 * s + tail))


@inline_function
def log1p(x: float) -> float:
    """Return log(1 + x) for 0 <= x <= 1. The second term corrects the rounding error of 1 + x."""
    total = 1 + x
    return log(total) + (x - (total - 1)) / total


@inline_function
def clip(x: float, low: float, high: float) -> float:
    return low if x < low else high if x > high else x
