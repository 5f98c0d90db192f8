"""Carry derivatives along gradient history, between chosen points: back, or forwards.

With grad mode on, each op's rule is captured at once, so the derivatives have history of their
own. With it off, a segment of ops becomes one backward request, as in `backward()`:

    loss <- ops <- boundary <- ops <- boundary <- ops <- leaves
          request            request            request

At a boundary, a transfer or a custom function, Python takes over. Each request starts from all the
gradients found so far, so every op is differentiated once, however many paths go round a boundary.
The requests are all pending, and on one device they run as one graph.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

from aakaar.engine import pending
from aakaar.engine.pending import RETURNED
from aakaar.frontend.core import jit_hooks, nesting
from aakaar.frontend.core.capture import current, record
from aakaar.frontend.core.handle import wrap
from aakaar.frontend.core.history import End, GradientBoundary, History, age, mode, parents_of
from aakaar.frontend.transforms import apply_rule, backpropagation
from aakaar.ir import ops

if TYPE_CHECKING:
    from aakaar.frontend.tensor_class import Tensor

Totals = dict[History, "Tensor"]


def since(name: str, roots: Iterable[History | None], start: int) -> list[History]:
    """What the roots were made from, back to the age `start`, with the earliest first."""
    found = [root for root in dict.fromkeys(roots) if root is not None and age(root) >= start]
    seen = set(found)
    for history in found:
        if history.is_freed and age(history) > start:
            raise RuntimeError(
                f"{name}: this graph's history was freed by an earlier backward pass; "
                "pass retain_graph=True to the first call to go through it a second time"
            )
        for parent in parents_of(history):
            if parent is not None and parent not in seen and age(parent) >= start:
                seen.add(parent)
                found.append(parent)
    return sorted(found, key=age)


def downstream(ancestry: Iterable[History], sources: Iterable[History]) -> list[History]:
    """The part of an ancestry that was made from any of the sources."""
    reached: set[History | None] = set(sources)
    found = []
    for history in ancestry:
        if not reached.isdisjoint(parents_of(history)):
            reached.add(history)
            found.append(history)
    return found


def add(totals: Totals, found: Iterable[tuple[History, Tensor]]) -> None:
    for history, grad in found:
        totals[history] = totals[history] + grad if history in totals else grad


def _inputs(history: History) -> tuple[apply_rule.Call, list[apply_rule.Value]]:
    """An op's call, and what its rules start from: its inputs and then its result."""
    out, *operands = history.values[: 1 + len(history.parents)]
    call, inputs = apply_rule.call_of(history.op, history.attribute, out, operands)
    return call, [*itertools.zip_longest(inputs, history.parents), (out, history)]


def pull_back(
    history: History, grads: dict[int, Tensor], wanted: Collection[History | None]
) -> list[tuple[History, Tensor]]:
    """The gradients of one op's wanted parents, given those of its results, by their numbers."""
    call, inputs = _inputs(history)
    rule = apply_rule.for_gradients(call, tuple([x in wanted for x in history.parents]), (*grads,))
    inputs += map(current, grads.values())
    found = rule.capture(inputs, history.values[0].device, mode.enabled)
    parents = [x for x in history.parents if x in wanted]
    return [(x, wrap(*value)) for x, value in zip(parents, found, strict=True) if x]


def backwards(seeds: Totals, path: list[History], targets: Collection[History]) -> Totals:
    """The gradients of the targets. `path` is all that lies between them and the seeds."""
    totals, wanted = dict(seeds), {*path, *targets}
    if hooks := jit_hooks.current.hooks:
        hooks.differentiates(path)
    is_requested = not mode.enabled and not nesting.current.vmaps
    if is_requested:
        backpropagation.finish_previous_pass()
    found: Totals = {}
    segment: list[History] = []
    results: dict[History | None, list[History]] = defaultdict(list)  # of each op with several
    for history in reversed(path):
        if history in targets or isinstance(history, GradientBoundary):
            _request(segment, totals, wanted)
        if history in targets and history in totals:
            found[history] = totals[history]
        if isinstance(history, GradientBoundary):
            if history in totals:
                found |= {
                    x: totals[x] for x in targets if isinstance(x, GradientBoundary) and x in totals
                }
                with nesting.transforming(mode.enabled):
                    add(totals, (x for x in history.pull_back(totals) if x[0] in wanted))
        elif history.op is ops.RESULT:  # it waits for its op, so that no segment ends between them
            results[history.parents[0]].append(history)
        elif is_requested:
            segment += [*results.get(history, ()), history]
        elif history in totals:
            add(totals, pull_back(history, {0: totals.pop(history)}, wanted))
        elif grads := {x.attribute: totals.pop(x) for x in results.get(history, ()) if x in totals}:
            add(totals, pull_back(history, grads, wanted))
    _request(segment, totals, wanted)
    return found | {target: totals[target] for target in targets if target in totals}


def _request(segment: list[History], totals: Totals, wanted: Collection[History]) -> None:
    """Differentiate a segment of ops, which are in order from the latest, and empty it."""
    for histories in _by_device(segment):
        seeded = [op for op in histories if op in totals]
        inside, reached = set(histories), set(seeded)
        twins: dict[History, History] = {}
        ends: dict[History, End] = {}  # so that the request knows nothing of what lies beyond
        for op in histories:
            if op not in reached:
                continue
            twins[op] = op.twin()
            for parent, value in zip(op.parents, op.values[1:], strict=False):
                if parent and parent in inside:
                    reached.add(parent)
                elif parent and parent in wanted and parent not in ends:
                    ends[parent] = End(wrap(value))
        for twin in twins.values():
            twin.parents = tuple(x and (twins.get(x) or ends.get(x)) for x in twin.parents)
        seeds = {twins[op]: totals.pop(op) for op in seeded}
        found = _differentiated(seeds, [*twins.values(), *ends.values()]) if seeds else {}
        for grad in found.values():
            grad._node.state |= RETURNED
        add(totals, ((history, found[end]) for history, end in ends.items()))
    segment.clear()


def own(tensor: Tensor) -> Tensor:
    """A derivative as a tensor for the user, which aliases nothing."""
    return record(ops.COPY, tensor.dtype, tensor._shape, (tensor,))


def for_leaves(totals: Totals) -> dict[End, Tensor]:
    """Gradients for leaves to keep, which alias nothing."""
    if mode.enabled:
        if hooks := jit_hooks.current.hooks:
            hooks.differentiates(list(totals))
        return {leaf: own(grad) for leaf, grad in totals.items() if isinstance(leaf, End)}
    gradients: dict[End, Tensor] = {}
    for leaves in _by_device(totals):  # through one more request, they fail together if at all
        gradients |= _differentiated({leaf: totals[leaf] for leaf in leaves}, leaves)
    return gradients


def _differentiated(seeds: Totals, ancestry: list[History]) -> dict[End, Tensor]:
    """One backward request with several seeds, each of which enters through a copy."""
    roots = []
    for history, grad in seeds.items():
        node = current(grad)[0]
        root = History(pending.placeholder(ops.COPY, node.dtype, node.shape), (history,))
        root.values = node, node
        roots.append(root)
    return backpropagation.differentiate(roots[0].values[0], [*roots, *ancestry])


def _by_device(histories: Iterable[History]) -> list[list[History]]:
    groups: dict[int, list[History]] = defaultdict(list)
    for history in histories:
        groups[(history if isinstance(history, End) else history.values[0]).device].append(history)
    return list(groups.values())


def forwards(seeds: Totals, path: list[History]) -> Totals:
    """The tangent of everything on a path from the seeds."""
    tangents = dict(seeds)
    made: dict[History | None, list[apply_rule.Value]] = {}  # for each result of an op
    for history in path:
        if history.op is ops.RESULT and history.parents[0] in made:
            tangents[history] = wrap(*made[history.parents[0]][history.attribute])
            continue
        given = [tangents.get(parent) if parent else None for parent in parents_of(history)]
        if all(tangent is None for tangent in given):
            continue
        if isinstance(history, GradientBoundary):
            with nesting.transforming(mode.enabled):
                tangent = history.push_forward(tangents)
            if tangent is not None:
                tangents[history] = tangent
            continue
        call, inputs = _inputs(history)
        inputs += [current(tangent) for tangent in given if tangent is not None]
        rule = apply_rule.for_tangent(call, tuple([tangent is not None for tangent in given]))
        made[history] = rule.capture(inputs, history.values[0].device, mode.enabled)
        tangents[history] = wrap(*made[history][0])
    return tangents
