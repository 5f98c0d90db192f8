"""Save and load nested state as a safetensors file. Loading runs no code from the file.

    structure   the table that describes the nesting, and its limits
    classes     which classes can be kept, and how one is found again
    encoding    state to table
    decoding    table to state
    version_1   the first format's nesting, as a table
    container   the safetensors file, which holds the tensors, and the table in its metadata
    atomic      replacing a file

They are imported on first use, since most programs start faster without them.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any

from aakaar.frontend.core import jit_hooks
from aakaar.frontend.core.devices import Device
from aakaar.frontend.tensor_class import Tensor

Path = str | os.PathLike[str]
Location = Device | Mapping[str, Device] | Callable[[Tensor, str], Tensor | None]


def _path(name: str, path: object) -> str:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"{name}: expected a path, not {type(path).__name__}")
    return os.fsdecode(path)


def save(state: Any, path: Path) -> None:
    """Write tensors, numbers, strings and None, in any nesting of containers.

    The file is replaced atomically: after a crash it is either the old one or the new one.
    """
    from aakaar.checkpoint import atomic, container, encoding

    jit_hooks.cannot_be_replayed("it calls save")
    atomic.replace(_path("save", path), container.serialized(*encoding.encoded(state)))


def load(
    path: Path, device: Device = None, *, map_location: Location = None, weights_only: bool = True
) -> Any:
    """What `save` wrote, or the flat dict of any other safetensors file.

    Each tensor goes to the device that it was saved from, unless `device` or `map_location` names
    another. No code from the file is run, whatever `weights_only` is.
    """
    from aakaar.checkpoint import container, decoding

    jit_hooks.cannot_be_replayed("it calls load")
    if device is not None and map_location is not None:
        raise TypeError("load: give device or map_location, not both")
    path = _path("load", path)
    return decoding.decoded(path, *container.read(path), map_location if device is None else device)
