"""Run a hand-built function on the device under test."""

from aakaar.compiler import compile
from aakaar.ir import dtypes
from aakaar.ir.function import Function
from aakaar.ir.graph import TensorType
from support import reference


def traced(body, *arrays):
    return Function.trace(body, [TensorType(dtypes.named(x.dtype.name), x.shape) for x in arrays])


def run(function, *arrays):
    return compile(function, reference.DEVICE)(*arrays)
