"""Eager ops for the emulated device."""

import functools

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
CPU = torch.device("cpu")
# These read no element, and so the CPU's kernels serve any device.
METADATA_OPS = (aten.as_strided.default, aten.view.default, aten._reshape_alias.default)
METADATA_OPS += (aten.unfold.default, aten.resize_.default, aten.set_.source_Storage_storage_offset)


def register(move_to_gpu):
    @torch.compiler.disable
    def allocate(op, *arguments, device, **options):
        tensor = op(*arguments, device=CPU, **options)
        move_to_gpu(tensor._cdata, -1 if device.index is None else device.index)
        return tensor

    ops, others = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
    for op in (aten.empty.memory_format, aten.empty_strided.default):
        ops.impl(op, functools.partial(allocate, op), "CUDA")
    for op in METADATA_OPS:
        ops.impl(op, functools.partial(op._op_dk, torch.DispatchKey.CPU), "CUDA")
    for op in (aten.copy_.default, aten.convolution.default, aten.convolution_backward.default):
        ops.impl(op, functools.partial(_on_the_cpu, op), "CUDA")
    others.fallback(_on_the_cpu, "CUDA")
    torch.cuda._lazy_init = lambda: None
    torch._C._cuda_getDevice = torch.accelerator.current_device_index
    torch.cuda.amp.common.amp_definitely_not_available = lambda: False
    return ops, others


@torch.compiler.disable
def _on_the_cpu(op, *arguments, **options):
    tensors = [x for x in tree_leaves((arguments, options)) if isinstance(x, torch.Tensor)]
    twins = {id(x): _twin(x) for x in tensors}
    device = next((x.device for x in tensors if x.is_cuda), options.get("device"))
    given, named = tree_map_only(torch.Tensor, lambda x: twins[id(x)], (arguments, options))
    results = op(*given, **named | ({"device": CPU} if "device" in named else {}))
    originals = {id(twins[id(x)]): x for x in tensors}

    def on_device(result):
        if (tensor := originals.get(id(result))) is None:
            layout = result.shape, result.stride()
            tensor = torch.empty_strided(*layout, dtype=result.dtype, device=device)
        elif tensor.shape == result.shape:
            return tensor
        else:  # an `out` that was empty
            tensor.resize_(result.shape)
        _twin(tensor).copy_(result)
        return tensor

    return tree_map_only(torch.Tensor, on_device, results)


def _twin(tensor):
    """The same memory as a tensor of the CPU's, once its device's current stream is empty."""
    if not tensor.is_cuda:
        return tensor
    if not tensor.numel():
        return torch.empty(tensor.shape, dtype=tensor.dtype, device=CPU)
    torch.accelerator.current_stream(tensor.device.index).synchronize()
    memory = tensor.untyped_storage()
    storage = torch._C._construct_storage_from_data_pointer(memory.data_ptr(), CPU, memory.nbytes())
    twin = torch.empty(0, dtype=tensor.dtype, device=CPU)
    return twin.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())
