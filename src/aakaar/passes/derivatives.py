"""One derivative rule for each op.

A rule takes the result's gradient, the result, the operands and, last, the attribute if the op has
one. It returns gradients for the leading operands. They may still have the result's broadcast
shape and type: `autodiff` sums and casts them. A composite with no rule here is differentiated
through its expansion.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from aakaar.ir import build
from aakaar.ir.build import cast, exp, like, log, matmul, reduce, reshape, transpose, where
from aakaar.ir.dtypes import int32, int64
from aakaar.ir.graph import Node, constant, elementwise
from aakaar.ir.ops import Op
from aakaar.ir.sizes import at_most
from aakaar.passes import composites

Gradients = Sequence[Node | None]
Rule = Callable[..., Gradients]
Axes = tuple[int, ...]
RULES: dict[Op, Rule] = {}


def derivative(*ops: Op) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(ops, rule))
        return rule

    return register


# Arithmetic


@derivative(Op.COPY, Op.CAST, Op.EXPAND)
def _identity(grad: Node, out: Node, x: Node, *_: object) -> Gradients:
    return (grad,)


@derivative(Op.FLOOR, Op.CEIL, Op.ROUND, Op.TRUNC, Op.SIGN, Op.FLOOR_DIVIDE)
def _steps(grad: Node, out: Node, *operands: Node) -> Gradients:
    return [build.zeros_like(x) for x in operands]


@derivative(Op.NEG)
def _neg(grad: Node, out: Node, x: Node) -> Gradients:
    return (-grad,)


@derivative(Op.ABS)
def _abs(grad: Node, out: Node, x: Node) -> Gradients:
    return (grad * like(Op.SIGN, x),)


@derivative(Op.ADD)
def _add(grad: Node, out: Node, a: Node, b: Node) -> Gradients:
    return grad, grad


@derivative(Op.SUB)
def _sub(grad: Node, out: Node, a: Node, b: Node) -> Gradients:
    return grad, -grad


@derivative(Op.MUL)
def _mul(grad: Node, out: Node, a: Node, b: Node) -> Gradients:
    return grad * b, grad * a


@derivative(Op.FMA)
def _fma(grad: Node, out: Node, a: Node, b: Node, c: Node) -> Gradients:
    return grad * b, grad * a, grad


@derivative(Op.DIV)
def _div(grad: Node, out: Node, a: Node, b: Node) -> Gradients:
    return grad / b, -grad * (out / b)


@derivative(Op.FMOD)
def _fmod(grad: Node, out: Node, a: Node, b: Node) -> Gradients:
    return grad, -grad * like(Op.TRUNC, a / b)


@derivative(Op.REMAINDER)
def _remainder(grad: Node, out: Node, a: Node, b: Node) -> Gradients:
    return grad, -grad * elementwise(Op.FLOOR_DIVIDE, a, b)


@derivative(Op.POW)
def _pow(grad: Node, out: Node, base: Node, exponent: Node) -> Gradients:
    slope = exponent * elementwise(Op.POW, base, exponent - 1)
    growth = where(base.equals(0) & (exponent >= 0), 0, out * log(base))
    return where(exponent.equals(0), 0, grad * slope), grad * growth


@derivative(Op.WHOLE_POWER)
def _whole_power(grad: Node, out: Node, x: Node, power: int) -> Gradients:
    if power == 1:
        return (grad,)
    return (grad * (power * like(Op.WHOLE_POWER, x, attribute=power - 1)),)


@derivative(Op.MAXIMUM)
def _maximum(grad: Node, out: Node, a: Node, b: Node) -> Gradients:
    share = where(a.equals(b), grad * 0.5, grad)
    return where(a < b, 0, share), where(a > b, 0, share)


@derivative(Op.MINIMUM)
def _minimum(grad: Node, out: Node, a: Node, b: Node) -> Gradients:
    return _maximum(grad, out, b, a)


@derivative(Op.CLAMP)
def _clamp(grad: Node, out: Node, x: Node, low: Node, high: Node) -> Gradients:
    return (
        where((x >= low) & (x <= high), grad, 0),
        where((x < low) & (low < high), grad, 0),
        where((x > high) | (high < low), grad, 0),
    )


@derivative(Op.LERP)
def _lerp(grad: Node, out: Node, start: Node, end: Node, weight: Node) -> Gradients:
    return grad * (1 - weight), grad * weight, grad * (end - start)


@derivative(Op.NAN_TO_NUM)
def _nan_to_num(grad: Node, out: Node, x: Node, nan: Node, high: Node, low: Node) -> Gradients:
    return where(like(Op.ABS, x) < math.inf, grad, grad * 0), None, None, None


@derivative(Op.WHERE)
def _where(grad: Node, out: Node, condition: Node, a: Node, b: Node) -> Gradients:
    return None, where(condition, grad, 0), where(condition, 0, grad)


# Functions


@derivative(Op.SQRT)
def _sqrt(grad: Node, out: Node, x: Node) -> Gradients:
    return (grad / (2 * out),)


@derivative(Op.RSQRT)
def _rsqrt(grad: Node, out: Node, x: Node) -> Gradients:
    return (-0.5 * grad * (out * out * out),)


@derivative(Op.EXP)
def _exp(grad: Node, out: Node, x: Node) -> Gradients:
    return (grad * out,)


@derivative(Op.LOG)
def _log(grad: Node, out: Node, x: Node) -> Gradients:
    return (grad / x,)


@derivative(Op.LOG1P)
def _log1p(grad: Node, out: Node, x: Node) -> Gradients:
    return (grad / (x + 1),)


@derivative(Op.TANH)
def _tanh(grad: Node, out: Node, x: Node) -> Gradients:
    return (grad * (1 - out * out),)


@derivative(Op.ERF)
def _erf(grad: Node, out: Node, x: Node) -> Gradients:
    return (grad * (2 / math.sqrt(math.pi) * exp(-(x * x))),)


@derivative(Op.SIN)
def _sin(grad: Node, out: Node, x: Node) -> Gradients:
    return (grad * like(Op.COS, x),)


@derivative(Op.COS)
def _cos(grad: Node, out: Node, x: Node) -> Gradients:
    return (grad * -like(Op.SIN, x),)


@derivative(Op.RELU)
def _relu(grad: Node, out: Node, x: Node) -> Gradients:
    return (where(out <= 0, 0, grad),)


@derivative(Op.SIGMOID)
def _sigmoid(grad: Node, out: Node, x: Node) -> Gradients:
    return (grad * (1 - out) * out,)


@derivative(Op.SILU)
def _silu(grad: Node, out: Node, x: Node) -> Gradients:
    gate = like(Op.SIGMOID, x)
    return (grad * gate * (1 + x * (1 - gate)),)


@derivative(Op.GELU)
def _gelu(grad: Node, out: Node, x: Node, approximate: bool) -> Gradients:
    switch, scale = composites.gelu_switch(x, approximate), composites.GELU_SCALE
    if approximate:
        slope = (1 - switch * switch) * (scale + 3 * scale * composites.GELU_CUBIC * (x * x))
    else:
        slope = scale * exp(-0.5 * (x * x))
    # Stored by the forward pass, it takes the place of both `x` and the switch.
    return (grad * build.dense(0.5 * (1 + build.fma(x, slope, switch))),)


@derivative(Op.SOFTPLUS)
def _softplus(grad: Node, out: Node, x: Node, beta: Node, threshold: Node) -> Gradients:
    scaled = x * beta
    return (where(scaled > threshold, grad, grad * like(Op.SIGMOID, scaled)),)


# Views and writes


@derivative(Op.RESHAPE)
def _reshape(grad: Node, out: Node, x: Node) -> Gradients:
    return (reshape(grad, x.shape),)


@derivative(Op.PERMUTE)
def _permute(grad: Node, out: Node, x: Node, order: Axes) -> Gradients:
    return (build.permute(grad, [order.index(axis) for axis in range(x.rank)]),)


@derivative(Op.SLICE)
def _slice(grad: Node, out: Node, x: Node, start: Node, along: tuple[int, int]) -> Gradients:
    axis, step = along
    if step == 1:
        return (build.pad(grad, axis, start, x.shape[axis]),)
    target = build.narrow(build.place(x), axis, start, out.shape[axis], step)
    return (build.update(build.zeros_like(x), target, grad),)


@derivative(Op.PAD)
def _pad(grad: Node, out: Node, x: Node, start: Node, axis: int) -> Gradients:
    return (build.narrow(grad, axis, start, x.shape[axis]),)


@derivative(Op.GATHER)
def _gather(grad: Node, out: Node, x: Node, at: Node, axis: int) -> Gradients:
    zeros = build.zeros_like(build.widen(x))
    target = build.gather(build.place(zeros), axis, at)
    return (build.update(zeros, target, build.widen(grad), add=True),)


@derivative(Op.PICK)
def _pick(grad: Node, out: Node, x: Node, at: Node, axis: int) -> Gradients:
    return (where(build.positions(x.shape, axis).equals(at), grad, 0),)


@derivative(Op.UPDATE)
def _update(grad: Node, out: Node, base: Node, target: Node, value: Node, add: bool) -> Gradients:
    rest = grad if add else build.update(grad, target, constant(0, grad.dtype))
    return rest, None, build.read_place(grad, target)


@derivative(Op.ASSIGN)
def _assign(grad: Node, out: Node, old: Node, new: Node) -> Gradients:
    return build.zeros_like(old), grad


@derivative(Op.CAT)
def _cat(grad: Node, out: Node, *rest: Node | int) -> Gradients:
    operands = [x for x in rest if isinstance(x, Node)]
    [axis] = [x for x in rest if isinstance(x, int)]
    count = len(operands) // 2
    pieces = zip(operands[:count], operands[count:], strict=True)
    return [build.narrow(grad, axis, start, piece.shape[axis]) for piece, start in pieces]


# Reductions and products


def _kept(reduced: Node, x: Node, axes: Axes) -> Node:
    return reshape(reduced, build.kept_shape(x.shape, axes))


@derivative(Op.SUM)
def _sum(grad: Node, out: Node, x: Node, axes: Axes) -> Gradients:
    return (build.expand(_kept(grad, x, axes), x.shape),)


@derivative(Op.MEAN)
def _mean(grad: Node, out: Node, x: Node, axes: Axes) -> Gradients:
    return _sum(grad / build.count(x, axes), out, x, axes)


@derivative(Op.VAR)
def _var(grad: Node, out: Node, x: Node, correction: Node, axes: Axes) -> Gradients:
    scale = 2 * _kept(grad, x, axes) / composites.degrees_of_freedom(x, correction, axes)
    return (scale * composites.centered(x, axes),)


@derivative(Op.AMAX, Op.AMIN)
def _shared_extreme(grad: Node, out: Node, x: Node, axes: Axes) -> Gradients:
    hits = cast(x.equals(_kept(out, x, axes)), x.dtype)
    return (_kept(grad, x, axes) / reduce(Op.SUM, hits, axes) * hits,)


@derivative(Op.MAX, Op.MIN)
def _first_extreme(grad: Node, out: Node, x: Node, axes: Axes) -> Gradients:
    """Positions are int32 where they fit, so that a vector holds as many of them as of values."""
    [axis] = axes
    dtype = int32 if at_most(x.shape[axis], (1 << 31) - 1) else int64
    first = composites.first_position(x, _kept(out, x, axes), axis, dtype)
    return (
        where(cast(build.positions(x.shape, axis), dtype).equals(first), _kept(grad, x, axes), 0),
    )


@derivative(Op.CUMSUM)
def _cumsum(grad: Node, out: Node, x: Node, axis: int) -> Gradients:
    return (build.flip(like(Op.CUMSUM, build.flip(grad, axis), attribute=axis), axis),)


@derivative(Op.SOFTMAX)
def _softmax(grad: Node, out: Node, x: Node, axis: int) -> Gradients:
    return (out * (grad - reduce(Op.SUM, grad * out, [axis])),)


@derivative(Op.LOG_SOFTMAX)
def _log_softmax(grad: Node, out: Node, x: Node, axis: int) -> Gradients:
    return (grad - exp(out) * reduce(Op.SUM, grad, [axis]),)


@derivative(Op.NORMALIZE)
def _normalize(grad: Node, out: Node, x: Node, epsilon: Node, axes: Axes) -> Gradients:
    across = composites.centered(grad, axes) - out * reduce(Op.MEAN, grad * out, axes)
    return (across * composites.inverse_deviation(x, epsilon, axes),)


def _product_like(a: Node, b: Node, model: Node, tf32: bool) -> Node:
    """`a @ b`, computed in the layout of `model`, so that no transposing copy follows."""
    if composites.is_transposed(model):
        return transpose(matmul(transpose(b), transpose(a), tf32))
    return matmul(a, b, tf32)


@derivative(Op.MATMUL)
def _matmul(grad: Node, out: Node, a: Node, b: Node, tf32: bool) -> Gradients:
    """A matrix shared by a batch gets one long product, and not many and then their sum."""
    left, right = grad, transpose(b)
    if a.rank == 2 and b.rank > 2:
        left, right = transpose(build.as_matrix(transpose(grad))), build.as_matrix(right)
    of_a = _product_like(left, right, a, tf32)
    if b.rank == 2:
        a, grad = build.as_matrix(a), build.as_matrix(grad)
    return of_a, _product_like(transpose(a), grad, b, tf32)
