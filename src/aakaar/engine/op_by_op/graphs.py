"""Make the calls for a trace: one for each op, and one for the VJP of each op on a tape."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from aakaar.engine.op_by_op import joins
from aakaar.engine.op_by_op.calls import Calls
from aakaar.engine.op_by_op.expressions import NUMBERED
from aakaar.engine.trace import Trace
from aakaar.ir import ops
from aakaar.ir.ops import Kind, Op
from aakaar.ir.primitives import result_types
from aakaar.rules.tape import much_sliced
from aakaar.rules.writes import CAT

FEW_PIECES = 4  # in a concatenation that is one call. Each count of them takes a plan
_VIEW, _SOURCE, _RESHAPE, _BACKWARD = Kind.VIEW, Kind.SOURCE, ops.RESHAPE, ops.BACKWARD


def add_trace(calls: Calls, trace: Trace) -> None:
    nodes, table, expressions, leaves = trace.nodes, calls.table, calls.expressions, calls.leaves
    results: dict[int, Sequence[int]] = {}  # of each tuple that is needed
    operands_of, order = trace.wiring
    for number in order:
        node, operands = nodes[number], operands_of[number]
        op, dtype, shape, attribute = node.op, node.dtype, node.shape, node.attribute
        if op.kind is _SOURCE:
            expressions[number] = table.source(op, dtype, shape, attribute)
            if op not in NUMBERED:
                leaves[number] = ()
            continue
        if op is _RESHAPE:
            expressions[number] = table.view(op, shape, None, expressions[operands[0]])
            leaves[number] = leaves[operands[0]]
            continue
        if op is _BACKWARD:
            results[number] = _play_tape(calls, attribute, operands)
            continue
        if op is ops.RESULT:
            if (maker := operands[0]) not in results:
                results[maker] = calls.call(expressions[maker], leaves[maker])
            made = results[maker][attribute]
        elif op is CAT and 0 not in shape and _takes_table(calls, operands, operands):
            made = joins.concatenated(calls, shape, attribute, operands[: len(operands) // 2])
        else:
            expression, own = calls.joined(op, dtype, shape, attribute, operands)
            if op.kind is _VIEW or (op in result_types and hasattr(node, "results")):
                expressions[number], leaves[number] = expression, own
                continue
            [made] = calls.call(expression, (*own, number) if op is ops.CHECK else own)
        expressions[number], leaves[number] = expressions[made], leaves[made]


def _takes_table(calls: Calls, cat_operands: Sequence[int], copied: Sequence[int]) -> bool:
    """A table copies in row-major order, so channels that may be last need the op's own plan."""
    if len(cat_operands) <= 2 * FEW_PIECES:
        return False
    if not calls.table.has_convolution:
        return True
    parts = (x for number in copied for x in calls.expressions[number].walk())
    return not any(x.op is ops.PERMUTE and len(x.shape) > 2 for x in parts)


def _play_tape(calls: Calls, tape: Sequence[Any], values: Sequence[int]) -> list[int]:
    """Each leaf's gradient. They are added up in the order that `passes/autodiff.py` adds them."""
    totals: dict[int, int] = {0: values[0]}
    seeds: dict[int, dict[int, int]] = defaultdict(dict)  # of a tuple's results
    found, sliced = [], much_sliced(tape)

    def accumulate(totals: dict[int, int], key: int, part: int) -> None:
        totals[key] = calls.apply(ops.ADD, None, totals[key], part) if key in totals else part

    for number, (op, attribute, positions, parents) in enumerate(tape):
        given = [values[n] for n in positions]
        grad = totals[number] if number in totals else given[0]  # as a further root's is
        if op is ops.INPUT:
            found.append(grad)
        elif op is ops.RESULT:
            accumulate(seeds[parents[0]], attribute, grad)
        elif op is ops.SLICE and (parent := parents[0]) in sliced:
            whole = calls.expressions[given[1]]
            total = totals[parent] if parent in totals else calls.zeros(whole.dtype, whole.shape)
            totals[parent] = calls.added_to_slice(total, attribute, given[2], grad)
        elif op is CAT and _takes_table(calls, given[1:], [grad]):
            wanted = [n for n, parent in enumerate(parents) if parent is not None]
            pieces = joins.parted(calls, grad, attribute, given[1 : 1 + len(parents) // 2], wanted)
            for n, part in zip(wanted, pieces, strict=True):
                accumulate(totals, parents[n], part)
        else:
            grads, seeded = (grad,), ()
            if number in seeds:
                seeded, grads = zip(*sorted(seeds[number].items()), strict=True)
            is_wanted = tuple([parent is not None for parent in parents])
            entries = _tape_of_one(op, attribute, len(given), is_wanted, seeded)
            dtype = calls.expressions[grads[0]].dtype
            request = calls.joined(_BACKWARD, dtype, (), entries, (*grads, *given))
            parts = iter(calls.call(*request, grads[0]))
            for parent in parents:
                if parent is not None:
                    accumulate(totals, parent, next(parts))
    return found


@functools.lru_cache(maxsize=1024)
def _tape_of_one(
    op: Op, attribute: Any, count: int, is_wanted: tuple[bool, ...], seeded: tuple[int, ...]
) -> tuple[Any, ...]:
    """For a request whose operands are the gradients, and then the `count` values of an entry.

    The gradients of a tuple's `seeded` results go in as further roots.
    """
    own, first = len(seeded), len(seeded) or 1
    roots = [(ops.RESULT, result, (n, first), (own,)) for n, result in enumerate(seeded)]
    ends = iter(range(own + 1, own + 1 + len(is_wanted)))
    parents = tuple(next(ends) if wanted else None for wanted in is_wanted)
    entry = (op, attribute, tuple(range(first, first + count)), parents)
    return (*roots, entry, *[(ops.INPUT, None, (), ())] * sum(is_wanted))
