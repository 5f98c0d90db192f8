"""Verify the graph IR: the operands, type and shape of every primitive node."""

from __future__ import annotations

import inspect
import math

from aakaar.ir import ops
from aakaar.ir.dtypes import bool_, int64
from aakaar.ir.function import Function
from aakaar.ir.graph import Node, broadcast_shape
from aakaar.ir.ops import COMPOSITES, Kind
from aakaar.ir.primitives import is_tuple, type_check, types_of
from aakaar.ir.requirements import (
    require,
    require_axis,
    require_broadcast,
    require_computed_alike,
    require_count,
    require_resized,
    require_shape,
    require_type,
    sizes_of,
    within,
)
from aakaar.ir.sizes import hint
from aakaar.ir.verify.elementwise import verify_elementwise

_PLACE_VIEWS = frozenset({ops.RESHAPE, ops.PERMUTE, ops.EXPAND, ops.SLICE, ops.WINDOW, ops.GATHER})


def verify_graph(function: Function, primitive: bool = False) -> None:
    """With `primitive`, composites are refused; otherwise their types are taken on trust."""
    outputs = set(function.outputs)
    places: dict[Node, Node] = {}  # for each step of a place, the PLACE that it starts from
    for node, name in function.names().items():
        with within(f"{name} ({node.op.label})"):
            require(min(sizes_of(node), default=0) >= 0, f"has the shape {sizes_of(node)}")
            if node.op.kind in COMPOSITES:
                require(not primitive, "is a composite, in a graph that should have none left")
            else:
                _verify_node(node)
            _follow_places(node, places)
            require(node not in places or node not in outputs, "is a place, and is returned")
            require(not is_tuple(node) or node not in outputs, "is a tuple, and is returned")
            if node.op not in (ops.RESULT, ops.BACKWARD):
                require(not any(map(is_tuple, node.operands)), "uses a tuple as a value")


def _verify_node(node: Node) -> None:
    match node.op.kind:
        case Kind.SOURCE:
            require_count(node.operands, 0)
            _verify_source(node)
        case Kind.ELEMENTWISE:
            verify_elementwise(node.op, node.dtype, [x.dtype for x in node.operands])
            shapes = [sizes_of(x) for x in node.operands]
            joint = tuple(map(hint, broadcast_shape(*shapes)))
            for shape in shapes:
                require_broadcast(shape, joint)
            require_shape("the result", node, joint)
        case Kind.VIEW:
            require_count(node.operands, 1 + (node.op in (ops.SLICE, ops.PAD, ops.GATHER)))
            require_type("the result", node.dtype, node.operands[0].dtype)
            _verify_view(node, *node.operands)
        case Kind.ANCHOR:
            rule = type_check[node.op]
            if not rule.__code__.co_flags & inspect.CO_VARARGS:
                require_count(node.operands, rule.__code__.co_argcount - 1)
            rule(node, *node.operands)
            if combiner := getattr(node.attribute, "combiner", None):
                verify_graph(combiner.region, primitive=True)


def _verify_source(node: Node) -> None:
    attribute = node.attribute
    match node.op:
        case ops.INPUT | ops.SCALAR:
            require(isinstance(attribute, int) and attribute >= 0, f"has the position {attribute}")
        case ops.CONSTANT:
            require(isinstance(attribute, int | float), f"has the value {attribute!r}")
        case ops.EXTENT | ops.IOTA:
            require_type("the result", node.dtype, int64)


def _verify_view(node: Node, x: Node, *rest: Node) -> None:
    before, after = sizes_of(x), sizes_of(node)
    match node.op:
        case ops.RESHAPE:
            require(math.prod(before) == math.prod(after), f"reshapes {before} to {after}")
        case ops.PERMUTE:
            order = node.attribute
            require(sorted(order) == list(range(x.rank)), f"{order} does not order {x.rank} axes")
            require_shape("the result", node, tuple(before[axis] for axis in order))
        case ops.EXPAND:
            require_broadcast(before, after)
        case ops.WINDOW:
            axis, stride, dilation = node.attribute
            require_axis(x, axis)
            places, taps = after[axis : axis + 2]
            require_shape("the result", node, (*before[:axis], places, taps, *before[axis + 1 :]))
            reach = (places - 1) * stride + (taps - 1) * dilation
            require(reach < before[axis], f"reaches {reach} along an axis of {before[axis]}")
        case ops.SLICE | ops.PAD:
            axis, step = node.attribute if node.op is ops.SLICE else (node.attribute, 1)
            require_axis(x, axis)
            require_axis(node, axis)
            require_resized(node, axis, after[axis])
            require_type("the start", rest[0].dtype, int64)
            require_shape("the start", rest[0], ())
            require(step != 0, "has a step of 0")
            if node.op is ops.SLICE and after[axis]:
                fits = abs(step) * (after[axis] - 1) < before[axis]
                require(fits, f"{after[axis]} steps of {step} do not fit in {before[axis]}")
        case ops.GATHER:
            require_axis(x, node.attribute)
            require_type("the index", rest[0].dtype, int64)
            require_shape("the result", node, sizes_of(rest[0]))
            others = (axis for axis in range(x.rank) if axis != node.attribute)
            fits = node.rank == x.rank and all(after[axis] <= before[axis] for axis in others)
            require(fits, f"positions of shape {after} do not fit in {before}")


@type_check(ops.UPDATE)
def _verify_update(node: Node, base: Node, target: Node, value: Node) -> None:
    require_type("the result", node.dtype, base.dtype)
    require_computed_alike("the value", value.dtype, base.dtype)
    require_shape("the result", node, sizes_of(base))
    require_broadcast(sizes_of(value), sizes_of(target))


@type_check(ops.CHECK)
def _verify_check(node: Node, value: Node, ok: Node) -> None:
    require_computed_alike("the result", node.dtype, value.dtype)
    require_type("the condition", ok.dtype, bool_)
    require_shape("the condition", ok, sizes_of(value))
    require_shape("the result", node, sizes_of(value))


@type_check(ops.RESULT)
def _verify_result(node: Node, maker: Node) -> None:
    require(is_tuple(maker), f"{maker.op.label} does not have several results")
    types = types_of(maker)
    require(0 <= node.attribute < len(types), f"there is no result {node.attribute}")
    require_type("the result", node.dtype, types[node.attribute].dtype)
    require_shape("the result", node, tuple(map(hint, types[node.attribute].shape)))


def _follow_places(node: Node, places: dict[Node, Node]) -> None:
    """A place has no value: it may only be viewed, or be written through."""
    values = list(node.operands)
    if node.op is ops.PLACE:
        places[node] = node
    elif node.op in _PLACE_VIEWS and values[0] in places:
        places[node] = places[values.pop(0)]
    elif node.op is ops.UPDATE:
        target = values.pop(1)
        require(target in places, "does not write through a chain of views on a place")
        require_shape("the place", places[target], sizes_of(node))
    if node.op is not ops.BACKWARD:  # its operands include those of the updates on its tape
        require(places.keys().isdisjoint(values), "uses a place as a value")
