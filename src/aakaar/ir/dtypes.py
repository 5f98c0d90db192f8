"""Element types and the rules that combine them."""

from __future__ import annotations

import math
from enum import IntEnum

Number = bool | int | float


class Category(IntEnum):
    """Kinds of number, in the order in which they promote."""

    BOOL = 0
    INTEGER = 1
    FLOAT = 2


class DType:
    """An element type. Each has one instance, so compare them with `is` or `==`."""

    __slots__ = ("category", "is_floating_point", "is_half", "is_signed", "itemsize", "name")

    def __init__(self, name: str, itemsize: int, category: Category, signed: bool = True) -> None:
        self.name = name
        self.itemsize = itemsize
        self.category = category
        self.is_signed = signed
        self.is_floating_point = category is Category.FLOAT
        self.is_half = self.is_floating_point and itemsize == 2

    def __repr__(self) -> str:
        return f"aakaar.{self.name}"

    def __reduce__(self) -> tuple[object, tuple[str]]:
        return named, (self.name,)


bool_ = DType("bool", 1, Category.BOOL, signed=False)
uint8 = DType("uint8", 1, Category.INTEGER, signed=False)
int8 = DType("int8", 1, Category.INTEGER)
int16 = DType("int16", 2, Category.INTEGER)
int32 = DType("int32", 4, Category.INTEGER)
int64 = DType("int64", 8, Category.INTEGER)
float16 = DType("float16", 2, Category.FLOAT)
bfloat16 = DType("bfloat16", 2, Category.FLOAT)
float32 = DType("float32", 4, Category.FLOAT)
float64 = DType("float64", 8, Category.FLOAT)

ALL = (bool_, uint8, int8, int16, int32, int64, float16, bfloat16, float32, float64)
BY_NAME = {dtype.name: dtype for dtype in ALL}


def named(name: str) -> DType:
    return BY_NAME[name]


def computed_as(dtype: DType) -> DType:
    """The type that arithmetic on `dtype` is done in: half types compute in float32."""
    return float32 if dtype.is_half else dtype


def promote(a: DType, b: DType) -> DType:
    """The smallest type that holds both, by PyTorch's table."""
    if a is b:
        return a
    if a.category != b.category:
        return a if a.category > b.category else b
    if a.itemsize != b.itemsize:
        return a if a.itemsize > b.itemsize else b
    return float32 if a.is_floating_point else int16


def limits(dtype: DType) -> tuple[Number, Number]:
    """The lowest and highest values; infinite for floating types."""
    if dtype.is_floating_point:
        return -math.inf, math.inf
    if dtype is bool_:
        return False, True
    bits = 8 * dtype.itemsize
    return (-(1 << bits - 1), (1 << bits - 1) - 1) if dtype.is_signed else (0, (1 << bits) - 1)


def coerce(value: Number, dtype: DType) -> Number:
    """`value` as the Python type that stands for `dtype`. Integers wrap, as in a C cast."""
    if dtype.is_floating_point:
        return float(value)
    if dtype is bool_:
        return bool(value)
    count = 1 << 8 * dtype.itemsize
    below_zero = count >> 1 if dtype.is_signed else 0
    return (int(value) + below_zero) % count - below_zero
