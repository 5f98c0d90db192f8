"""Functions round nodes that a test has built."""

from aakaar.ir import ops
from aakaar.ir.function import Function
from aakaar.ir.graph import ancestors


def function_of(outputs):
    """Its parameters are those that the outputs read, in order."""
    nodes = ancestors(outputs)
    inputs = {x.attribute: x.type for x in nodes if x.op is ops.INPUT}
    scalars = {x.attribute: x.dtype for x in nodes if x.op is ops.SCALAR}
    return Function(map(inputs.get, sorted(inputs)), map(scalars.get, sorted(scalars)), outputs)
