"""How types, constants and single operations are spelled in LLVM IR."""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Sequence

from aakaar.ir import dtypes, ops
from aakaar.ir.dtypes import DType, Number
from aakaar.ir.loops import Instruction, Value
from aakaar.ir.ops import Op

_FLOATS = {"float16": "half", "float32": "float", "float64": "double"}

# The instruction for floats, for signed integers and for unsigned ones.
BINARY: dict[Op | Instruction, tuple[str, str, str]] = {
    ops.ADD: ("fadd", "add", "add"),
    ops.SUB: ("fsub", "sub", "sub"),
    ops.MUL: ("fmul", "mul", "mul"),
    ops.DIV: ("fdiv", "sdiv", "udiv"),
    ops.FMOD: ("frem", "srem", "urem"),
    ops.AND: ("", "and", "and"),
    ops.OR: ("", "or", "or"),
    ops.XOR: ("", "xor", "xor"),
    ops.SHIFT_LEFT: ("", "shl", "shl"),
    ops.SHIFT_RIGHT: ("", "lshr", "lshr"),
    ops.EQ: ("fcmp oeq", "icmp eq", "icmp eq"),
    ops.NE: ("fcmp une", "icmp ne", "icmp ne"),
    ops.LT: ("fcmp olt", "icmp slt", "icmp ult"),
    ops.LE: ("fcmp ole", "icmp sle", "icmp ule"),
    Instruction.OFFSET: ("", "add", "add"),
    Instruction.SCALE: ("", "mul", "mul"),
    Instruction.QUOTIENT: ("", "udiv", "udiv"),
    Instruction.MODULUS: ("", "urem", "urem"),
}

FLOAT_INTRINSICS: dict[Op | Instruction, str] = {
    ops.ABS: "fabs",
    ops.SQRT: "sqrt",
    ops.FLOOR: "floor",
    ops.ROUND: "rint",
    ops.FMA: "fma",
}


@functools.cache
def binary(op: Op | Instruction, dtype: DType) -> str:
    return BINARY[op][0 if dtype.is_floating_point else 1 if dtype.is_signed else 2]


@functools.cache
def padded(lanes: int) -> int:
    """A value is held in a power of two of lanes, as LLVM takes other lengths lane by lane."""
    return 1 << (lanes - 1).bit_length()


@functools.cache
def type_name(dtype: DType, lanes: int = 1) -> str:
    element = "i1" if dtype is dtypes.bool_ else _FLOATS.get(dtype.name, f"i{8 * dtype.itemsize}")
    return element if lanes == 1 else f"<{padded(lanes)} x {element}>"


@functools.cache
def suffix(dtype: DType, lanes: int) -> str:
    """The part of an intrinsic's name that says which overload is meant."""
    element = f"f{8 * dtype.itemsize}" if dtype.is_floating_point else type_name(dtype)
    return element if lanes == 1 else f"v{padded(lanes)}{element}"


def lane_order(picks: Sequence[int]) -> str:
    """The last operand of a shuffle."""
    return f"<{len(picks)} x i32> <{', '.join(f'i32 {pick}' for pick in picks)}>"


def literal(value: Number, dtype: DType, lanes: int = 1) -> str:
    """A constant by its bit pattern. LLVM spells a float as the double of the same value."""
    if dtype.is_floating_point:
        exact = ctypes.c_float(value).value if dtype is dtypes.float32 else value
        text = "0x" + struct.pack(">d", exact).hex()
    else:
        text = str(value).lower()
    return text if lanes == 1 else f"splat ({type_name(dtype)} {text})"


def type_of(value: Value) -> str:
    return type_name(value.dtype, value.lanes)


def conversion(source: DType, result: DType) -> str:
    """The instruction that converts between two numeric types of different width or kind."""
    if source.is_floating_point:
        if not result.is_floating_point:
            return "fptosi"
        return "fpext" if result.itemsize > source.itemsize else "fptrunc"
    if result.is_floating_point:
        return "sitofp" if source.is_signed else "uitofp"
    if source is not dtypes.bool_ and result.itemsize <= source.itemsize:
        return "trunc" if result.itemsize < source.itemsize else "bitcast"
    return "sext" if source.is_signed else "zext"
