"""What a segment does differently on a GPU: PyTorch's switches, its stream and its allocator."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

import torch
from torch import fx

from aakaar.compiler import settings
from aakaar.compiler.layouts import span
from aakaar.importers.descriptions import TensorMeta
from aakaar.importers.segments.recycling import Allocation
from aakaar.importers.segments.tensors import Memory
from aakaar.ir.dtypes import Number, float32
from aakaar.runtime.borrowed import GPU_ALIGNMENT
from aakaar.runtime.bound import BoundPlan

if TYPE_CHECKING:
    from aakaar.runtime.cuda.executable import CudaExecutable


def options() -> settings.Options:
    """With the switches of `torch.backends`. Each call reads them, as Dynamo guards only some."""
    ours, precision = settings.options_for(True), torch._C._get_fp32_precision_getter
    is_asked = torch.are_deterministic_algorithms_enabled() or torch._C._get_cudnn_deterministic()
    convolver = "conv" if torch._C._get_cudnn_enabled() else "matmul"
    return ours._replace(
        deterministic=ours.deterministic or is_asked,
        tf32_products=precision("cuda", "matmul") == "tf32",
        tf32_convolutions=precision("cuda", convolver) == "tf32",
    )


def allows_tf32(node: fx.Node, result: TensorMeta, options: settings.Options) -> bool:
    """Whether the op may run on tensor cores. TF32 holds every half exactly."""
    if result.device.type != "cuda" or result.dtype is None:
        return False
    is_convolution = "convolution" in str(node.target)
    is_allowed = options.tf32_convolutions if is_convolution else options.tf32_products
    return result.dtype.is_half or (is_allowed and result.dtype is float32)


def execute(
    bound: BoundPlan,
    inputs: Sequence[torch.Tensor],
    allocations: Sequence[Allocation],
    scalars: Sequence[Number],
    device: torch.device,
) -> list[torch.Tensor]:
    """Queue a plan as one op of the current stream.

    Its arena is PyTorch's too, since two caches of memory could not give way to each other.
    """
    plan = cast("CudaExecutable", bound)
    inputs = [_readable(x, device) for x in inputs]
    outputs = [
        torch.empty_strided(x.shape, x.strides, dtype=x.dtype, device=device)
        if donor is None
        else inputs[donor]
        for (donor, _), x in zip(plan.outputs, allocations, strict=True)
    ]
    arena = torch.empty(plan.arena_capacity, dtype=torch.uint8, device=device)
    memories = [Memory(x.data_ptr()) for x in (*inputs, *outputs)]
    stream = torch.accelerator.current_stream(device.index).native_handle
    plan.execute_on(stream, memories, arena.data_ptr(), scalars)
    return outputs


def _readable(x: torch.Tensor, device: torch.device) -> torch.Tensor:
    """The tensor, or a copy with its strides if kernels cannot read it where it lies."""
    if not x.is_cuda:  # it has no axes. An upload would wait for the stream
        return torch.full((), x.item(), dtype=x.dtype, device=device)
    if x.data_ptr() % GPU_ALIGNMENT == 0:
        return x
    stretch = x.as_strided((span(x.shape, x.stride()),), (1,))
    return stretch.clone().as_strided(x.shape, x.stride())
