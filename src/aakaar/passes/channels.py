"""Keep the channels last from one convolution to the next.

    %1 = convolve %0 ...                     %1 = permute (convolve %0 ...) ; channels last
    %2 = relu %1                      ->     %2 = relu %1
    %3 = mean %2 ; (0, 2, 3)                 %3 = permute (mean %2 ; (0, 1, 2)) ; channels first

A convolution works with its channels last and permutes them back. This pass moves that permutation
past the ops that follow, until it meets the next convolution's and the two cancel. It can pass any
op that is pointwise, or whose attribute names the axes that it works on.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import MutableMapping

from aakaar.ir import build, ops
from aakaar.ir.function import Function
from aakaar.ir.graph import Node
from aakaar.ir.ops import Axes
from aakaar.ir.sizes import Shape
from aakaar.ir.target import Target
from aakaar.passes.copies import storage
from aakaar.rules.convolution import (
    CONVOLVE,
    CONVOLVE_TRANSPOSED,
    Convolution,
    channels_first,
    channels_last,
)
from aakaar.rules.views import AS_RESULT, STORED
from aakaar.rules.writes import CAT

_CONVOLUTIONS = (CONVOLVE, CONVOLVE_TRANSPOSED)


def _last(shape: Shape) -> Shape:
    return (shape[0], *shape[2:], shape[1])


def _first(rank: int) -> tuple[int, ...]:
    return (0, rank - 1, *range(1, rank - 1))


def _holds_channels_last(node: Node) -> bool:
    """With three axes it may as well transpose a matrix, unless it is how an input is laid out."""
    if node.op is not ops.PERMUTE or node.rank < 3 or node.attribute != _first(node.rank):
        return False
    return node.rank > 3 or storage(node.operands[0]).op is ops.INPUT


def _folds_tokens(node: Node) -> bool:
    """Whether it makes an image of a sequence whose channels are last, as a transformer's are."""
    if node.op is not ops.RESHAPE or node.rank < 4:
        return False
    [x] = node.operands
    return x.op is ops.PERMUTE and x.attribute == _first(3) and x.shape[:2] == node.shape[:2]


def keep_channels_last(function: Function, target: Target) -> Function:
    return _moved(function, target)[0]


def outputs_with_channels_last(function: Function, target: Target) -> list[bool]:
    function, moved = _moved(function, target)
    return [output in moved for output in function.outputs]


def _moved(function: Function, target: Target) -> tuple[Function, dict[Node, Node]]:
    """With the function comes, for some of its nodes, the same value with the channels last."""
    moved: dict[Node, Node] = {}
    if not any(x.op.attribute is Convolution or x.op is STORED for x in function.nodes):
        return function, moved

    def rule(node: Node) -> Node:
        if node.op.attribute is Convolution:
            tf32 = node.attribute.tf32 and target.has_tensor_cores
            how = node.attribute._replace(target=target, tf32=tf32)
            node = Node(node.op, node.dtype, node.shape, node.operands, how)
        if node.op in _CONVOLUTIONS:
            image = build.like(STORED, channels_last(node), attribute=AS_RESULT)
            node = channels_first(image)
            moved[node] = image
        elif node.op is STORED and node.attribute != AS_RESULT:
            return node.operands[0]
        elif _holds_channels_last(node):
            moved[node] = node.operands[0]  # the program itself keeps the channels last
        elif _folds_tokens(node):
            image = build.reshape(node.operands[0].operands[0], _last(node.shape))
            node = channels_first(image)
            moved[node] = image
        elif node.op.attribute is Axes and (x := node.operands[0]) in moved and node.rank < x.rank:
            kept = build.kept_shape(x.shape, node.attribute)
            reduced = rule(Node(node.op, node.dtype, kept, node.operands, node.attribute))
            return rule(build.reshape(reduced, node.shape))
        elif node.rank > 2 and (twin := _with_channels_last(node, moved)):
            node = channels_first(twin)
            moved[node] = twin
        elif node.op is ops.RESHAPE and node.operands[0] in moved:
            # Once the channels are merged with another axis, only a gather could find them.
            return node.with_operands([build.dense(node.operands[0])])
        return node

    return function.rewrite(rule), moved


def _with_channels_last(node: Node, moved: MutableMapping[Node, Node]) -> Node | None:
    """The op on operands that have their channels last, if the one that matters most does."""
    if node.op is ops.UPDATE:
        return _added_with_channels_last(node, moved)
    leaders = node.operands if node.op is CAT else node.operands[:1]
    if node.op.is_pointwise:  # what is only broadcast suits either order
        leaders = tuple(x for x in node.operands if x.shape == node.shape)
    if not any(x in moved for x in leaders):
        return None
    x = node.operands[0]
    rank = node.rank if node.op.is_pointwise else x.rank
    if node.op is ops.RESHAPE and node.shape[:2] == x.shape[:2]:
        return build.reshape(moved[x], _last(node.shape))
    keeps_axes = node.attribute.axis > 1 if node.op is ops.WINDOW else node.rank == rank
    if not (keeps_axes and (node.op.is_pointwise or node.op.names_axes or node.op is ops.EXPAND)):
        return None

    def operand(y: Node) -> Node:
        if y in moved and y.rank == rank:
            return moved[y]
        return channels_last(build.reshape(y, (1,) * (rank - y.rank) + y.shape)) if y.rank else y

    attribute = build.moved_attribute(node, _first(rank).__getitem__)
    return Node(
        node.op, node.dtype, _last(node.shape), tuple(map(operand, node.operands)), attribute
    )


def _added_with_channels_last(update: Node, moved: MutableMapping[Node, Node]) -> Node | None:
    """For a sum into zeros, which is the gradient of a gather such as an upsampling's."""
    zeros, target, value = update.operands
    if not (update.attribute and value in moved and value.shape == target.shape):
        return None
    if storage(zeros).op is not ops.CONSTANT:
        return None
    base = channels_last(zeros)
    place = build.place(base)
    for step in build.place_steps(target):
        if not (twin := _with_channels_last(step, ChainMap({step.operands[0]: place}, moved))):
            return None
        place = twin
    return build.update(base, place, moved[value], add=True)
