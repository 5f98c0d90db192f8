"""Statements that create tensors, and elementwise statements."""

import math

from aakaar.ir import dtypes
from aakaar.ir.dtypes import DType
from aakaar.ir.graph import broadcast_shape
from random_programs.draft import Draft, Tensor, Use, is_float, is_number, may_kink
from random_programs.estimates import Estimate, need

# Functions whose first two derivatives are under 2 everywhere, and a bound on each one's result.
SMOOTH = {
    "{}.tanh()": lambda bound: 1,
    "{}.sigmoid()": lambda bound: 1,
    "{}.sin()": lambda bound: 1,
    "{}.cos()": lambda bound: 1,
    "{}.erf()": lambda bound: 1,
    "F.gelu({})": lambda bound: bound + 1,
    "F.silu({})": lambda bound: bound + 1,
    "({0} * {0} + 1).log()": lambda bound: 1 + math.log1p(bound * bound),
    "({0} ** 2 + 1).sqrt()": lambda bound: bound + 1,
    "({0} * {0} + 1).rsqrt()": lambda bound: 1,
    "1 / ({0} * {0} + 1)": lambda bound: 1,
    "{} / 3": lambda bound: bound,
    "0.3 * {}": lambda bound: bound,
}
COMPARISONS = ["<", "<=", ">", ">=", "==", "!="]


def any_dtype(d: Draft) -> DType:
    return dtypes.float32 if d.chance(0.6) else d.rng.choice(dtypes.ALL)


def scalar(d: Draft, dtype: DType) -> tuple[float, Estimate]:
    """A number that `dtype` holds exactly."""
    if dtype is dtypes.bool_:
        return d.chance(0.5), Estimate(1, 1)
    value = d.rng.randint(-3 * dtype.is_signed, 3)
    if dtype.is_floating_point and d.chance(0.5):
        return value / 2, Estimate(abs(value) / 2, 0.5)
    return value, Estimate(abs(value), 1)


def create(d: Draft) -> None:
    dtype = any_dtype(d)
    shape = tuple(d.extent() for _ in range(d.rng.choice([0, 1, 1, 2, 2, 2, 2, 3, 3, 4])))
    if d.chance(0.8):
        d.new_input(shape, dtype)
    elif len(shape) == 1:
        start = d.rng.randint(-3, 3)
        estimate = Estimate(d.most(shape[0]) + 3, 1)
        d.source(f"t.arange({start}, {shape[0] + start})", dtypes.int64, shape, estimate)
    else:
        value, estimate = scalar(d, dtype)
        call = d.rng.choice([f"zeros({shape}", f"ones({shape}", f"full({shape}, {value}"])
        d.source(f"t.{call}, dtype=t.{dtype.name})", dtype, shape, estimate.join(Estimate(1, 1)))


def pair(d: Draft, x: Tensor) -> tuple[Tensor, Tensor, DType, tuple]:
    """`x` and a partner in either order, with the type and shape that they combine to."""
    shape = d.broadcastable(x.shape)
    if d.chance(0.2):
        shape = tuple(d.extent() if extent == 1 else extent for extent in (1, *x.shape)[-3:])
    mixed = x.rank and shape and d.chance(0.25)
    y = d.operand(shape, any_dtype(d) if mixed else x.dtype)
    need({x.dtype, y.dtype} != {dtypes.float16, dtypes.bfloat16})
    a, b = (x, y) if d.chance(0.5) else (y, x)
    return a, b, dtypes.promote(a.dtype, b.dtype), broadcast_shape(a.shape, b.shape)


def arithmetic(d: Draft) -> None:
    a, b, dtype, shape = pair(d, d.pick())
    symbol = d.rng.choice("+-**" if is_number(a) and is_number(b) else "+*")
    expression = f"{a} {symbol} {b}"
    if symbol == "*":
        uses = [Use(a, b.bound), Use(b, a.bound)]
        d.compute(expression, dtype, shape, uses, a.bound * b.bound, a.step * b.step, curvature=1)
    else:
        uses = [Use(a), Use(b)]
        d.compute(expression, dtype, shape, uses, a.bound + b.bound, min(a.step, b.step))


def with_scalar(d: Draft) -> None:
    x = d.pick(is_number)
    dtype = dtypes.float32 if not is_float(x) and d.chance(0.2) else x.dtype
    value, (size, step, _) = scalar(d, dtype)
    value = float(value) if dtype is not x.dtype else value
    symbol = d.rng.choice("+-*")
    expression = f"{x} {symbol} {value}" if d.chance(0.6) else f"{value} {symbol} {x}"
    if symbol == "*":
        d.compute(expression, dtype, x.shape, [Use(x, size)], x.bound * size, x.step * step)
    else:
        d.compute(expression, dtype, x.shape, [Use(x)], x.bound + size, min(x.step, step))


def smooth(d: Draft) -> None:
    x = d.pick(is_float, lambda x: x.bound <= 200 or not x.dtype.is_half)
    template, slope = d.rng.choice(list(SMOOTH)), 2
    bound = SMOOTH[template](x.bound)
    if x.bound <= 4 and d.chance(0.2):
        template, bound, slope = "{}.exp()", math.exp(x.bound), math.exp(x.bound)
    uses = [Use(x, slope)]
    d.compute(template.format(x), x.dtype, x.shape, uses, bound, roundings=4, curvature=slope)


def divide(d: Draft) -> None:
    a, b, dtype, shape = pair(d, d.pick(is_float))
    need(is_float(b) and b.dtype is dtype)
    expression, uses = f"{a} / ({b} * {b} + 1)", [Use(a), Use(b, a.bound)]
    need(b.bound <= 200)
    d.compute(expression, dtype, shape, uses, a.bound, roundings=3, curvature=2 * a.bound + 1)


def piecewise(d: Draft) -> None:
    x = d.pick(may_kink)
    if d.chance(0.4):
        a, b, dtype, shape = pair(d, x)
        need((a.step and b.step) or not (a.leaves or b.leaves))
        expression = f"t.{d.rng.choice(['maximum', 'minimum'])}({a}, {b})"
        uses = [Use(a), Use(b)]
        d.compute(expression, dtype, shape, uses, max(a.bound, b.bound), min(a.step, b.step))
    else:
        template = d.rng.choice(["-{}", "{}.abs()", "{}.relu()", "{}.clamp(0, 1)", "{}.clone()"])
        d.compute(template.format(x), x.dtype, x.shape, [Use(x)], x.bound, min(x.step, 1))


def discontinuous(d: Draft) -> None:
    x = d.pick(is_number, lambda x: x.step and not x.dtype.is_half)
    divisor = d.rng.choice([2, 3, 7, -4 if x.dtype.is_signed else 4])
    endings = [f" // {divisor}", f" % {divisor}"]
    endings += [".floor()", ".ceil()", ".round()"] if is_float(x) else [" & 5", " ^ 3", " | 2"]
    expression = f"{x}{'.detach()' * bool(x.leaves)}{d.rng.choice(endings)}"
    d.compute(expression, x.dtype, x.shape, [], 2 * x.bound + 7, min(x.step, 1))


def compare(d: Draft) -> None:
    x, symbol = d.pick(lambda x: x.step), d.rng.choice(COMPARISONS)
    if is_number(x) and d.chance(0.5):
        d.compute(f"{x} {symbol} {scalar(d, x.dtype)[0]}", dtypes.bool_, x.shape, [], 1, 1)
        return
    a, b, dtype, shape = pair(d, x)
    need(a.step and b.step and max(a.bound, b.bound) <= 2**15)
    symbol = d.rng.choice(["&", "|", "^", "& ~"]) if dtype is dtypes.bool_ else symbol
    d.compute(f"{a} {symbol} {b}", dtypes.bool_, shape, [], 1, 1)


def where(d: Draft) -> None:
    a, b, dtype, shape = pair(d, d.pick())
    condition = d.operand(d.broadcastable(shape), dtypes.bool_)
    expression, uses = f"t.where({condition}, {a}, {b})", [Use(condition, 0), Use(a), Use(b)]
    d.compute(expression, dtype, shape, uses, max(a.bound, b.bound), min(a.step, b.step))


def cast(d: Draft) -> None:
    x, dtype = d.pick(), any_dtype(d)
    need(dtype is not x.dtype)
    expression = f"{x}.to(t.{dtype.name})"
    if {x.dtype, dtype} == {dtypes.float32, dtypes.float64}:
        expression += ".clone()"  # or it would alias when float64 stands in for float32
    if is_float(x) and dtype.category is dtypes.Category.INTEGER:
        need(x.bound <= dtypes.limits(dtype)[1])  # the result is undefined when out of range
        expression = expression if dtype.is_signed else f"{x}.abs().to(t.uint8)"
    d.compute(expression, dtype, x.shape, [Use(x)], x.bound, x.step)


STATEMENTS = {
    create: 3,
    arithmetic: 10,
    with_scalar: 5,
    smooth: 7,
    divide: 2,
    piecewise: 4,
    discontinuous: 2,
    compare: 2,
    where: 2,
    cast: 5,
}
