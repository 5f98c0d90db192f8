"""Give each launch of a custom kernel its one stage, which has an output for each array it writes.

%4 = launch %0 %1 %2 %3 ; scale        custom for row < 1000:
%5 = written %4 ; 1             ->       t0 = %0[0]      an array, by its first element
                                         t1 = %5[0]      starts as a copy of %1, or in its place
                                         t2 = %2         a scalar
"""

from __future__ import annotations

from collections.abc import Iterable

from aakaar.ir import ops
from aakaar.ir.graph import Node
from aakaar.ir.kernel import Action, Load, Scalar, Stage, Term
from aakaar.passes.copies import storage


def launch_stages(launch: Node, users: Iterable[Node]) -> dict[Node, Stage]:
    """The same stage for each result. One that nothing uses still needs memory, and so a node."""
    routine = launch.attribute
    *operands, grid = launch.operands
    used = {node.attribute: node for node in users}
    results = {
        n: used.get(n) or Node(ops.WRITTEN, operands[n].dtype, operands[n].shape, (launch,), n)
        for n in routine.written
    }
    terms: list[Term] = [
        Load(x.dtype, results.get(n, storage(x)).serial, 0, None)
        if n < len(routine.passed)
        else Scalar(x.dtype, x.serial)
        for n, x in enumerate(operands)
    ]
    rows, extents = (grid.shape[0], ()) if grid.rank == 1 else (routine.threads, grid.shape)
    first = results[routine.written[0]]
    stage = Stage(Action.CUSTOM, rows, extents, tuple(terms), (), first.dtype, first.serial, 0)
    return dict.fromkeys(results.values(), stage._replace(routine=routine))


def base_of(result: Node) -> Node | None:
    """The node whose values must be in the memory of `result` before its kernel runs."""
    if result.op is ops.UPDATE:
        return storage(result.operands[0])
    if result.op is ops.WRITTEN:
        launch, number = result.operands[0], result.attribute
        if number not in launch.attribute.filled:
            return storage(launch.operands[number])
    return None


def sources_of(node: Node) -> tuple[Node, ...]:
    """The operands whose values it uses: a launch uses neither its grid nor what it only fills."""
    if node.op is not ops.LAUNCH:
        return node.operands
    filled = node.attribute.filled
    return tuple(x for n, x in enumerate(node.operands[:-1]) if n not in filled)
