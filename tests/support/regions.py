"""Run a hand-built function on the device under test."""

import numpy as np

from aakaar.compiler import settings
from aakaar.compiler.backends import backend_for, output_buffers
from aakaar.compiler.linking import link
from aakaar.compiler.pipeline import build_plan
from aakaar.ir import dtypes
from aakaar.ir.arrays import storage_type
from aakaar.ir.function import Function
from aakaar.ir.graph import TensorType
from aakaar.ir.requirements import sizes_of
from aakaar.runtime.bound import Signature
from support.reference import make


def traced(body, *arrays):
    return Function.trace(body, [TensorType(dtypes.named(x.dtype.name), x.shape) for x in arrays])


def run(function, *arrays):
    tensors = [make(x, x.dtype.name).realize() for x in arrays]
    backend, options = backend_for(tensors[0]._device), settings.current.options
    plan = build_plan(function, backend.generator.target, options).plan
    runnable = backend.bind(plan, link(plan, backend, options), Signature({}, len(arrays), []), 2)
    inputs = [x._node.data for x in tensors]
    outputs = output_buffers(runnable, inputs)
    runnable.run(inputs + outputs, [], [])
    return [
        np.array(backend.fetch(buffer, 0, x.size * x.dtype.itemsize))
        .view(storage_type(x.dtype))
        .reshape(sizes_of(x))
        for buffer, x in zip(outputs, function.outputs, strict=True)
    ]
