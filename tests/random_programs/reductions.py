"""Statements that combine many elements: reductions, normalizations and matrix products."""

import math

from aakaar.ir import dtypes
from aakaar.ir.dtypes import DType
from aakaar.ir.graph import broadcast_shape
from aakaar.ir.index import Index, product
from aakaar.ir.sizes import Shape
from random_programs.draft import Draft, Tensor, Use, has_axes, is_float, is_number, may_kink
from random_programs.estimates import need, summing


def over_axes(d: Draft, x: Tensor, single: bool = False) -> tuple[str, Shape, Index]:
    """A reduction's arguments, its result's shape, and how many elements go into each result."""
    if x.rank == 0 or d.chance(0.15):
        return "", (), product(x.shape)
    axes = dict(d.axis(x.rank) for _ in range(1 if single or d.chance(0.7) else 2))
    keep, written = d.chance(0.5), tuple(axes.values())
    shape = tuple(1 if a in axes else n for a, n in enumerate(x.shape) if keep or a not in axes)
    arguments = f"{written if len(written) > 1 else written[0]}" + ", keepdim=True" * keep
    return arguments, shape, product(x.shape[axis] for axis in axes)


def sum_type(x: Tensor) -> DType:
    return x.dtype if is_float(x) else dtypes.int64


def total(d: Draft) -> None:
    x = d.pick()
    arguments, shape, count = over_axes(d, x)
    n = max(d.most(count), 1)
    expression, uses = f"{x}.sum({arguments})", [Use(x, n, 1 / n)]
    d.compute(expression, sum_type(x), shape, uses, n * x.bound, x.step, roundings=summing(n))


def moment(d: Draft) -> None:
    x = d.pick(is_float)
    arguments, shape, count = over_axes(d, x)
    roundings = summing(d.most(count))
    if d.chance(0.5):
        need(d.least(count) > 0)
        d.compute(f"{x}.mean({arguments})", x.dtype, shape, [Use(x)], x.bound, roundings=roundings)
    else:
        need(d.least(count) > 1 and d.least(product(shape)) > 0)
        expression, uses = f"{x}.var({arguments})", [Use(x, 8 * x.bound)]
        bound = 2 * x.bound**2
        d.compute(expression, x.dtype, shape, uses, bound, roundings=roundings, curvature=8)


def extreme(d: Draft) -> None:
    x = d.pick(may_kink)
    is_position = x.step > 0 and d.chance(0.35)
    arguments, shape, count = over_axes(d, x, single=is_position)
    need(d.least(count) > 0)
    call = f"{d.rng.choice(['max', 'min'])}({arguments})"
    if is_position:
        d.compute(f"{x}.arg{call}", dtypes.int64, shape, [], d.most(count), 1)
    else:
        d.compute(f"{x}.a{call}", x.dtype, shape, [Use(x, 1, 1)], x.bound, x.step)


def cumulative_sum(d: Draft) -> None:
    x = d.pick(has_axes)
    axis, written = d.axis(x.rank)
    n = d.most(x.shape[axis])
    expression, uses = f"{x}.cumsum({written})", [Use(x, n)]
    d.compute(expression, sum_type(x), x.shape, uses, n * x.bound, x.step, roundings=summing(n))


def softmax(d: Draft) -> None:
    x = d.pick(is_float, has_axes)
    axis, written = d.axis(x.rank)
    n = max(d.most(x.shape[axis]), 1)
    name, use, bound = "softmax", Use(x, 2), 1.0
    if d.chance(0.5):
        name, use, bound = "log_softmax", Use(x, 2, n), 2 * x.bound + math.log(n) + 1
    expression = f"{x}.{name}({written})"
    d.compute(expression, x.dtype, x.shape, [use], bound, roundings=4 + summing(n), curvature=6)


def layer_norm(d: Draft) -> None:
    """An epsilon of 1 keeps a nearly constant row from magnifying its rounding errors."""
    x = d.pick(is_float, has_axes)
    inner = x.shape[-d.rng.choice([1, 1, 2]) :]
    need(d.least(product(inner)) > 0)
    n = d.count(inner)
    affine = [d.operand(inner, x.dtype) for _ in range(d.rng.choice([0, 1, 2, 2]))]
    normal = min(math.sqrt(n), 2 * x.bound)
    weight = affine[0].bound if affine else 1
    uses = [Use(x, (2 + normal) * weight), *map(Use, affine, [normal, 1])]
    d.compute(
        f"F.layer_norm({', '.join(map(str, [x, inner, *affine]))}, eps=1.0)",
        x.dtype,
        x.shape,
        uses,
        normal * weight + sum(bias.bound for bias in affine[1:]),
        roundings=summing(n),
        curvature=(2 + normal) * max(weight, 1),
        scale=x.bound * max(weight, 1),
    )


def matrix_product(d: Draft) -> None:
    a = d.pick(is_number, has_axes)
    depth, width = a.shape[-1], d.extent()
    expression, bias = "{} @ {}", []
    if is_float(a) and d.chance(0.35):
        b, shape = d.operand((width, depth), a.dtype), (*a.shape[:-1], width)
        bias = [d.operand((width,), a.dtype)] if d.chance(0.7) else []
        expression = "F.linear({}, {}, {})" if bias else "F.linear({}, {})"
    elif d.chance(0.15):
        b, shape = d.operand((depth,), a.dtype), a.shape[:-1]
    elif a.rank > 1 and d.chance(0.3):
        b, shape = d.operand((width, a.shape[-2]), a.dtype), (*a.shape[:-2], width, depth)
        a, b, depth = b, a, a.shape[-2]
    else:
        batch = d.broadcastable(a.shape[:-2]) if d.chance(0.8) or a.rank > 2 else (d.extent(),)
        b = d.operand((*batch, depth, width), a.dtype)
        shape = (*broadcast_shape(a.shape[:-2], batch), *a.shape[-2:-1], width)
    k = max(d.most(depth), 1)
    need(d.count(shape) * k <= 20_000_000)
    fans = [d.growth(x.shape, (*shape, depth)) / k for x in (a, b)]
    d.compute(
        expression.format(a, b, *bias),
        a.dtype,
        shape,
        [Use(a, k * b.bound, fans[0]), Use(b, k * a.bound, fans[1]), *map(Use, bias)],
        k * a.bound * b.bound + sum(x.bound for x in bias),
        min([a.step * b.step, *(x.step for x in bias)]),
        roundings=summing(k),
        curvature=k,
    )


STATEMENTS = {
    total: 5,
    moment: 4,
    extreme: 4,
    cumulative_sum: 2,
    softmax: 3,
    layer_norm: 2,
    matrix_product: 6,
}
