"""Say why a function had to be compiled, by comparing it with recent ones."""

from __future__ import annotations

import time
from collections import Counter, deque
from collections.abc import Callable
from typing import NamedTuple

from aakaar.compiler.settings import Options
from aakaar.engine.pending import user_line
from aakaar.ir import ops
from aakaar.ir.function import Function
from aakaar.ir.graph import Node
from aakaar.ir.sizes import format_shape
from aakaar.runtime import timeline

REMEMBERED_PLANS, REMEMBERED_NODES = 256, 100_000
NAMED_OPS = 4  # in the account of how two functions differ


class Miss(NamedTuple):
    """A function that the caches lacked, and where and when it was needed."""

    function: Function
    device: int
    options: Options
    place: str
    start: float


_recent: deque[Miss] = deque(maxlen=REMEMBERED_PLANS)
watchers: list[Callable[[Miss], None]] = []  # shown each function before it is compiled


def begin(function: Function, device: int, options: Options) -> Miss:
    miss = Miss(function, device, options, user_line(), time.perf_counter())
    for watcher in watchers:
        watcher(miss)
    return miss


def finish(miss: Miss) -> None:
    """Misses are kept even when nobody listens, as a profile usually begins after a warm-up."""
    if timeline.listeners:
        end, reason = time.perf_counter(), _reason(miss)
        build = timeline.Build(miss.place, reason or "a new graph", bool(reason), miss.start, end)
        timeline.announce(build)
    _recent.append(miss)
    while sum(len(earlier.function.nodes) for earlier in _recent) > REMEMBERED_NODES:
        _recent.popleft()


def _wiring(miss: Miss) -> list[object]:
    return [(node.op, operands) for node, operands in miss.function.equations]


def _reason(new: Miss) -> str | None:
    """How it differs from the nearest earlier one, if any is near."""
    earlier, wiring = list(reversed(_recent)), _wiring(new)
    if alike := [old for old in earlier if _wiring(old) == wiring]:
        nearest = min((_differences(old, new) for old in alike), key=len)
        return "; ".join(nearest) or "its plan had been dropped from the cache"
    neighbours = (_other_ops(x.function, new.function) for x in earlier if x.place == new.place)
    return next(filter(None, neighbours), None)


def _differences(old: Miss, new: Miss) -> list[str]:
    found = ["it is on another device"] * (old.device != new.device)
    for name, was, now in zip(Options._fields, old.options, new.options, strict=True):
        if was != now:
            found.append(f"{name}={now}, not {was}")
    # Inputs come first, and then the earliest ops, as the rest follow from them.
    pairs = sorted(
        zip(old.function.nodes, new.function.nodes, strict=True),
        key=lambda pair: (pair[1].op is not ops.INPUT, pair[1].op is ops.BACKWARD),
    )
    for change in (_type_change, _shape_change, _attribute_change):
        found += next(([text] for pair in pairs if (text := change(*pair))), [])
    if old.function.output_positions != new.function.output_positions:
        found.append("other intermediate results are still held, and so kept")
    elif old.function.donated != new.function.donated:
        found.append("other inputs are still held, and so cannot be overwritten")
    return found


def _subject(node: Node) -> str:
    return "an input" if node.op is ops.INPUT else f"the result of {node.op.label}"


def _type_change(old: Node, new: Node) -> str:
    return f"{_subject(new)} is {new.dtype.name}, not {old.dtype.name}" * (old.dtype != new.dtype)


def _shape_change(old: Node, new: Node) -> str:
    after, before = format_shape(new.shape), format_shape(old.shape)
    return f"{_subject(new)} has shape {after}, not {before}" * (before != after)


def _attribute_change(old: Node, new: Node) -> str:
    if old.attribute_key == new.attribute_key:
        return ""
    if new.op is ops.BACKWARD:
        return "the backward pass takes another path"
    return f"{new.op.label} takes {new.attribute}, not {old.attribute}"


def _other_ops(old: Function, new: Function) -> str | None:
    """None if the two have too little in common to be versions of one computation."""
    before, after = (Counter(node.op for node in function.nodes) for function in (old, new))
    if 2 * (before & after).total() <= min(len(old.nodes), len(new.nodes)):
        return None
    after.subtract(before)
    changes = sorted(after.items(), key=lambda change: (-abs(change[1]), change[0].label))
    named = [f"{count:+} {op.label}" for op, count in changes if count]
    if not named:
        return "the same ops are connected in another way"
    more = ", ..." if len(named) > NAMED_OPS else ""
    return f"the graph has changed: {', '.join(named[:NAMED_OPS])}{more}"
