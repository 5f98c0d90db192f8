"""The primitives that combine the elements along an axis, by any `Combiner`.

Each takes n operands of one shape, and has n results. With one, the node is that result.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from aakaar.ir import build, ops
from aakaar.ir.arrays import Array, to_storage
from aakaar.ir.combiner import Combiner
from aakaar.ir.graph import Node, TensorType
from aakaar.ir.index import ceil_divide
from aakaar.ir.ops import Kind, Op
from aakaar.ir.primitives import reference, result_types, shape_rule, types_of
from aakaar.ir.requirements import (
    require,
    require_computed_alike,
    require_count,
    require_shape,
    require_type,
)
from aakaar.ir.sizes import Shape, hint


class Reduction(NamedTuple):
    """The axis is kept. With `block`, each block of it gives one result.

    A scan has no blocks. Its combiner may work in wider types than its operands and results have.
    """

    combiner: Combiner
    axis: int
    block: int | None = None

    def __repr__(self) -> str:
        block = f" block={self.block}" if self.block else ""
        return f"{self.combiner} axis={self.axis}{block}"


REDUCE = Op("reduce", Kind.ANCHOR, Reduction)
SCAN = Op("scan", Kind.ANCHOR, Reduction)  # each result includes its own element


def combined(op: Op, values: Sequence[Node], how: Reduction) -> tuple[Node, ...]:
    """The results of one REDUCE or SCAN."""
    if len(values) > 1:
        return build.results(build.several(op, *values, attribute=how))
    return (Node(op, *_types(op, values, how)[0], tuple(values), how),)


def scan(combiner: Combiner, axis: int, *values: Node) -> tuple[Node, ...]:
    """The running results along `axis`."""
    if values[0].shape[axis] == 1:
        return values
    return combined(SCAN, values, Reduction(combiner, axis))


def _types(op: Op, values: Sequence[Node], how: Reduction) -> list[TensorType]:
    if op is SCAN:
        return [x.type for x in values]
    shape = values[0].shape
    length = ceil_divide(shape[how.axis], how.block) if how.block else 1
    return [TensorType(x, build.replace_axis(shape, how.axis, length)) for x in how.combiner.dtypes]


@result_types(REDUCE, SCAN)
def _result_types(node: Node) -> list[TensorType] | None:
    return _types(node.op, node.operands, node.attribute) if len(node.operands) > 1 else None


@shape_rule(REDUCE, SCAN)
def _combined_shape(node: Node, first: Node, *others: Node) -> Shape | None:
    combiner, values = node.attribute.combiner, node.operands
    require_count(values, len(combiner.dtypes))
    require_count(combiner.region.outputs, len(values), "results of its combiner")
    for x in combiner.region.nodes:
        is_allowed = x.op.kind is Kind.ELEMENTWISE or x.op in (ops.INPUT, ops.CONSTANT)
        require(is_allowed and not x.shape, f"its combiner holds {x.op.label} of {x.type}")
    for x, dtype, joined in zip(values, combiner.dtypes, combiner.region.outputs, strict=True):
        require_shape("an operand", x, first.shape)
        require_type("a result of its combiner", joined.dtype, dtype)
        is_widened = node.op is SCAN and x.dtype.category is dtype.category
        if not is_widened or x.dtype.itemsize > dtype.itemsize:
            require_computed_alike("an operand", x.dtype, dtype)
    return None if others else _types(node.op, values, node.attribute)[0].shape


@reference(REDUCE, SCAN)
def _in_numpy(node: Node, *values: Array) -> list[Array]:
    """A scan by doubling. A reduction is the end of one, for each block."""
    from aakaar.ir.interpreter import unrounded  # only tests need it

    combiner, axis, block = node.attribute
    length = values[0].shape[axis]
    block = block or max(length, 1)
    blocks = hint(types_of(node)[0].shape[axis]) if node.op is REDUCE else 1
    lines = []
    for x, dtype, identity in zip(values, combiner.dtypes, combiner.identities, strict=True):
        x = np.moveaxis(x if dtype.is_floating_point else to_storage(x, dtype), axis, -1)
        spare = np.full((*x.shape[:-1], blocks * block - length), identity, x.dtype)
        lines.append(np.concatenate([x, spare], -1).reshape(*x.shape[:-1], blocks, block))
    for far in (1 << level for level in range((block - 1).bit_length())):
        late = slice(far, None) if node.op is SCAN else slice(block - 1, far - 1, -2 * far)
        at = np.arange(block)[late]
        joined = combiner.apply(
            [x[..., at - far] for x in lines], [x[..., at] for x in lines], unrounded
        )
        for line, x in zip(lines, joined, strict=True):
            line[..., at] = x
    ends = (x[..., 0, :length] if node.op is SCAN else x[..., -1] for x in lines)
    return [np.moveaxis(x, -1, axis) for x in ends]
