"""Where a tensor lives. Inside the package a device is a number: 0 for the CPU, n + 1 for GPU n."""

from __future__ import annotations

import functools

from aakaar.compiler.backends import backend_for
from aakaar.engine.pending import CPU
from aakaar.runtime.turns import lock


class device:
    """A device, such as `device("cpu")` or `device("cuda", 1)`. It equals its string."""

    __slots__ = ("index", "type")
    type: str
    index: int | None

    def __init__(self, type: str | device | int, index: int | None = None) -> None:
        type = f"cuda:{type}" if isinstance(type, int) else type
        kind, colon, suffix = str(type).partition(":")
        if kind not in ("cpu", "cuda", "gpu") or (colon and not suffix.isdecimal()):
            raise RuntimeError(f"device: expected 'cpu', 'cuda' or 'cuda:N', not {type!r}")
        if index is not None and (colon or not isinstance(index, int) or index < 0):
            raise RuntimeError(f"device: {index!r} cannot be the index of {type!r}")
        self.type = "cpu" if kind == "cpu" else "cuda"
        self.index = int(suffix) if colon else index

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        return f"device({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        """With no index, "cuda" is the first GPU."""
        try:
            return isinstance(other, str | device) and _number(device(other)) == _number(self)
        except RuntimeError:
            return False

    def __hash__(self) -> int:
        return hash(str(self) if self.index else self.type)


Device = device | str | int | None


def _number(wanted: device) -> int:
    return CPU if wanted.type == "cpu" else (wanted.index or 0) + 1


@functools.cache
def named(number: int) -> device:
    return device("cpu") if number == CPU else device("cuda", number - 1)


def resolve(wanted: Device, default: int = CPU) -> int:
    """The number of a device that can be used. If it cannot, the error says why."""
    if wanted is None:
        return default
    number = _number(device(wanted))
    with lock:
        try:
            backend_for(number)
        except RuntimeError as error:
            raise type(error)(f"cannot use the CUDA device {named(number)}: {error}") from None
    return number


def gpu(wanted: Device) -> device:
    """A GPU, by default the first."""
    found = device("cuda" if wanted is None else wanted)
    if found.type != "cuda":
        raise RuntimeError(f"expected a CUDA device, not {wanted!r}")
    return found


def mismatch(name: str, a: int, b: int) -> RuntimeError:
    return RuntimeError(
        f"{name}: the tensors are on two devices, {named(a)} and {named(b)}; move one with to()"
    )
