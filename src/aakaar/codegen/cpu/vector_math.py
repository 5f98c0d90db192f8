"""float32 transcendental functions, written with the builder so that they inline into any loop.

Each is within 4 ULP on every input, with or without FMA, and gives C's special values. A lane's
result depends on that lane alone. Most reduce the argument to a short interval, by an identity
that their docstring gives, and evaluate a polynomial there.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from aakaar.codegen.builder import Builder, constant
from aakaar.codegen.cpu.target import CpuTarget
from aakaar.ir import ops
from aakaar.ir.dtypes import float32, float64, int32, int64
from aakaar.ir.loops import Value
from aakaar.ir.ops import Op

# From tools/fit_polynomials.py, lowest power first.
# fmt: off
_EXP = (0.9999997, 0.4999915, 0.16667648, 0.041897837, 0.008289715)
_COTH = (0.3333325, -0.022133702)
_ERF = (0.12837917, 0.34222227, 0.0804597, 0.012647313, 0.0013867182, 0.0001418464, 7.7120985e-06,
        1.796535e-06, -1.1375154e-07, 1.2756802e-08)
_SIN = (-0.16666658, 0.00833303, -0.00019806842, 2.5994661e-06)
_LOG = (0.66666776, 0.39977583, 0.2987083)
_LOG2 = (2.885390081790092, 0.9617966733270661, 0.5770835882358322, 0.41167250433294045,
         0.34073435212781017)
_EXP2 = (0.6931472028550585, 0.24022647913633136, 0.05550332471141047, 0.009618437357289636,
         0.0013398874408941039, 0.0001535336199152031)
# fmt: on

# Sums of float32 parts. The first of ln(2) is short, so its multiples are exact even without FMA.
# Those of pi are all positive, so that taking away none of each leaves -0.0 as it is.
_LN2 = math.log(2)
_LN2_PARTS = (22713 / 2**15, _LN2 - 22713 / 2**15)
_PI_PARTS = (13176794 / 2**22, 10625384 / 2**46, 12727493 / 2**70)
_REDUCIBLE = 2.0**17  # up to here, those parts of pi are enough

# Adding this leaves no bits for a fraction: the sum is rounded, and its low bits are an integer.
_ROUNDER = 1.5 * 2**23
_WIDE_ROUNDER = 1.5 * 2**52

_SIGN_BIT = 1 << 31
_SQRT_HALF_BITS = 0x3F3504F3


def transcendental(b: Builder, target: CpuTarget, op: Op, *operands: Value) -> Value:
    """One of `ops.TRANSCENDENTALS`, on float32 values of any lane count."""
    if op in (ops.SIN, ops.COS):
        return (_sin if op is ops.SIN else _cos)(b, target, *operands)
    if op is ops.POW:
        return _pow(b, *operands)
    return {ops.EXP: _exp, ops.LOG: _log, ops.TANH: _tanh, ops.ERF: _erf}[op](b, *operands)


def _exp(b: Builder, x: Value) -> Value:
    """exp(x) = 2**n exp(r), where x = n ln(2) + r."""
    # At the low end `rest` is exactly 0, so a masked score of -inf meets no slow subnormal.
    r = x = clamp(b, x, -191 * _LN2, 89.0)
    rounder = _ROUNDER + 2 * 127  # with the exponent biases of two factors
    rounded = b.fma(x, 1 / _LN2, rounder)
    n = b.sub(rounded, rounder)
    for part in _LN2_PARTS:
        r = b.fma(n, -part, r)
    # 2**n may be beyond float32 when the result is not, so it comes as two factors.
    negative = b.less(b.bitcast(x, int32), 0)
    first = b.select(negative, constant(2.0**-64, float32), 2.0**64)
    rest = b.bitcast(b.sub(low_bits_to(b, rounded, 23), b.bitcast(first, int32)), float32)
    return b.mul(b.mul(polynomial(b, r, (1.0, *_EXP)), first), rest)


def exp_of_nonpositive(b: Builder, x: Value) -> Value:
    """For the weights of a softmax, in half the time of `exp`. It gives 0 below about 2**-126.

    ln(2) in one part will do, since the error that it leaves is less than the rounding of x itself.
    """
    x = b.apply(ops.MAXIMUM, -127 * _LN2, x)
    rounder = _ROUNDER + 127
    rounded = b.fma(x, 1 / _LN2, rounder)
    r = b.fma(b.sub(rounded, rounder), -_LN2, x)
    power = b.bitcast(low_bits_to(b, rounded, 23), float32)
    return b.mul(polynomial(b, r, (1.0, *_EXP)), power)


def _log(b: Builder, x: Value) -> Value:
    """log(2**e (1 + f)) = e ln(2) + 2 atanh(s), where s = f / (2 + f)."""
    mantissa, exponent = _split(b, x)
    f = b.sub(mantissa, 1.0)
    s = b.apply(ops.DIV, f, b.add(mantissa, 1.0))
    square = b.mul(s, s)
    # 2 s = f - s f, and f is exact: the rounding of s reaches only the smaller term.
    tail = b.fma(square, polynomial(b, square, _LOG), b.apply(ops.NEG, f))
    result = b.fma(exponent, _LN2 / 2**23, b.fma(s, tail, f))
    return b.select(b.less(x, 0.0), math.nan, result)


def _tanh(b: Builder, x: Value) -> Value:
    """tanh(x) = h / (h + 1), where h = (exp(2 x) - 1) / 2.

    With 2 x = n ln(2) + 2 r and u = r coth(r) - r, h = 2**n r / u + (2**n - 1) / 2. The series of
    u is much shorter than that of exp, and its division merges with the other one.
    """
    size = b.apply(ops.MINIMUM, 10.0, b.apply(ops.ABS, x))
    rounder = _ROUNDER + 127
    rounded = b.fma(size, 2 / _LN2, rounder)
    # ln(2) in one part will do: tanh flattens faster than the error grows.
    r = b.fma(b.sub(rounded, rounder), -_LN2 / 2, size)
    square = b.mul(r, r)
    u = b.fma(square, polynomial(b, square, _COTH), b.sub(1.0, r))
    power = b.bitcast(low_bits_to(b, rounded, 23), float32)
    hu = b.fma(power, r, b.mul(b.fma(power, 0.5, -0.5), u))
    sign = b.and_(b.bitcast(x, int32), _SIGN_BIT)
    return _flip(b, b.apply(ops.DIV, hu, b.add(hu, u)), sign)


def _erf(b: Builder, x: Value) -> Value:
    """erf(x) = w / sqrt(1 + w**2), where w is an odd polynomial in x.

    The quotient cannot pass 1, and the nearer it comes the less an error in w matters, so one
    polynomial serves the whole range.
    """
    x = clamp(b, x, -4.0, 4.0)  # at the ends w**2 swamps the 1, and the quotient is exactly 1
    w = b.fma(x, polynomial(b, b.mul(x, x), _ERF), x)
    return b.apply(ops.DIV, w, b.apply(ops.SQRT, b.fma(w, w, 1.0)))


def _sin(b: Builder, target: CpuTarget, x: Value) -> Value:
    """sin(x) = (-1)**n sin(x - n pi)."""
    rounded = b.fma(x, 1 / math.pi, _ROUNDER)
    sine = _shifted_sine(b, target, x, b.sub(rounded, _ROUNDER))
    return libm_beyond(b, _REDUCIBLE, "sinf", x, _flip(b, sine, low_bits_to(b, rounded, 31)))


def _cos(b: Builder, target: CpuTarget, x: Value) -> Value:
    """cos(x) = (-1)**n sin(|x| - (n - 1/2) pi)."""
    size = b.apply(ops.ABS, x)
    rounded = b.add(b.fma(size, 1 / math.pi, 0.5), _ROUNDER)
    sine = _shifted_sine(b, target, size, b.sub(b.sub(rounded, _ROUNDER), 0.5))
    return libm_beyond(b, _REDUCIBLE, "cosf", x, _flip(b, sine, low_bits_to(b, rounded, 31)))


def _pow(b: Builder, x: Value, y: Value) -> Value:
    """|x|**y = 2**(y log2|x|), in float64 because the power magnifies the logarithm's error."""
    if x.constant == 2:
        return b.cast(_wide_exp2(b, b.cast(y, float64)), float32)
    # Every y beyond this is even, and takes every |x| but 1 to 0 or infinity. It fits an int32.
    y = clamp(b, y, -2e9, 2e9)
    logarithm = _wide_log2(b, b.apply(ops.ABS, x))
    size = b.cast(_wide_exp2(b, b.mul(b.cast(y, float64), logarithm)), float32)

    whole = b.cast(y, int32)
    fractional = b.apply(ops.NE, b.cast(whole, float32), y)
    odd = b.select(fractional, 0, b.apply(ops.SHIFT_LEFT, whole, 31))
    result = _flip(b, size, b.and_(b.bitcast(x, int32), odd))

    negative = b.and_(b.less(-math.inf, x), b.less(x, 0.0))
    result = b.select(b.and_(negative, fractional), math.nan, result)
    is_one = b.apply(ops.OR, b.equal(x, 1.0), b.equal(y, 0.0))  # even beside a NaN
    return b.select(is_one, 1.0, result)


def _wide_log2(b: Builder, x: Value) -> Value:
    """The float64 log2 of a float32: e + 2 atanh((m - 1) / (m + 1)) / ln(2), for x = 2**e m."""
    mantissa, exponent = (b.cast(part, float64) for part in _split(b, x))
    s = b.apply(ops.DIV, b.sub(mantissa, 1.0), b.add(mantissa, 1.0))
    return b.fma(exponent, 2.0**-23, b.mul(s, polynomial(b, b.mul(s, s), _LOG2)))


def _wide_exp2(b: Builder, x: Value) -> Value:
    """2**x = 2**n 2**(x - n) in float64, so close that a result which float32 holds is exact."""
    x = clamp(b, x, -200.0, 200.0)
    rounder = _WIDE_ROUNDER + 1023
    rounded = b.add(x, rounder)
    r = b.sub(x, b.sub(rounded, rounder))
    power = b.bitcast(low_bits_to(b, rounded, 52), float64)
    return b.mul(polynomial(b, r, (1.0, *_EXP2)), power)


def _split(b: Builder, x: Value) -> tuple[Value, Value]:
    """m and 2**23 e, where x = 2**e m and m is within a factor of sqrt(2) of 1.

    For 0, infinity and NaN, m is still in range and the second is their logarithm.
    """
    bits = b.bitcast(x, int32)
    # A subnormal is its bits, as an integer, times 2**-149. Converting that normalizes it.
    normalized = b.sub(b.bitcast(b.cast(bits, float32), int32), 149 << 23)
    bits = b.select(b.less(x, 2.0**-126), normalized, bits)
    field = b.and_(b.sub(bits, _SQRT_HALF_BITS), -1 << 23)
    exponent = b.select(b.equal(x, 0.0), -math.inf, b.cast(field, float32))
    return b.bitcast(b.sub(bits, field), float32), b.select(b.less(x, math.inf), exponent, x)


def _shifted_sine(b: Builder, target: CpuTarget, x: Value, n: Value) -> Value:
    """sin(x - n pi), where that difference is within about pi / 2 of zero."""
    # The difference cancels, so the products must be exact: in an FMA, or else in float64.
    dtype = float32 if target.has_fma else float64
    r, n = b.cast(x, dtype), b.cast(n, dtype)
    for part in _PI_PARTS:
        r = b.fma(n, -part, r)
    r = b.cast(r, float32)
    # The constant term of 0.0 is not idle: it makes sin(-0.0) come out as -0.0.
    sine = b.fma(r, polynomial(b, b.mul(r, r), (0.0, *_SIN)), r)
    return clamp(b, sine, -1.0, 1.0)  # rounding can lift a peak past 1


def libm_beyond(b: Builder, limit: float, function: str, x: Value, usual: Value) -> Value:
    """Replace the lanes of `usual` whose argument needs more digits of pi than we carry."""
    huge = b.less(limit, b.apply(ops.ABS, x))
    result = b.accumulator(usual)
    with b.when(b.any(huge)):
        b.assign(result, b.select(huge, b.call(function, x), usual))
    return b.read(result)


def polynomial(b: Builder, x: Value, coefficients: Sequence[float]) -> Value:
    total = constant(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = b.fma(total, x, coefficient)
    return total


def clamp(b: Builder, x: Value, low: float, high: float) -> Value:
    """Keeps NaN. With the constant first, each bound is one instruction."""
    return b.apply(ops.MINIMUM, high, b.apply(ops.MAXIMUM, low, x))


def low_bits_to(b: Builder, rounded: Value, position: int) -> Value:
    """Move the integer that a rounder left in the low bits up to an exponent field or a sign."""
    bits = b.bitcast(rounded, int32 if rounded.dtype is float32 else int64)
    return b.apply(ops.SHIFT_LEFT, bits, position)


def _flip(b: Builder, x: Value, sign: Value) -> Value:
    """Negate the lanes of `x` where `sign` holds the sign bit."""
    return b.bitcast(b.apply(ops.XOR, b.bitcast(x, int32), sign), float32)
