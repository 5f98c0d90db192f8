"""What the CUDA layer raises, whichever binding is underneath."""

from __future__ import annotations

CUDA_12_CURE = (
    "switch to CUDA 12's compiler: pip uninstall nvidia-cuda-nvrtc, then "
    'pip install "cuda-bindings==12.*" nvidia-cuda-nvrtc-cu12'
)

# PyCUDA passes on the driver's words for an error, and not its code.
_FAULTS = ("illegal", "misaligned", "launch failure", "timed out")


class CudaError(RuntimeError):
    """CUDA cannot be used, or a call to it failed."""


class OutOfMemoryError(CudaError, MemoryError):
    """A GPU's memory is full. The process can carry on."""


def call_failed(message: str) -> CudaError:
    if any(fault in message for fault in _FAULTS):
        message += " (an earlier kernel faulted, so this GPU is unusable until Python is restarted)"
    return CudaError(message)


def missing_extra(package: str, extra: str) -> CudaError:
    # The package that is published under this name is unrelated, hence the clone.
    return CudaError(
        f"CUDA needs {package}, which is not installed: "
        f'in a clone of the aakaar repository, run pip install ".[{extra}]"'
    )


def no_driver(cause: Exception) -> CudaError:
    return CudaError(
        "no NVIDIA driver could be loaded: on a machine with an NVIDIA GPU, install driver 580 or "
        f"later and check that nvidia-smi runs; a container needs --gpus all ({cause})"
    )


def no_gpu() -> CudaError:
    return CudaError(
        "the NVIDIA driver found no GPU: check that nvidia-smi lists one, "
        "and that CUDA_VISIBLE_DEVICES does not hide it"
    )


def cannot_start(cause: Exception) -> CudaError:
    return CudaError(
        f"the NVIDIA driver cannot start ({cause}): check that nvidia-smi runs, reboot if the "
        "driver has just been updated, and do not fork from a process that has used CUDA"
    )
