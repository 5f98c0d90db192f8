"""Statements that move elements: views, joins, pads, gathers and scatters."""

from aakaar.ir.build import replace_axis
from aakaar.ir.index import Index, product
from aakaar.ir.sizes import Shape
from random_programs.draft import Draft, Use, has_axes, is_number
from random_programs.estimates import need, summing


def subscript(d: Draft, shape: Shape) -> tuple[str, Shape]:
    """Slices, positions and new axes for a tensor of `shape`, and the shape that they leave."""
    parts: list[str] = []
    left: list[Index] = []
    for extent in shape:
        room = d.least(extent)
        if d.chance(0.08):
            parts.append("None")
            left.append(1)
        if d.chance(0.35):
            parts.append(":")
            left.append(extent)
        elif room and d.chance(0.25):
            parts.append(str(d.rng.randrange(-room, room)))
        else:
            spare = room if d.chance(0.1) else room // 2
            start = d.rng.randint(0, spare)
            cut, step = d.rng.randint(0, spare - start), d.rng.choice([1, 1, 1, 2, 3])
            parts.append(f"{start or ''}:{-cut or ''}" + f":{step}" * (step > 1))
            left.append((extent - start - cut + step - 1) // step)
    return f"[{', '.join(parts) or '...'}]", tuple(left)


def part(d: Draft) -> None:
    x = d.pick(has_axes)
    text, shape = subscript(d, x.shape)
    d.view(f"{x}{text}", x, shape)


def permute(d: Draft) -> None:
    x = d.pick(lambda x: x.rank > 1)
    order = d.rng.sample(range(x.rank), x.rank)
    call = f"permute({', '.join(map(str, order))})"
    if d.chance(0.6):
        (a, b), order = order[:2], list(range(x.rank))
        order[a], order[b], call = b, a, f"transpose({a}, {b})"
    d.view(f"{x}.{call}", x, tuple(x.shape[axis] for axis in order))


def reshape(d: Draft) -> None:
    x = d.pick(has_axes)
    factors = []
    for extent in x.shape:
        divisors = [k for k in range(2, 8) if extent % k == 0]
        divisor = d.rng.choice(divisors) if divisors else 1
        factors += [extent // divisor, divisor]
    shape: list[Index] = [1] * d.rng.randint(1, 3)
    for factor in factors:
        shape[d.rng.randrange(len(shape))] *= factor
    d.view(f"{x}.reshape({tuple(shape)})", x, tuple(shape))


def change_rank(d: Draft) -> None:
    x = d.pick(has_axes)
    axis, written = d.axis(x.rank)
    before, after = x.shape[:axis], x.shape[axis:]
    if after[0] == 1:
        d.view(f"{x}.squeeze({written})", x, before + after[1:])
    elif d.chance(0.6):
        d.view(f"{x}.flatten({written})", x, (*before, product(after)))
    else:
        d.view(f"{x}.unsqueeze({axis})", x, (*before, 1, *after))


def expand(d: Draft) -> None:
    x = d.pick()
    padded = x.shape if 1 in x.shape else (1, *x.shape)
    shape = tuple(d.extent() if extent == 1 else extent for extent in padded)
    d.view(f"{x}.expand({shape})", x, shape, expands=True)


def flip(d: Draft) -> None:
    x = d.pick(has_axes)
    axes = tuple(dict(d.axis(x.rank) for _ in range(2)).values())
    d.compute(f"{x}.flip({axes})", x.dtype, x.shape, [Use(x)], x.bound, x.step)


def join(d: Draft) -> None:
    x = d.pick()
    others = range(d.rng.choice([1, 1, 2]))
    if x.rank and d.chance(0.65):
        axis, written = d.axis(x.rank)
        pieces = [x, *(d.operand(replace_axis(x.shape, axis, d.extent()), x.dtype) for _ in others)]
        name, shape = "cat", replace_axis(x.shape, axis, sum(p.shape[axis] for p in pieces))
    else:
        axis, written = d.axis(x.rank + 1)
        pieces = [x, *(d.operand(x.shape, x.dtype) for _ in others)]
        name, shape = "stack", (*x.shape[:axis], len(pieces), *x.shape[axis:])
    d.rng.shuffle(pieces)
    expression = f"t.{name}([{', '.join(map(str, pieces))}], {written})"
    bound, step = max(p.bound for p in pieces), min(p.step for p in pieces)
    d.compute(expression, x.dtype, shape, [Use(p, 1, 1) for p in pieces], bound, step)


def pad(d: Draft) -> None:
    x = d.pick(has_axes, is_number)
    shape, amounts = list(x.shape), []
    for axis in range(-1, -1 - d.rng.randint(1, x.rank), -1):
        low = -1 if d.least(shape[axis]) > 2 else 0
        amounts += [d.rng.randint(low, 3), d.rng.randint(low, 3)]
        shape[axis] += sum(amounts[-2:])
    expression = f"F.pad({x}, {tuple(amounts)}{d.rng.choice(['', '', ', value=2'])})"
    d.compute(expression, x.dtype, tuple(shape), [Use(x, 1, 1)], max(x.bound, 2), min(x.step, 1))


def positions_along(d: Draft, shape: Shape) -> tuple[int, Shape, str]:
    """An axis, and the shape and source of positions along it for a gather or a scatter."""
    axis, _ = d.axis(len(shape))
    need(d.least(shape[axis]) > 0)
    shorter = tuple(n - 1 if d.least(n) > 1 and d.chance(0.2) else n for n in shape)
    picked = replace_axis(shorter, axis, d.extent())
    return axis, picked, f"t.tensor({d.data(picked, 0, shape[axis])})"


def gather(d: Draft) -> None:
    x = d.pick(has_axes)
    axis, shape, positions = positions_along(d, x.shape)
    uses = [Use(x, 1, d.most(shape[axis]))]
    d.compute(f"{x}.gather({axis}, {positions})", x.dtype, shape, uses, x.bound, x.step)


def scatter_add(d: Draft) -> None:
    x = d.pick(has_axes, is_number)
    axis, shape, positions = positions_along(d, x.shape)
    source, n = d.operand(shape, x.dtype), max(d.most(shape[axis]), 1)
    expression = f"{x}.scatter_add({axis}, {positions}, {source})"
    uses, bound = [Use(x), Use(source, n, 1 / n)], x.bound + n * source.bound
    step = min(x.step, source.step)
    d.compute(expression, x.dtype, x.shape, uses, bound, step, roundings=summing(n))


def index_by_tensors(d: Draft) -> None:
    x = d.pick(has_axes)
    first, _ = d.axis(x.rank)
    indexed = x.shape[first : first + d.rng.choice([1, 1, 2])]
    need(d.least(product(indexed)) > 0)
    picked = tuple(d.extent() for _ in range(d.rng.choice([1, 1, 2])))
    parts = [":"] * first + [f"t.tensor({d.data(picked, -n, n)})" for n in indexed]
    shape = (*x.shape[:first], *picked, *x.shape[first + len(indexed) :])
    uses = [Use(x, 1, d.count(picked))]
    d.compute(f"{x}[{', '.join(parts)}]", x.dtype, shape, uses, x.bound, x.step)


STATEMENTS = {
    part: 7,
    permute: 5,
    reshape: 4,
    change_rank: 3,
    expand: 2,
    flip: 2,
    join: 3,
    pad: 2,
    gather: 2,
    scatter_add: 2,
    index_by_tensors: 2,
}
