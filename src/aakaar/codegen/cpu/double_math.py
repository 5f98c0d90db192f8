"""float64 transcendental functions, which inline into any loop as those of `vector_math` do.

Each is within 3 ULP, and gives C's special values. The intervals are short enough for Taylor's
series, except in the tail of erf.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from aakaar.codegen.builder import Builder, constant
from aakaar.codegen.cpu.target import CpuTarget
from aakaar.codegen.cpu.vector_math import clamp, libm_beyond, low_bits_to, polynomial
from aakaar.ir import ops
from aakaar.ir.dtypes import float64, int64
from aakaar.ir.loops import Value
from aakaar.ir.ops import Op

# Lowest power first, after the terms that each function adds itself.
_EXP = [1 / math.factorial(n) for n in range(2, 14)]
_ATANH = [2 / n for n in range(3, 23, 2)]
_SIN = [(-1) ** n / math.factorial(2 * n + 1) for n in range(1, 9)]
_COS = [(-1) ** n / math.factorial(2 * n) for n in range(1, 9)]
_ERF = [(-1) ** n * 2 / math.sqrt(math.pi) / math.factorial(n) / (2 * n + 1) for n in range(18)]
# From tools/fit_polynomials.py.
# fmt: off
_SCALED_ERFC = (0.17900115118138996, -0.32623356004303716, 0.24560380171233195,
                -0.15011593650078744, 0.07166583719774874, -0.024392499318273194,
                0.004269136347508256, 0.0007077464443901538, -0.0005970623517093284,
                4.525472635483354e-05, 6.406182073530546e-05, -1.284889451252353e-05,
                -8.008021319412685e-06, 2.023603179641757e-06, 1.2801900862962662e-06)
# fmt: on

# The first part of ln(2) is short, so its multiples are exact even without FMA.
_LN2 = math.log(2)
_LN2_PARTS = (2977044471 / 2**32, 1.9082149292705877e-10)
_HALF_PI_PARTS = (math.pi / 2, 6.123233995736766e-17, -1.4973849048591698e-33)
_REDUCIBLE = 2.0**26  # up to here, those parts of pi are enough

_ROUNDER = 1.5 * 2**52
_BIAS, _FRACTION_BITS, _SIGN_BIT = 1023, 52, -(1 << 63)
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD


def transcendental(b: Builder, target: CpuTarget, op: Op, *operands: Value) -> Value:
    """One of `ops.TRANSCENDENTALS`. libm has `pow`, and without FMA the sine and the cosine."""
    if op in (ops.SIN, ops.COS) and target.has_fma:
        return _sine(b, op, *operands)
    if op in (ops.SIN, ops.COS, ops.POW):
        return b.call(op.label, *operands)
    return {ops.EXP: _exp, ops.LOG: _log, ops.TANH: _tanh, ops.ERF: _erf}[op](b, *operands)


def _reduced_expm1(b: Builder, x: Value, bias: int) -> tuple[Value, Value]:
    """exp(r) - 1, where x = n ln(2) + r, and `n + bias` in the place of an exponent."""
    rounded = b.fma(x, 1 / _LN2, _ROUNDER + bias)
    r, n = x, b.sub(rounded, _ROUNDER + bias)
    for part in _LN2_PARTS:
        r = b.fma(n, -part, r)
    return b.fma(b.mul(r, r), _polynomial(b, r, _EXP), r), low_bits_to(b, rounded, _FRACTION_BITS)


def _exp(b: Builder, x: Value) -> Value:
    """exp(x) = 2**n exp(r), with 2**n as two factors. At the low end `rest` is exactly 0."""
    x = clamp(b, x, -(_BIAS + 512) * _LN2, 710.0)
    growth, exponent = _reduced_expm1(b, x, 2 * _BIAS)
    first = b.select(b.less(x, 0.0), constant(2.0**-512, float64), 2.0**512)
    rest = b.bitcast(b.sub(exponent, b.bitcast(first, int64)), float64)
    return b.mul(b.fma(growth, first, first), rest)


def _log(b: Builder, x: Value) -> Value:
    """log(2**e (1 + f)) = e ln(2) + 2 atanh(s), where s = f / (2 + f)."""
    is_subnormal = b.less(x, 2.0**-1022)
    bits = b.bitcast(b.select(is_subnormal, b.mul(x, 2.0**64), x), int64)
    shifted = b.add(bits, (_BIAS << _FRACTION_BITS) - _SQRT_HALF_BITS)
    fraction = b.and_(shifted, (1 << _FRACTION_BITS) - 1)
    f = b.sub(b.bitcast(b.add(fraction, _SQRT_HALF_BITS), float64), 1.0)
    # Few CPUs convert a vector of int64, so the exponent goes into the low bits of a rounder.
    rounder = b.bitcast(constant(_ROUNDER, float64), int64)
    rounded = b.bitcast(b.add(b.apply(ops.SHIFT_RIGHT, shifted, _FRACTION_BITS), rounder), float64)
    bias = b.select(is_subnormal, constant(_ROUNDER + _BIAS + 64, float64), _ROUNDER + _BIAS)
    e, s = b.sub(rounded, bias), b.apply(ops.DIV, f, b.add(f, 2.0))
    square = b.mul(s, s)
    tail = b.fma(square, _polynomial(b, square, _ATANH), b.apply(ops.NEG, f))
    result = b.fma(e, _LN2_PARTS[0], b.add(f, b.fma(s, tail, b.mul(e, _LN2_PARTS[1]))))
    result = b.select(b.less(x, math.inf), b.select(b.equal(x, 0.0), -math.inf, result), x)
    return b.select(b.less(x, 0.0), math.nan, result)


def _tanh(b: Builder, x: Value) -> Value:
    """tanh(x) = h / (h + 2), where h = exp(2 x) - 1."""
    size = b.apply(ops.MINIMUM, 20.0, b.apply(ops.ABS, x))
    growth, exponent = _reduced_expm1(b, b.add(size, size), _BIAS)
    power = b.bitcast(exponent, float64)
    h = b.fma(power, growth, b.sub(power, 1.0))
    return _flip(b, b.apply(ops.DIV, h, b.add(h, 2.0)), b.bitcast(x, int64))


def _erf(b: Builder, x: Value) -> Value:
    """From 1 on, erf(x) = 1 - exp(-x**2) q(t), where t = (x - 3) / (x + 3)."""
    size = b.apply(ops.MINIMUM, 6.0, b.apply(ops.ABS, x))
    square, t = b.mul(size, size), b.apply(ops.DIV, b.sub(size, 3.0), b.add(size, 3.0))
    near = b.fma(size, _polynomial(b, square, [_ERF[0] - 1, *_ERF[1:]]), size)
    growth, exponent = _reduced_expm1(b, b.apply(ops.NEG, square), _BIAS)
    power = b.bitcast(exponent, float64)
    far = b.sub(1.0, b.mul(b.fma(power, growth, power), _polynomial(b, t, _SCALED_ERFC)))
    return _flip(b, b.select(b.less(size, 1.0), near, far), b.bitcast(x, int64))


def _sine(b: Builder, op: Op, x: Value) -> Value:
    """With |x| = n pi / 2 + r, either function is the sine or the cosine of r, by its quadrant."""
    r = b.apply(ops.ABS, x)
    rounder = _ROUNDER + (op is ops.COS)  # a quarter turn ahead
    quadrant = b.fma(r, 2 / math.pi, rounder)
    for part in _HALF_PI_PARTS:
        r = b.fma(b.sub(quadrant, rounder), -part, r)
    square = b.mul(r, r)
    sine = b.fma(b.mul(r, square), _polynomial(b, square, _SIN), r)
    cosine = b.fma(square, _polynomial(b, square, _COS), 1.0)
    result = b.select(b.less(low_bits_to(b, quadrant, 63), 0), cosine, sine)
    result = _flip(b, result, low_bits_to(b, quadrant, 62))
    result = _flip(b, result, b.bitcast(x, int64)) if op is ops.SIN else result
    return libm_beyond(b, _REDUCIBLE, op.label, x, result)


def _polynomial(b: Builder, x: Value, coefficients: Sequence[float]) -> Value:
    """The terms after the first make two chains, since one would keep the multipliers waiting."""
    odd, even = (polynomial(b, b.mul(x, x), coefficients[n::2]) for n in (1, 2))
    return b.fma(b.fma(even, x, odd), x, coefficients[0])


def _flip(b: Builder, x: Value, bits: Value) -> Value:
    """Negate the lanes of `x` where the top one of `bits` is set."""
    return b.bitcast(b.apply(ops.XOR, b.bitcast(x, int64), b.and_(bits, _SIGN_BIT)), float64)
