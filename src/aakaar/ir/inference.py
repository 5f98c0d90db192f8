"""Type inference: a node's type and shape, from its operands and its attribute.

The type is that of the operands, unless the op's declaration says otherwise. An op with no shape
rule takes the operands that its expansion does, all of one type. If it is pointwise they broadcast
against each other, and otherwise to the first.
"""

from __future__ import annotations

import inspect
from typing import Any

from aakaar.ir import ops, requirements
from aakaar.ir.build import OPEN, given
from aakaar.ir.dtypes import DType
from aakaar.ir.graph import Node
from aakaar.ir.ops import Axes, Kind, Op
from aakaar.ir.primitives import expansion, is_tuple, shape_rule
from aakaar.ir.requirements import InvalidIR, require, sizes_of, within
from aakaar.ir.sizes import Shape


def apply(
    op: Op, *operands: Node, attribute: Any = None, shape: Shape = OPEN, dtype: DType | None = None
) -> Node:
    """A node of any op, or else `InvalidIR`. `build.results` takes apart one with several.

    `shape` and `dtype` are needed only where the operands leave them open.
    """
    with within(op.label):
        require(all(isinstance(x, Node) for x in operands), "takes only nodes as operands")
        found = dtype or _result_dtype(op, operands)
        if found is None:
            raise InvalidIR("needs a dtype")
        check(node := Node(op, found, shape, operands, attribute))
    return node


def _result_dtype(op: Op, operands: tuple[Node, ...]) -> DType | None:
    if op.gives or op.creates or op in (ops.CAST, ops.RESULT) or not operands:
        return op.gives
    return operands[-1 if op is ops.WHERE else 0].dtype


def check(node: Node) -> None:
    """Raise `InvalidIR` unless the node is as its op's rules say. An open shape is filled in."""
    op, operands = node.op, node.operands
    requirements.require_well_formed(node.dtype, node.shape)
    _check_attribute(node)
    if op.kind is Kind.ELEMENTWISE:
        requirements.require_elementwise(op, node.dtype, [x.dtype for x in operands])
    else:
        _check_count(node)
        requirements.require_domain(op, _result_dtype(op, operands) or node.dtype)
    if op.names_axes:
        _check_axes(node)
    shape = shape_rule[op](node, *operands) if op in shape_rule else _default_shape(node)
    if node.shape is OPEN:
        node.shape = shape or ()
    if min(sizes_of(node), default=0) < 0:
        raise InvalidIR(f"has the shape {node.shape}")
    if shape is not None:
        dtype = _result_dtype(op, operands) or node.dtype
        is_exact = op.gives or op.kind is Kind.VIEW or op is ops.UPDATE  # others may round to half
        requirements.require_shape("the result", node, shape, dtype if is_exact else None)
        requirements.require_computed_alike("the result", node.dtype, dtype)


def _check_count(node: Node) -> None:
    """By the parameters of its rules."""
    require(not (node.op.kind is Kind.SOURCE and node.operands), "takes no operands")
    for rule in filter(None, (shape_rule.get(node.op), expansion.get(node.op))):
        most = rule.__code__.co_argcount - 1
        least = max(len(node.operands), most - len(rule.__defaults__ or ()))
        takes_any = rule.__code__.co_flags & inspect.CO_VARARGS
        requirements.require_count(node.operands, least if takes_any else min(least, most))


def _check_attribute(node: Node) -> None:
    declared, found = node.op.attribute or type(None), node.attribute
    wanted = getattr(declared, "__supertype__", declared)
    wanted = tuple if declared in (Axes, ops.Order) else wanted
    if not isinstance(found, wanted) or (wanted is int and isinstance(found, bool)):
        name = getattr(declared, "__name__", declared)
        raise InvalidIR(f"has the attribute {found!r}, which is no {name}")


def _check_axes(node: Node) -> None:
    how, rank = node.attribute, node.operands[0].rank
    axes = how if node.op.attribute is Axes else [getattr(how, "axis", how)]
    for axis in axes:
        require(axis in range(rank), f"axis {axis} is out of range for rank {rank}")
    require(len(set(axes)) == len(axes), "repeats an axis")


def _default_shape(node: Node) -> Shape | None:
    op, operands, shapes = node.op, node.operands, [x.shape for x in node.operands]
    if is_tuple(node):
        return None
    if operands and op.kind is not Kind.ELEMENTWISE:
        is_cast = op.kind is Kind.OPTIMIZER  # its rates and counts come in types of their own
        requirements.require_alike(operands[0], *(x for x in operands if x.rank or not is_cast))
    if op.kind is Kind.SOURCE or op.creates:
        return requirements.require_broadcast(given(node), *shapes)
    if op.is_pointwise:
        return requirements.joint_shape(*shapes)
    return requirements.require_broadcast(*shapes)
