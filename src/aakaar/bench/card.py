"""Describe the GPU that a figure was measured on."""

from aakaar.runtime.cuda import nvrtc, startup
from aakaar.runtime.cuda.gpu import gpu


def describe() -> str:
    """Raises `CudaError`, with the cause and the cure, if no GPU can be used."""
    card = gpu(0)
    driver = startup.driver().version()
    major, minor = nvrtc.version()
    return (
        f"GPU: {card.name} ({card.architecture}, {card.multiprocessors} multiprocessors), "
        f"driver for CUDA {driver // 1000}.{driver % 1000 // 10}, NVRTC {major}.{minor}, "
        f"through {card.driver_name}."
    )
