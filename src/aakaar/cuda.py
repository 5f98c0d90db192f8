"""NVIDIA GPUs. Nothing touches CUDA until a function here is called or a tensor is put there."""

from aakaar.engine import counters, execution
from aakaar.frontend.realization import synchronize

__all__ = ["device_count", "empty_cache", "get_device_name", "is_available", "synchronize"]


def device_count() -> int:
    """How many GPUs can be used. If none, putting a tensor on "cuda" raises the reason."""
    from aakaar.runtime.cuda import gpu

    with execution.lock:
        return gpu.device_count()


def is_available() -> bool:
    return device_count() > 0


def get_device_name(device: int = 0) -> str:
    from aakaar.runtime.cuda import gpu

    with execution.lock:
        return gpu.gpu(device).name


def empty_cache() -> None:
    """Give memory that no tensor uses back to the driver."""
    with execution.lock:
        for gpu in counters.gpus:
            gpu.empty_cache()
