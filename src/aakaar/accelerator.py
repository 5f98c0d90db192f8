"""PyTorch's way to ask for a GPU without naming its maker."""

from aakaar.cuda import device_count, is_available, synchronize
from aakaar.frontend.core.devices import device

__all__ = ["current_accelerator", "device_count", "is_available", "synchronize"]


def current_accelerator(check_available: bool = False) -> device | None:
    """The CUDA device if there is one. Unlike PyTorch, this always checks."""
    return device("cuda") if is_available() else None


def __dir__() -> list[str]:
    return __all__
