"""Statements whose order matters: writes, backward passes, reads and dropped handles."""

from aakaar.ir.build import replace_axis
from aakaar.ir.sizes import Shape
from random_programs.draft import Draft, Tensor, Use, has_axes, is_number
from random_programs.estimates import Estimate, need, stored, summing
from random_programs.movement import subscript
from random_programs.pointwise import scalar


def pick_target(d: Draft) -> Tensor:
    return d.pick(lambda x: not (x.leaves or x.expanded or x.storage in d.saved))


def written_value(d: Draft, target: Tensor, shape: Shape) -> tuple[str, Estimate]:
    if d.chance(0.25):
        value, estimate = scalar(d, target.dtype)
        return str(value), estimate
    x = d.operand(d.broadcastable(shape), target.dtype)
    # PyTorch leaves undefined a write whose source overlaps its target.
    text = f"{x}{'.detach()' * bool(x.leaves)}{'.clone()' * (x.storage is target.storage)}"
    return text, x.storage.estimate


def write(d: Draft, statement: str, target: Tensor, estimate: Estimate) -> None:
    target.storage.estimate = target.storage.estimate.join(stored(estimate, target.dtype, 1))
    d.statements.append(statement)


def in_place(d: Draft) -> None:
    x = pick_target(d)
    need(is_number(x))
    text, shape = subscript(d, x.shape) if d.chance(0.5) else ("", x.shape)
    value, (bound, step, error) = written_value(d, x, shape)
    method, symbol = d.rng.choice([("add_", "+="), ("sub_", "-="), ("mul_", "*=")])
    statement = f"{x}{text}.{method}({value})" if d.chance(0.6) else f"{x}{text} {symbol} {value}"
    if method == "mul_":
        estimate = Estimate(x.bound * bound, x.step * step, x.error * bound + error * x.bound)
    else:
        estimate = Estimate(x.bound + bound, min(x.step, step), x.error + error)
    write(d, statement, x, estimate)


def assign(d: Draft) -> None:
    x = pick_target(d)
    text, shape = subscript(d, x.shape)
    if x.rank and d.chance(0.35):
        axis, _ = d.axis(x.rank)
        count = d.rng.randint(0, d.least(x.shape[axis]))
        positions = f"distinct({d.rng.randrange(1000)}, {count}, {x.shape[axis]})"
        text, shape = f"[{':, ' * axis}t.tensor({positions})]", replace_axis(x.shape, axis, count)
    value, estimate = written_value(d, x, shape)
    write(d, f"{x}{text} = {value}", x, estimate)


def overlapping_write(d: Draft) -> None:
    """A write computed from other elements of its own target."""
    x = pick_target(d)
    need(has_axes(x) and is_number(x))
    axis, _ = d.axis(x.rank)
    head, tail = (f"{x}[{':, ' * axis}{part}]" for part in d.rng.sample([":-1", "1:"], 2))
    statements = [f"{head} = {tail} * 2", f"{head}.copy_({head} - {tail})"]
    statements.append(f"{x}.add_({x}.flip(({axis},)))")
    write(d, d.rng.choice(statements), x, Estimate(2 * x.bound, x.step, 2 * x.error))


def differentiable_write(d: Draft) -> None:
    """A write into a fresh copy, which no backward pass can have saved yet."""
    x = d.pick(lambda x: x.leaves)
    text, shape = subscript(d, x.shape)
    value = d.operand(d.broadcastable(shape), x.dtype)
    uses, bound = [Use(x), Use(value)], x.bound + value.bound
    copy = d.compute(f"{x}.clone()", x.dtype, x.shape, uses, bound, min(x.step, value.step))
    d.statements.append(f"{copy}{text} {d.rng.choice(['=', '+='])} {value}")


def detach(d: Draft) -> None:
    x = d.pick(lambda x: x.leaves)
    d.bind(f"{x}.detach()", Tensor("", x.dtype, x.shape, x.storage, x.expanded))


def backward(d: Draft) -> None:
    x = d.pick(lambda x: x.leaves and x.name not in x.leaves)
    # Unequal weights, since the plain sum of a softmax or a norm has no gradient to get wrong.
    weights = f"t.tensor({d.data(x.shape, -4, 5)} / 4, dtype=t.{x.dtype.name})"
    n = max(d.count(x.shape), 1)
    uses, expression = [Use(x, 1, 1 / n)], f"({x} * {weights}).sum() / {n}"
    loss = d.compute(expression, x.dtype, (), uses, x.bound, roundings=summing(n))
    gain, error = loss.gain, loss.gain_error
    need(error <= 0.01 * min(gain, 10 / n))
    if d.chance(0.3):
        d.read(loss.name, loss.error)
    retain = d.chance(0.4)
    d.statements.append(f"{loss}.backward({'retain_graph=True' * retain})")
    for leaf in sorted(loss.leaves):
        before = d.gradients.get(leaf, Estimate(0))
        d.gradients[leaf] = Estimate(before.bound + gain, 0, before.error + error)
    if not retain:
        d.finished += [x for x in d.tensors if x.leaves and x.name not in x.leaves]
        d.tensors = [x for x in d.tensors if x not in d.finished]
        d.saved.clear()


def use_gradient(d: Draft) -> None:
    leaf = d.pick(lambda x: x.name in d.gradients)
    gradient = d.gradients[leaf.name]
    if leaf.storage in d.saved or d.chance(0.3):
        d.source(f"{leaf}.grad.clone()", leaf.dtype, leaf.shape, gradient)
        return
    stepped = Estimate(leaf.bound + gradient.bound, 0, leaf.error + gradient.error)
    write(d, f"with t.no_grad(): {leaf}.sub_({leaf}.grad * 0.5)", leaf, stepped)


def read(d: Draft) -> None:
    if d.gradients and d.chance(0.3):
        leaf = d.rng.choice(list(d.gradients))
        d.read(f"{leaf}.grad", d.gradients[leaf].error)
    else:
        x = d.rng.choice(d.finished) if d.finished and d.chance(0.2) else d.pick()
        d.read(x.name, x.error)


def delete(d: Draft) -> None:
    """Dropping a handle lets the compiler fuse its value away, or reuse its memory."""
    older = [x for x in d.tensors[:-1] if x.name not in x.leaves]
    need(older)
    x = d.rng.choice(older)
    d.tensors.remove(x)
    d.statements.append(f"del {x}")


STATEMENTS = {
    in_place: 7,
    assign: 5,
    overlapping_write: 2,
    differentiable_write: 2,
    detach: 1,
    backward: 5,
    use_gradient: 5,
    read: 6,
    delete: 12,
}
