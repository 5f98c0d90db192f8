"""Python's operators and the mathematical functions, in the ops that the back ends have."""

from __future__ import annotations

import ast
import functools
import math
from collections.abc import Callable

from aakaar.ir import ops
from aakaar.ir.ops import Op
from aakaar.language.writer import Misuse, Type, Typed, Writer, literal

Formula = Callable[..., Typed]  # takes the writer and then the operands
LARGEST_MULTIPLIED_POWER = 3  # of a float; more products would round too often


def _plain(op: Op, least: Type = Type.INT, swapped: bool = False) -> Formula:
    return lambda w, *operands: w.apply(op, *operands[:: -1 if swapped else 1], least=least)


def _whole(*operands: Typed) -> None:
    if any(x.type > Type.INT for x in operands):
        raise Misuse("this operator needs integers, not floats")


def _bitwise(op: Op, least: Type = Type.BOOL) -> Formula:
    def formula(w: Writer, *operands: Typed) -> Typed:
        _whole(*operands)
        return w.apply(op, *operands, least=least)

    return formula


def _shift_count(w: Writer, x: Typed, count: Typed) -> Typed:
    _whole(x, count)
    count = w.convert(count, Type.INT)
    w.require(w.apply(ops.LE, 0, count), count, ValueError, "the shift count {culprit} is negative")
    return w.apply(ops.AND, w.apply(ops.MINIMUM, count, 63), 63)


def _shift_left(w: Writer, x: Typed, count: Typed) -> Typed:
    shifted = w.apply(ops.SHIFT_LEFT, x, _shift_count(w, x, count))
    return w.select(w.apply(ops.LT, count, 64), shifted, 0)


def _shift_right(w: Writer, x: Typed, count: Typed) -> Typed:
    count = _shift_count(w, x, count)
    sign = w.apply(ops.NEG, w.apply(ops.SHIFT_RIGHT, x, 63))  # the op itself fills with zeros
    return w.apply(ops.XOR, w.apply(ops.SHIFT_RIGHT, w.apply(ops.XOR, x, sign), count), sign)


def _divide(w: Writer, a: Typed, b: Typed) -> tuple[Typed, Typed]:
    """Python's `divmod`, whose quotient rounds down."""
    a, b = w.unify((a, b), Type.INT)
    return (_divide_integers if a.type is Type.INT else _divide_floats)(w, a, b)


def _divide_integers(w: Writer, a: Typed, b: Typed) -> tuple[Typed, Typed]:
    if isinstance(b.constant, int) and b.constant > 0 and b.constant.bit_count() == 1:
        count = literal(b.constant.bit_length() - 1)
        return _shift_right(w, a, count), w.apply(ops.AND, a, b.constant - 1)
    w.require(w.apply(ops.NE, b, 0), b, ZeroDivisionError, "integer division by zero")
    whole = w.apply(ops.DIV, a, b)
    return _rounded_down(w, whole, w.apply(ops.SUB, a, w.apply(ops.MUL, whole, b)), b)


def _divide_floats(w: Writer, a: Typed, b: Typed) -> tuple[Typed, Typed]:
    """A quotient of zero has the sign of `a / b`, and a remainder of zero has that of `b`."""
    exact, left = w.apply(ops.DIV, a, b), w.apply(ops.FMOD, a, b)
    whole = w.apply(ops.ROUND, w.apply(ops.DIV, w.apply(ops.SUB, a, left), b))
    whole, left = _rounded_down(w, w.select(w.apply(ops.EQ, b, 0), exact, whole), left, b)
    return (
        w.select(w.apply(ops.EQ, whole, 0), w.apply(ops.MUL, exact, 0), whole),
        w.select(w.apply(ops.EQ, left, 0), w.select(w.apply(ops.LT, b, 0), -0.0, 0.0), left),
    )


def _rounded_down(w: Writer, whole: Typed, left: Typed, b: Typed) -> tuple[Typed, Typed]:
    """From the quotient and remainder of a division by `b` that rounded towards zero."""
    signs_differ = w.logic(ops.XOR, w.apply(ops.LT, left, 0), w.apply(ops.LT, b, 0))
    too_high = w.logic(ops.AND, w.apply(ops.NE, left, 0), signs_differ)
    return w.apply(ops.SUB, whole, too_high), w.select(too_high, w.apply(ops.ADD, left, b), left)


def _power(w: Writer, base: Typed, exponent: Typed) -> Typed:
    known = exponent.constant
    is_negative = known is not None and known < 0
    base, exponent = w.unify((base, exponent), Type.FLOAT if is_negative else Type.INT)
    most = 64 if base.type is Type.INT else LARGEST_MULTIPLIED_POWER
    if known in range(1, most + 1):
        assert known is not None
        return functools.reduce(functools.partial(w.apply, ops.MUL), [base] * int(known))
    if base.type is Type.INT:
        message = "an integer cannot be raised to the power {culprit}; make it a float"
        w.require(w.apply(ops.LE, 0, exponent), exponent, ValueError, message)
    return w.apply(ops.POW, base, exponent)


OPERATORS: dict[type[ast.AST], Formula] = {
    ast.UAdd: lambda w, x: w.unify([x], Type.INT)[0],
    ast.USub: _plain(ops.NEG),
    ast.Invert: _bitwise(ops.NOT, Type.INT),
    ast.Not: lambda w, x: w.logic(ops.NOT, w.convert(x, Type.BOOL)),
    ast.Add: _plain(ops.ADD),
    ast.Sub: _plain(ops.SUB),
    ast.Mult: _plain(ops.MUL),
    ast.Div: _plain(ops.DIV, Type.FLOAT),
    ast.FloorDiv: lambda w, a, b: _divide(w, a, b)[0],
    ast.Mod: lambda w, a, b: _divide(w, a, b)[1],
    ast.Pow: _power,
    ast.LShift: _shift_left,
    ast.RShift: _shift_right,
    ast.BitAnd: _bitwise(ops.AND),
    ast.BitOr: _bitwise(ops.OR),
    ast.BitXor: _bitwise(ops.XOR),
    ast.Eq: _plain(ops.EQ),
    ast.NotEq: _plain(ops.NE),
    ast.Lt: _plain(ops.LT),
    ast.LtE: _plain(ops.LE),
    ast.Gt: _plain(ops.LT, swapped=True),
    ast.GtE: _plain(ops.LE, swapped=True),
}


def _rounding(op: Op, upwards: bool = False) -> Formula:
    def formula(w: Writer, x: Typed) -> Typed:
        if x.type <= Type.INT:
            return w.convert(x, Type.INT)
        return w.apply(ops.NEG, w.apply(op, w.apply(ops.NEG, x))) if upwards else w.apply(op, x)

    return formula


def _to_int(formula: Formula) -> Formula:
    return lambda w, x: w.convert(formula(w, x), Type.INT)


def _real(op: Op) -> Formula:
    return _plain(op, Type.FLOAT)


def _sigmoid(w: Writer, x: Typed) -> Typed:
    return w.apply(ops.DIV, 1, w.apply(ops.ADD, 1, _real(ops.EXP)(w, w.apply(ops.SUB, 0.0, x))))


def _log2(w: Writer, x: Typed) -> Typed:
    """Exact on powers of two, where the quotient of two rounded logarithms may not be."""
    rough = w.apply(ops.DIV, _real(ops.LOG)(w, x), math.log(2))
    nearest = w.apply(ops.ROUND, rough)
    return w.select(w.apply(ops.EQ, w.apply(ops.POW, 2.0, nearest), x), nearest, rough)


_floor, _ceil = _rounding(ops.FLOOR), _rounding(ops.FLOOR, upwards=True)


def _trunc(w: Writer, x: Typed) -> Typed:
    return w.select(w.apply(ops.LT, x, 0), _ceil(w, x), _floor(w, x))


_MATH: dict[str, Formula] = {
    **{
        op.label: _real(op)
        for op in (ops.EXP, ops.LOG, ops.SQRT, ops.SIN, ops.COS, ops.TANH, ops.ERF)
    },
    "exp2": lambda w, x: w.apply(ops.POW, 2.0, x),
    "log2": _log2,
    "tan": lambda w, x: w.apply(ops.DIV, _real(ops.SIN)(w, x), _real(ops.COS)(w, x)),
    "isnan": lambda w, x: w.apply(ops.NE, x, x),
    "isinf": lambda w, x: w.apply(ops.EQ, w.apply(ops.ABS, x), math.inf),
}

# Each function by its full name. These take one number.
UNARY: dict[str, Formula] = {
    **{f"{module}.{name}": f for name, f in _MATH.items() for module in ("language", "math")},
    "language.rsqrt": lambda w, x: w.apply(ops.DIV, 1, _real(ops.SQRT)(w, x)),
    "language.sigmoid": _sigmoid,
    "language.abs": _plain(ops.ABS),
    "language.floor": _floor,
    "language.ceil": _ceil,
    "language.trunc": _trunc,
    "math.fabs": _real(ops.ABS),
    "math.floor": _to_int(_floor),
    "math.ceil": _to_int(_ceil),
    "math.trunc": _to_int(_trunc),
    "builtins.abs": _plain(ops.ABS),
    "builtins.round": _to_int(_rounding(ops.ROUND)),
    "builtins.int": lambda w, x: w.convert(x, Type.INT),
    "builtins.bool": lambda w, x: w.convert(x, Type.BOOL),
    "builtins.float": lambda w, x: w.unify([x], Type.FLOAT)[0],
}
BINARY: dict[str, Formula] = {
    "language.pow": _power,
    "language.minimum": _plain(ops.MINIMUM),
    "language.maximum": _plain(ops.MAXIMUM),
    "math.pow": lambda w, a, b: _power(w, *w.unify((a, b), Type.FLOAT)),
    "math.fmod": _real(ops.FMOD),
    "builtins.pow": _power,
}
EXTREMES = {"builtins.min": ops.MINIMUM, "builtins.max": ops.MAXIMUM}  # of two numbers or more
