"""Read and write DLPack's capsules.

NumPy makes every capsule that we give out, and we then correct the two fields that it cannot
express. So the deleter is NumPy's C code, which is safe to call from any thread and at exit.
"""

from __future__ import annotations

import ctypes
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from aakaar.engine.pending import CPU
from aakaar.frontend.core import layout
from aakaar.frontend.core.layout import Dims
from aakaar.frontend.interop import intake
from aakaar.ir import dtypes
from aakaar.ir.arrays import Array, storage_type
from aakaar.ir.dtypes import DType

VERSION = (1, 0)
_HOST, _CUDA, _PINNED_HOST, _CUDA_MANAGED = 1, 2, 3, 13
_IS_READ_ONLY, _IS_COPIED = 1, 2
_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "complex": 5, "bool": 6}


class Memory(NamedTuple):
    """Elements at an address. `type` is NumPy's name for them, and `strides` count elements."""

    address: int
    device: int
    type: str
    shape: Dims
    strides: Dims
    owner: object  # which keeps them alive
    is_writable: bool


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Unversioned(ctypes.Structure):
    _fields_ = (("tensor", _Tensor), ("manager", ctypes.c_void_p), ("deleter", ctypes.c_void_p))


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_rename = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_SetName", ctypes.pythonapi)
)
_Deleter = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)
_USED = {_Unversioned: b"used_dltensor", _Versioned: b"used_dltensor_versioned"}
ctypes.pythonapi.Py_IncRef(ctypes.py_object(tuple(_USED.values())))  # capsules point at them


class _Consumed:
    """Calls the producer's deleter when the last reference goes, and runs no Python to do it."""

    __slots__ = ("__del__",)

    def __init__(self, capsule: object, managed: _Unversioned | _Versioned) -> None:
        _rename(capsule, _USED[type(managed)])
        if managed.deleter:
            self.__del__ = partial(_Deleter(managed.deleter), ctypes.addressof(managed))


def is_capsule(value: object) -> bool:
    return type(value).__name__ == "PyCapsule"


def device_pair(device: int) -> tuple[int, int]:
    return (_HOST, 0) if device == CPU else (_CUDA, device - 1)


def device_number(name: str, kind: int, index: int) -> int:
    if kind not in (_HOST, _PINNED_HOST, _CUDA, _CUDA_MANAGED):
        raise BufferError(f"{name}: DLPack's device type {int(kind)} is neither a CPU nor CUDA")
    return CPU if kind in (_HOST, _PINNED_HOST) else index + 1


def _opened(name: str, capsule: object) -> _Unversioned | _Versioned:
    label = _name_of(capsule) or b""
    if label == b"dltensor":
        return _Unversioned.from_address(_pointer_of(capsule, label))
    if label != b"dltensor_versioned":
        fault = "has been used already" if label.startswith(b"used_") else "is not DLPack's"
        raise BufferError(f"{name}: the capsule {fault}")
    managed = _Versioned.from_address(_pointer_of(capsule, label))
    if managed.major != VERSION[0]:
        raise BufferError(f"{name}: cannot read DLPack {managed.major}, only {VERSION[0]}")
    return managed


def unpack(name: str, capsule: object) -> Memory:
    """What a capsule points at. This uses the capsule up."""
    managed = _opened(name, capsule)
    tensor = managed.tensor
    family = next((family for family, code in _CODES.items() if code == tensor.code), None)
    if family is None or tensor.lanes != 1 or tensor.bits % 8:
        found = f"DLPack's type {tensor.code} of {tensor.bits} bits and {tensor.lanes} lane(s)"
        raise intake.refusal(name, found)
    shape = tuple(tensor.shape[: tensor.ndim]) if tensor.ndim else ()
    return Memory(
        tensor.data + tensor.byte_offset,
        device_number(name, tensor.device_type, tensor.device_id),
        family if family == "bool" else f"{family}{tensor.bits}",
        shape,
        tuple(tensor.strides[: tensor.ndim]) if tensor.strides else layout.dense_strides(shape),
        _Consumed(capsule, managed),
        not (isinstance(managed, _Versioned) and managed.flags & _IS_READ_ONLY),
    )


def pack(
    array: Array, dtype: DType, device: int, max_version: tuple[int, int] | None, is_copy: bool
) -> Any:
    """A capsule that keeps `array`, which is in storage form, alive."""
    capsule = array.__dlpack__(max_version=max_version) if max_version else array.__dlpack__()
    managed = _opened("__dlpack__", capsule)
    managed.tensor.device_type, managed.tensor.device_id = device_pair(device)
    managed.tensor.code = _CODES[dtype.name.rstrip("0123456789")]
    if is_copy and isinstance(managed, _Versioned):
        managed.flags |= _IS_COPIED
    return capsule


def element_type(label: str) -> np.dtype[Any]:
    """How NumPy can hold the elements that `Memory.type` names."""
    return storage_type(dtypes.BY_NAME[label]) if label in dtypes.BY_NAME else np.dtype(label)
