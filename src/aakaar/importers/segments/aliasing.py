"""Inputs that share memory, where a graph writes to one of them.

A functional graph reads all its inputs before it writes any. That is eager's order only if they
overlap just as they did in tracing, which Dynamo's guards do not check.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx
from torch._functorch._aot_autograd.descriptors import (
    PlainAOTInput,
    SyntheticBaseAOTInput,
    ViewBaseAOTInput,
)
from torch._subclasses import FakeTensor

from aakaar.compiler.arguments import overlapping
from aakaar.compiler.layouts import span
from aakaar.importers.segments.tensors import is_call_traced

_PLAIN = torch.Tensor, torch.nn.Parameter, FakeTensor
_MERGED = SyntheticBaseAOTInput, ViewBaseAOTInput


def overlapping_tensors(tensors: Sequence[torch.Tensor]) -> set[int]:
    """The positions of those whose stretch of memory meets another's."""
    lengths = [
        x.nbytes if x.is_contiguous() else span(x.shape, x.stride()) * x.itemsize for x in tensors
    ]
    return overlapping([x.data_ptr() for x in tensors], lengths)


@dataclass
class Writes:
    """What AOTAutograd has found of the inputs of Dynamo's graph, by their positions."""

    apart: set[int] = field(default_factory=set)  # each is updated, and overlaps no other
    merged: set[int] = field(default_factory=set)  # each shares an updated storage with others

    def note(self, graph: fx.Graph) -> None:
        writes = graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default)
        updated = (write.args[0].meta.get("desc") for write in writes)
        self.apart.update(x.idx for x in updated if type(x) is PlainAOTInput)
        sources = (x.meta.get("desc") for x in graph.find_nodes(op="placeholder"))
        firsts = (x.base_of for x in sources if type(x) in _MERGED)
        self.merged.update(x.idx for x in firsts if type(x) is PlainAOTInput)


def unless_aliased(
    compiled: Callable[..., Any], module: fx.GraphModule, examples: Sequence[Any], writes: Writes
) -> Callable[..., Any]:
    """Run Dynamo's graph itself for any call whose written inputs overlap in another way."""
    plain = [
        number
        for number, x in enumerate(examples)
        if type(x) in _PLAIN and x.layout is torch.strided
    ]
    watched = {place for place, number in enumerate(plain) if number in writes.apart}

    def places(inputs: Sequence[Any]) -> list[tuple[int, int, int]]:
        """Where each input lies in a storage that was merged."""
        return [
            (first, number, inputs[number].storage_offset())
            for first in writes.merged
            for number in plain
            if torch._C._is_alias_of(inputs[first], inputs[number])
        ]

    traced = places(examples)

    def run(*inputs: Any) -> Any:
        is_as_traced = is_call_traced() or (
            watched.isdisjoint(overlapping_tensors([inputs[number] for number in plain]))
            and places(inputs) == traced
        )
        return (compiled if is_as_traced else module)(*inputs)

    return run if watched or traced else compiled
