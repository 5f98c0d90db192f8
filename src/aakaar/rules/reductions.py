"""Reductions over axes. Each is a composite that expands to a `Combiner`.

A reduction's shape says whether it keeps its axes.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence

from aakaar.ir import build, ops
from aakaar.ir.build import cast, like, reshape, where
from aakaar.ir.combiner import Combiner, adding, by_op, greatest, least
from aakaar.ir.dtypes import DType, int32, int64
from aakaar.ir.graph import Node, constant, elementwise
from aakaar.ir.index import Index
from aakaar.ir.kernel import SHORT
from aakaar.ir.ops import FLOATS, Axes, Kind, Op
from aakaar.ir.primitives import shape_rule
from aakaar.ir.requirements import require, require_alike, require_broadcast, require_count
from aakaar.ir.sizes import Shape, at_most, fixed, hint
from aakaar.rules.reduction_order import current_order, is_row, reduce_axes
from aakaar.rules.registry import Gradients, derivative, expansion

SUM = Op("sum", Kind.COMPOSITE, Axes, is_linear=True)
MEAN = Op("mean", Kind.COMPOSITE, Axes, domain=FLOATS, is_linear=True)
VAR = Op("var", Kind.COMPOSITE, Axes, domain=FLOATS)  # x, correction
SQUARED_DEVIATIONS = Op("squared_deviations", Kind.COMPOSITE, Axes, domain=FLOATS)  # their sum
NORM = Op("norm", Kind.COMPOSITE, Axes, domain=FLOATS)  # Euclidean. At zero its gradient is zero
AMAX = Op("amax", Kind.COMPOSITE, Axes)  # ties share the gradient
AMIN = Op("amin", Kind.COMPOSITE, Axes)
MAX = Op("max", Kind.COMPOSITE, Axes)  # one axis. The first of a tie takes the gradient
MIN = Op("min", Kind.COMPOSITE, Axes)  # one axis
ARGMAX = Op("argmax", Kind.COMPOSITE, Axes, gives=int64)  # one axis
ARGMIN = Op("argmin", Kind.COMPOSITE, Axes, gives=int64)  # one axis
PROD = Op("prod", Kind.COMPOSITE, Axes)  # one axis


@shape_rule(SUM, MEAN, VAR, SQUARED_DEVIATIONS, NORM, AMAX, AMIN, MAX, MIN, ARGMAX, ARGMIN, PROD)
def reduced_shape(node: Node, x: Node, *others: Node) -> Shape:
    require_alike(x, *others)
    if node.op in (ARGMAX, ARGMIN, PROD):
        require_count(node.attribute, 1, "axes")
        require(node.op is PROD or hint(x.shape[node.attribute[0]]), "has no element to point at")
    require_broadcast(kept := build.kept_shape(x.shape, node.attribute), *(y.shape for y in others))
    if node.shape is build.OPEN or node.rank == x.rank:
        return kept
    return tuple(extent for axis, extent in enumerate(x.shape) if axis not in node.attribute)


def reduce(op: Op, x: Node, axes: Sequence[int]) -> Node:
    """A composite reduction that keeps its axes."""
    return Node(op, op.gives or x.dtype, build.kept_shape(x.shape, axes), (x,), tuple(axes))


def sum_to(x: Node, shape: Shape) -> Node:
    """Undo a broadcast from `shape` by summing."""
    aligned = (1,) * (x.rank - len(shape)) + shape
    axes = [axis for axis in range(x.rank) if aligned[axis] == 1 and x.shape[axis] != 1]
    return reshape(reduce(SUM, x, axes) if axes else x, shape)


_COMBINERS = {SUM: adding, AMAX: greatest, MAX: greatest, AMIN: least, MIN: least}


@expansion(*_COMBINERS)
def _reduction(node: Node, x: Node) -> Node:
    [total] = reduce_axes(_COMBINERS[node.op](x.dtype), node.attribute, x)
    return reshape(total, node.shape)


def _kept(reduced: Node, x: Node, axes: Axes) -> Node:
    return reshape(reduced, build.kept_shape(x.shape, axes))


@derivative(SUM)
def _sum_vjp(grad: Node, out: Node, axes: Axes, x: Node) -> Gradients:
    return (build.expand(_kept(grad, x, axes), x.shape),)


@expansion(MEAN)
def _mean(node: Node, x: Node) -> Node:
    return reshape(reduce(SUM, x, node.attribute) / build.count(x, node.attribute), node.shape)


@derivative(MEAN)
def _mean_vjp(grad: Node, out: Node, axes: Axes, x: Node) -> Gradients:
    return _sum_vjp(grad / build.count(x, axes), out, axes, x)


def centered(x: Node, axes: tuple[int, ...]) -> Node:
    return x - reduce(MEAN, x, axes)


def degrees_of_freedom(x: Node, correction: Node, axes: tuple[int, ...]) -> Node:
    return elementwise(ops.MAXIMUM, 0, build.count(x, axes) - correction)


@functools.cache
def _welford(dtype: DType) -> Combiner:
    """Over a mean, the sum of squared deviations from it, and a count (Chan's update)."""

    def join(a: Node, p: Node, m: Node, b: Node, q: Node, n: Node) -> tuple[Node, ...]:
        gap, count = b - a, m + n
        step = gap * (n / elementwise(ops.MAXIMUM, 1, count))
        return a + step, build.fma(step * m, gap, p + q), count

    return Combiner("welford", join, (dtype, 0), (dtype, 0), (dtype, 0))


@expansion(SQUARED_DEVIATIONS)
def _squared_deviations(node: Node, x: Node) -> Node:
    """A row is at hand for a second pass, but columns would come from memory again."""
    axes = node.attribute
    kept = (axis for axis in range(x.rank) if axis not in axes and x.shape[axis] != 1)
    reduced = [axis for axis in axes if x.shape[axis] != 1]
    if current_order().has_welford and reduced and max(kept, default=-1) > min(reduced):
        zeros, ones = (constant(value, x.dtype, x.shape) for value in range(2))
        return reshape(reduce_axes(_welford(x.dtype), axes, x, zeros, ones)[1], node.shape)
    deviation = centered(x, axes)
    return reshape(reduce(SUM, deviation * deviation, axes), node.shape)


@expansion(VAR)
def _var(node: Node, x: Node, correction: Node) -> Node:
    squares = reduce(SQUARED_DEVIATIONS, x, node.attribute)
    return reshape(squares / degrees_of_freedom(x, correction, node.attribute), node.shape)


@derivative(VAR)
def _var_vjp(grad: Node, out: Node, axes: Axes, x: Node, correction: Node) -> Gradients:
    scale = 2 * _kept(grad, x, axes) / degrees_of_freedom(x, correction, axes)
    return (scale * centered(x, axes),)


@expansion(NORM)
def _norm(node: Node, x: Node) -> Node:
    return reshape(build.sqrt(reduce(SUM, x * x, node.attribute)), node.shape)


@derivative(NORM)
def _norm_vjp(grad: Node, out: Node, axes: Axes, x: Node) -> Gradients:
    is_zero = out.equals(0)
    return (_kept(where(is_zero, 0, grad) / where(is_zero, 1, out), x, axes) * x,)


@derivative(AMAX, AMIN)
def _shared_extreme_vjp(grad: Node, out: Node, axes: Axes, x: Node) -> Gradients:
    hits = cast(x.equals(_kept(out, x, axes)), x.dtype)
    return (_kept(grad, x, axes) / reduce(SUM, hits, axes) * hits,)


def position_type(length: Index) -> DType:
    """int32 where that fits, so that a vector holds as many positions as values."""
    return int32 if at_most(length, (1 << 31) - 1) else int64


@derivative(MAX, MIN)
def _first_extreme_vjp(grad: Node, out: Node, axes: Axes, x: Node) -> Gradients:
    [axis] = axes
    dtype = position_type(x.shape[axis])
    first = _first_position(x, _kept(out, x, axes), axis, dtype)
    return (
        where(cast(build.positions(x.shape, axis), dtype).equals(first), _kept(grad, x, axes), 0),
    )


def _first_position(x: Node, extreme: Node, axis: int, dtype: DType) -> Node:
    """Where the extreme along `axis` first lies. It is a NaN if there is one."""
    hit = x.equals(extreme)
    if x.dtype.is_floating_point:
        hit = hit | x.differs(x)
    positions = cast(build.positions(x.shape, axis), dtype)
    return reduce(AMIN, where(hit, positions, build.extent(x.shape[axis], dtype)), [axis])


@expansion(ARGMAX, ARGMIN)
def _argument(node: Node, x: Node) -> Node:
    """Two cheap passes over a row are quicker than one whose combiner carries a position."""
    [axis] = node.attribute
    extreme = reduce(AMAX if node.op is ARGMAX else AMIN, x, [axis])
    return reshape(_first_position(x, extreme, axis, node.dtype), node.shape)


_ORDINARY, _ZERO, _NOT_FINITE = range(3)  # kinds of factor


@functools.cache
def _multiplying(dtype: DType) -> Combiner:
    """For floats, it also finds the highest kind of factor."""
    if not dtype.is_floating_point:
        return by_op("prod", ops.MUL, dtype, 1)

    def join(a: Node, i: Node, b: Node, j: Node) -> tuple[Node, Node]:
        return a * b, elementwise(ops.MAXIMUM, i, j)

    return Combiner("prod", join, (dtype, 1), (int32, _ORDINARY))


def _is_short_and_symbolic(shape: Shape, axis: int) -> bool:
    return not isinstance(shape[axis], int) and at_most(shape[axis], SHORT) and is_row(shape, axis)


def multiplied(combine: Callable[..., Sequence[Node]], x: Node) -> Node:
    """The products that `combine` makes, given a combiner and its operands, in any order.

    Finite factors with a zero among them give zero, even if the others alone overflow.
    """
    if not x.dtype.is_floating_point:
        return combine(_multiplying(x.dtype), x)[0]
    kinds = where(like(ops.ABS, x) < math.inf, cast(x.equals(0), int32), _NOT_FINITE)
    product, kind = combine(_multiplying(x.dtype), x, kinds)
    return where(product.differs(product) & kind.equals(_ZERO), 0, product)


@expansion(PROD)
def _product(node: Node, x: Node) -> Node:
    [axis], is_float = node.attribute, x.dtype.is_floating_point
    if _is_short_and_symbolic(x.shape, axis):
        x = _padded_with_ones(x, axis)  # so that it is written out, and not a loop
    if is_float and x.shape[axis] == 2:  # too few to overflow before a zero, and so far quicker
        return reshape(operator.mul(*_halves(x, axis)), node.shape)
    product = multiplied(lambda combiner, *values: reduce_axes(combiner, [axis], *values), x)
    # Stored, or else a reshape would set the two results apart, and a short axis be read for each.
    is_stored = is_float and product.shape != node.shape
    return reshape(build.dense(product) if is_stored else product, node.shape)


def _halves(x: Node, axis: int) -> list[Node]:
    half = x.shape[axis] // 2
    return [build.narrow(x, axis, build.extent(start), half) for start in (0, half)]


def _padded_with_ones(x: Node, axis: int) -> Node:
    """To a constant length, the next power of two. That changes no bit of a product."""
    width = next(1 << n for n in itertools.count() if at_most(x.shape[axis], 1 << n))
    if x.shape[axis] == width:
        return x
    padded = build.shifted(x, axis, 0, width)
    return where(build.positions(padded.shape, axis) < build.extent(x.shape[axis]), padded, 1)


def _times_the_others(grad: Node, x: Node, axis: int) -> Node:
    """For each factor, `grad` times all the others. Their number is a power of two."""
    if (width := fixed(x.shape[axis])) == 1:
        return grad
    first, second = _halves(x, axis)
    rest, half = _times_the_others(grad, first * second, axis), width // 2
    low, high = (build.shifted(rest * y, axis, n, width) for y, n in ((second, 0), (first, half)))
    return where(build.positions(x.shape, axis) < half, low, high)


@derivative(PROD)
def _prod_vjp(grad: Node, out: Node, axes: Axes, x: Node) -> Gradients:
    [axis] = axes
    scaled = _times_the_others(_kept(grad, x, axes), _padded_with_ones(x, axis), axis)
    return (build.narrow(scaled, axis, build.extent(0), x.shape[axis]),)
