"""Verify the graph IR: the operands, type and shape of every primitive node.

Sizes are compared by their hints, since the two sides of a reshape may use unrelated symbols.
"""

from __future__ import annotations

import math

from aakaar.ir import ops
from aakaar.ir.dtypes import bool_, int64
from aakaar.ir.function import Function
from aakaar.ir.graph import Node, broadcast_shape
from aakaar.ir.ops import COMPOSITES, Kind
from aakaar.ir.sizes import hint
from aakaar.ir.verify.rules import (
    COMBINERS,
    require,
    require_computed_alike,
    require_count,
    require_type,
    verify_elementwise,
    within,
)

Sizes = tuple[int, ...]

_PLACE_VIEWS = frozenset({ops.RESHAPE, ops.PERMUTE, ops.EXPAND, ops.SLICE, ops.WINDOW, ops.GATHER})
_OPERAND_COUNTS = {
    ops.SLICE: 2,
    ops.PAD: 2,
    ops.GATHER: 2,
    ops.CONTRACT: 2,
    ops.CHECK: 2,
    ops.UPDATE: 3,
}
_OPERAND_COUNTS |= {ops.WINOGRAD: 3, ops.ATTEND: 5, ops.ATTEND_BACKWARD: 8}


def verify_graph(graph: Function, primitive: bool = False) -> None:
    """With `primitive`, composites are refused; otherwise their types are taken on trust."""
    outputs = set(graph.outputs)
    places: dict[Node, Node] = {}  # for each step of a place, the PLACE that it starts from
    for node, name in graph.names().items():
        with within(f"{name} ({node.op.label})"):
            require(min(_sizes(node), default=0) >= 0, f"has the shape {_sizes(node)}")
            if node.op.kind in COMPOSITES:
                require(not primitive, "is a composite, in a graph that should have none left")
            else:
                _verify_node(node)
            _follow_places(node, places)
            require(node not in places or node not in outputs, "is a place, and is returned")


def _sizes(node: Node) -> Sizes:
    return tuple(map(hint, node.shape))


def _require_shape(what: str, node: Node, wanted: Sizes) -> None:
    require(_sizes(node) == wanted, f"{what} has the shape {_sizes(node)}, not {wanted}")


def _require_broadcast(source: Sizes, target: Sizes) -> None:
    pairs = zip(reversed(source), reversed(target), strict=False)
    fits = len(source) <= len(target) and all(a in (1, b) for a, b in pairs)
    require(fits, f"{source} does not broadcast to {target}")


def _require_axis(x: Node, axis: int) -> None:
    require(0 <= axis < x.rank, f"axis {axis} is out of range for rank {x.rank}")


def _require_resized(node: Node, axis: int, extent: int) -> None:
    """`node` has the shape of its first operand, but for `extent` along `axis`."""
    sizes = _sizes(node.operands[0])
    _require_shape("the result", node, (*sizes[:axis], extent, *sizes[axis + 1 :]))


def _verify_node(node: Node) -> None:
    match node.op.kind:
        case Kind.SOURCE:
            require_count(node.operands, 0)
            _verify_source(node)
        case Kind.ELEMENTWISE:
            verify_elementwise(node.op, node.dtype, [x.dtype for x in node.operands])
            shapes = [_sizes(x) for x in node.operands]
            joint = tuple(map(hint, broadcast_shape(*shapes)))
            for shape in shapes:
                _require_broadcast(shape, joint)
            _require_shape("the result", node, joint)
        case Kind.VIEW:
            require_count(node.operands, _OPERAND_COUNTS.get(node.op, 1))
            require_type("the result", node.dtype, node.operands[0].dtype)
            _verify_view(node, *node.operands)
        case Kind.ANCHOR if node.op in (ops.LAUNCH, ops.WRITTEN):
            _verify_launch(node)
        case Kind.ANCHOR:
            require_count(node.operands, _OPERAND_COUNTS.get(node.op, 1))
            require_computed_alike("the result", node.dtype, node.operands[0].dtype)
            _verify_anchor(node, *node.operands)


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
    before, after = _sizes(x), _sizes(node)
    match node.op:
        case ops.RESHAPE:
            require(math.prod(before) == math.prod(after), f"reshapes {before} to {after}")
        case ops.PERMUTE:
            order = node.attribute
            require(sorted(order) == list(range(x.rank)), f"{order} does not order {x.rank} axes")
            _require_shape("the result", node, tuple(before[axis] for axis in order))
        case ops.EXPAND:
            _require_broadcast(before, after)
        case ops.WINDOW:
            axis, stride, dilation = node.attribute
            _require_axis(x, axis)
            places, taps = after[axis : axis + 2]
            _require_shape("the result", node, (*before[:axis], places, taps, *before[axis + 1 :]))
            reach = (places - 1) * stride + (taps - 1) * dilation
            require(reach < before[axis], f"reaches {reach} along an axis of {before[axis]}")
        case ops.SLICE | ops.PAD:
            axis, step = node.attribute if node.op is ops.SLICE else (node.attribute, 1)
            _require_axis(x, axis)
            _require_axis(node, axis)
            _require_resized(node, axis, after[axis])
            require_type("the start", rest[0].dtype, int64)
            _require_shape("the start", rest[0], ())
            require(step != 0, "has a step of 0")
            if node.op is ops.SLICE and after[axis]:
                fits = abs(step) * (after[axis] - 1) < before[axis]
                require(fits, f"{after[axis]} steps of {step} do not fit in {before[axis]}")
        case ops.GATHER:
            _require_axis(x, node.attribute)
            require_type("the index", rest[0].dtype, int64)
            _require_shape("the result", node, _sizes(rest[0]))
            others = (axis for axis in range(x.rank) if axis != node.attribute)
            fits = node.rank == x.rank and all(after[axis] <= before[axis] for axis in others)
            require(fits, f"positions of shape {after} do not fit in {before}")


def _verify_anchor(node: Node, x: Node, *rest: Node) -> None:
    sizes = _sizes(x)
    match node.op:
        case ops.REDUCE:
            combine, axis, block = node.attribute
            require(combine in COMBINERS, f"cannot reduce by {combine.label}")
            _require_axis(x, axis)
            _require_resized(node, axis, -(-sizes[axis] // block) if block else 1)
        case ops.CONTRACT:
            right = _sizes(rest[0])
            require_computed_alike("the second operand", rest[0].dtype, x.dtype)
            fits = len(sizes) == len(right) >= 2 and (*sizes[:-2], sizes[-1]) == right[:-1]
            require(fits, f"cannot contract {sizes} with {right}")
            _require_shape("the result", node, (*sizes[:-1], right[-1]))
        case ops.WINOGRAD:
            (batch, height, width, outputs), inputs = _sizes(node), sizes[-1]
            squares, columns = (-(-height // 2), -(-width // 2)), _sizes(rest[0])[-1]
            _require_shape("the patches", x, (batch, *squares, 4, 4, inputs))
            _require_shape("the transform", rest[0], (4, 4, inputs, max(columns, outputs)))
            _require_shape("the filters", rest[1], (3, 3, inputs, columns))
        case ops.ATTEND | ops.ATTEND_BACKWARD:
            _verify_attention(node, x, *rest)
        case ops.SCAN:
            _require_axis(x, node.attribute)
            _require_shape("the result", node, sizes)
        case ops.UPDATE:
            target, value = rest
            require_type("the result", node.dtype, x.dtype)
            require_computed_alike("the value", value.dtype, x.dtype)
            _require_shape("the result", node, sizes)
            _require_broadcast(_sizes(value), _sizes(target))
        case ops.CHECK:
            require_type("the condition", rest[0].dtype, bool_)
            _require_shape("the condition", rest[0], sizes)
            _require_shape("the result", node, sizes)


def _verify_attention(node: Node, query: Node, *rest: Node) -> None:
    *batch, length, features = _sizes(query)
    keys, heads = _sizes(rest[0])[-2], math.prod(batch)
    shapes = [(*batch, keys, features)] * 2 + [(*batch, length, keys)] * 2
    shapes += [_sizes(query), (2, *batch, length), (*batch, length, 1)]
    for operand, shape in zip(rest, shapes, strict=False):
        require_type("an operand", operand.dtype, node.dtype)
        _require_shape("an operand", operand, shape)
    sizes = [heads * (length + 2 * keys) * features]
    if node.op is ops.ATTEND:
        sizes = [heads * length * features, heads * length * (features + 2)]
    require(node.rank == 1 and hint(node.size) in sizes, f"has the shape {_sizes(node)}")


def _verify_launch(node: Node) -> None:
    if node.op is ops.WRITTEN:
        [launch] = node.operands
        require(launch.op is ops.LAUNCH, "is not the result of a launch")
        require(node.attribute in launch.attribute.written, "is not an array that is written")
        require_type("the result", node.dtype, launch.operands[node.attribute].dtype)
        _require_shape("the result", node, _sizes(launch.operands[node.attribute]))
        return
    parameters = (*node.attribute.passed, *node.attribute.scalars)
    require_count(node.operands, len(parameters) + 1)
    for operand, parameter in zip(node.operands, parameters, strict=False):
        require_type(parameter.name, operand.dtype, parameter.dtype)
    require(node.operands[-1].op is ops.GRID, "has no grid")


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
        _require_shape("the place", places[target], _sizes(node))
    if node.op is not ops.BACKWARD:  # its operands include those of the updates on its tape
        require(places.keys().isdisjoint(values), "uses a place as a value")
