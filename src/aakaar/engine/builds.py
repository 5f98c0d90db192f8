"""Say why a plan had to be built, by comparing its graph with those of recent plans."""

from __future__ import annotations

import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from aakaar.compiler.settings import Options
from aakaar.engine.pending import user_line
from aakaar.engine.retention import Retention
from aakaar.engine.trace import Trace
from aakaar.ir import ops
from aakaar.ir.dtypes import DType
from aakaar.ir.ops import Op
from aakaar.ir.sizes import format_shape
from aakaar.runtime import timeline

REMEMBERED_PLANS, REMEMBERED_NODES = 256, 100_000
NAMED_OPS = 4  # in the account of how two graphs differ


class Request(NamedTuple):
    """What a plan was asked to be, holding no node."""

    place: str
    start: float
    device: int
    options: Options
    retention: Retention
    edges: tuple[int, ...]
    ops: tuple[Op, ...]
    dtypes: tuple[DType, ...]
    shapes: tuple[tuple[int, ...], ...]
    attributes: tuple[Any, ...]


_recent: deque[Request] = deque(maxlen=REMEMBERED_PLANS)
watchers: list[Callable[[Request, Trace], None]] = []  # shown each graph before its plan is built


def describe(trace: Trace, retention: Retention, options: Options) -> Request:
    columns = zip(*((n.op, n.dtype, n.shape, n.attribute) for n in trace.nodes), strict=True)
    device = trace.nodes[0].device
    return Request(
        user_line(), time.perf_counter(), device, options, retention, trace.edges, *columns
    )


def begin(trace: Trace, retention: Retention, options: Options) -> Request:
    request = describe(trace, retention, options)
    for watcher in watchers:
        watcher(request, trace)
    return request


def finish(request: Request) -> None:
    """Requests are kept even when nobody listens, as a profile usually begins after a warm-up."""
    if timeline.listeners:
        end, reason = time.perf_counter(), _reason(request)
        timeline.announce(
            timeline.Build(request.place, reason or "a new graph", bool(reason), request.start, end)
        )
    _recent.append(request)
    while sum(len(earlier.ops) for earlier in _recent) > REMEMBERED_NODES:
        _recent.popleft()


def _reason(new: Request) -> str | None:
    """How it differs from the nearest earlier request, if any is near."""
    earlier = list(reversed(_recent))
    alike = [old for old in earlier if old.edges == new.edges and old.ops == new.ops]
    if alike:
        nearest = min((_differences(old, new) for old in alike), key=len)
        return "; ".join(nearest) or "its plan had been dropped from the cache"
    neighbours = (_other_ops(old, new) for old in earlier if old.place == new.place)
    return next(filter(None, neighbours), None)


def _differences(old: Request, new: Request) -> list[str]:
    found = []
    if old.device != new.device:
        found.append("it is on another device")
    for name, was, now in zip(Options._fields, old.options, new.options, strict=True):
        if was != now:
            found.append(f"{name}={now}, not {was}")
    if (n := _first_change(new.ops, old.dtypes, new.dtypes)) is not None:
        found.append(f"{_subject(new.ops[n])} is {new.dtypes[n].name}, not {old.dtypes[n].name}")
    if (n := _first_change(new.ops, old.shapes, new.shapes)) is not None:
        after, before = format_shape(new.shapes[n]), format_shape(old.shapes[n])
        found.append(f"{_subject(new.ops[n])} has shape {after}, not {before}")
    if (n := _first_change(new.ops, old.attributes, new.attributes)) is not None:
        if new.ops[n] is ops.BACKWARD:
            found.append("the backward pass takes another path")
        else:
            found.append(f"{new.ops[n].label} takes {new.attributes[n]}, not {old.attributes[n]}")
    if old.retention.outputs != new.retention.outputs:
        found.append("other intermediate results are still held, and so kept")
    elif old.retention.donated != new.retention.donated:
        found.append("other inputs are still held, and so cannot be overwritten")
    return found


def _first_change(made: Sequence[Op], old: Sequence[Any], new: Sequence[Any]) -> int | None:
    """A node that differs: an input, or else one far from the results, as the rest follow it."""
    changed = [n for n in reversed(range(len(made))) if old[n] != new[n]]
    return min(
        changed, key=lambda n: (made[n] is not ops.INPUT, made[n] is ops.BACKWARD), default=None
    )


def _subject(op: Op) -> str:
    return "an input" if op is ops.INPUT else f"the result of {op.label}"


def _other_ops(old: Request, new: Request) -> str | None:
    """None if the two have too little in common to be versions of one computation."""
    before, after = Counter(old.ops), Counter(new.ops)
    if 2 * (before & after).total() <= min(len(old.ops), len(new.ops)):
        return None
    after.subtract(before)
    changes = sorted(after.items(), key=lambda change: -abs(change[1]))
    named = [f"{count:+} {op.label}" for op, count in changes if count]
    if not named:
        return "the same ops are connected in another way"
    more = ", ..." if len(named) > NAMED_OPS else ""
    return f"the graph has changed: {', '.join(named[:NAMED_OPS])}{more}"
