"""The graph's elementwise ops and element types, in the instructions that processors have.

In registers a half is a float32 that has been rounded to the half type, and a bool is one bit.
"""

from __future__ import annotations

from collections.abc import Sequence

from aakaar.codegen.builder import Builder, constant
from aakaar.ir import dtypes, ops
from aakaar.ir.dtypes import DType, Number, bfloat16, bool_, float16, float32, int16, int32, int64
from aakaar.ir.loops import Value
from aakaar.ir.ops import TRANSCENDENTALS, Op

_ON_BOOLS = {ops.ADD: ops.OR, ops.MAXIMUM: ops.OR, ops.MUL: ops.AND, ops.MINIMUM: ops.AND}
_EXACT = (ops.NEG, ops.ABS, ops.FLOOR, ops.ROUND)  # a half stays a half
_QUIET_NANS = {float32: (int32, 0x7FC << 20), dtypes.float64: (int64, 0x7FF8 << 48)}
_PHILOX_MULTIPLIER, _PHILOX_KEY_STEP, _LOW_HALF = 0xD256D193, 0x9E3779B9, 0xFFFFFFFF


def stored_as(dtype: DType) -> DType:
    return int16 if dtype.is_half else dtypes.uint8 if dtype is bool_ else dtype


class Arithmetic:
    """A target overrides whatever it has a better way to do."""

    def __init__(self, b: Builder) -> None:
        self.b = b

    def transcendental(self, op: Op, *operands: Value) -> Value:
        return self.b.call(op.label + ("f" if operands[0].dtype is float32 else ""), *operands)

    def fmod(self, a: Value, divisor: Value) -> Value:
        return self.b.apply(ops.FMOD, a, divisor)

    def truncated_as(self, source: DType, result: DType) -> DType:
        """The type by which a float becomes an integer, as in PyTorch. Narrower ones then wrap."""
        return int64 if result in (dtypes.uint8, int64) else int32

    def apply(self, op: Op, dtype: DType, operands: Sequence[Value]) -> Value:
        value = self._compute(op, dtypes.computed_as(dtype), *operands)
        return value if op in _EXACT else self.rounded(value, dtype)

    def literal(self, value: Number, dtype: DType, lanes: int = 1) -> Value:
        return self.rounded(constant(value, dtypes.computed_as(dtype), lanes), dtype)

    def rounded(self, value: Value, dtype: DType) -> Value:
        return self.unpack(self.pack(value, dtype), dtype) if dtype.is_half else value

    def pack(self, value: Value, dtype: DType) -> Value:
        """A value in the form that memory holds."""
        if dtype.is_half:
            narrow = self._to_bfloat16 if dtype is bfloat16 else self._to_float16
            return self.b.cast(narrow(value), int16)
        return self.b.cast(value, stored_as(dtype))

    def unpack(self, stored: Value, dtype: DType) -> Value:
        b = self.b
        if dtype is bfloat16:
            return b.bitcast(b.apply(ops.SHIFT_LEFT, b.cast(stored, int32), 16), float32)
        if dtype is float16:
            return self._from_float16(b.cast(stored, int32))
        return b.cast(stored, dtype)

    def ordinal(self, x: Value) -> Value:
        """In the integers that are as wide as the float."""
        b, (dtype, nan) = self.b, _QUIET_NANS[x.dtype]
        bits = b.bitcast(x, dtype)
        signed = b.select(b.less(bits, 0), b.sub(dtypes.limits(dtype)[0], bits), bits)
        return b.select(b.apply(ops.NE, x, x), nan, signed)

    def _compute(self, op: Op, dtype: DType, *operands: Value) -> Value:
        b, x = self.b, operands[0]
        if op is ops.CAST:
            if x.dtype.is_floating_point and dtype.category is dtypes.Category.INTEGER:
                x = b.cast(x, self.truncated_as(x.dtype, dtype))
            return b.cast(x, dtype)
        if op is ops.PHILOX:
            return self._philox(*operands)
        if op is ops.ORDINAL:
            return b.cast(self.ordinal(x), int64)
        if op is ops.SIGNBIT:
            return b.less(b.bitcast(x, int32 if x.dtype is float32 else int64), 0)
        if x.dtype.is_floating_point and op is ops.FMOD:
            return self.fmod(*operands)
        if x.dtype.is_floating_point:
            return (self.transcendental if op in TRANSCENDENTALS else b.apply)(op, *operands)
        if op in (ops.DIV, ops.FMOD):
            return self._divide(op, *operands)
        if op is ops.POW:
            return self._integer_power(*operands)
        if op is ops.ABS and not dtype.is_signed:
            return x
        return b.apply(_ON_BOOLS.get(op, op) if dtype is bool_ else op, *operands)

    def _divide(self, op: Op, a: Value, divisor: Value) -> Value:
        """A CPU traps on a divisor of 0, which spare lanes hold, and on lowest / -1."""
        b = self.b
        is_zero = b.equal(divisor, 0)
        if not a.dtype.is_signed:
            return b.apply(op, a, b.select(is_zero, 1, divisor))
        negates = b.equal(divisor, -1)
        result = b.apply(op, a, b.select(b.apply(ops.OR, is_zero, negates), 1, divisor))
        return b.select(negates, b.apply(ops.NEG, a), result) if op is ops.DIV else result

    def _integer_power(self, base: Value, exponent: Value) -> Value:
        b, lanes = self.b, max(base.lanes, exponent.lanes)
        result = b.accumulator(constant(1, base.dtype, lanes))
        square, bits = b.accumulator(base), b.accumulator(exponent)
        with b.loop(8 * base.dtype.itemsize):
            so_far, factor, left = b.read(result), b.read(square), b.read(bits)
            is_odd = b.cast(b.and_(left, 1), bool_)
            b.assign(result, b.select(is_odd, b.mul(so_far, factor), so_far))
            b.assign(square, b.mul(factor, factor))
            b.assign(bits, b.apply(ops.SHIFT_RIGHT, left, 1))
        if not base.dtype.is_signed:
            return b.read(result)
        is_fraction = b.and_(b.less(exponent, 0), b.apply(ops.NE, b.apply(ops.ABS, base), 1))
        return b.select(is_fraction, 0, b.read(result))

    def _philox(self, counter: Value, key: Value) -> Value:
        b = self.b
        low, high = b.and_(counter, _LOW_HALF), b.apply(ops.SHIFT_RIGHT, counter, 32)
        for turn in range(10):
            wide = b.mul(b.and_(low, _LOW_HALF), _PHILOX_MULTIPLIER)
            salt = b.apply(ops.XOR, high, b.add(key, constant(turn * _PHILOX_KEY_STEP, int64)))
            low, high = b.apply(ops.XOR, b.apply(ops.SHIFT_RIGHT, wide, 32), salt), wide
        return b.apply(ops.OR, b.apply(ops.SHIFT_LEFT, high, 32), b.and_(low, _LOW_HALF))

    def _shift_rounding(self, bits: Value, count: int) -> Value:
        """`bits >> count`, rounded to the nearest, ties to even."""
        b = self.b
        odd = b.and_(b.apply(ops.SHIFT_RIGHT, bits, count), 1)
        return b.apply(ops.SHIFT_RIGHT, b.add(b.add(bits, (1 << count - 1) - 1), odd), count)

    def _to_bfloat16(self, x: Value) -> Value:
        is_nan = self.b.apply(ops.NE, x, x)
        return self.b.select(is_nan, 0x7FC0, self._shift_rounding(self.b.bitcast(x, int32), 16))

    def _to_float16(self, x: Value) -> Value:
        b = self.b
        size = b.apply(ops.ABS, x)
        normal = self._shift_rounding(b.sub(b.bitcast(size, int32), (127 - 15) << 23), 13)
        # Adding 0.5 leaves, in the low bits, the count of 2**-24, rounded by the hardware.
        subnormal = b.sub(b.bitcast(b.add(size, 0.5), int32), 126 << 23)
        bits = b.select(b.less(size, 2.0**-14), subnormal, b.apply(ops.MINIMUM, normal, 0x7C00))
        sign = b.and_(b.apply(ops.SHIFT_RIGHT, b.bitcast(x, int32), 16), 0x8000)
        return b.apply(ops.OR, sign, b.select(b.apply(ops.NE, x, x), 0x7E00, bits))

    def _from_float16(self, bits: Value) -> Value:
        b = self.b
        size = b.and_(bits, 0x7FFF)
        bias = b.select(b.less(size, 0x7C00), constant((127 - 15) << 23, int32), (255 - 31) << 23)
        normal = b.add(b.apply(ops.SHIFT_LEFT, size, 13), bias)
        subnormal = b.bitcast(b.mul(b.cast(size, float32), 2.0**-24), int32)
        sign = b.and_(bits, 1 << 31)  # the load extended it
        magnitude = b.select(b.less(size, 0x400), subnormal, normal)
        return b.bitcast(b.apply(ops.OR, sign, magnitude), float32)
