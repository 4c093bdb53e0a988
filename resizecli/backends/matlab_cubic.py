"""MATLAB's cubic filter, to its last bits.

Its a**3 has the bits of the power function of Sun's fdlibm, which Java's StrictMath.pow also specifies. This is its
algorithm and constants for the exponent 3: 2**(3 * log2(a)), carried in high and low parts. Both a * a * a and a
correctly rounded cube change a few uint8 results in 100,000.
"""

import numpy as np

from resizecli.arrays import Array

_LOG_SERIES = (
    5.99999999999994648725e-01,
    4.28571428578550184252e-01,
    3.33333329818377432918e-01,
    2.72728123808534006489e-01,
    2.30660745775561754067e-01,
    2.06975017800338417784e-01,
)
_EXP_SERIES = (
    1.66666666666666019037e-01,
    -2.77777777770155933842e-03,
    6.61375632143793436117e-05,
    -1.65339022054652515390e-06,
    4.13813679705723846039e-08,
)
# Constants as (whole, high part, low part).
_LOG2_OF_1_5 = (5.84962500721156181453e-01, 5.84962487220764160156e-01, 1.35003920212974897128e-08)
_TWO_THIRDS_OVER_LN2 = (9.61796693925975554329e-01, 9.61796700954437255859e-01, -7.02846165095275826516e-09)
_LN2 = (6.93147180559945286227e-01, 6.93147182464599609375e-01, -1.90465429995776804525e-09)
_TWO_TO_52 = 2.0**52  # adding it leaves a whole number in the low bits of a float


def cubic(distance: Array) -> Array:
    a = np.abs(distance)
    square, cubed = a * a, cube(a)
    outer = np.where(a <= 2, -0.5 * cubed + 2.5 * square - 4 * a + 2, 0.0)
    return np.where(a <= 1, 1.5 * cubed - 2.5 * square + 1, outer)


def cube(a: Array) -> Array:
    """Return a**3, for an `a` that is 0 or lies between 1e-100 and 1e100."""
    log_high, log_low = _log2(np.where(a == 0, 1.0, a))
    return np.where(a == 0, 0.0, _exp2(3 * log_high, 3 * log_low))


def _bits(x: Array) -> Array:
    return x.view(np.int64)


def _float(bits: Array) -> Array:
    return bits.view(np.float64)


def _horner(coefficients: tuple[float, ...], x: Array) -> Array:
    total = coefficients[-1] * x + coefficients[-2]
    for coefficient in coefficients[-3::-1]:
        total = total * x + coefficient
    return total


def _high(x: Array) -> Array:
    return _float(_bits(x) & (-1 << 32))


def _log2(a: Array) -> tuple[Array, Array]:
    x = _float(_bits(a) & (1 << 52) - 1 | 1023 << 52)  # from 1 to 2
    exponent = _float(_bits(a) >> 52 | (1023 + 52) << 52) - (_TWO_TO_52 + 1023)
    fraction = (_bits(a) >> 32) & 0xFFFFF
    above_root_3 = fraction >= 0xBB67A
    x, exponent = np.where(above_root_3, x / 2, x), np.where(above_root_3, exponent + 1, exponent)
    near_1_5 = (fraction > 0x3988E) & (fraction < 0xBB67A)
    pivot = np.where(near_1_5, 1.5, 1.0)
    pivot_high, pivot_low = np.where(near_1_5, _LOG2_OF_1_5[1], 0.0), np.where(near_1_5, _LOG2_OF_1_5[2], 0.0)

    # s = (x - pivot) / (x + pivot)
    sum_high = _float(((_bits(x) >> 33 | 0x20000000) + 0x80000 + np.where(near_1_5, 1 << 18, 0)) << 32)
    reciprocal = 1 / (x + pivot)
    s = (x - pivot) * reciprocal
    s_high = _high(s)
    s_low = reciprocal * (((x - pivot) - s_high * sum_high) - s_high * (x - (sum_high - pivot)))

    # 3/2 * ln(x / pivot) = s * (3 + s**2 + tail)
    square = s * s
    tail = square * square * _horner(_LOG_SERIES, square) + s_low * (s_high + s)
    series = _high(3 + s_high * s_high + tail)
    product = s_high * series
    product_low = s_low * series + (tail - ((series - 3) - s_high * s_high)) * s
    ln_high = _high(product + product_low)

    factor, factor_high, factor_low = _TWO_THIRDS_OVER_LN2
    high = factor_high * ln_high
    low = factor_low * ln_high + (product_low - (ln_high - product)) * factor + pivot_low
    total = _high(high + low + pivot_high + exponent)
    return total, low - (total - exponent - pivot_high - high)


def _exp2(high: Array, low: Array) -> Array:
    rough = _high(low + high)
    whole = np.where(np.abs(rough) <= 0.5, 0.0, np.trunc(rough + np.copysign(0.5, rough)))
    fraction = _high(low + (high - whole))
    ln2, ln2_high, ln2_low = _LN2
    z_high = fraction * ln2_high
    z_low = (low - (fraction - (high - whole))) * ln2 + fraction * ln2_low
    z = z_high + z_low
    error = z_low - (z - z_high)
    p = z - z * z * _horner(_EXP_SERIES, z * z)
    power_of_two = _float(_bits(whole + (_TWO_TO_52 + 1023)) << 52)
    result: Array = (1 - (z * p / (p - 2) - (error + z * error) - z)) * power_of_two
    return result
