"""Reductions over axes, and scans along one."""

from __future__ import annotations

from collections.abc import Sequence

from aakaar.ir import build, dtypes, ops
from aakaar.ir.build import (
    cast,
    like,
    reshape,
    where,
)
from aakaar.ir.dtypes import int32, int64
from aakaar.ir.graph import Node, elementwise
from aakaar.ir.ops import Kind, Op
from aakaar.ir.sizes import Shape, at_most
from aakaar.rules.batch import (
    along_an_axis,
    batching,
    over_axes,
)
from aakaar.rules.combining import SCAN
from aakaar.rules.reduction_order import reduce_axes
from aakaar.rules.registry import Axes, Gradients, derivative, expansion

# ; axes. A reduction's shape says whether it keeps them
SUM = Op("sum", Kind.COMPOSITE, is_linear=True)
MEAN = Op("mean", Kind.COMPOSITE, is_linear=True)  # ; axes
VAR = Op("var", Kind.COMPOSITE)  # x, correction ; axes
AMAX = Op("amax", Kind.COMPOSITE)  # ; axes. Ties share the gradient
AMIN = Op("amin", Kind.COMPOSITE)  # ; axes
MAX = Op("max", Kind.COMPOSITE)  # ; (axis,). The first of a tie takes the gradient
MIN = Op("min", Kind.COMPOSITE)  # ; (axis,)
ARGMAX = Op("argmax", Kind.COMPOSITE)  # ; (axis,)
ARGMIN = Op("argmin", Kind.COMPOSITE)  # ; (axis,)
CUMSUM = Op("cumsum", Kind.COMPOSITE, is_linear=True)  # ; axis


def reduce(op: Op, x: Node, axes: Sequence[int]) -> Node:
    """A composite reduction that keeps its axes."""
    dtype = dtypes.int64 if op in (ARGMAX, ARGMIN) else x.dtype
    return Node(op, dtype, build.kept_shape(x.shape, axes), (x,), tuple(axes))


def sum_to(x: Node, shape: Shape) -> Node:
    """Undo a broadcast from `shape` by summing."""
    aligned = (1,) * (x.rank - len(shape)) + shape
    axes = [axis for axis in range(x.rank) if aligned[axis] == 1 and x.shape[axis] != 1]
    return reshape(reduce(SUM, x, axes) if axes else x, shape)


_COMBINES = {
    SUM: ops.ADD,
    AMAX: ops.MAXIMUM,
    MAX: ops.MAXIMUM,
    AMIN: ops.MINIMUM,
    MIN: ops.MINIMUM,
}


@expansion(*_COMBINES)
def _reduction(node: Node, x: Node) -> Node:
    return reshape(reduce_axes(x, _COMBINES[node.op], node.attribute), node.shape)


def _kept(reduced: Node, x: Node, axes: Axes) -> Node:
    return reshape(reduced, build.kept_shape(x.shape, axes))


@derivative(SUM)
def _sum_vjp(grad: Node, out: Node, x: Node, axes: Axes) -> Gradients:
    return (build.expand(_kept(grad, x, axes), x.shape),)


@expansion(MEAN)
def _mean(node: Node, x: Node) -> Node:
    return reshape(reduce(SUM, x, node.attribute) / build.count(x, node.attribute), node.shape)


@derivative(MEAN)
def _mean_vjp(grad: Node, out: Node, x: Node, axes: Axes) -> Gradients:
    return _sum_vjp(grad / build.count(x, axes), out, x, axes)


def centered(x: Node, axes: tuple[int, ...]) -> Node:
    return x - reduce(MEAN, x, axes)


def degrees_of_freedom(x: Node, correction: Node, axes: tuple[int, ...]) -> Node:
    return elementwise(ops.MAXIMUM, 0, build.count(x, axes) - correction)


@expansion(VAR)
def _var(node: Node, x: Node, correction: Node) -> Node:
    deviation = centered(x, node.attribute)
    squares = reduce(SUM, deviation * deviation, node.attribute)
    return reshape(squares / degrees_of_freedom(x, correction, node.attribute), node.shape)


@derivative(VAR)
def _var_vjp(grad: Node, out: Node, x: Node, correction: Node, axes: Axes) -> Gradients:
    scale = 2 * _kept(grad, x, axes) / degrees_of_freedom(x, correction, axes)
    return (scale * centered(x, axes),)


@derivative(AMAX, AMIN)
def _shared_extreme_vjp(grad: Node, out: Node, x: Node, axes: Axes) -> Gradients:
    hits = cast(x.equals(_kept(out, x, axes)), x.dtype)
    return (_kept(grad, x, axes) / reduce(SUM, hits, axes) * hits,)


@derivative(MAX, MIN)
def _first_extreme_vjp(grad: Node, out: Node, x: Node, axes: Axes) -> Gradients:
    """Positions are int32 where they fit, so that a vector holds as many of them as of values."""
    [axis] = axes
    dtype = int32 if at_most(x.shape[axis], (1 << 31) - 1) else int64
    first = first_position(x, _kept(out, x, axes), axis, dtype)
    return (
        where(cast(build.positions(x.shape, axis), dtype).equals(first), _kept(grad, x, axes), 0),
    )


def first_position(x: Node, extreme: Node, axis: int, dtype: dtypes.DType) -> Node:
    """Where the extreme along `axis` first lies. It is a NaN if there is one."""
    hit = x.equals(extreme)
    if x.dtype.is_floating_point:
        hit = hit | x.differs(x)
    positions = cast(build.positions(x.shape, axis), dtype)
    return reduce(AMIN, where(hit, positions, build.extent(x.shape[axis], dtype)), [axis])


@expansion(ARGMAX, ARGMIN)
def _argument(node: Node, x: Node) -> Node:
    [axis] = node.attribute
    extreme = reduce(AMAX if node.op is ARGMAX else AMIN, x, [axis])
    return reshape(first_position(x, extreme, axis, node.dtype), node.shape)


@expansion(CUMSUM)
def _cumsum(node: Node, x: Node) -> Node:
    return x if x.shape[node.attribute] == 1 else like(SCAN, x, attribute=node.attribute)


@derivative(CUMSUM)
def _cumsum_vjp(grad: Node, out: Node, x: Node, axis: int) -> Gradients:
    return (build.flip(like(CUMSUM, build.flip(grad, axis), attribute=axis), axis),)


batching(SUM, MEAN, VAR, AMAX, AMIN, MAX, MIN, ARGMAX, ARGMIN)(over_axes)
batching(CUMSUM)(along_an_axis)
