"""Running results along an axis. Each is a composite that expands to scans by a `Combiner`."""

from __future__ import annotations

import functools

from aakaar.ir import build, ops
from aakaar.ir import index as ix
from aakaar.ir.build import cast, like, reshape, where
from aakaar.ir.combiner import Combiner, adding, by_op, greatest, least
from aakaar.ir.dtypes import DType, bool_, float64, int64
from aakaar.ir.graph import Node, constant, elementwise
from aakaar.ir.ops import FLOATS, Axis, Kind, Op
from aakaar.ir.sizes import at_most
from aakaar.rules.combining import scan
from aakaar.rules.reduction_order import FEW_ROWS, current_order
from aakaar.rules.reductions import multiplied, position_type
from aakaar.rules.registry import Gradients, derivative, expansion

CUMSUM = Op("cumsum", Kind.COMPOSITE, Axis, is_linear=True)
CUMPROD = Op("cumprod", Kind.COMPOSITE, Axis)
# The last position so far that has the extreme, which is a NaN if there is one
ARGCUMMAX = Op("argcummax", Kind.COMPOSITE, Axis, gives=int64, shown_as="cummax")
ARGCUMMIN = Op("argcummin", Kind.COMPOSITE, Axis, gives=int64, shown_as="cummin")
LOGCUMSUMEXP = Op("logcumsumexp", Kind.COMPOSITE, Axis, domain=FLOATS)
# a, b: y[0] = b[0], and y[i] = a[i] * y[i - 1] + b[i]
RECURRENCE = Op("recurrence", Kind.COMPOSITE, Axis, shown_as="cumprod")


def _wide(dtype: DType) -> DType:
    """Floats accumulate in float64, as a running result is one long chain of roundings."""
    return float64 if dtype.is_floating_point else dtype


def _shared_scan(combiner: Combiner, axis: int, *values: Node) -> tuple[Node, ...]:
    """Where a few long lines would leave threads idle, each block of them is scanned alone, and is
    then combined with the total of those before it."""
    order, shape = current_order(), values[0].shape
    before, length, after = shape[:axis], shape[axis], shape[axis + 1 :]
    lines = ix.product(before + after)
    if at_most(length, order.longest_lone_scan) or not at_most(lines, FEW_ROWS):
        return scan(combiner, axis, *values)
    block = order.row_block
    count = ix.ceil_divide(length, block)
    padded = (build.shifted(x, axis, 0, count * block) for x in values)
    within = scan(
        combiner, axis + 1, *(reshape(x, (*before, count, block, *after)) for x in padded)
    )
    wide = list(map(cast, within, combiner.dtypes))
    totals = scan(
        combiner, axis, *(build.narrow(x, axis + 1, build.extent(block - 1), 1) for x in wide)
    )
    earlier = [
        _delayed(x, axis, start) for x, start in zip(totals, combiner.identities, strict=True)
    ]

    def compute(node: Node, operands: list[Node]) -> Node:
        return elementwise(node.op, *operands) if operands else node

    blocks = combiner.apply(earlier, wide, compute)
    joined = (reshape(x, (*before, count * block, *after)) for x in blocks)
    return tuple(build.narrow(x, axis, build.extent(0), length) for x in joined)


def _delayed(x: Node, axis: int, first: float = 0) -> Node:
    """Each element's predecessor, and `first` for the one that has none."""
    earlier = build.shifted(x, axis, 1, x.shape[axis])
    return where(build.positions(x.shape, axis).equals(0), first, earlier) if first else earlier


@expansion(CUMSUM)
def _cumsum(node: Node, x: Node) -> Node:
    return _shared_scan(adding(_wide(x.dtype)), node.attribute, x)[0]


@derivative(CUMSUM)
def _cumsum_vjp(grad: Node, out: Node, axis: Axis, x: Node) -> Gradients:
    return (build.flip(like(CUMSUM, build.flip(grad, axis), attribute=axis), axis),)


@expansion(ARGCUMMAX, ARGCUMMIN)
def _running_extreme(node: Node, x: Node) -> Node:
    axis, extreme = node.attribute, greatest if node.op is ARGCUMMAX else least
    [so_far] = _shared_scan(extreme(x.dtype), axis, x)
    positions = cast(build.positions(x.shape, axis), position_type(x.shape[axis]))
    records = where(x.equals(so_far) | x.differs(x), positions, 0)
    return _shared_scan(greatest(records.dtype), axis, records)[0]


@expansion(CUMPROD)
def _cumprod(node: Node, x: Node) -> Node:
    """Only in order does a product meet its zeros and overflows as PyTorch's does."""
    axis, wide = node.attribute, _wide(x.dtype)
    if x.dtype.is_floating_point and current_order().scans_in_order:
        return scan(by_op("prod", ops.MUL, wide, 1), axis, x)[0]
    return multiplied(
        lambda combiner, *values: _shared_scan(combiner, axis, *values), cast(x, wide)
    )


def _carried_back(grad: Node, factors: Node, axis: int) -> Node:
    """y[i] = grad[i] + factors[i + 1] * y[i + 1]."""
    later = _delayed(build.flip(factors, axis), axis)
    return build.flip(like(RECURRENCE, later, build.flip(grad, axis), attribute=axis), axis)


@derivative(CUMPROD)
def _cumprod_vjp(grad: Node, out: Node, axis: Axis, x: Node) -> Gradients:
    """No gradient divides by a factor, so all are right at zeros, to any order."""
    grad, x = cast(grad, float64), cast(x, float64)  # either part alone may be out of range
    return (_delayed(like(CUMPROD, x, attribute=axis), axis, 1) * _carried_back(grad, x, axis),)


@functools.cache
def _recurring(dtype: DType) -> Combiner:
    """A flag marks the identity, whose zero would make NaN of an infinite factor."""

    def join(a: Node, b: Node, is_real: Node, c: Node, d: Node, flag: Node) -> tuple[Node, ...]:
        return a * c, where(is_real, c * b + d, d), is_real | flag

    return Combiner("recurrence", join, (dtype, 1), (dtype, 0), (bool_, False))


@expansion(RECURRENCE)
def _recurrence(node: Node, a: Node, b: Node) -> Node:
    flags = constant(True, bool_, a.shape)
    return scan(_recurring(_wide(a.dtype)), node.attribute, a, build.expand(b, a.shape), flags)[1]


@derivative(RECURRENCE)
def _recurrence_vjp(grad: Node, out: Node, axis: Axis, a: Node, b: Node) -> Gradients:
    of_b = _carried_back(grad, a, axis)
    return where(build.positions(a.shape, axis).equals(0), 0, of_b * _delayed(out, axis)), of_b


@expansion(LOGCUMSUMEXP)
def _logcumsumexp(node: Node, x: Node) -> Node:
    """Sums are scaled by the greatest so far. That is rounded, so that the scale changes seldom."""
    axis = node.attribute
    shift = like(ops.ROUND, _shared_scan(greatest(x.dtype), axis, x)[0])
    shift = where(like(ops.ABS, shift) < float("inf"), shift, 0)
    rescaling = build.exp(elementwise(ops.MINIMUM, _delayed(shift, axis) - shift, 0))
    return shift + build.log(like(RECURRENCE, rescaling, build.exp(x - shift), attribute=axis))


@derivative(LOGCUMSUMEXP)
def _logcumsumexp_vjp(grad: Node, out: Node, axis: Axis, x: Node) -> Gradients:
    """The sum over j >= i of grad[j] * exp(x[i] - out[j]), with no exponent above zero."""
    is_empty = out.equals(float("-inf"))

    def share(part: Node) -> Node:
        return where(is_empty, 0, build.exp(where(is_empty, 0, part - out)))

    return (share(x) * _carried_back(grad, share(_delayed(out, axis, float("-inf"))), axis),)
