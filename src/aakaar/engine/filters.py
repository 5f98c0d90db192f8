"""Which inputs the engine compiles as frozen: the filters of convolutions.

A tensor does not say whether it is a weight. But what is prepared from a buffer of ours lasts only
until that is overwritten or freed, so a wrong guess costs some memory and never a result.
"""

from __future__ import annotations

from aakaar.ir import ops
from aakaar.ir.function import Function
from aakaar.ir.graph import Node, ancestors
from aakaar.rules.convolution import CONVOLVE, CONVOLVE_TRANSPOSED
from aakaar.rules.tape import TapeEntry

_CONVOLUTIONS = (CONVOLVE, CONVOLVE_TRANSPOSED)


def with_frozen_filters(function: Function) -> Function:
    """Freeze each input that alone makes some filters, unless the plan may overwrite it."""
    filters = {node.operands[1] for node in function.nodes if node.op in _CONVOLUTIONS}
    for request in (node for node in function.nodes if node.op is ops.BACKWARD):
        entries = map(TapeEntry._make, request.attribute)
        filters.update(request.operands[x.values[2]] for x in entries if x.op in _CONVOLUTIONS)
    if not filters:
        return function
    sources: dict[Node, set[int]] = {}
    for node in ancestors(filters):
        found = {node.attribute} if node.op is ops.INPUT else set()
        found.update(*(sources[x] for x in node.operands))
        sources[node] = set(sorted(found)[:2])  # two are as many as more
    alone = {n for node in filters if len(sources[node]) == 1 for n in sources[node]}
    return function.freezing(alone - function.donated)
