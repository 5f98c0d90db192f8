"""Save and load nested state as a safetensors file. Loading runs no code from the file.

Each tensor is stored under its dotted path, and the metadata holds the nesting, as JSON:

    value = null | true | false | integer | string
          | {"float": "0.1"} | {"tensor": name}
          | {"list": [value, ...]} | {"tuple": [value, ...]} | {"dict": [[value, value], ...]}

Files outlive releases. Never change what version 1 means: anything new needs a new version.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from aakaar.frontend import arguments, devices, realization, transfers
from aakaar.frontend.devices import Device
from aakaar.frontend.handle import Tensor
from aakaar.ir import dtypes
from aakaar.ir.arrays import storage_type

VERSION = 1
_VERSION_KEY, _STRUCTURE_KEY, _METADATA = "aakaar.version", "aakaar.structure", "__metadata__"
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

Path = str | os.PathLike[str]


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


def _path(name: str, path: object) -> str:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"{name}: expected a path, not {type(path).__name__}")
    return os.fsdecode(path)


# Saving


def save(state: Any, path: Path) -> None:
    """Write tensors, numbers, strings and None, in any nesting of dicts, lists and tuples.

    The file is replaced atomically: after a crash it is either the old one or the new one.
    """
    import json

    library, path = _library("save"), _path("save", path)
    tensors: dict[str, Tensor] = {}
    structure = json.dumps(_encoded(state, (), tensors), separators=(",", ":"))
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
    # Some readers refuse metadata that names no format. "pt" says that layouts are PyTorch's.
    metadata = {"format": "pt", _VERSION_KEY: str(VERSION), _STRUCTURE_KEY: structure}
    _replace(path, library.serialize(specs, metadata))


def _encoded(value: Any, place: tuple[Any, ...], tensors: dict[str, Tensor]) -> Any:
    """`value` as JSON. Its tensors are added to `tensors`."""
    if isinstance(value, np.generic) and value.dtype.kind in "biuf":
        value = value.item()
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, float):
        return {"float": repr(float(value))}  # JSON's own numbers lack infinities and NaN
    dotted = ".".join(map(str, place))
    if isinstance(value, Tensor):
        name = dotted if place else "tensor"
        while name in tensors or name == _METADATA:
            name += "_"
        tensors[name] = value
        return {"tensor": name}
    if isinstance(value, list | tuple):
        items = [_encoded(item, (*place, n), tensors) for n, item in enumerate(value)]
        return {"list" if isinstance(value, list) else "tuple": items}
    if isinstance(value, Mapping):
        pairs = [[_encoded(x, (*place, key), tensors) for x in (key, value[key])] for key in value]
        return {"dict": pairs}
    cure = "only tensors, numbers, strings, None, dicts, lists and tuples can be saved"
    if hasattr(value, "state_dict"):
        cure = "save its state_dict()"
    elif hasattr(value, "__dlpack__"):
        cure = "convert it with aakaar.tensor()"
    raise TypeError(f"save: {dotted or 'the state'} is a {arguments.type_name(value)}; {cure}")


def _replace(path: str, data: bytes) -> None:
    if os.path.isdir(path):
        raise IsADirectoryError(f"save: {path} is a folder")
    if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device must stay one
        with open(path, "wb") as file:
            file.write(data)
        return
    path = os.path.realpath(path)  # write through a link, as open() would
    if not os.path.isdir(folder := os.path.dirname(path)):
        raise FileNotFoundError(f"save: the folder {folder} does not exist")
    temporary = os.path.join(folder, f".aakaar-{os.urandom(8).hex()}.tmp")
    try:
        with open(temporary, "xb") as file:
            with contextlib.suppress(OSError):  # a new file, or a disk without permissions
                os.chmod(temporary, os.stat(path).st_mode & 0o777)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(temporary)


# Loading


def load(
    path: Path, device: Device = None, *, map_location: Device = None, weights_only: bool = True
) -> Any:
    """What `save` wrote, or the flat dict of any other safetensors file, on the CPU or `device`.

    `map_location` is PyTorch's name for `device`. Loading is always `weights_only`.
    """
    library, path = _library("load"), _path("load", path)
    if device is not None and map_location is not None:
        raise TypeError("load: give device or map_location, not both")
    if not isinstance(map_location, Device):
        raise NotImplementedError("load: map_location must be a device")
    where = devices.resolve(device or map_location)
    with open(path, "rb") as file:
        data = file.read()
    header = _header(path, data)
    try:
        entries = dict(library.deserialize(data))
    except library.SafetensorError as error:
        raise RuntimeError(f"load: {path} is damaged: {error}") from None
    del data
    metadata = header.pop(_METADATA, None) or {}
    version = metadata.get(_VERSION_KEY)
    if version not in (None, str(VERSION)):
        raise RuntimeError(
            f"load: {path} has checkpoint format version {version}, and this release reads "
            f"version {VERSION}; upgrade aakaar"
        )
    tensors = {name: _tensor(path, name, entries.pop(name), where) for name in header}
    return tensors if version is None else _nested(path, metadata, tensors)


def _header(path: str, data: bytes) -> dict[str, Any]:
    """The library checks a file too, but it does not say what else the file might be."""
    import json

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
            ends = [entry["data_offsets"][1] for name, entry in header.items() if name != _METADATA]
            needed += max(ends, default=0)
        except (ValueError, LookupError, TypeError, RecursionError):
            raise RuntimeError(f"load: {path} is damaged: its header cannot be read") from None
        if needed <= len(data):
            return header
    raise RuntimeError(f"load: {path} is truncated: it has {len(data)} bytes of at least {needed}")


def _tensor(path: str, name: str, entry: dict[str, Any], device: int) -> Tensor:
    dtype = _DTYPES.get(entry["dtype"])
    if dtype is None:
        raise RuntimeError(f"load: {name} in {path} has the unsupported type {entry['dtype']}")
    array = np.frombuffer(entry["data"], storage_type(dtype)).reshape(entry["shape"])
    return transfers.from_host(array != 0 if dtype is dtypes.bool_ else array, dtype, device)


def _nested(path: str, metadata: dict[str, str], tensors: dict[str, Tensor]) -> Any:
    import json

    try:
        state = _decoded(json.loads(metadata[_STRUCTURE_KEY]), tensors)
        if tensors:
            raise ValueError(f"it leaves out {', '.join(tensors)}")
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise RuntimeError(
            f"load: {path} is damaged: its nesting does not describe its tensors ({error!r})"
        ) from None
    return state


def _decoded(node: Any, tensors: dict[str, Tensor]) -> Any:
    """The value that `node` stands for. Its tensors are taken out of `tensors`."""
    match node:
        case None | int() | str():
            return node
        case {"float": str(text)}:
            return float(text)
        case {"tensor": str(name)}:
            return tensors.pop(name)
        case {"list": list(items)}:
            return [_decoded(item, tensors) for item in items]
        case {"tuple": list(items)}:
            return tuple(_decoded(item, tensors) for item in items)
        case {"dict": list(pairs)}:
            return {_decoded(key, tensors): _decoded(value, tensors) for key, value in pairs}
    raise ValueError(f"unknown entry {node}")
