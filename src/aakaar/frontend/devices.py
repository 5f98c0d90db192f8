"""Where a tensor lives."""

from __future__ import annotations


class device:
    """A device, such as `device("cpu")` or `device("cuda", 1)`. It equals its string."""

    __slots__ = ("index", "type")
    type: str
    index: int | None

    def __init__(self, type: str | device, index: int | None = None) -> None:
        kind, colon, suffix = str(type).partition(":")
        if kind not in ("cpu", "cuda", "gpu") or (colon and not suffix.isdecimal()):
            raise RuntimeError(f"device: expected 'cpu', 'cuda' or 'cuda:N', not {type!r}")
        self.type = "cpu" if kind == "cpu" else "cuda"
        self.index = int(suffix) if colon else index

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        return f"device({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, str | device) and str(self) == str(other).replace("gpu", "cuda")

    def __hash__(self) -> int:
        return hash(str(self))


Device = device | str | None
CPU = device("cpu")


def require(name: str, wanted: Device) -> None:
    """Raise unless tensors can be put on `wanted`."""
    if wanted is not None and device(wanted).type != "cpu":
        raise RuntimeError(
            f"{name}: cannot use the device {str(wanted)!r}: this version of aakaar has no CUDA "
            "back end. Use device='cpu'"
        )
