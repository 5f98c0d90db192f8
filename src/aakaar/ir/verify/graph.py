"""Verify the graph IR: each node by its op's shape rule, and how the nodes are put together."""

from __future__ import annotations

from aakaar.ir import ops
from aakaar.ir.function import Function
from aakaar.ir.graph import Node, TensorType
from aakaar.ir.inference import check
from aakaar.ir.primitives import is_tuple
from aakaar.ir.requirements import require, require_shape, within


def verify_graph(function: Function, primitive: bool = False) -> None:
    """With `primitive`, composites are refused."""
    outputs, positions = set(function.outputs), set(range(len(function.inputs)))
    named, both = function.donated | function.frozen, function.donated & function.frozen
    require(named <= positions, f"has no inputs {set(named - positions)}")
    require(not both, f"the inputs {set(both)} are both donated and frozen")
    scalars = tuple(TensorType(dtype, ()) for dtype in function.scalars)
    places: dict[Node, Node] = {}  # for each step of a place, the PLACE that it starts from
    for node, name in function.names().items():
        with within(f"{name} ({node.op.label})"):
            is_refused = primitive and node.op.kind in ops.COMPOSITES
            require(not is_refused, "is a composite, in a graph that should have none left")
            if node.op not in (ops.RESULT, ops.BACKWARD):
                require(not any(map(is_tuple, node.operands)), "uses a tuple as a value")
            check(node)
            if node.op in (ops.INPUT, ops.SCALAR):
                _verify_parameter(node, function.inputs if node.op is ops.INPUT else scalars)
            if combiner := getattr(node.attribute, "combiner", None):
                verify_graph(combiner.region, primitive=True)
            _follow_places(node, places)
            require(node not in places or node not in outputs, "is a place, and is returned")
            require(not is_tuple(node) or node not in outputs, "is a tuple, and is returned")


def _verify_parameter(node: Node, declared: tuple[TensorType, ...]) -> None:
    position = node.attribute
    require(0 <= position < len(declared), f"has the position {position}, of {len(declared)}")
    require_shape("the parameter", node, declared[position].shape, declared[position].dtype)


def _follow_places(node: Node, places: dict[Node, Node]) -> None:
    """A place has no value: it may only be viewed, or be written through."""
    values = list(node.operands)
    if node.op is ops.PLACE:
        places[node] = node
    elif node.op.kind is ops.Kind.VIEW and node.op is not ops.PAD and values[0] in places:
        places[node] = places[values.pop(0)]
    elif node.op is ops.UPDATE:
        target = values.pop(1)
        require(target in places, "does not write through a chain of views on a place")
        require_shape("the place", places[target], node.shape)
    if node.op is not ops.BACKWARD:  # its operands include those of the updates on its tape
        require(places.keys().isdisjoint(values), "uses a place as a value")
