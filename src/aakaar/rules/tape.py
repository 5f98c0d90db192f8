"""Ops with several results: how one is picked, and a backward request with its tape.

`passes/autodiff.py` plays the tape.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from aakaar.ir import ops
from aakaar.ir.graph import Node, TensorType
from aakaar.ir.ops import Op
from aakaar.ir.primitives import is_tuple, result_types, shape_rule, types_of
from aakaar.ir.requirements import require, require_type
from aakaar.ir.sizes import Shape

FEW_SLICES = 8


@shape_rule(ops.RESULT)
def _result_shape(node: Node, maker: Node) -> Shape:
    require(is_tuple(maker), f"{maker.op.label} does not have several results")
    types = types_of(maker)
    require(0 <= node.attribute < len(types), f"there is no result {node.attribute}")
    require_type("the result", node.dtype, types[node.attribute].dtype)
    return types[int(node.attribute)].shape


class TapeEntry(NamedTuple):
    """One recorded op. `values` are its result and then its operands, as positions among the
    backward node's operands. `parents` has, for each operand, the entry that made it, or None.
    The values of an op with several results may end with those, as its own node keeps none.

    A tape is a tuple of the ops to differentiate, the root first. A leaf is an entry whose op is
    INPUT. An entry that is no other's parent is a further root, whose result stands for its
    gradient. Entries are stored as plain tuples, which are several times quicker to make.
    """

    op: Op
    attribute: Any
    values: tuple[int, ...]
    parents: tuple[int | None, ...]


def much_sliced(tape: Iterable[tuple[Any, ...]]) -> set[int]:
    """The entries of which many slices are taken, as by a loop over a tensor's rows.

    Their slices' gradients are added in place, since each would take a whole tensor to pad.
    """
    counts = Counter([parents[0] for op, _, _, parents in tape if op is ops.SLICE])
    return {entry for entry, count in counts.items() if count > FEW_SLICES}


@result_types(ops.BACKWARD)
def _leaf_types(request: Node) -> list[TensorType]:
    entries = list(map(TapeEntry._make, request.attribute))
    places = {
        parent: n for x in entries for parent, n in zip(x.parents, x.values[1:], strict=False)
    }
    places[0] = 0
    leaves = (n for n, entry in enumerate(entries) if entry.op is ops.INPUT)
    return [
        request.operands[places[n] if n in places else entries[n].values[0]].type for n in leaves
    ]
