"""Run a test in a new process on the emulated driver, since CUDA starts only once in each."""

import inspect
import os
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import emulator
from aakaar.runtime.cuda import nvrtc
from emulator.harness import driver_folder, missing_nvrtc, missing_pycuda, require

BOTH = ("cuda-bindings", "pycuda")

SCALE = """
extern "C" __global__ void kernel(float* x, long long count, double factor) {
  long long i = blockIdx.x * (long long)blockDim.x + threadIdx.x;
  if (i < count) x[i] *= (float)factor;
}
"""


def in_child(*drivers: str, emulated: bool = True, quiet: bool = True):
    """Once for each driver. The process must end with status 0 and, if `quiet`, say nothing."""

    def decorate(test):
        @pytest.mark.parametrize("driver", drivers)
        def parent(driver, tmp_path_factory):
            require(missing_nvrtc())
            require(missing_pycuda() if driver == "pycuda" else None)
            variables = {k: v for k, v in os.environ.items() if "AAKAAR_EMULATOR" not in k}
            if emulated:
                require(emulator.missing_requirement())
                variables |= emulator.environment(driver_folder(tmp_path_factory))
            paths = [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")]
            variables["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
            variables["AAKAAR_CUDA_DRIVER"] = driver
            module = Path(inspect.getfile(test)).stem
            code = f"from runtime.cuda.{module} import {test.__name__} as test; test.body()"
            child = subprocess.run(
                [sys.executable, "-c", code],
                env=variables,
                capture_output=True,
                text=True,
                timeout=120,
            )
            assert child.returncode == 0, child.stderr
            assert not (quiet and child.stderr), child.stderr

        parent.body = test
        return parent

    return decorate


def emulate(**settings: object) -> None:
    for name, value in settings.items():
        os.environ[f"AAKAAR_EMULATOR_{name.upper()}"] = str(value)


def load_scale(card):
    return card.load(nvrtc.fetch(SCALE, card.architecture)[0])


def scale(card, module, buffer, count: int, factor: float) -> None:
    card.launch(module, -(-count // 32), 32, struct.pack("<Qqd", buffer.address, count, factor))


def holding(card, values):
    array = np.array(values, np.float32).view(np.uint8)
    buffer = card.allocate(1024)
    card.upload(buffer.address, array)
    return buffer


def read(buffer, count: int) -> list[float]:
    array = np.empty(count, np.float32)
    buffer.gpu.download(array.view(np.uint8), buffer.address)
    return array.tolist()


def current_context() -> int:
    """As the driver has it, whichever binding set it."""
    from cuda.bindings import driver

    return int(driver.cuCtxGetCurrent()[1])
