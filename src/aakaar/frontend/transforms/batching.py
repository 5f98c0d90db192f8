"""One call of `vmap`: the examples that its function runs on, and the batches that they stand for.

    batch [8, 3]  -->  example [3]  --function-->  example [5]
          |                                              |
          +------------ the same ops, batched ---> batch [8, 5]

Values are batched along the graph's own edges. History is batched apart from them, since only it
knows which of those edges were detached.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NoReturn

from aakaar.engine import cells, pending
from aakaar.engine.pending import WRITE, Pending, user_line
from aakaar.frontend.core import nesting
from aakaar.frontend.core.capture import build, current, record, scalar
from aakaar.frontend.core.handle import Step, replay, wrap
from aakaar.frontend.core.history import (
    GradientBoundary,
    History,
    age,
    mode,
    now,
    origin,
    parents_of,
)
from aakaar.frontend.transforms import apply_rule
from aakaar.ir import ops
from aakaar.ir.dtypes import int64
from aakaar.rules.creation import ARANGE
from aakaar.rules.launches import LAUNCH
from aakaar.runtime.signals import scope

if TYPE_CHECKING:
    from aakaar.frontend.tensor_class import Tensor

RANDOMNESS = ("error", "same", "different")
next_level = itertools.count(
    1
).__next__  # a call inside another is later, and so has a higher level


class _Entrance(GradientBoundary):
    """The history of an example, which leads out of the call to that of its batch."""

    __slots__ = ("batch",)

    def __init__(self, example: Tensor, batch: History) -> None:
        super().__init__(example, example._node)
        self.batch = batch

    @property
    def sources(self) -> tuple[History | None, ...]:
        return (self.batch,)

    def pull_back(self, totals: dict[History, Tensor]) -> NoReturn:
        raise RuntimeError(
            "vmap: a derivative that is taken inside the function cannot reach back to what its "
            "arguments were made from; take it outside"
        )

    def push_forward(self, tangents: dict[History, Tensor]) -> NoReturn:
        self.pull_back(tangents)


class _Batched(GradientBoundary):
    """The result of a custom function for a whole batch, whose derivatives are mapped in turn."""

    __slots__ = ("_sources", "inner", "trace")

    def __init__(self, inner: GradientBoundary, trace: VmapTrace, batch: Pending) -> None:
        super().__init__(wrap(batch), batch)
        self.inner, self.trace = inner, trace
        self._sources = tuple(x and trace.histories.get(x, x) for x in inner.sources)

    @property
    def sources(self) -> tuple[History | None, ...]:
        return self._sources

    @property
    def is_freed(self) -> bool:
        return self.inner.is_freed

    def name(self) -> str:
        return self.inner.name()

    def pull_back(self, totals: dict[History, Tensor]) -> Iterator[tuple[History, Tensor]]:
        trace = self.trace
        with trace.entered():
            found = list(self.inner.pull_back({self.inner: trace.example(totals.pop(self))}))
        for source, grad in found:
            batch = trace.batch(grad)
            is_shared = source not in trace.histories
            yield (source, batch.sum(0)) if is_shared else (trace.histories[source], batch)

    def push_forward(self, tangents: dict[History, Tensor]) -> Tensor | None:
        trace = self.trace
        given = {}
        for inner, outer in zip(self.inner.sources, self._sources, strict=True):
            if inner is not None and outer in tangents:
                batch = tangents[outer]  # even a shared one may be an example of a later call
                batch = batch.expand(trace.size, *batch.shape) if inner is outer else batch
                given[inner] = trace.example(batch)
        with trace.entered():
            tangent = self.inner.push_forward(given)
        return None if tangent is None else trace.batch(tangent)

    def free(self) -> None:
        self.inner.free()


class VmapTrace(nesting.Vmap):
    def __init__(self, size: int, randomness: str) -> None:
        self.size, self._randomness = size, randomness
        self._level = next_level()
        self._older = set(cells.all_pending())  # values of tensors from outside the call
        self._start = now()  # later history is the call's
        self._batches: dict[Pending, Pending] = {}
        self._made: dict[Pending, tuple[apply_rule.TracedRule, list[Pending], list[Pending]]] = {}
        self.histories: dict[History, History] = {}  # for an example's, that of its batch
        self._tracked: dict[History | None, list[History]] = {}  # the same, for each of its results

    @scope
    def entered(self) -> Iterator[None]:
        before = nesting.current.vmaps
        nesting.current.vmaps = (*before, self)
        try:
            with nesting.transforming():
                yield
        finally:
            nesting.current.vmaps = before

    def example(self, batch: Tensor) -> Tensor:
        """A tensor that stands for each row of `batch`."""
        node, history = current(batch)
        example = wrap(self._example(node))
        if history is not None and mode.enabled:
            example._history = _Entrance(example, history)
            self.histories[example._history] = history
        return example

    def _example(self, batch: Pending) -> Pending:
        example = pending.example(batch, self._level)
        self._batches[example] = batch
        return example

    def differs(self, node: Pending) -> bool:
        return node.level >= self._level

    def varies(self, tensor: Tensor) -> bool:
        return self.differs(current(tensor)[0])

    def batch(self, example: Tensor) -> Tensor:
        """A new tensor, with the value of `example` for each row."""
        node, history = current(example)
        history = history if mode.enabled else None
        self._batch_values([node])
        self._batch_history(history)
        batch, history = self._pair(node, history)
        shape = (self.size, *node.shape)
        spread = replay([Step(ops.EXPAND, shape)] * (not self.differs(node)), batch, history)
        return record(ops.COPY, node.dtype, shape, (wrap(*spread),))

    # Values

    def _batch_values(self, roots: Iterable[Pending]) -> None:
        waiting: list[tuple[Pending, tuple[apply_rule.Call, list[Pending]] | None]]
        waiting = [(root, None) for root in roots]
        while waiting:
            node, parts = waiting.pop()
            if not self.differs(node) or node in self._batches:
                continue
            if parts is None:
                _require_batchable(node)
                parts = apply_rule.call_of(node.op, node.attribute, node, node.operands)
                waiting += [(node, parts), *((x, None) for x in parts[1])]
                continue
            call, inputs = parts
            if node.op is ops.RESULT:
                rule, nodes, _ = self._made[inputs[0]]
                self._batches[node] = nodes[rule.results[node.attribute]]
                continue
            rule = apply_rule.for_batch(call, tuple(map(self.differs, inputs)), self.size)
            nodes = rule.follow([self._batches.get(x, x) for x in inputs], node.device)
            self._batches[node] = batch = nodes[rule.results[0]]
            self._made[node] = rule, nodes, inputs
            if node.op is ops.CHECK:
                batch.error = node.error

    # History

    def _is_waiting(self, history: History | None) -> bool:
        if history is None or history in self.histories:
            return False
        if history.is_freed:
            return age(history) > self._start
        return any(map(self.differs, _result(history)))

    def _batch_history(self, root: History | None) -> None:
        found = [root] if root and self._is_waiting(root) else []
        seen = set(found)
        for history in found:
            if history.is_freed:
                raise RuntimeError(
                    "vmap: a result's history was freed by autograd.grad inside the function; "
                    "pass it retain_graph=True, or detach() the result"
                )
            for parent in parents_of(history):
                if parent is not None and parent not in seen and self._is_waiting(parent):
                    seen.add(parent)
                    found.append(parent)
        self._batch_values([node for history in found for node in _result(history)])
        for history in sorted(found, key=age):
            self.histories[history] = self._batched(history)

    def _batched(self, history: History) -> History:
        [result] = _result(history)
        if isinstance(history, GradientBoundary):
            return _Batched(history, self, self._batches[result])
        if history.op is ops.RESULT:
            return self._tracked[history.parents[0]][int(history.attribute)]
        rule, nodes, inputs = self._made[result]
        parents = [self._pair(*x)[1] for x in itertools.zip_longest(inputs, history.parents)]
        tracked = rule.track(nodes, parents)
        # The batch requires grad as the example does, even if none of the rule's ops is tracked.
        self._tracked[history] = [tracked[n] or origin(nodes[n], None) for n in rule.results]
        return self._tracked[history][0]

    def _pair(self, node: Pending, history: History | None) -> apply_rule.Value:
        """A value and its history for the batch. An untracked write can set the two apart."""
        if history is None or not self.differs(node):
            assert history not in self.histories
            return self._batches.get(node, node), history
        if history in self.histories:
            return self._batches[node], self.histories[history]
        spread = Step(ops.EXPAND, (self.size, *node.shape))
        stand_in = pending.constant(0.0, node.dtype, node.shape, node.device)
        return self._batches[node], replay([spread], stand_in, history)[1]

    # What ordinary ops ask

    def is_from_outside(self, value: Pending) -> bool:
        """Whether the tensor with this value was made before the call, or is an argument."""
        while value.state & WRITE and value not in self._older:
            value = value.operands[0]
        return value.op in (ops.INPUT, ops.EXAMPLE) or value in self._older

    def check_write(self, old: Pending, new: Pending) -> None:
        if self.differs(new) and not self.differs(old) and self.is_from_outside(old):
            raise RuntimeError(
                "vmap: cannot write values that differ between examples into a tensor that they "
                f"all share (at {user_line()}), such as batch norm's running statistics. Write to "
                "an argument, to a clone() or to new zeros, or return the values"
            )

    def draws(self) -> int:
        if self._randomness == "error":
            raise RuntimeError(
                f"vmap: the function draws random numbers (at {user_line()}); pass "
                "randomness='different' or randomness='same' to say what each example gets"
            )
        return self.size if self._randomness == "different" else 1

    def own_counter(self, counter: Pending, count: int) -> Pending:
        if self._randomness == "same":
            return counter
        steps = (scalar(0), scalar(count))
        starts = pending.apply(ARANGE, int64, (self.size,), steps, device=counter.device)
        return build(ops.ADD, int64, (), (counter, self._example(starts)))[0]


def _result(history: History) -> tuple[Pending, ...]:
    """The value that a history is of, if it is kept."""
    if isinstance(history, GradientBoundary):
        return (history.example,) if history.example else ()
    return history.values[:1]


def _require_batchable(node: Pending) -> None:
    if node.op is ops.EXAMPLE:
        raise RuntimeError(
            "vmap: the function uses a tensor that was kept from inside another vmapped function, "
            "and has no values outside it; return it from that function instead"
        )
    if node.op is ops.RESULT and node.operands[0].op is LAUNCH:
        raise RuntimeError(
            f"vmap: the kernel {node.operands[0].attribute.name} has no rule for a batch; launch "
            "it outside the function, on the whole batch"
        )
