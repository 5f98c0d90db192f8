"""The safetensors file: each tensor's elements in row-major order, and text by key."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

import numpy as np

from aakaar.checkpoint import structure
from aakaar.frontend.core import limits, realization
from aakaar.frontend.interop import transfers
from aakaar.frontend.tensor_class import Tensor
from aakaar.ir import dtypes
from aakaar.ir.arrays import Array, storage_type
from aakaar.ir.dtypes import DType

_LENGTH_BYTES = 8  # a file starts with the length of its header
_DTYPES = {
    "BOOL": dtypes.bool_,
    "U8": dtypes.uint8,
    "I8": dtypes.int8,
    "I16": dtypes.int16,
    "I32": dtypes.int32,
    "I64": dtypes.int64,
    "F16": dtypes.float16,
    "BF16": dtypes.bfloat16,
    "F32": dtypes.float32,
    "F64": dtypes.float64,
}


class Stored(NamedTuple):
    values: Array  # in storage form
    dtype: DType


def _library(name: str) -> Any:
    try:
        import safetensors
        from safetensors import TensorSpec  # noqa: F401  (older releases lack it)
    except ImportError as error:
        # The package that is published under our name is unrelated, hence the clone.
        raise ImportError(
            f"{name}: checkpoints need safetensors 0.8 or later: "
            'in a clone of the aakaar repository, run pip install ".[checkpoints]"'
        ) from error
    return safetensors


def serialized(table: dict[str, Any], tensors: dict[str, Tensor]) -> bytes:
    library = _library("save")
    realization.realize(*tensors.values())
    arrays = {name: transfers.to_host(tensor) for name, tensor in tensors.items()}
    specs = {
        name: library.TensorSpec(
            dtype=tensors[name].dtype.name,
            shape=array.shape,
            data_ptr=array.ctypes.data,
            data_len=array.nbytes,
        )
        for name, array in arrays.items()
    }
    metadata = {
        "format": "pt",  # some readers require one, and this says that layouts are PyTorch's
        structure.VERSION_KEY: str(structure.VERSION),
        structure.STRUCTURE_KEY: json.dumps(table, separators=(",", ":")),
    }
    try:
        data: bytes = library.serialize(specs, metadata)
    except library.SafetensorError as error:
        raise ValueError(
            f"save: {error}; what is not a tensor's elements may take at most 100 MB"
        ) from None
    return data


def read(path: str) -> tuple[dict[str, str], dict[str, Stored]]:
    """A file's metadata, and its tensors in the order of its header."""
    library = _library("load")
    with open(path, "rb") as file:
        data = file.read()
    header = _header(path, data)
    try:
        entries = dict(library.deserialize(data))
    except library.SafetensorError as error:
        raise RuntimeError(f"load: {path} is damaged: {error}") from None
    del data
    metadata = header.pop(structure.METADATA, None) or {}
    return metadata, {name: _stored(path, name, entries.pop(name)) for name in header}


def _header(path: str, data: bytes) -> dict[str, Any]:
    """The library checks a file too, but it does not say what else the file might be."""
    start = _LENGTH_BYTES
    if data[start : start + 1] != b"{":
        if data.startswith((b"PK\x03\x04", *(bytes([0x80, protocol]) for protocol in range(2, 6)))):
            raise RuntimeError(
                f"load: {path} is a pickle or a zip archive, such as torch.save writes. Those can "
                "run code, and are not read; convert it with safetensors.torch.save_file"
            )
        if len(data) > start:
            raise RuntimeError(f"load: {path} is not a safetensors file")
    needed = end = start + int.from_bytes(data[:start], "little")
    if end <= len(data):
        try:
            header: dict[str, Any] = json.loads(data[start:end])
            tensors = (entry for name, entry in header.items() if name != structure.METADATA)
            needed += max((entry["data_offsets"][1] for entry in tensors), default=0)
        except (ValueError, LookupError, TypeError, RecursionError):
            raise RuntimeError(f"load: {path} is damaged: its header cannot be read") from None
        if needed <= len(data):
            return header
    raise RuntimeError(f"load: {path} is truncated: it has {len(data)} bytes of at least {needed}")


def _stored(path: str, name: str, entry: dict[str, Any]) -> Stored:
    dtype = _DTYPES.get(entry["dtype"])
    if dtype is None:
        raise RuntimeError(f"load: {name} in {path} has the unsupported type {entry['dtype']}")
    shape = limits.check_shape("load", tuple(entry["shape"]))
    array = np.frombuffer(entry["data"], storage_type(dtype)).reshape(shape)
    return Stored(np.asarray(array != 0) if dtype is dtypes.bool_ else array, dtype)
