"""The table of graph operations.

Each entry gives the op's name, its kind and, in a comment, its operands and `; attribute`.
Sizes never appear in an attribute, only in shapes, so that they can become symbols.
"""

from __future__ import annotations

from enum import Enum, auto

from aakaar.ir.dtypes import DType, Number, coerce, limits


class Kind(Enum):
    SOURCE = auto()  # has no operands
    ELEMENTWISE = auto()  # operands broadcast against each other
    VIEW = auto()  # re-indexes its first operand and computes nothing
    ANCHOR = auto()  # needs loops of its own
    POINTWISE_COMPOSITE = auto()  # expands to elementwise ops alone
    COMPOSITE = auto()  # expands to any other ops
    OPTIMIZER = auto()  # a composite of an optimizer: the next value of its first operand


class Op(Enum):
    kind: Kind
    label: str

    def __init__(self, label: str, kind: Kind) -> None:
        self.label = label
        self.kind = kind

    __hash__ = object.__hash__  # Enum's own is written in Python, and ops are hashed on hot paths

    def __repr__(self) -> str:
        return self.label

    INPUT = "input", Kind.SOURCE  # ; position among the graph's buffers
    SCALAR = "scalar", Kind.SOURCE  # ; position among the graph's run-time numbers
    CONSTANT = "constant", Kind.SOURCE  # ; value
    EXTENT = "extent", Kind.SOURCE  # ; a size, as an int64 value. Made by passes alone
    IOTA = "iota", Kind.SOURCE  # each element's row-major position
    PLACE = "place", Kind.SOURCE  # stands for the base in the view that an update writes through
    EXAMPLE = "example", Kind.SOURCE  # stands for each row of a batch, until `vmap` returns
    GRID = "grid", Kind.SOURCE  # ; label. Has no values: its shape counts a launch's threads

    COPY = "copy", Kind.ELEMENTWISE  # [; why it must be stored]
    CAST = "cast", Kind.ELEMENTWISE
    NEG = "neg", Kind.ELEMENTWISE
    ABS = "abs", Kind.ELEMENTWISE
    NOT = "not", Kind.ELEMENTWISE
    FLOOR = "floor", Kind.ELEMENTWISE
    ROUND = "round", Kind.ELEMENTWISE  # to even
    SQRT = "sqrt", Kind.ELEMENTWISE
    EXP = "exp", Kind.ELEMENTWISE
    LOG = "log", Kind.ELEMENTWISE
    TANH = "tanh", Kind.ELEMENTWISE
    ERF = "erf", Kind.ELEMENTWISE
    SIN = "sin", Kind.ELEMENTWISE
    COS = "cos", Kind.ELEMENTWISE
    ADD = "add", Kind.ELEMENTWISE
    SUB = "sub", Kind.ELEMENTWISE
    MUL = "mul", Kind.ELEMENTWISE
    DIV = "div", Kind.ELEMENTWISE  # integers round towards zero
    FMOD = "fmod", Kind.ELEMENTWISE  # has the sign of the dividend
    POW = "pow", Kind.ELEMENTWISE
    MAXIMUM = "maximum", Kind.ELEMENTWISE  # keeps NaN
    MINIMUM = "minimum", Kind.ELEMENTWISE
    AND = "and", Kind.ELEMENTWISE
    OR = "or", Kind.ELEMENTWISE
    XOR = "xor", Kind.ELEMENTWISE
    SHIFT_LEFT = "shift_left", Kind.ELEMENTWISE
    SHIFT_RIGHT = "shift_right", Kind.ELEMENTWISE  # fills with zeros
    EQ = "eq", Kind.ELEMENTWISE
    NE = "ne", Kind.ELEMENTWISE
    LT = "lt", Kind.ELEMENTWISE
    LE = "le", Kind.ELEMENTWISE
    SIGNBIT = "signbit", Kind.ELEMENTWISE  # of a float, NaN included
    WHERE = "where", Kind.ELEMENTWISE  # condition, then, otherwise
    FMA = "fma", Kind.ELEMENTWISE  # a * b + c, in one rounding where the target can
    PHILOX = "philox", Kind.ELEMENTWISE  # counter, key: 64 random bits, by Philox-2x32-10

    RESHAPE = "reshape", Kind.VIEW
    PERMUTE = "permute", Kind.VIEW  # ; order
    EXPAND = "expand", Kind.VIEW
    SLICE = "slice", Kind.VIEW  # x, start ; (axis, step)
    PAD = "pad", Kind.VIEW  # x, start ; axis. All of x lies at `start`, among zeros
    WINDOW = "window", Kind.VIEW  # ; (axis, stride, dilation). The axis becomes places, and taps
    GATHER = "gather", Kind.VIEW  # x, positions ; axis. Positions are in range

    REDUCE = "reduce", Kind.ANCHOR  # ; Reduction
    CONTRACT = "contract", Kind.ANCHOR  # (..., m, k), (..., k, n) with equal batches ; tf32
    WINOGRAD = "winograd", Kind.ANCHOR  # (n, y, x, 4, 4, c) patches, transformed filters, filters
    ATTEND = "attend", Kind.ANCHOR  # query, key, value, bias, keep ; Tiling
    ATTEND_BACKWARD = "attend_backward", Kind.ANCHOR  # the same, gradient, statistics, mean
    SCAN = "scan", Kind.ANCHOR  # ; axis. A running sum
    UPDATE = "update", Kind.ANCHOR  # base, place, value ; whether to add rather than replace
    CHECK = "check", Kind.ANCHOR  # value, ok ; label. `value`, or a failure where `ok` is false
    LAUNCH = "launch", Kind.ANCHOR  # *arrays, *scalars, grid ; Routine. A custom kernel
    WRITTEN = "written", Kind.ANCHOR  # launch ; which array, as the launch leaves it

    FULL = "full", Kind.POINTWISE_COMPOSITE  # value
    ARANGE = "arange", Kind.POINTWISE_COMPOSITE  # start, step
    LINSPACE = "linspace", Kind.POINTWISE_COMPOSITE  # start, end
    FLOOR_DIVIDE = "floor_divide", Kind.POINTWISE_COMPOSITE
    REMAINDER = "remainder", Kind.POINTWISE_COMPOSITE  # has the sign of the divisor
    CEIL = "ceil", Kind.POINTWISE_COMPOSITE
    TRUNC = "trunc", Kind.POINTWISE_COMPOSITE
    SIGN = "sign", Kind.POINTWISE_COMPOSITE
    RSQRT = "rsqrt", Kind.POINTWISE_COMPOSITE
    LOG1P = "log1p", Kind.POINTWISE_COMPOSITE
    WHOLE_POWER = "whole_power", Kind.POINTWISE_COMPOSITE  # ; a small integer exponent
    CLAMP = "clamp", Kind.POINTWISE_COMPOSITE  # x, low, high
    LERP = "lerp", Kind.POINTWISE_COMPOSITE  # start, end, weight
    NAN_TO_NUM = "nan_to_num", Kind.POINTWISE_COMPOSITE  # x, the values for NaN, inf and -inf
    RELU = "relu", Kind.POINTWISE_COMPOSITE
    LEAKY_RELU = "leaky_relu", Kind.POINTWISE_COMPOSITE  # x, slope
    SIGMOID = "sigmoid", Kind.POINTWISE_COMPOSITE
    SILU = "silu", Kind.POINTWISE_COMPOSITE
    GELU = "gelu", Kind.POINTWISE_COMPOSITE  # ; whether to approximate with tanh
    SOFTPLUS = "softplus", Kind.POINTWISE_COMPOSITE  # x, beta, threshold
    EXPM1 = "expm1", Kind.POINTWISE_COMPOSITE
    LOGARITHM = "logarithm", Kind.POINTWISE_COMPOSITE  # ; base
    LOGADDEXP = "logaddexp", Kind.POINTWISE_COMPOSITE
    XLOGY = "xlogy", Kind.POINTWISE_COMPOSITE
    LOGIT = "logit", Kind.POINTWISE_COMPOSITE
    ERFC = "erfc", Kind.POINTWISE_COMPOSITE
    ERFINV = "erfinv", Kind.POINTWISE_COMPOSITE
    TAN = "tan", Kind.POINTWISE_COMPOSITE
    ATAN2 = "atan2", Kind.POINTWISE_COMPOSITE  # y, x
    ASIN = "asin", Kind.POINTWISE_COMPOSITE
    ACOS = "acos", Kind.POINTWISE_COMPOSITE
    HYPOT = "hypot", Kind.POINTWISE_COMPOSITE
    SINH = "sinh", Kind.POINTWISE_COMPOSITE
    COSH = "cosh", Kind.POINTWISE_COMPOSITE
    ASINH = "asinh", Kind.POINTWISE_COMPOSITE
    ACOSH = "acosh", Kind.POINTWISE_COMPOSITE
    ATANH = "atanh", Kind.POINTWISE_COMPOSITE

    UNIFORM = "uniform", Kind.COMPOSITE  # counter, key ; how many random bits
    NORMAL = "normal", Kind.COMPOSITE  # counter, key
    SUM = "sum", Kind.COMPOSITE  # ; axes. A reduction's shape says whether it keeps them
    MEAN = "mean", Kind.COMPOSITE  # ; axes
    VAR = "var", Kind.COMPOSITE  # x, correction ; axes
    AMAX = "amax", Kind.COMPOSITE  # ; axes. Ties share the gradient
    AMIN = "amin", Kind.COMPOSITE  # ; axes
    MAX = "max", Kind.COMPOSITE  # ; (axis,). The first of a tie takes the gradient
    MIN = "min", Kind.COMPOSITE  # ; (axis,)
    ARGMAX = "argmax", Kind.COMPOSITE  # ; (axis,)
    ARGMIN = "argmin", Kind.COMPOSITE  # ; (axis,)
    CUMSUM = "cumsum", Kind.COMPOSITE  # ; axis
    ARGSORT = "argsort", Kind.COMPOSITE  # x, *a network's masks ; descending. Along the last axis
    CAT = "cat", Kind.COMPOSITE  # *pieces, *their starts ; axis
    MATMUL = "matmul", Kind.COMPOSITE  # two matrices or more, whose batches broadcast ; tf32
    LINEAR = "linear", Kind.COMPOSITE  # x, weight, [bias] ; tf32
    CONVOLVE = "convolve", Kind.COMPOSITE  # x, weight, [bias] ; Convolution
    CONVOLVE_TRANSPOSED = "convolve_transposed", Kind.COMPOSITE  # x, weight, [bias] ; Convolution
    CONVOLUTION_WEIGHT = "convolution_weight", Kind.COMPOSITE  # x, gradient ; Convolution
    ATTENTION = "attention", Kind.COMPOSITE  # query, key, value, scale, *optional ; Attention
    ATTENTION_STATISTICS = "attention_statistics", Kind.COMPOSITE  # the same, for the gradient
    SOFTMAX = "softmax", Kind.COMPOSITE  # ; axis
    LOG_SOFTMAX = "log_softmax", Kind.COMPOSITE  # ; axis
    NORMALIZE = "normalize", Kind.COMPOSITE  # x, epsilon ; axes. Zero mean and unit variance
    LAYER_NORM = "layer_norm", Kind.COMPOSITE  # x, epsilon, weight, bias ; axes
    RMS_NORM = "rms_norm", Kind.COMPOSITE  # x, epsilon, weight ; axes
    PICK = "pick", Kind.COMPOSITE  # x, positions ; axis. A gather of one element a row
    ASSIGN = "assign", Kind.COMPOSITE  # old, new
    BACKWARD = "backward", Kind.COMPOSITE  # seed, *values ; Tape. Has a result for each leaf
    RESULT = "result", Kind.COMPOSITE  # a node with several results ; which

    INCREMENT = "increment", Kind.OPTIMIZER
    DESCEND = "descend", Kind.OPTIMIZER  # parameter, direction, rate
    AVERAGE = "average", Kind.OPTIMIZER  # old, sample, decay, gain ; power of the sample
    ADAM = "adam", Kind.OPTIMIZER  # parameter, mean, square, step, rate, beta1, beta2, eps


COMPOSITES = frozenset({Kind.POINTWISE_COMPOSITE, Kind.COMPOSITE, Kind.OPTIMIZER})
COMPARISONS = frozenset({Op.EQ, Op.NE, Op.LT, Op.LE})
PREDICATES = COMPARISONS | {Op.SIGNBIT}  # these give a bool
TRANSCENDENTALS = frozenset({Op.EXP, Op.LOG, Op.TANH, Op.ERF, Op.SIN, Op.COS, Op.POW})
ATTENDS = frozenset({Op.ATTEND, Op.ATTEND_BACKWARD})
MATRIX_PRODUCTS = frozenset(
    {Op.MATMUL, Op.LINEAR, Op.CONVOLVE, Op.CONVOLVE_TRANSPOSED}
    | {Op.ATTENTION, Op.ATTENTION_STATISTICS}
)


def cost(op: Op) -> int:
    """Roughly the instructions that an elementwise op takes."""
    if op in TRANSCENDENTALS or op in (Op.PHILOX, Op.FMOD):
        return 16
    return 6 if op in (Op.DIV, Op.SQRT) else 1


def identity(combine: Op, dtype: DType) -> Number:
    """The value that a reduction by `combine` starts from."""
    if combine is Op.ADD:
        return coerce(0, dtype)
    low, high = limits(dtype)
    return low if combine is Op.MAXIMUM else high
