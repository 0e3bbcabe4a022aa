"""The exponential function, the logarithm and their relatives, on float lanes.

A maths library rounds these functions differently on each platform. These versions use only operations that
IEEE 754 rounds exactly, so they give the same bits on every CPU and GPU.
"""

import math

from messor.core.simd.geometry import clamp
from messor.core.simd.jit import jit_inline
from messor.core.simd.vector import Lanes, bitcast, fma, to_float, to_int

_MANTISSA_BITS = 23
_EXPONENT_BIAS = 127
_LN_2 = math.log(2)
# Within this magnitude, an exponential and its reciprocal are both normal float32 numbers.
_MAX_EXPONENT = 80.0
# The bits of sqrt(1/2) as a float32.
_SQRT_HALF_BITS = 0x3F3504F3
# A float32 of this magnitude has no fractional bits.
_ROUNDING_CONSTANT = 1.5 * 2**_MANTISSA_BITS


@jit_inline
def round_to_int(x: Lanes) -> Lanes:
    """Return the integer nearest to `x`, with ties to even. The magnitude of `x` must be below 2^22."""
    return to_int(x + _ROUNDING_CONSTANT - _ROUNDING_CONSTANT)


@jit_inline
def compute_exp(x: Lanes) -> Lanes:
    """Return exp(x) with a relative error below 1e-5. `x` is limited to the range from -80 to 80."""
    limited = clamp(x, -_MAX_EXPONENT, _MAX_EXPONENT)
    # exp(x) = 2^k exp(r), where k is the integer nearest to x / ln 2. The bias makes truncation round down.
    biased_exponent = to_int(fma(limited, 1 / _LN_2, _EXPONENT_BIAS + 0.5))
    r = fma(to_float(biased_exponent - _EXPONENT_BIAS), -_LN_2, limited)
    series = fma(fma(fma(fma(fma(r, 1 / 120, 1 / 24), r, 1 / 6), r, 1 / 2), r, 1.0), r, 1.0)
    return series * bitcast(biased_exponent << _MANTISSA_BITS)


@jit_inline
def compute_log(x: Lanes) -> Lanes:
    """Return the natural logarithm of a positive, normal `x`, with an absolute error below 1e-5."""
    # x = 2^k m, where m lies between sqrt(1/2) and sqrt(2), and log(m) = 2 atanh((m - 1) / (m + 1)).
    exponent = (bitcast(x) - _SQRT_HALF_BITS) >> _MANTISSA_BITS
    mantissa = bitcast(bitcast(x) - (exponent << _MANTISSA_BITS))
    z = (mantissa - 1.0) / (mantissa + 1.0)
    z_squared = z * z
    return fma(to_float(exponent), _LN_2, z * fma(fma(z_squared, 2 / 5, 2 / 3), z_squared, 2.0))


@jit_inline
def compute_tanh(x: Lanes) -> Lanes:
    """Return tanh(x) with an absolute error below 1e-5."""
    return 1.0 - 2.0 / (compute_exp(x + x) + 1.0)
