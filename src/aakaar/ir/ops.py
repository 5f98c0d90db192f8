"""What an op is, and the core vocabulary that every pass and back end knows.

Each family of ops has a home in `rules/`, which declares its other ops and has the rules of all.
A declaration's comment gives the op's operands and `; attribute`. Sizes never appear in an
attribute, only in shapes, so that they can become symbols.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum, auto
from typing import Generic, TypeVar

R = TypeVar("R")


class Kind(Enum):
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

    __slots__ = ("is_custom_call", "is_linear", "is_product", "kind", "label", "shown_as")

    def __init__(
        self,
        label: str,
        kind: Kind,
        *,
        is_linear: bool = False,
        is_product: bool = False,
        is_custom_call: bool = False,
        shown_as: str | None = None,
    ) -> None:
        self.label, self.kind = label, kind
        self.is_linear = is_linear or kind is Kind.VIEW  # in its floating-point operands
        self.is_product = is_product  # of matrices, and so too costly to compute twice
        self.is_custom_call = is_custom_call  # an anchor on dense operands, alone in its kernel
        self.shown_as = shown_as or label  # in messages, if users know it as part of another op
        ALL.append(self)

    def __repr__(self) -> str:
        return self.label


class Table(dict[Op, Callable[..., R]], Generic[R]):
    """One kind of rule, for each op that has it. Called with ops, it decorates their rule."""

    def __call__(self, *ops: Op) -> Callable[[Callable[..., R]], Callable[..., R]]:
        def register(rule: Callable[..., R]) -> Callable[..., R]:
            self.update(dict.fromkeys(ops, rule))
            return rule

        return register


INPUT = Op("input", Kind.SOURCE)  # ; position among the graph's buffers
SCALAR = Op("scalar", Kind.SOURCE)  # ; position among the graph's run-time numbers
CONSTANT = Op("constant", Kind.SOURCE)  # ; value
EXTENT = Op("extent", Kind.SOURCE)  # ; a size, as an int64 value. Made by passes alone
IOTA = Op("iota", Kind.SOURCE)  # each element's row-major position
PLACE = Op("place", Kind.SOURCE)  # stands for the base in the view that an update writes through
EXAMPLE = Op("example", Kind.SOURCE)  # stands for each row of a batch, until `vmap` returns

COPY = Op("copy", Kind.ELEMENTWISE, is_linear=True)  # [; why it must be stored]
CAST = Op("cast", Kind.ELEMENTWISE, is_linear=True)
NEG = Op("neg", Kind.ELEMENTWISE)
ABS = Op("abs", Kind.ELEMENTWISE)
NOT = Op("not", Kind.ELEMENTWISE)
FLOOR = Op("floor", Kind.ELEMENTWISE)
ROUND = Op("round", Kind.ELEMENTWISE)  # to even
SQRT = Op("sqrt", Kind.ELEMENTWISE)
EXP = Op("exp", Kind.ELEMENTWISE)
LOG = Op("log", Kind.ELEMENTWISE)
TANH = Op("tanh", Kind.ELEMENTWISE)
ERF = Op("erf", Kind.ELEMENTWISE)
SIN = Op("sin", Kind.ELEMENTWISE)
COS = Op("cos", Kind.ELEMENTWISE)
ADD = Op("add", Kind.ELEMENTWISE)
SUB = Op("sub", Kind.ELEMENTWISE)
MUL = Op("mul", Kind.ELEMENTWISE)
DIV = Op("div", Kind.ELEMENTWISE)  # integers round towards zero
FMOD = Op("fmod", Kind.ELEMENTWISE)  # has the sign of the dividend
POW = Op("pow", Kind.ELEMENTWISE)
MAXIMUM = Op("maximum", Kind.ELEMENTWISE)  # keeps NaN
MINIMUM = Op("minimum", Kind.ELEMENTWISE)
AND = Op("and", Kind.ELEMENTWISE)
OR = Op("or", Kind.ELEMENTWISE)
XOR = Op("xor", Kind.ELEMENTWISE)
SHIFT_LEFT = Op("shift_left", Kind.ELEMENTWISE)
SHIFT_RIGHT = Op("shift_right", Kind.ELEMENTWISE)  # fills with zeros
EQ = Op("eq", Kind.ELEMENTWISE)
NE = Op("ne", Kind.ELEMENTWISE)
LT = Op("lt", Kind.ELEMENTWISE)
LE = Op("le", Kind.ELEMENTWISE)
SIGNBIT = Op("signbit", Kind.ELEMENTWISE)  # of a float, NaN included
WHERE = Op("where", Kind.ELEMENTWISE)  # condition, then, otherwise
FMA = Op("fma", Kind.ELEMENTWISE)  # a * b + c, in one rounding where the target can
PHILOX = Op("philox", Kind.ELEMENTWISE)  # counter, key: 64 random bits, by Philox-2x32-10

RESHAPE = Op("reshape", Kind.VIEW)
PERMUTE = Op("permute", Kind.VIEW)  # ; order
EXPAND = Op("expand", Kind.VIEW)
SLICE = Op("slice", Kind.VIEW)  # x, start ; (axis, step)
PAD = Op("pad", Kind.VIEW)  # x, start ; axis. All of x lies at `start`, among zeros
WINDOW = Op("window", Kind.VIEW)  # ; (axis, stride, dilation). The axis becomes places, and taps
GATHER = Op("gather", Kind.VIEW)  # x, positions ; axis. Positions are in range

# base, place, value ; whether to add rather than replace
UPDATE = Op("update", Kind.ANCHOR, is_linear=True)
CHECK = Op("check", Kind.ANCHOR)  # value, ok ; label. `value`, or a failure where `ok` is false
RESULT = Op("result", Kind.ANCHOR)  # a node with several results ; which. XLA's get-tuple-element

TUPLE = Op("tuple", Kind.COMPOSITE)  # *results. How a rule returns several; no pass leaves one
BACKWARD = Op("backward", Kind.COMPOSITE)  # seed, *values ; Tape. Has a result for each leaf

COMPOSITES = frozenset({Kind.POINTWISE_COMPOSITE, Kind.COMPOSITE, Kind.OPTIMIZER})
COMPARISONS = frozenset({EQ, NE, LT, LE})
PREDICATES = COMPARISONS | {SIGNBIT}  # these give a bool
TRANSCENDENTALS = frozenset({EXP, LOG, TANH, ERF, SIN, COS, POW})


def cost(op: Op) -> int:
    """Roughly the instructions that an elementwise op takes."""
    if op in TRANSCENDENTALS or op in (PHILOX, FMOD):
        return 16
    return 6 if op in (DIV, SQRT) else 1
