"""Statements that share memory with NumPy's arrays, or copy tensors together with their aliases.

An array is described as a tensor is, and has the `Storage` of every tensor that may be over it.
"""

from dataclasses import replace

from aakaar.ir import dtypes
from aakaar.ir.build import replace_axis
from random_programs.draft import DIFFERENTIABLE, Draft, Storage, Tensor, has_axes, is_number
from random_programs.effects import write
from random_programs.estimates import Estimate, need
from random_programs.movement import subscript
from random_programs.pointwise import any_dtype, scalar

IMPORTS = ["t.from_numpy({})", "t.as_tensor({})", "t.from_dlpack({})"]
EXPORTS = ["{}.numpy()", "np.asarray({})", "np.from_dlpack({})"]


def untracked(x: Tensor) -> tuple[str, Tensor]:
    """An alias with no history."""
    return f"{x}{'.detach()' * bool(x.leaves)}", Tensor("", x.dtype, x.shape, x.storage, x.expanded)


def as_leaf(x: Tensor) -> None:
    x.leaves, x.gain = frozenset({x.name}), 1


# Arrays


def hold(d: Draft, expression: str, array: Tensor) -> Tensor:
    d.bind(expression, array)
    d.arrays.append(d.tensors.pop())
    return array


def pick_array(d: Draft, is_target: bool = False) -> Tensor:
    fitting = [a for a in d.arrays if not (is_target and (a.expanded or a.storage in d.saved))]
    need(fitting)
    return d.rng.choice(fitting)


def part_of(d: Draft, array: Tensor) -> tuple[str, tuple]:
    """With an ellipsis, without which NumPy gives a scalar for a single element."""
    text, shape = subscript(d, array.shape)
    return f"{array}{text if text == '[...]' else text[:-1] + ', ...]'}", shape


def new_array(d: Draft) -> None:
    dtype, shape = any_dtype(d), tuple(d.extent() for _ in range(d.rng.randint(1, 3)))
    need(dtype is not dtypes.bfloat16)
    high = 1 if dtype is dtypes.bool_ else 8
    values = d.data(shape, -high * dtype.is_signed, high + 1)
    expression = f"np.array({values}, '{dtype.name}', order='{d.rng.choice('CCF')}')"
    _take(d, hold(d, expression, Tensor("", dtype, shape, Storage(Estimate(high, 1)))))


def take_array(d: Draft) -> None:
    _take(d, pick_array(d))


def _take(d: Draft, array: Tensor) -> None:
    text, shape = part_of(d, array) if d.chance(0.4) else (array.name, array.shape)
    if d.chance(0.2):
        text, shape = f"{text}.T", shape[::-1]
    is_leaf = array.dtype in DIFFERENTIABLE and not array.expanded and d.chance(d.leaf_share / 2)
    expression = d.rng.choice(IMPORTS).format(text) + ".requires_grad_()" * is_leaf
    x = d.bind(expression, replace(array, shape=shape))
    if is_leaf:
        as_leaf(x)


def give_array(d: Draft) -> None:
    text, alias = untracked(d.pick(lambda x: x.dtype is not dtypes.bfloat16))
    hold(d, d.rng.choice(EXPORTS).format(text), alias)


def through_dlpack(d: Draft) -> None:
    text, alias = untracked(d.pick())
    d.bind(f"t.from_dlpack({text})", alias).storage.is_several = True


def array_view(d: Draft) -> None:
    text, shape = part_of(d, array := pick_array(d))
    hold(d, text, replace(array, shape=shape))


def write_array(d: Draft) -> None:
    text, shape = part_of(d, array := pick_array(d, is_target=True))
    value, estimate = scalar(d, array.dtype)
    if is_number(array) and d.chance(0.5):
        total = Estimate(array.bound + estimate.bound, min(array.step, estimate.step), array.error)
        write(d, f"{text} += {value}", array, total)
    elif d.chance(0.5):
        write(d, f"{text} = {value}", array, estimate)
    else:
        write(d, f"{text} = {d.data(shape, 0, 2 + 5 * is_number(array))}", array, Estimate(6, 1))


def seen(array: Tensor) -> str:
    return f"t.as_tensor({array}.copy())"


def read_array(d: Draft) -> None:
    d.read(seen(array := pick_array(d)), array.error)


def drop_array(d: Draft) -> None:
    """When the last goes, the tensors over it are lazy again."""
    d.arrays.remove(array := pick_array(d))
    d.statements.append(f"del {array}")


# Copies


def parameter(d: Draft) -> None:
    text, alias = untracked(d.pick(lambda x: x.dtype in DIFFERENTIABLE and not x.expanded))
    as_leaf(d.bind(f"t.nn.Parameter({text})", alias))
    d.parameters.add(alias.name)


def windows(d: Draft) -> None:
    x = d.pick(has_axes)
    axis, written = d.axis(x.rank)
    size, step = d.rng.randint(1, 3), d.rng.randint(1, 3)
    need(d.least(x.shape[axis]) >= size)
    shape = (*replace_axis(x.shape, axis, (x.shape[axis] - size) // step + 1), size)
    text, alias = untracked(x)
    alias.shape, alias.expanded = shape, x.expanded or step < size
    d.bind(f"{text}.unfold({written}, {size}, {step})", alias)


def write_and_show(d: Draft) -> None:
    """A write to a tensor that has aliases, one of which is then read."""
    x = d.pick(lambda x: not (x.leaves or x.expanded or x.storage in d.saved))
    need(others := [y for y in d.tensors + d.arrays if y.storage is x.storage and y is not x])
    value, estimate = scalar(d, x.dtype)
    write(d, f"{x}{subscript(d, x.shape)[0]} = {value}", x, estimate)
    other = d.rng.choice(others)
    d.read(seen(other) if other in d.arrays else other.name, other.error)


def copy_together(d: Draft) -> None:
    """A tensor and some that may alias it. A copy of one that requires grad is a new leaf."""
    how, first = d.rng.choice(["shallow", "deep", "deep", "pickled", "saved", "saved"]), d.pick()
    aliases = [x for x in d.tensors if x.storage is first.storage and not x.storage.is_several]
    chosen = [x for x in aliases if x is first or d.chance(0.7)] or [first]
    storage = first.storage if how == "shallow" else Storage(first.storage.estimate)
    is_tracked = [
        x.leaves and not x.expanded and (how != "deep" or x.name in x.leaves) for x in chosen
    ]
    texts = [
        x.name if keeps else untracked(x)[0] for x, keeps in zip(chosen, is_tracked, strict=True)
    ]
    copies = d.bind(f"{how}(t, [{', '.join(texts)}])", Tensor("", first.dtype, (), storage))
    d.tensors.pop()
    for number, x in enumerate(chosen):
        twin = d.bind(f"{copies}[{number}]", Tensor("", x.dtype, x.shape, storage, x.expanded))
        if is_tracked[number]:
            as_leaf(twin)
            if x.name in d.parameters:
                d.parameters.add(twin.name)
            elif how == "deep" and x.name in d.gradients:
                d.gradients[twin.name] = d.gradients[x.name]
    d.statements.append(f"del {copies}")


STATEMENTS = {
    new_array: 8,
    take_array: 5,
    give_array: 8,
    through_dlpack: 2,
    array_view: 3,
    write_array: 16,
    read_array: 4,
    drop_array: 6,
    parameter: 2,
    windows: 2,
    copy_together: 12,
    write_and_show: 12,
}
