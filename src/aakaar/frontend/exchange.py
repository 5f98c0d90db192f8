"""Exchange tensors with other libraries, by DLPack and by the CUDA array interface.

Both directions copy. A pending result reads its inputs later than it was written in the program,
so a write to shared memory could change it.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

import numpy as np

from aakaar.engine import budget, execution
from aakaar.engine.backends import backend_for
from aakaar.engine.pending import CPU, Pending
from aakaar.frontend import (
    creation,
    devices,
    dlpack,
    handle,
    intake,
    layout,
    limits,
    listening,
    nesting,
    transfers,
)
from aakaar.frontend.capture import through
from aakaar.frontend.devices import Device
from aakaar.frontend.dlpack import Memory
from aakaar.ir import dtypes
from aakaar.ir.arrays import storage_type, to_storage
from aakaar.runtime.buffers import capacity_for

if TYPE_CHECKING:
    from aakaar.engine.cuda_backend import CudaBackend
    from aakaar.frontend.handle import Tensor
    from aakaar.runtime.cuda.gpu import Gpu

_NEVER_FOREIGN = (np.ndarray, np.generic, list)
_NEVER_SHARED = "a tensor never shares memory with another library, so copy cannot be False"


def _gpu(device: int) -> Gpu:
    return cast("CudaBackend", backend_for(devices.resolve(devices.named(device)))).gpu


# In


def is_foreign(data: object) -> bool:
    """Whether `data` is the array of a library other than NumPy, which `copy_in` can take."""
    return not isinstance(data, _NEVER_FOREIGN) and (
        hasattr(data, "__dlpack__") or hasattr(data, "__cuda_array_interface__")
    )


def from_dlpack(ext_tensor: Any, *, device: Device = None, copy: bool | None = None) -> Tensor:
    """A copy of another library's array, or of a DLPack capsule, on its own device or `device`."""
    if copy is False:
        raise BufferError(f"from_dlpack: {_NEVER_SHARED}")
    if isinstance(ext_tensor, np.ndarray | handle.Tensor):
        return creation.tensor(ext_tensor, device=device)
    if not (hasattr(ext_tensor, "__dlpack__") or dlpack.is_capsule(ext_tensor)):
        kind = type(ext_tensor).__name__
        raise TypeError(f"from_dlpack: expected an object with __dlpack__, not {kind}")
    return copy_in("from_dlpack", ext_tensor, device).to(device)


def copy_in(name: str, data: Any, device: Device) -> Tensor:
    """A copy, on the data's device. `device` says which GPU that is, if the data does not."""
    listening.cannot_be_replayed("it copies from another library's memory")
    if dlpack.is_capsule(data):
        return _copy_of(name, dlpack.unpack(name, data))
    if not hasattr(data, "__dlpack__"):
        gpu = devices.resolve(device) or devices.resolve("cuda")
        return _copy_of(name, _described(name, data.__cuda_array_interface__, gpu))
    if hasattr(data, "resolve_neg"):  # PyTorch may hold a negation as a flag, which DLPack drops
        data = data.resolve_neg()
    try:
        capsule = data.__dlpack__(max_version=dlpack.VERSION)
    except TypeError:  # a producer from before DLPack 1.0
        capsule = data.__dlpack__()
    return copy_in(name, capsule, device)


def _described(name: str, interface: dict[str, Any], device: int) -> Memory:
    element, shape = np.dtype(interface["typestr"]), tuple(interface["shape"])
    steps = interface.get("strides")
    if interface.get("mask") is not None:
        raise ValueError(f"{name}: the array has a mask, and a tensor has none")
    if not element.isnative or any(step % element.itemsize for step in steps or ()):
        raise ValueError(f"{name}: cannot read big-endian or unaligned elements on a GPU")
    strides = tuple(n // element.itemsize for n in steps) if steps else layout.dense_strides(shape)
    return Memory(interface["data"][0], device, element.name, shape, strides)


def _copy_of(name: str, memory: Memory) -> Tensor:
    limits.check_shape(name, memory.shape)
    if memory.device != CPU:
        return _copy_on_gpu(name, memory)
    element = dlpack.element_type(memory.type)
    array = dlpack.array_at(memory.address, element, memory.shape, memory.strides)
    if memory.type in dtypes.BY_NAME:
        return transfers.from_host(array, dtypes.BY_NAME[memory.type], CPU)
    array, dtype = intake.read(name, array)
    return transfers.from_host(to_storage(array, dtype), dtype, CPU)


def _copy_on_gpu(name: str, memory: Memory) -> Tensor:
    """Copy the stretch that the elements lie in. A kernel picks them out if they are not dense."""
    address, device, label, shape, strides = memory
    if (dtype := dtypes.BY_NAME.get(label)) is None:
        raise intake.refusal(name, label)
    place = devices.named(device)
    if 0 in shape:
        return creation.empty(shape, dtype=dtype, device=place)
    reaches = [stride * (extent - 1) for extent, stride in zip(shape, strides, strict=True)]
    before, count = -sum(min(reach, 0) for reach in reaches), sum(map(abs, reaches)) + 1
    is_dense, nbytes = layout.is_dense(shape, strides), count * dtype.itemsize
    with execution.lock:
        gpu = _gpu(device)
        buffer = gpu.allocate(capacity_for(nbytes))
        gpu.wait_for_other_libraries()
        gpu.copy(buffer.address, address - before * dtype.itemsize, nbytes)
        gpu.synchronize()  # the owner may now change the memory, or free it
    stretch = transfers.adopted(buffer, dtype, shape if is_dense else (count,), device)
    if is_dense:
        return stretch
    positions = creation.full((), before, device=place)
    for extent, stride in zip(shape, strides, strict=True):
        positions = positions[..., None] + creation.arange(extent, device=place) * stride
    return stretch[positions].realize()


# Out


def dlpack_device(input: Tensor) -> tuple[int, int]:
    return dlpack.device_pair(input._device)


def to_dlpack(
    input: Tensor,
    *,
    stream: int | None = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    """A capsule with a dense copy of the values. The copy is finished, so any stream can use it."""
    if copy is False:
        raise BufferError(f"__dlpack__: {_NEVER_SHARED}")
    device = input._device if dl_device is None else dlpack.device_number("__dlpack__", *dl_device)
    if device == CPU:
        return dlpack.pack(transfers.to_host(input), input.dtype, device, max_version)
    with execution.lock:
        buffer, gpu = _snapshot(input.detach().to(devices.named(device))).data, _gpu(device)
        gpu.synchronize()
        loan = gpu.lend(buffer)
    shape, element = input._shape, storage_type(input.dtype)
    array = dlpack.array_at(buffer.address, element, shape, layout.dense_strides(shape), loan)
    return dlpack.pack(array, input.dtype, device, max_version)


def _snapshot(input: Tensor) -> Pending:
    """The values, dense, in a buffer that no tensor has."""
    listening.refuse_to_read()
    nesting.refuse_example(input)
    node = through(input.detach(), ())._node
    budget.realize([node])
    execution.confirm(node.device)
    return node


def cuda_array_interface(input: Tensor) -> dict[str, Any]:
    """Describe the tensor's mirror, after bringing it up to date.

    A consumer keeps the tensor alive and never says when it has finished. So a mirror lasts as
    long as its tensor, and is used again, or exporting in a loop would take ever more memory.
    """
    if input._device == CPU:
        raise AttributeError("__cuda_array_interface__: the tensor is not on a GPU")
    if input.dtype is dtypes.bfloat16:
        raise AttributeError("__cuda_array_interface__: it has no bfloat16; use DLPack")
    with execution.lock:
        node, gpu = _snapshot(input), _gpu(input._device)
        if not hasattr(input, "_mirrors"):
            input._mirrors = {}
        key = (node.device, node.dtype, node.shape)  # `x.data = y` can change any of them
        if (mirror := input._mirrors.get(key)) is None:
            mirror = input._mirrors[key] = gpu.lend(node.data)
        else:
            gpu.wait_for_other_libraries()
            gpu.copy(mirror.handle.address, node.data.address, node.nbytes)
        gpu.synchronize()
    return {
        "version": 3,
        "shape": node.shape,
        "typestr": storage_type(node.dtype).str,
        "data": (mirror.handle.address if node.nbytes else 0, True),
        "strides": None,
        "stream": None,
    }
