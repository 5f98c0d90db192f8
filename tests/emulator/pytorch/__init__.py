"""Give a CPU build of PyTorch a `cuda` device, whose memory and streams are the emulator's.

Its tensors are ordinary ones, which the dispatcher, Dynamo and autograd's device threads treat as
they would a card's. Emulated memory is the host's, so an eager op waits for its stream and then
runs the CPU's kernel where the tensors lie. There is no cuDNN, fused attention or generator.
"""

import ctypes
import hashlib
import importlib.metadata
import importlib.util
import subprocess
import sys
from pathlib import Path

from emulator.build import build

SOURCE = Path(__file__).with_name("device.cpp")
_registrations = []  # which last as long as their libraries


def install(folder):
    """Call it before importing PyTorch, which looks for its devices once. It cannot be undone."""
    assert "torch" not in sys.modules
    library = ctypes.PyDLL(str(_build(build(Path(folder)))))
    library.move_to_gpu.argtypes = ctypes.c_void_p, ctypes.c_int
    from emulator.pytorch import kernels

    _registrations.extend(kernels.register(library.move_to_gpu))


def _build(driver):
    torch = Path(importlib.util.find_spec("torch").origin).parent
    key = repr((SOURCE.read_text(), torch, importlib.metadata.version("torch")))
    library = driver.with_name(f"torch-{hashlib.sha256(key.encode()).hexdigest()[:16]}.so")
    if not library.exists():
        command = ["g++", "-std=c++20", "-shared", "-fPIC", f"-I{torch}/include", SOURCE, driver]
        command += [f"-L{torch}/lib", "-lc10", "-ltorch_cpu"]
        command += [f"-Wl,-rpath,{torch}/lib:{driver.parent}", "-o", library.with_suffix(".draft")]
        subprocess.run(command, check=True)
        library.with_suffix(".draft").replace(library)
    return library
