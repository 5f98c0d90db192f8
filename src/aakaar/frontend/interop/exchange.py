"""Share tensors with other libraries, by DLPack and by the CUDA array interface."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from aakaar.engine.pending import CPU
from aakaar.frontend.core import arguments, devices, exposure, handle, jit_hooks, layout, limits
from aakaar.frontend.core.capture import record, scalar, through
from aakaar.frontend.core.devices import Device
from aakaar.frontend.core.handle import owner_of
from aakaar.frontend.interop import dlpack, intake, sharing, transfers
from aakaar.frontend.interop.dlpack import Memory
from aakaar.frontend.interop.strided import Part
from aakaar.ir import dtypes
from aakaar.ir.arrays import Array, storage_type, to_storage
from aakaar.rules.creation import FULL
from aakaar.runtime import turns
from aakaar.runtime.borrowed import GPU_ALIGNMENT, array_at

if TYPE_CHECKING:
    from aakaar.frontend.tensor_class import Tensor

_NO_STREAM = -1  # DLPack's, from a consumer that has none, such as MPI
_NEVER_FOREIGN = (np.ndarray, np.generic, list)


def _needs_copy(name: str, why: str) -> BufferError:
    return BufferError(f"{name}: copy is False, but {why}")


# In


def is_foreign(data: object) -> bool:
    """Whether `data` is the array of a library other than NumPy, which `take` accepts."""
    return not isinstance(data, _NEVER_FOREIGN) and (
        hasattr(data, "__dlpack__") or hasattr(data, "__cuda_array_interface__")
    )


def from_dlpack(ext_tensor: Any, *, device: Device = None, copy: bool | None = None) -> Tensor:
    """A tensor that shares the memory of another library's array, or of a DLPack capsule.

    It is a copy if `copy` is True, or if that is None and sharing is not possible.
    """
    name = "from_dlpack"
    if isinstance(ext_tensor, handle.Tensor):
        tensor = ext_tensor.detach().to(device, copy=bool(copy))
        has_moved = tensor._device != ext_tensor._device
    elif hasattr(ext_tensor, "__dlpack__") or dlpack.is_capsule(ext_tensor):
        taken = take(name, ext_tensor, device, copy)
        tensor = taken.to(device)
        has_moved = tensor is not taken
    else:
        kind = type(ext_tensor).__name__
        raise TypeError(f"{name}: expected an object with __dlpack__, not {kind}")
    if has_moved and copy is False:
        raise _needs_copy(name, f"the array is not on {tensor.device}")
    return tensor


def take(name: str, data: Any, device: Device, copy: bool | None = None) -> Tensor:
    """A tensor on the data's device. `device` says which GPU that is, if the data does not."""
    if isinstance(data, np.ndarray):
        shared = None if copy else sharing.from_array(name, data)
        return _copy_of_array(name, data, copy) if shared is None else shared
    jit_hooks.cannot_be_replayed("it takes another library's memory")
    if dlpack.is_capsule(data):
        memory = dlpack.unpack(name, data)
    elif hasattr(data, "__dlpack__"):
        memory = dlpack.unpack(name, _capsule_of(name, data, copy))
    else:
        memory = _described(name, data, devices.resolve(device) or devices.resolve("cuda"))
    limits.check_shape(name, memory.shape)
    return _on_cpu(name, memory, copy) if memory.device == CPU else _on_gpu(name, memory, copy)


def _capsule_of(name: str, data: Any, copy: bool | None) -> Any:
    if hasattr(data, "is_neg") and data.is_neg():  # a flag of PyTorch's, which DLPack drops
        if copy is False:
            raise _needs_copy(name, "the tensor's negation has yet to be carried out")
        data = data.resolve_neg()
    where = data.__dlpack_device__() if hasattr(data, "__dlpack_device__") else None
    device = dlpack.device_number(name, *where) if where else CPU
    with turns.lock:
        ours = {} if device == CPU else {"stream": exposure.gpu_of(device).neighbours.stream}
    try:
        return data.__dlpack__(max_version=dlpack.VERSION, **ours)
    except TypeError:  # a producer from before DLPack 1.0
        return data.__dlpack__(**ours)


def _described(name: str, data: Any, device: int) -> Memory:
    interface = data.__cuda_array_interface__
    element, shape = np.dtype(interface["typestr"]), tuple(interface["shape"])
    steps = interface.get("strides")
    if interface.get("mask") is not None:
        raise ValueError(f"{name}: the array has a mask, and a tensor has none")
    if not element.isnative or any(step % element.itemsize for step in steps or ()):
        raise ValueError(f"{name}: cannot read big-endian or unaligned elements on a GPU")
    strides = tuple(n // element.itemsize for n in steps) if steps else layout.dense_strides(shape)
    address, is_read_only = interface["data"]
    if (stream := interface.get("stream")) is not None:
        with turns.lock:
            exposure.gpu_of(device).neighbours.follow(stream)
    return Memory(address, device, element.name, shape, strides, data, not is_read_only)


def _copy_of_array(name: str, array: Array, copy: bool | None) -> Tensor:
    if copy is False and array.size:
        raise _needs_copy(name, f"no tensor has {array.dtype} with the strides {array.strides}")
    array, dtype = intake.read(name, array)
    return transfers.from_host_in_order(to_storage(array, dtype), dtype, CPU)


def _on_cpu(name: str, memory: Memory, copy: bool | None) -> Tensor:
    address, _, label, shape, strides, owner, is_writable = memory
    array = array_at(address, dlpack.element_type(label), shape, strides, owner, is_writable)
    dtype = dtypes.BY_NAME.get(label)
    if dtype and not copy and (shared := sharing.borrow(array, dtype)) is not None:
        return shared
    if dtype and copy is not False:
        return transfers.from_host_in_order(array, dtype, CPU)
    return _copy_of_array(name, array, copy)


def _on_gpu(name: str, memory: Memory, copy: bool | None) -> Tensor:
    from aakaar.runtime.cuda.pool import BorrowedOnDevice

    address, device, label, shape, strides, owner, is_writable = memory
    if (dtype := dtypes.BY_NAME.get(label)) is None:
        raise intake.refusal(name, label)
    if 0 in shape:
        zero = scalar(0.0, dtype, devices.resolve(devices.named(device)))
        return record(FULL, dtype, shape, (zero,))
    if address % dtype.itemsize:
        raise ValueError(f"{name}: cannot read big-endian or unaligned elements on a GPU")
    with turns.lock:
        exposure.gpu_of(device).neighbours.note_borrowed(address)
    is_reversed = min(strides, default=0) < 0
    if is_reversed and copy is False:
        raise _needs_copy(name, f"one of the strides {strides} is negative")
    part = Part(array_at(address, storage_type(dtype), shape, strides, owner), shape, strides, 0)
    start = address + part.bounds[0] * dtype.itemsize
    start -= start % GPU_ALIGNMENT  # an allocation is aligned, so these bytes are in it too
    part = part._replace(offset=(address - start) // dtype.itemsize)
    shared = sharing.over(BorrowedOnDevice(start, owner, is_writable), dtype, part, device)
    if is_reversed:
        return through(shared, ())
    return shared.clone() if copy else shared


# Out


def dlpack_device(input: Tensor) -> tuple[int, int]:
    return dlpack.device_pair(input._device)


def to_dlpack(input: Tensor, **options: Any) -> Any:
    """A DLPack capsule, as from `__dlpack__`. It shares a tensor that requires grad too."""
    return export(arguments.tensor_argument("to_dlpack", input).detach(), **options)


def export(
    input: Tensor,
    *,
    stream: int | None = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    """A capsule over the tensor's memory. On a GPU it is ready for `stream`, or else finished."""
    name = "__dlpack__"
    stream = None if stream == _NO_STREAM else stream
    device = input._device if dl_device is None else dlpack.device_number(name, *dl_device)
    obstacle = _obstacle(input, device, is_versioned=bool(max_version and max_version[0]))
    if obstacle and copy is False:
        raise _needs_copy(name, obstacle)
    if not (obstacle or copy):
        array = sharing.lend(input, stream)
    elif device == CPU:
        array = transfers.to_host(input)
    else:
        array = sharing.lend(through(input.detach().to(devices.named(device)), ()), stream)
    return dlpack.pack(array, input.dtype, device, max_version, bool(obstacle or copy))


def _obstacle(input: Tensor, device: int, is_versioned: bool) -> str | None:
    """Why a capsule cannot share the tensor's memory, if it cannot."""
    if device != input._device:
        return f"the tensor is on {input.device}"
    if input.requires_grad:
        return "the tensor requires grad; detach() it"
    if not sharing.can_be_lent(input):
        return "the tensor has a negative stride"
    owner = owner_of(input)
    if not (is_versioned or exposure.is_writable(owner._node)) and exposure.is_exposed(owner):
        return "the memory is read-only, which only DLPack 1.0 can say"
    return None


def cuda_array_interface(input: Tensor) -> dict[str, Any]:
    """A consumer never says when it has finished, so the memory stays exposed until it is freed."""
    if input._device == CPU:
        raise AttributeError("__cuda_array_interface__: the tensor is not on a GPU")
    if input.dtype is dtypes.bfloat16:
        raise AttributeError("__cuda_array_interface__: it has no bfloat16; use DLPack")
    with turns.lock:
        array = sharing.lend(input)
        if array.size:
            state: exposure.Exposure = owner_of(input)._node.exposure
            state.loan = state.loan or array.base
    described = array.__array_interface__
    return {
        "version": 3,
        "shape": array.shape,
        "typestr": described["typestr"],
        "data": described["data"] if array.size else (0, False),
        "strides": described["strides"],
        "stream": None,  # the values are finished, since some consumers would ignore it
    }
