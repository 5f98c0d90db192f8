"""`check_nan`: refuse a result that holds a NaN, and follow that NaN back to where it began.

The plan is rehearsed, with nothing overwritten, and its outputs are looked at. Only if one has a
NaN is a second graph compiled, which says for each primitive whether it gave a NaN or an infinity.
So a NaN that `where` discards, the user's or one inside an op, is never reported.
"""

from __future__ import annotations

import linecache
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from aakaar.compiler import settings
from aakaar.compiler.backends import backend_for
from aakaar.compiler.compiled import CompiledFunction
from aakaar.compiler.pipeline import to_primitives
from aakaar.engine.binding import Binding
from aakaar.engine.failures import undo
from aakaar.engine.functions import Abstraction, abstract
from aakaar.engine.pending import Pending
from aakaar.ir import build, ops
from aakaar.ir.arrays import from_storage, storage_type
from aakaar.ir.dtypes import float32, int32
from aakaar.ir.graph import Node, Origin, constant, elementwise
from aakaar.ir.ops import Kind
from aakaar.ir.plan import CheckFailed
from aakaar.ir.sizes import format_shape
from aakaar.passes.fusion.calls import sources_of
from aakaar.rules.reductions import AMAX, reduce
from aakaar.runtime import timeline
from aakaar.runtime.bound import BoundPlan

FINITE, INFINITE, NAN = range(3)  # the worst element of a tensor
_GIVEN = (ops.INPUT, ops.SCALAR)


def rehearse(roots: Sequence[Pending], nodes: Sequence[Pending], binding: Binding) -> None:
    """If the plan would give a NaN, undo the writes that depend on it and raise."""
    inputs, scalars = ([nodes[n] for n in numbers] for numbers in (binding.inputs, binding.scalars))
    with timeline.unheard():
        try:
            buffers = _run(binding.plan, inputs, scalars)
        except CheckFailed:
            return  # the real run raises it
        results = zip((nodes[n] for n in binding.retention.outputs), buffers, strict=True)
        spoiled = [node for node, buffer in results if _has_nan(node, buffer)]
        del results, buffers
        if spoiled:
            message = _explain(min(spoiled, key=lambda node: node.depth))
            undo({node.operands[0] if node.is_gradient else node for node in spoiled}, roots)
            raise FloatingPointError(message)


def _run(plan: BoundPlan, inputs: Sequence[Pending], scalars: Sequence[Pending]) -> list[Any]:
    buffers = [node.buffer for node in inputs]
    outputs = plan.output_buffers(buffers)
    if confirm := plan.run(buffers + outputs, [node.number for node in scalars], []):
        confirm()
    return outputs


def _has_nan(node: Pending, buffer: object) -> bool:
    if not node.dtype.is_floating_point:
        return False
    stored = backend_for(node.device).fetch(buffer, 0, node.nbytes).view(storage_type(node.dtype))
    return bool(np.isnan(from_storage(stored, node.dtype)).any())


def _explain(result: Pending) -> str:
    whole = abstract([result], with_origins=True)
    graph = to_primitives(whole.function, settings.current.options)
    carriers: dict[Node, dict[Node, Node]] = {}
    for node in (reached := list(graph.outputs)):
        if node not in carriers:
            carriers[node] = _carriers(node)
            reached += carriers[node]
    worst = _survey([x for found in carriers.values() for x in found.values()], whole)

    def follow(node: Node, level: int) -> list[Node]:
        """From a node back through operands that are as bad as `level`, as far as that goes."""
        path = [node]
        while bad := [x for x, seen in carriers[path[-1]].items() if worst[seen] == level]:
            path.append(bad[0])
        return path

    path = follow(graph.outputs[0], NAN)
    lines = _account(path, "a NaN")
    if len(overflow := follow(path[-1], INFINITE)) > 1:
        first, *rest = _account(overflow, "an infinity")
        if overflow[-1].origin != path[-1].origin:
            lines += [f"Before that, {first}", *rest]
    return "\n".join(lines)


def _carriers(node: Node) -> dict[Node, Node]:
    """The operands that could pass a NaN to `node`, each with the part of it that would."""
    operands = node.operands
    if node.op is ops.WHERE and node.dtype.is_floating_point:
        condition, a, b = operands
        if a is not b:
            return {a: build.where(condition, a, 0), b: build.where(condition, 0, b)}
    if node.op is ops.UPDATE:
        operands = operands[2], operands[0]
    if node.op is ops.RESULT:
        operands = sources_of(operands[0])
    return {x: x for x in operands if x.dtype.is_floating_point}


def _survey(nodes: Sequence[Node], whole: Abstraction) -> Mapping[Node, int]:
    """The worst element of each node, computed on the device of what is explained."""
    summaries = {}
    for node in dict.fromkeys(nodes):
        x = build.reshape(build.widen(node), (node.size,))
        infinite = build.cast(elementwise(ops.ABS, x).equals(float("inf")), float32)
        level = build.where(x.differs(x), constant(NAN, float32), infinite)
        summaries[node] = build.cast(reduce(AMAX, level, [0]), int32)
    # Unfused, the many kernels are mostly copies of a few.
    options = settings.current.options._replace(fuse=False)
    backend = backend_for(whole.nodes[-1].device)
    compiled = CompiledFunction(whole.function.returning(summaries.values()), backend, options)
    buffers = _run(compiled.bind({}), whole.inputs, whole.scalars)
    levels = (int(backend.fetch(x, 0, int32.itemsize).view(np.int32)[0]) for x in buffers)
    return dict(zip(summaries, levels, strict=True))


def _account(path: list[Node], what: str) -> list[str]:
    """Say what happened at the far end of a path."""
    source = path[-1]
    if source.op not in _GIVEN:
        return _located(source.origin, f"made {what}")
    users = [x.origin for x in path[:-1] if x.origin and x.origin.op.kind is not Kind.VIEW]
    user = users[-1] if users else path[0].origin
    if source.op is ops.SCALAR:
        return _located(user, f"was given {what} as a number")
    lines = _located(user, f"was given {what} in a tensor of shape {format_shape(source.shape)}")
    if source.origin and source.origin.lines:
        lines.append(f"  that tensor was built at {source.origin.lines[0]}")
    return lines


def _located(origin: Origin | None, event: str) -> list[str]:
    assert origin is not None
    if not origin.lines:
        return [f"{origin.label} {event} (built outside the check_nan block, so at no known line)"]
    line, *callers = origin.lines
    text = linecache.getline(line.file, line.number).strip()
    return [
        f"{origin.label} {event} (built at {line})",
        *([f"    {text}"] if text else []),
        *(f"  called from {caller}" for caller in callers),
    ]
