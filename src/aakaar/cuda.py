"""NVIDIA GPUs. Nothing touches CUDA until a function here is called or a tensor is put there."""

from aakaar.engine import counters, execution
from aakaar.frontend import devices, randomness, realization
from aakaar.frontend.devices import Device

__all__ = [
    "device_count",
    "empty_cache",
    "get_device_name",
    "is_available",
    "manual_seed",
    "manual_seed_all",
    "synchronize",
]


def device_count() -> int:
    """How many GPUs can be used. If none, putting a tensor on "cuda" raises the reason."""
    from aakaar.runtime.cuda import gpu

    with execution.lock:
        return gpu.device_count()


def is_available() -> bool:
    return device_count() > 0


def get_device_name(device: Device = None) -> str:
    from aakaar.runtime.cuda import gpu

    with execution.lock:
        return gpu.gpu(devices.gpu(device).index or 0).name


def manual_seed(seed: int) -> None:
    """As `aakaar.manual_seed`: one generator serves every device."""
    randomness.manual_seed(seed)


manual_seed_all = manual_seed


def empty_cache() -> None:
    """Give memory that no tensor uses back to the driver."""
    with execution.lock:
        execution.confirm_all()
        for gpu in counters.gpus:
            gpu.empty_cache()


def synchronize(device: Device = None) -> None:
    """As `aakaar.synchronize`, which waits for every GPU and so for this one."""
    devices.gpu(device)
    realization.synchronize()


def __dir__() -> list[str]:
    return __all__
