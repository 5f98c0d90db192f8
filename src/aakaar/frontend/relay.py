"""A backward pass that meets transfers or custom functions, where Python must take over.

    loss <- ops <- junction <- ops <- junction <- ops <- leaves
            leg                leg                leg

Each leg, the ops recorded between one junction and the next, is a backward request of its own that
starts from all the gradients found so far. So every op is differentiated once, however many paths
go round a junction. The requests are all pending, and on one device they run as one graph.
"""

from __future__ import annotations

import copy
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from aakaar.engine.pending import Pending
from aakaar.frontend.capture import current, wrap
from aakaar.frontend.history import End, History, Junction, Leaf, no_grad
from aakaar.ir.ops import Op

if TYPE_CHECKING:
    from aakaar.frontend.handle import Tensor

    Differentiate = Callable[[Pending, list[History]], dict[End, Tensor]]


def relay(
    root: History, seed: Pending, ancestry: list[History], request: Differentiate
) -> dict[End, Tensor]:
    """The gradient of each leaf."""
    totals = {root: wrap(seed)}

    def add(found: Iterable[tuple[History, Tensor]]) -> None:
        for history, grad in found:
            totals[history] = totals[history] + grad if history in totals else grad

    steps = [history for history in ancestry if not isinstance(history, Leaf)]
    steps.sort(key=lambda history: -abs(history.serial))
    with no_grad():
        for is_junction, group in itertools.groupby(steps, lambda x: isinstance(x, Junction)):
            run = list(group)
            for junction in run if is_junction else ():
                if isinstance(junction, Junction) and junction in totals:
                    add(junction.pull_back(totals))
            for ops in () if is_junction else by_device(run):
                add(leg({x: totals.pop(x) for x in ops if x in totals}, ops, request).items())
    # Through one more request, the leaves' gradients are their own, and fail together if at all.
    gradients: dict[End, Tensor] = {}
    for leaves in by_device(totals):
        found = leg({leaf: totals[leaf] for leaf in leaves}, [], request)
        gradients.update((leaf, grad) for leaf, grad in found.items() if isinstance(leaf, End))
    return gradients


def by_device(histories: Iterable[History]) -> list[list[History]]:
    groups: dict[int, list[History]] = defaultdict(list)
    for history in histories:
        groups[(history if isinstance(history, End) else history.values[0]).device].append(history)
    return list(groups.values())


def leg(
    seeds: dict[History, Tensor], ops: list[History], request: Differentiate
) -> dict[History, Tensor]:
    """The gradients of whatever lies just beyond `ops`, which are in order from the latest."""
    if not seeds:
        return {}
    reached = dict.fromkeys(seeds)
    for op in ops:
        if op in reached:
            reached.update(dict.fromkeys(filter(None, op.parents)))
    inside = {op: copy.copy(op) for op in ops if op in reached}
    ends = {
        x: x if isinstance(x, End) else End(wrap(x.values[0])) for x in reached if x not in inside
    }
    stand_ins = {**inside, **ends}
    for op in inside.values():
        op.parents = tuple(parent and stand_ins[parent] for parent in op.parents)
    roots = []
    for history, grad in seeds.items():
        node = current(grad)[0]
        root = History(Pending(Op.COPY, node.dtype, node.shape), (stand_ins[history],))
        root.values = node, node
        roots.append(root)
    gradients = request(roots[0].values[0], [*roots, *stand_ins.values()])
    return {history: gradients[end] for history, end in ends.items()}
