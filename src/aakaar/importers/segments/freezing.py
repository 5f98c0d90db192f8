"""Under `freeze`: which inputs of a graph are weights, and what is kept with each.

One graph serves every instance of a module's class, so what is prepared from a weight belongs to
the very tensor. It lasts until that is written to, is given other memory, or is freed. PyTorch's
version counter tells of the writes, but for those through `.data` or NumPy.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Iterable, Sequence

import torch
from torch import fx
from torch._functorch._aot_autograd.descriptors import PlainAOTInput
from torch.optim.optimizer import register_optimizer_step_post_hook

from aakaar.importers.segments.tensors import Memory

_STATIC = "_dynamo_static_input_type"  # how Dynamo marks a module's own tensors


def weights_of(module: fx.GraphModule) -> frozenset[fx.Node]:
    """The parameters and buffers that the graph being compiled does not write to."""
    inputs = module.graph.find_nodes(op="placeholder")
    if inputs and "desc" in inputs[0].meta:  # the graph is AOTAutograd's
        traced = torch._guards.TracingContext.get().fw_metadata
        static = [
            inputs[number]
            for number in traced.static_input_indices
            if inputs[number].meta["desc"] == PlainAOTInput(number)
            and not traced.input_info[number].mutates_data
        ]
    else:
        static = [x for x in inputs if x.meta.get("tensor_dict", {}).get(_STATIC)]
    return frozenset(x for x in static if not _is_running_statistic(x))


def _is_running_statistic(node: fx.Node) -> bool:
    """Eager's batch norm updates these in training, and counts no version."""
    return any("batch_norm" in str(x.target) and node in x.args[3:5] for x in node.users)


class _Weight(Memory):
    """A tensor's memory at one version."""

    __slots__ = ("version", "watchers")

    def __init__(self, tensor: torch.Tensor) -> None:
        super().__init__(tensor.data_ptr())
        self.version = tensor._version
        # The reference that it is called with serves as the default.
        forget = functools.partial(_weights.pop, id(tensor))
        self.watchers = [weakref.ref(x, forget) for x in (tensor, tensor.untyped_storage())]


_weights: dict[int, _Weight] = {}  # by the tensor's id


def memories(
    inputs: Sequence[torch.Tensor], addresses: Sequence[int], frozen: Iterable[int]
) -> list[Memory]:
    """For a frozen input it is the same object from call to call, until the tensor changes."""
    found: list[Memory | None] = [None] * len(inputs)
    for number in frozen:
        tensor = inputs[number]
        weight = _weights.get(id(tensor))
        if (
            weight is None
            or weight.version != tensor._version
            or weight.address != addresses[number]
        ):
            weight = _renewed(tensor)
        found[number] = weight
    return [x or Memory(address) for x, address in zip(found, addresses, strict=True)]


def can_freeze(tensor: torch.Tensor) -> bool:
    """One that was made in inference mode has no version counter."""
    return not tensor.is_inference()


def _renewed(tensor: torch.Tensor) -> _Weight | None:
    if not can_freeze(tensor):
        return None
    _watch_optimizers()
    weight = _weights[id(tensor)] = _Weight(tensor)
    return weight


@functools.cache
def _watch_optimizers() -> None:
    """A fused optimizer's step counts no version."""

    def forget(optimizer: torch.optim.Optimizer, *_: object) -> None:
        for parameter in (x for group in optimizer.param_groups for x in group["params"]):
            _weights.pop(id(parameter), None)

    register_optimizer_step_post_hook(torch.compiler.disable(forget))
