"""One call of `scan`: its function runs once, and what that captures becomes the body of a loop.

    xs [100, 3]  -->  row [3]  --+--function-->  next carry, row of the result
    init  [5]  -->  carry [5]  --+

A row is an example, as under `vmap`, and a carry is one of a higher level. So a node's level says
what it depends on. What depends on neither stays outside, as an invariant. A row's product with a
weight, and a check of a row, are batched and go before the loop.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from aakaar.engine import pending
from aakaar.engine.pending import DeferredError, Pending, user_line
from aakaar.frontend.core.capture import current, record
from aakaar.frontend.core.handle import wrap
from aakaar.frontend.core.history import End, GradientBoundary, History, mode
from aakaar.frontend.core.tuples import record_several
from aakaar.frontend.transforms.apply_rule import Value
from aakaar.frontend.transforms.batching import VmapTrace, next_level
from aakaar.ir import build, ops
from aakaar.ir.dtypes import bool_
from aakaar.ir.function import Function
from aakaar.ir.graph import Node, TensorType, ancestors
from aakaar.ir.ops import Kind
from aakaar.ir.primitives import is_tuple
from aakaar.ir.requirements import hints
from aakaar.rules.launches import LAUNCH
from aakaar.rules.loops import DETACH, LOOP, Loop, has_gradient, rebuilt
from aakaar.rules.products import LINEAR, MATMUL

if TYPE_CHECKING:
    from aakaar.frontend.tensor_class import Tensor


class ScanTrace(VmapTrace):
    def __init__(self, length: int) -> None:
        super().__init__(length, randomness="different")
        self._carry_level = next_level()
        self.carries: dict[Pending, Tensor] = {}  # for each, what it starts as

    def carry(self, start: Tensor) -> Tensor:
        """A tensor that stands for a carry in every turn. Any turn may make it require grad."""
        node = pending.placeholder(ops.EXAMPLE, start.dtype, start._shape, start._device)
        node.level, self.carries[node] = self._carry_level, start
        carry = wrap(node)
        if mode.enabled and start.dtype.is_floating_point:
            carry._history = End(carry)
        return carry

    def goes_before(self, node: Pending) -> bool:
        """Whether to compute it for all the turns at once. Anything else might be much larger."""
        if node.level != self._level:
            return False
        if node.op is LINEAR or node.op is MATMUL:
            return not all(map(self.differs, node.operands[:2]))
        return node.op is ops.EXAMPLE or node.op is ops.CHECK

    def check_target(self, old: Pending) -> None:
        if self.is_from_outside(old):
            raise RuntimeError(
                f"scan: the function writes to a tensor that it did not make (at {user_line()}), "
                "which would happen once and not in every turn. Write to a clone(), and return "
                "that as a carry"
            )

    def check_write(self, old: Pending, new: Pending) -> None:
        self.check_target(old)

    def check_read(self, node: Pending) -> None:
        if self.differs(node):
            raise RuntimeError(
                f"scan: cannot read a tensor that differs between turns (at {user_line()}). "
                "item(), numpy(), print(), `if tensor` and moves between devices all read, and so "
                "does an op whose shape depends on values. Use where(), or return it"
            )


def _is_place(node: Pending) -> bool:
    while node.op.kind is Kind.VIEW:
        node = node.operands[0]
    return node.op is ops.PLACE


def _sources(node: Pending, history: History | None) -> list[Value]:
    """An op's operands, each with the history that a gradient would go on to."""
    if node.op is ops.EXAMPLE:
        raise RuntimeError(
            "scan: the function uses a tensor that was kept from inside another scan or vmap, and "
            "has no values outside it; return it from there instead"
        )
    if node.op is LAUNCH:
        raise RuntimeError(f"scan: the kernel {node.attribute.name} cannot be launched in a loop")
    if isinstance(history, GradientBoundary):
        raise RuntimeError(
            f"scan: no gradient can go through {history.name()} in a loop; write the function "
            "in ordinary ops, or scan under no_grad()"
        )
    if history is None or isinstance(history, End):
        return [(x, None) for x in node.operands]
    if history.is_freed or history.values[0] is not node:
        raise RuntimeError(
            "scan: a result's history no longer fits it, after autograd.grad or a write under "
            "no_grad() inside the function; pass retain_graph=True, or detach() the result"
        )
    return list(zip(node.operands, history.parents, strict=True))


class _Body:
    """Captured values as graph nodes. Only history knows which edges were detached, so a value
    is followed together with its history."""

    def __init__(self, trace: ScanTrace, results: Sequence[Value]) -> None:
        self._trace = trace
        self._carries = {x: Node(ops.EXAMPLE, x.dtype, x.shape) for x in trace.carries}
        # Each parameter of the body, and the operand that it is given.
        self.carried = {self._carries[x]: start for x, start in trace.carries.items()}
        self.scanned: dict[Node, Tensor] = {}
        self.invariant: dict[Node, Tensor] = {}
        self.checks: dict[Pending, tuple[Node, ...]] = {}  # the value of each, and if it passes
        made: dict[Value, Node] = {}
        waiting = list(results)
        while waiting:
            value = waiting[-1]
            if value not in made and (given := self._given(*value)):
                made[value] = given
            if value in made:
                waiting.pop()
            elif missing := [x for x in _sources(*value) if x not in made]:
                waiting += missing
            else:
                made[value] = self._op(value[0], tuple([made[x] for x in _sources(*value)]))
        self.outputs = [made[value] for value in results]

    def _given(self, node: Pending, history: History | None) -> Node | None:
        """The parameter that stands for a value, if it is not computed in the body."""
        if carry := self._carries.get(node):
            is_detached = history is None and mode.enabled and node.dtype.is_floating_point
            return build.like(DETACH, carry) if is_detached else carry
        parameter = Node(ops.EXAMPLE, node.dtype, node.shape)
        if self._trace.goes_before(node):
            self.scanned[parameter] = self._trace.batch(wrap(node, history))
        elif self._trace.differs(node) or node.op is ops.CONSTANT or _is_place(node):
            return None
        else:
            self.invariant[parameter] = wrap(node, history)
        return parameter

    def _op(self, node: Pending, operands: tuple[Node, ...]) -> Node:
        if node.op is not ops.CHECK:
            return Node(node.op, node.dtype, node.shape, operands, node.attribute)
        # Its verdict is stacked for afterwards. Meanwhile a bad divisor is 1, and a bad index 0.
        value, ok = self.checks[node] = operands
        divides = isinstance(node.error, DeferredError) and node.error.error is ZeroDivisionError
        return build.where(ok, value, int(divides))


def _saved(body: _Body) -> list[Node]:
    """What the gradient would otherwise need a second loop, or a second product, to make again."""
    products = (x for x in ancestors(body.outputs) if x.op.is_product and not is_tuple(x))
    return [x for x in (*body.carried, *products) if x not in body.outputs[len(body.carried) :]]


def _after_checks(
    results: list[Tensor], checks: list[Pending], stacks: list[Tensor]
) -> list[Tensor]:
    """The results, made to depend on each check of all the turns, as their gradients then do."""
    for check, values, ok in zip(checks, stacks[::2], stacks[1::2], strict=True):
        checked = record(ops.CHECK, values.dtype, values._shape, (values, ok))
        checked._node.error = check.error
        has_passed = (checked == values).all()
        results = [x.where(has_passed, x.new_zeros(())) for x in results]
    return results


def record_loop(trace: ScanTrace, results: Sequence[Tensor], reverse: bool) -> list[Tensor]:
    """The last carries and the stacked rows, given the function's next carries and rows."""
    values = [(node, history if mode.enabled else None) for node, history in map(current, results)]
    body, carried = _Body(trace, values), len(trace.carries)
    counting = pending.constant(False, bool_, (trace.size, 0), results[0]._device)
    scanned = {Node(ops.EXAMPLE, bool_, (0,)): wrap(counting)} | body.scanned
    operands = body.carried | scanned | body.invariant
    tracked = {n for n, x in enumerate(operands.values()) if mode.enabled and x.requires_grad}
    shown = [*body.outputs, *(x for pair in body.checks.values() for x in pair)]
    outputs = [*shown, *_saved(body)] if tracked else shown

    def turn(*parameters: Node) -> list[Node]:
        return rebuilt(outputs, dict(zip(operands, parameters, strict=True)))

    how = Loop(Function.trace(turn, [x.type for x in operands]), carried, len(scanned), reverse)
    rows = (TensorType(x.dtype, (trace.size, *x.shape)) for x in outputs[carried:])
    types = [(dtype, hints(shape)) for dtype, shape in (*how.body.inputs[:carried], *rows)]
    made = record_several(LOOP, types, [*operands.values()], how, len(shown))
    for number, result in enumerate(made if tracked else ()):
        needed, read = how.needs([number], has_gradient)
        if tracked.isdisjoint(read | {n for n in needed if n < carried}):
            result._history = None
    return _after_checks(made[: len(results)], [*body.checks], made[len(results) :])
