"""What each composite op means, in simpler ops.

An expansion takes the node and its operands. Half types reach it widened to float32, and its
result is cast to the node's type, so a composite rounds once.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from aakaar.ir import build, dtypes
from aakaar.ir.build import cast, exp, fma, like, log, reduce, reshape, sqrt, transpose, where
from aakaar.ir.dtypes import float64, int32
from aakaar.ir.graph import Node, constant, elementwise
from aakaar.ir.ops import Op
from aakaar.passes.reductions import reduce_axes

Expansion = Callable[..., Node]
EXPANSIONS: dict[Op, Expansion] = {}


def expansion(*ops: Op) -> Callable[[Expansion], Expansion]:
    def register(function: Expansion) -> Expansion:
        EXPANSIONS.update(dict.fromkeys(ops, function))
        return function

    return register


def expand(node: Node) -> Node:
    """One level of `node`'s meaning. The result may hold other composites."""
    return cast(EXPANSIONS[node.op](node, *map(build.widen, node.operands)), node.dtype)


# Creation


@expansion(Op.FULL)
def _full(node: Node, value: Node) -> Node:
    return build.expand(value, node.shape)


@expansion(Op.ARANGE)
def _arange(node: Node, start: Node, step: Node) -> Node:
    return start + step * cast(build.iota(node.shape), start.dtype)


@expansion(Op.LINSPACE)
def _linspace(node: Node, start: Node, end: Node) -> Node:
    if node.shape == (1,):
        return reshape(start, node.shape)
    at, last = cast(build.iota(node.shape), float64), build.extent(node.size - 1, float64)
    step = (end - start) / last
    return where(at + at < last, start + step * at, end - step * (last - at))  # both ends exact


def _random_bits(node: Node, counter: Node, key: Node) -> Node:
    return elementwise(Op.PHILOX, counter + build.iota(node.shape), key)


def _fraction(node: Node, bits: Node, count: int) -> Node:
    """The top `count` bits, as a number in [0, 1)."""
    top = elementwise(Op.SHIFT_RIGHT, bits, 64 - count)
    whole = cast(cast(top, int32) if count < 32 else top, dtypes.computed_as(node.dtype))
    return whole * 2.0**-count


@expansion(Op.UNIFORM)
def _uniform(node: Node, counter: Node, key: Node) -> Node:
    return _fraction(node, _random_bits(node, counter, key), node.attribute)


@expansion(Op.NORMAL)
def _normal(node: Node, counter: Node, key: Node) -> Node:
    """Box and Muller's transform, on the two halves of one draw."""
    bits = _random_bits(node, counter, key)
    radius = sqrt(-2 * log(_fraction(node, bits, 31) + 2.0**-32))
    turn = _fraction(node, elementwise(Op.SHIFT_LEFT, bits, 32), 31)
    return radius * like(Op.COS, turn * math.tau)


# Arithmetic


def _truncated_too_high(left: Node, divisor: Node) -> Node:
    return left.differs(0) & (left < 0).differs(divisor < 0)


@expansion(Op.REMAINDER)
def _remainder(node: Node, a: Node, b: Node) -> Node:
    left = elementwise(Op.FMOD, a, b)
    return where(_truncated_too_high(left, b), left + b, left)


@expansion(Op.FLOOR_DIVIDE)
def _floor_divide(node: Node, a: Node, b: Node) -> Node:
    left = elementwise(Op.FMOD, a, b)
    excess = cast(_truncated_too_high(left, b), a.dtype)
    if not a.dtype.is_floating_point:
        return a / b - excess
    whole = like(Op.ROUND, (a - left) / b - excess)  # floor(a / b) is wrong when a / b rounds up
    return where(b.equals(0), a / b, where(whole.equals(0), a / b * 0, whole))


@expansion(Op.CEIL)
def _ceil(node: Node, x: Node) -> Node:
    return -like(Op.FLOOR, -x)


@expansion(Op.TRUNC)
def _trunc(node: Node, x: Node) -> Node:
    return where(x < 0, like(Op.CEIL, x), like(Op.FLOOR, x))


@expansion(Op.SIGN)
def _sign(node: Node, x: Node) -> Node:
    return cast(x > 0, x.dtype) - cast(x < 0, x.dtype)


@expansion(Op.RSQRT)
def _rsqrt(node: Node, x: Node) -> Node:
    return 1 / sqrt(x)


@expansion(Op.LOG1P)
def _log1p(node: Node, x: Node) -> Node:
    near = 1 + x
    corrected = log(near) * (x / (near - 1))  # the ratio undoes the rounding of 1 + x
    return where(near.equals(1) | near.equals(math.inf), x, corrected)


@expansion(Op.WHOLE_POWER)
def _whole_power(node: Node, x: Node) -> Node:
    power = x
    for _ in range(abs(node.attribute) - 1):
        power = power * x
    return power if node.attribute > 0 else 1 / power


@expansion(Op.CLAMP)
def _clamp(node: Node, x: Node, low: Node, high: Node) -> Node:
    return elementwise(Op.MINIMUM, high, elementwise(Op.MAXIMUM, low, x))


@expansion(Op.LERP)
def _lerp(node: Node, start: Node, end: Node, weight: Node) -> Node:
    is_near = like(Op.ABS, weight) < 0.5
    return where(is_near, start, end) + where(is_near, weight, weight - 1) * (end - start)


@expansion(Op.NAN_TO_NUM)
def _nan_to_num(node: Node, x: Node, nan: Node, high: Node, low: Node) -> Node:
    number = where(x.equals(x), x, nan)
    return where(x.equals(math.inf), high, where(x.equals(-math.inf), low, number))


# Activations


@expansion(Op.RELU)
def _relu(node: Node, x: Node) -> Node:
    return elementwise(Op.MAXIMUM, 0, x)


@expansion(Op.LEAKY_RELU)
def _leaky_relu(node: Node, x: Node, slope: Node) -> Node:
    return where(x > 0, x, x * slope)


@expansion(Op.SIGMOID)
def _sigmoid(node: Node, x: Node) -> Node:
    small = exp(-like(Op.ABS, x))  # exp(-x) would overflow before the result underflows
    return where(x < 0, small, 1) / (1 + small)


@expansion(Op.SILU)
def _silu(node: Node, x: Node) -> Node:
    return x / (1 + exp(-x))


GELU_SCALE, GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715


def gelu_switch(x: Node, approximate: bool) -> Node:
    """The function that goes from -1 to 1 in gelu(x) = x / 2 * (1 + switch(x))."""
    if approximate:
        return like(Op.TANH, x * fma(x * x, GELU_SCALE * GELU_CUBIC, GELU_SCALE))
    return like(Op.ERF, x * math.sqrt(0.5))


@expansion(Op.GELU)
def _gelu(node: Node, x: Node) -> Node:
    return x * fma(gelu_switch(x, node.attribute), 0.5, 0.5)


@expansion(Op.SOFTPLUS)
def _softplus(node: Node, x: Node, beta: Node, threshold: Node) -> Node:
    scaled = x * beta
    return where(scaled > threshold, x, like(Op.LOG1P, exp(scaled)) / beta)


# Reductions

_COMBINES = {
    Op.SUM: Op.ADD,
    Op.AMAX: Op.MAXIMUM,
    Op.MAX: Op.MAXIMUM,
    Op.AMIN: Op.MINIMUM,
    Op.MIN: Op.MINIMUM,
}


@expansion(*_COMBINES)
def _reduction(node: Node, x: Node) -> Node:
    return reshape(reduce_axes(x, _COMBINES[node.op], node.attribute), node.shape)


@expansion(Op.MEAN)
def _mean(node: Node, x: Node) -> Node:
    return reshape(reduce(Op.SUM, x, node.attribute) / build.count(x, node.attribute), node.shape)


def centered(x: Node, axes: tuple[int, ...]) -> Node:
    return x - reduce(Op.MEAN, x, axes)


def degrees_of_freedom(x: Node, correction: Node, axes: tuple[int, ...]) -> Node:
    return elementwise(Op.MAXIMUM, 0, build.count(x, axes) - correction)


@expansion(Op.VAR)
def _var(node: Node, x: Node, correction: Node) -> Node:
    deviation = centered(x, node.attribute)
    squares = reduce(Op.SUM, deviation * deviation, node.attribute)
    return reshape(squares / degrees_of_freedom(x, correction, node.attribute), node.shape)


def first_position(x: Node, extreme: Node, axis: int, dtype: dtypes.DType) -> Node:
    """Where the extreme along `axis` first lies. It is a NaN if there is one."""
    hit = x.equals(extreme)
    if x.dtype.is_floating_point:
        hit = hit | x.differs(x)
    positions = cast(build.positions(x.shape, axis), dtype)
    return reduce(Op.AMIN, where(hit, positions, build.extent(x.shape[axis], dtype)), [axis])


@expansion(Op.ARGMAX, Op.ARGMIN)
def _argument(node: Node, x: Node) -> Node:
    [axis] = node.attribute
    extreme = reduce(Op.AMAX if node.op is Op.ARGMAX else Op.AMIN, x, [axis])
    return reshape(first_position(x, extreme, axis, node.dtype), node.shape)


@expansion(Op.CUMSUM)
def _cumsum(node: Node, x: Node) -> Node:
    return x if x.shape[node.attribute] == 1 else like(Op.SCAN, x, attribute=node.attribute)


@expansion(Op.SOFTMAX)
def _softmax(node: Node, x: Node) -> Node:
    weights = exp(x - reduce(Op.AMAX, x, [node.attribute]))
    return weights * (1 / reduce(Op.SUM, weights, [node.attribute]))


@expansion(Op.LOG_SOFTMAX)
def _log_softmax(node: Node, x: Node) -> Node:
    shifted = x - reduce(Op.AMAX, x, [node.attribute])
    return shifted - log(reduce(Op.SUM, exp(shifted), [node.attribute]))


def inverse_deviation(x: Node, epsilon: Node, axes: tuple[int, ...]) -> Node:
    deviation = centered(x, axes)
    return like(Op.RSQRT, reduce(Op.MEAN, deviation * deviation, axes) + epsilon)


@expansion(Op.NORMALIZE)
def _normalize(node: Node, x: Node, epsilon: Node) -> Node:
    return centered(x, node.attribute) * inverse_deviation(x, epsilon, node.attribute)


@expansion(Op.LAYER_NORM)
def _layer_norm(node: Node, x: Node, epsilon: Node, weight: Node, bias: Node) -> Node:
    return fma(like(Op.NORMALIZE, x, epsilon, attribute=node.attribute), weight, bias)


@expansion(Op.RMS_NORM)
def _rms_norm(node: Node, x: Node, epsilon: Node, weight: Node) -> Node:
    return x * like(Op.RSQRT, reduce(Op.MEAN, x * x, node.attribute) + epsilon) * weight


# Data movement


@expansion(Op.CAT)
def _cat(node: Node, *_: Node) -> Node:
    axis, count = node.attribute, len(node.operands) // 2
    first, *pieces = node.operands[:count]
    whole = build.pad(first, axis, constant(0, dtypes.int64), node.shape[axis])
    for piece, start in zip(pieces, node.operands[count + 1 :], strict=True):
        target = build.narrow(build.place(whole), axis, start, piece.shape[axis])
        whole = build.update(whole, target, piece)
    return whole


@expansion(Op.PICK)
def _pick(node: Node, x: Node, at: Node) -> Node:
    return build.gather(x, node.attribute, at)


# Matrix products


def is_transposed(x: Node) -> bool:
    """Whether the matrix's columns, and not its rows, are likely to be dense in memory."""
    while x.op in (Op.CAST, Op.COPY, Op.EXPAND) and x.operands[0].rank >= 2:
        x = x.operands[0]
    if x.op is not Op.PERMUTE:
        return False
    return bool(x.attribute[-1] < x.attribute[-2]) != is_transposed(x.operands[0])


@expansion(Op.MATMUL)
def _matmul(node: Node, a: Node, b: Node) -> Node:
    if b.rank == 2 and a.rank > 2:
        return reshape(build.matmul(build.as_matrix(a), b, node.attribute), node.shape)
    (rows, depth), columns = a.shape[-2:], b.shape[-1]
    if depth == 1:
        return a * b
    if rows == 1 or columns == 1:  # one pass over the matrix, in the order that it is stored
        along_rows = is_transposed(b) if rows == 1 else not is_transposed(a)
        products = a * transpose(b) if along_rows else transpose(a) * b
        axis = products.rank - (1 if along_rows else 2)
        return reshape(reduce(Op.SUM, products, [axis]), node.shape)
    operands = tuple(build.expand(x, node.shape[:-2] + x.shape[-2:]) for x in (a, b))
    return Node(Op.CONTRACT, a.dtype, node.shape, operands, node.attribute)


@expansion(Op.LINEAR)
def _linear(node: Node, x: Node, weight: Node, bias: Node | None = None) -> Node:
    product = reshape(
        build.matmul(build.as_matrix(x), transpose(weight), node.attribute), node.shape
    )
    return product if bias is None else product + bias


# Writes and optimizer updates


@expansion(Op.ASSIGN)
def _assign(node: Node, old: Node, new: Node) -> Node:
    return build.expand(new, node.shape)


@expansion(Op.INCREMENT)
def _increment(node: Node, step: Node) -> Node:
    return step + 1


@expansion(Op.DESCEND)
def _descend(node: Node, parameter: Node, direction: Node, rate: Node) -> Node:
    return fma(-cast(rate, parameter.dtype), direction, parameter)


@expansion(Op.AVERAGE)
def _average(node: Node, old: Node, sample: Node, decay: Node, gain: Node) -> Node:
    power = like(Op.WHOLE_POWER, sample, attribute=node.attribute)
    return fma(cast(gain, old.dtype), power, cast(decay, old.dtype) * old)


@expansion(Op.ADAM)
def _adam(
    node: Node,
    parameter: Node,
    mean: Node,
    square: Node,
    step: Node,
    rate: Node,
    beta1: Node,
    beta2: Node,
    epsilon: Node,
) -> Node:
    dtype = parameter.dtype
    corrected_rate = cast(rate / (1 - elementwise(Op.POW, beta1, step)), dtype)
    correction = cast(like(Op.RSQRT, 1 - elementwise(Op.POW, beta2, step)), dtype)
    spread = fma(sqrt(square), correction, cast(epsilon, dtype))
    return fma(-corrected_rate, mean / spread, parameter)
