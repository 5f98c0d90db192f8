"""Arrange a step's tensors in columns, for `foreach` to update."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence

from aakaar.frontend.ops import creation
from aakaar.frontend.ops.foreach import Batch
from aakaar.frontend.tensor_class import Tensor
from aakaar.ir.dtypes import float64
from aakaar.optim.options import Group, Pairs, is_on
from aakaar.optim.updates import Rule

Rows = Sequence[tuple[Tensor, ...]]  # a parameter, its gradient, and any options of its own
_PER_LAYER = ("lr", "weight_decay")  # in which a model's many groups are apt to differ


def batch_of(
    rule_for: Callable[[Group], Rule],
    group: Group,
    own: Sequence[str],
    rows: Rows,
    state: Mapping[str, Sequence[Tensor]],
) -> Batch:
    """`own` names the rows' options, and `state` has a column for each entry."""
    shared, count = None if own else rule_for(group), len(state)

    def update(parameter: Tensor, *rest: Tensor) -> None:
        rule = shared or rule_for(group | dict(zip(own, rest[count + 1 :], strict=True)))
        rule(parameter, rest[count], dict(zip(state, rest, strict=False)))

    parameters, *read = zip(*rows, strict=True)
    columns = [parameters, *state.values(), *read]
    numbers = [n for n, name in enumerate(state, 1) if name == "step"]
    return Batch(update, columns, len(read), [*numbers, *range(count + 2, len(columns))])


def _key(value: object) -> Hashable:
    if isinstance(value, tuple | list):
        return tuple(map(_key, value))
    return value if value is None or isinstance(value, int | float) else id(value)


def _kind(group: Group, options: Iterable[str]) -> Hashable:
    """Equal for groups that have one formula, and differ in no number but those of a layer."""
    rate, decay = (group[name] for name in _PER_LAYER)
    if isinstance(rate, Tensor) or isinstance(decay, Tensor):
        return id(group)
    return is_on(decay), *(_key(group.get(name)) for name in options if name not in _PER_LAYER)


def merged(
    work: Sequence[tuple[Group, Pairs]],
    options: Iterable[str],
    state_names: Callable[[Group], list[str]],
) -> Iterator[tuple[Group, Rows, Sequence[str]]]:
    """Groups of a kind as one, since each would take a table: its rows, and their own options."""
    kinds: dict[Hashable, list[tuple[Group, Pairs]]] = defaultdict(list)
    for group, pairs in work:
        devices = {parameter._device for parameter, _ in pairs} if len(work) > 1 else ()
        kind = _kind(group, options) if len(devices) == 1 else id(group)
        kinds[kind, *devices, *state_names(group)].append((group, pairs))
    for alike in kinds.values():
        group, pairs = alike[0]
        if len(alike) == 1:
            yield group, pairs, ()
            continue
        own = [name for name in _PER_LAYER if any(x[name] != group[name] for x, _ in alike)]
        values = [float(x[name]) for x, _ in alike for name in own]
        numbers = iter(creation.tensor(values, dtype=float64, device=pairs[0][0].device))
        rows: list[tuple[Tensor, ...]] = []
        for _, pairs in alike:
            theirs = [next(numbers) for _ in own]
            rows += [(*pair, *theirs) for pair in pairs]
        yield group, rows, own
