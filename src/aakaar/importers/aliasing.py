"""Inputs that share memory, where a graph writes to one of them.

A functional graph reads all its inputs before it writes any. That is eager's order only if they
are as far apart as they were in tracing, which Dynamo's guards do not check.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch._functorch._aot_autograd.descriptors import PlainAOTInput

from aakaar.compiler.arguments import overlapping
from aakaar.compiler.layouts import span


def overlapping_tensors(tensors: Sequence[torch.Tensor]) -> set[int]:
    """The positions of those whose stretch of memory meets another's."""
    lengths = [
        x.nbytes if x.is_contiguous() else span(x.shape, x.stride()) * x.itemsize for x in tensors
    ]
    return overlapping([x.data_ptr() for x in tensors], lengths)


def written_inputs(graph: fx.Graph) -> set[int]:
    """Those of Dynamo's graph that an ATen graph updates, and that tracing found to be apart."""
    writes = graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default)
    sources = (write.args[0].meta.get("desc") for write in writes)
    return {source.idx for source in sources if type(source) is PlainAOTInput}


def unless_aliased(
    compiled: Callable[..., Any], module: fx.GraphModule, examples: Sequence[Any], written: set[int]
) -> Callable[..., Any]:
    """Run Dynamo's graph itself for any call in which a written input overlaps another."""
    plain = [
        number
        for number, x in enumerate(examples)
        if type(x) in (torch.Tensor, torch.nn.Parameter) and x.layout is torch.strided
    ]
    watched = {place for place, number in enumerate(plain) if number in written}

    def run(*inputs: Any) -> Any:
        is_apart = watched.isdisjoint(overlapping_tensors([inputs[number] for number in plain]))
        return (compiled if is_apart else module)(*inputs)

    return run if watched else compiled
