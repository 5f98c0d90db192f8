"""What an op is, and the core vocabulary that every pass and back end knows.

Each family of ops has a home in `rules/`, which declares its other ops and has the rules of all.
A declaration gives the type of the op's attribute, and its comment gives the operands. Sizes never
appear in an attribute, only in shapes, so that they can become symbols.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection
from enum import auto
from typing import Any, Generic, NamedTuple, NewType, TypeVar

from aakaar.ir.dtypes import Category, DType, Number, bool_, int64
from aakaar.ir.index import Index
from aakaar.ir.tags import Tag

R = TypeVar("R")

# An attribute of one of these types is a plain int or tuple, which costs capture nothing.
Axis = NewType("Axis", int)  # of the first operand, and of each other that is no lone number
Axes = NewType("Axes", tuple[int, ...])  # of the first operand. The others broadcast to it
Order = NewType("Order", tuple[int, ...])  # for each axis of the result, the operand's
Position = NewType("Position", int)  # among a function's inputs or scalars, or a node's results
Label = NewType("Label", int)  # by which a failure finds its message


class Slicing(NamedTuple):
    axis: int
    step: int


class Window(NamedTuple):
    axis: int
    stride: int
    dilation: int


# Finding a NamedTuple again is several times quicker than making one.
slicing, window = map(functools.lru_cache(maxsize=256), (Slicing, Window))

FLOATS, INTEGERS = (Category.FLOAT,), (Category.INTEGER,)
NUMBERS, BITS = (*INTEGERS, *FLOATS), (Category.BOOL, *INTEGERS)


class Kind(Tag):
    SOURCE = auto()  # has no operands
    ELEMENTWISE = auto()  # operands broadcast against each other
    VIEW = auto()  # re-indexes its first operand and computes nothing
    ANCHOR = auto()  # needs loops of its own
    POINTWISE_COMPOSITE = auto()  # expands to elementwise ops alone
    COMPOSITE = auto()  # expands to any other ops
    OPTIMIZER = auto()  # a composite of an optimizer: the next value of its first operand


ALL: list[Op] = []  # in the order of their declarations


class Op:
    """An operation. Each has one instance, so compare them with `is`."""

    def __init__(
        self,
        label: str,
        kind: Kind,
        attribute: Any = None,  # its type. A NamedTuple's field `axis` is an Axis
        *,
        arity: int = 0,  # of an elementwise op. Any other takes the operands that its rules do
        domain: Collection[Category] = (Category.BOOL, *NUMBERS),  # of what it computes on
        gives: DType | None = None,  # if not the type of its operands
        cost: int = 1,  # roughly the instructions that an elementwise op takes
        creates: bool = False,  # a tensor, whose type and shape owe nothing to its operands
        stops_gradient: bool = False,
        is_linear: bool = False,  # in its floating-point operands, as every view is
        is_product: bool = False,  # of matrices, and so too costly to compute twice
        is_custom_call: bool = False,  # an anchor on dense operands, alone in its kernel
        shown_as: str = "",  # in messages, if users know it as part of another op
    ) -> None:
        self.label, self.kind, self.attribute, self.shown_as = (
            label,
            kind,
            attribute,
            shown_as or label,
        )
        self.arity, self.domain, self.gives, self.cost = arity, domain, gives, cost
        self.creates, self.stops_gradient, self.is_product = creates, stops_gradient, is_product
        self.is_linear, self.is_custom_call = is_linear or kind is Kind.VIEW, is_custom_call
        ALL.append(self)

    @property
    def is_pointwise(self) -> bool:
        return self.kind is Kind.ELEMENTWISE or self.kind is Kind.POINTWISE_COMPOSITE

    @property
    def names_axes(self) -> bool:
        """Whether its attribute says where it works, so that it treats all other axes alike."""
        return self.attribute in (Axis, Axes) or hasattr(self.attribute, "axis")

    def __repr__(self) -> str:
        return self.label


class Table(dict[Op, Callable[..., R]], Generic[R]):
    """One kind of rule, for each op that has it. Called with ops, it decorates their rule."""

    def __call__(self, *ops: Op) -> Callable[[Callable[..., R]], Callable[..., R]]:
        def register(rule: Callable[..., R]) -> Callable[..., R]:
            self.update(dict.fromkeys(ops, rule))
            return rule

        return register


INPUT = Op("input", Kind.SOURCE, Position, creates=True)
SCALAR = Op("scalar", Kind.SOURCE, Position)  # a number that is given at run time
CONSTANT = Op("constant", Kind.SOURCE, Number)
EXTENT = Op("extent", Kind.SOURCE, Index, gives=int64)  # a size as a value. Made by passes alone
IOTA = Op("iota", Kind.SOURCE, gives=int64)  # each element's row-major position
PLACE = Op("place", Kind.SOURCE)  # stands for the base in the view that an update writes through
EXAMPLE = Op("example", Kind.SOURCE)  # stands for each row of a batch, until `vmap` returns

_unary, _binary, _ternary = (
    functools.partial(Op, kind=Kind.ELEMENTWISE, arity=arity) for arity in (1, 2, 3)
)
COPY = _unary("copy", attribute=str | None, is_linear=True)  # any attribute says why it is stored
CAST = _unary("cast", is_linear=True)
NEG = _unary("neg", domain=NUMBERS)
ABS = _unary("abs")
NOT = _unary("not", domain=BITS)
FLOOR = _unary("floor", domain=FLOATS)
ROUND = _unary("round", domain=FLOATS)  # to even
SQRT = _unary("sqrt", domain=FLOATS, cost=6)
EXP = _unary("exp", domain=FLOATS, cost=16)
LOG = _unary("log", domain=FLOATS, cost=16)
TANH = _unary("tanh", domain=FLOATS, cost=16)
ERF = _unary("erf", domain=FLOATS, cost=16)
SIN = _unary("sin", domain=FLOATS, cost=16)
COS = _unary("cos", domain=FLOATS, cost=16)
ADD = _binary("add")
SUB = _binary("sub", domain=NUMBERS)
MUL = _binary("mul")
DIV = _binary("div", domain=NUMBERS, cost=6)  # integers round towards zero
FMOD = _binary("fmod", domain=NUMBERS, cost=16)  # has the sign of the dividend
POW = _binary("pow", domain=NUMBERS, cost=16)
MAXIMUM = _binary("maximum")  # keeps NaN
MINIMUM = _binary("minimum")
AND = _binary("and", domain=BITS)
OR = _binary("or", domain=BITS)
XOR = _binary("xor", domain=BITS)
SHIFT_LEFT = _binary("shift_left", domain=INTEGERS)
SHIFT_RIGHT = _binary("shift_right", domain=INTEGERS)  # fills with zeros
EQ = _binary("eq", gives=bool_)
NE = _binary("ne", gives=bool_)
LT = _binary("lt", gives=bool_)
LE = _binary("le", gives=bool_)
SIGNBIT = _unary("signbit", domain=FLOATS, gives=bool_)  # of a float, NaN included
# An integer that sorts as the float does, with equal zeros and NaN last. A float32's fits an int32
ORDINAL = _unary("ordinal", domain=FLOATS, gives=int64, cost=4)
WHERE = _ternary("where")  # condition, then, otherwise
FMA = _ternary("fma")  # a * b + c, in one rounding where the target can
PHILOX = _binary("philox", domain=INTEGERS, cost=16)  # counter, key: Philox-2x32-10's 64 bits

RESHAPE = Op("reshape", Kind.VIEW)
PERMUTE = Op("permute", Kind.VIEW, Order)
EXPAND = Op("expand", Kind.VIEW)
SLICE = Op("slice", Kind.VIEW, Slicing)  # x, start
PAD = Op("pad", Kind.VIEW, Axis)  # x, start. x lies among zeros. Only a known start may crop it
WINDOW = Op("window", Kind.VIEW, Window)  # the axis becomes places, and taps
GATHER = Op("gather", Kind.VIEW, Axis)  # x, positions. Positions are in range

UPDATE = Op("update", Kind.ANCHOR, bool, is_linear=True)  # base, place, value. True adds the value
CHECK = Op("check", Kind.ANCHOR, Label)  # value, ok. `value`, or a failure where `ok` is false
RESULT = Op("result", Kind.ANCHOR, Position)  # a node with several. XLA's get-tuple-element

TUPLE = Op("tuple", Kind.COMPOSITE)  # *results. How a rule returns several; no pass leaves one
BACKWARD = Op("backward", Kind.COMPOSITE, tuple)  # seed, *values. A tape's gradient for each leaf

COMPOSITES = frozenset({Kind.POINTWISE_COMPOSITE, Kind.COMPOSITE, Kind.OPTIMIZER})
COMPARISONS = frozenset({EQ, NE, LT, LE})
TRANSCENDENTALS = frozenset({EXP, LOG, TANH, ERF, SIN, COS, POW})
