"""Remove work that changes no bit: by CSE, dead code elimination and exact identities.

    %1 = permute (permute %0)            %3 = exp %0
    %2 = exp (%1 * 1)             ->     return %3 %3
    return %2 (exp %0)

Identities of real numbers, such as x * 0 and x - x, do not hold in floating point and are not
used, and constant folding is kept to views of constants and to empty tensors.
No empty tensor survives this pass, other than as an output or a custom call's operand.
"""

from __future__ import annotations

from aakaar.ir import build, dtypes, ops
from aakaar.ir.function import Function
from aakaar.ir.graph import Node, constant
from aakaar.ir.ops import Kind
from aakaar.ir.primitives import is_tuple, types_of
from aakaar.rules.combining import REDUCE, SCAN


def simplify(function: Function) -> Function:
    seen: dict[object, Node] = {}
    has_empties = any(0 in node.shape for node in function.nodes)

    def rule(node: Node) -> Node:
        node = (has_empties and _without_empties(node)) or _simpler(node)
        key = (node.op, node.dtype, node.shape, node.operands, node.attribute_key)
        return seen.setdefault(key, node)

    return function.rewrite(rule)


def _without_empties(node: Node) -> Node | None:
    if 0 in node.shape:
        return build.zeros_like(node)
    if node.op.is_custom_call or not any(0 in operand.shape for operand in node.operands):
        return None
    if node.op is ops.UPDATE:
        return node.operands[0]
    types = types_of(node)
    starts = node.attribute.combiner.identities if node.op is REDUCE else [0] * len(types)
    results = [constant(start, *type) for start, type in zip(starts, types, strict=True)]
    return build.tuple_of(results) if is_tuple(node) else results[0]


def _is_one(node: Node) -> bool:
    return node.op is ops.CONSTANT and node.attribute == 1


def _shifts(start: Node) -> bool:
    """Only a start that is known may put some of a pad's operand outside its result."""
    return start.op in (ops.CONSTANT, ops.EXTENT) and start.attribute != 0


def _simpler(node: Node) -> Node:
    """A simpler node with the same value, or `node` itself."""
    if not node.operands:
        return node
    x = node.operands[0]
    if node.op is SCAN and x.shape[node.attribute.axis] == 1:  # it would have no loop
        return build.tuple_of(node.operands) if is_tuple(node) else build.cast(x, node.dtype)
    if node.op.kind is Kind.VIEW and node.op is not ops.PAD and x.op is ops.CONSTANT:
        return constant(x.attribute, node.dtype, node.shape)
    match node.op:
        case ops.COPY if node.attribute is None:
            return build.cast(x, node.dtype)
        case ops.CAST if x.op is ops.CAST and x.operands[0].dtype is node.dtype:
            was_widened = x.dtype is dtypes.computed_as(node.dtype)
            return x.operands[0] if was_widened else node
        case ops.RESULT:
            return build.untupled(node)
        case ops.RESHAPE:
            return build.reshape(x.operands[0] if x.op is ops.RESHAPE else x, node.shape)
        case ops.PERMUTE:
            order = node.attribute
            if x.op is ops.PERMUTE:
                x, order = x.operands[0], tuple(x.attribute[axis] for axis in order)
            moved = [axis for axis in order if x.shape[axis] != 1]
            if moved == sorted(moved):
                return _simpler(Node(ops.RESHAPE, node.dtype, node.shape, (x,)))
            return build.permute(x, order)
        case ops.EXPAND if node.shape == x.shape:
            return x
        case ops.PAD if node.shape == x.shape and not _shifts(node.operands[1]):
            return x
        case ops.SLICE if node.shape == x.shape and node.attribute.step == 1:
            return x
        case ops.MUL | ops.DIV if _is_one(node.operands[1]) and x.dtype is node.dtype:
            return build.expand(x, node.shape)
        case ops.MUL if _is_one(x) and node.operands[1].dtype is node.dtype:
            return build.expand(node.operands[1], node.shape)
        case ops.UPDATE if node.operands[1].op is ops.PLACE and not node.attribute:
            return build.expand(build.cast(node.operands[2], node.dtype), node.shape)
    return node
