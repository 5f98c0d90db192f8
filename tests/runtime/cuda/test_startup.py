"""Each reason that CUDA cannot be used is named, with its cure."""

import ctypes
import os
import sys
from unittest import mock

import pytest
from runtime.cuda.children import BOTH, SCALE, emulate, in_child

from aakaar.runtime.cuda import nvrtc
from aakaar.runtime.cuda.errors import CudaError
from aakaar.runtime.cuda.gpu import device_count, gpu, opened
from emulator.harness import missing_pycuda

pytestmark = pytest.mark.slow


def assert_unusable(message: str) -> None:
    with pytest.raises(CudaError, match=message):
        gpu(0)
    assert (device_count(), opened()) == (0, [])


def has_real_driver() -> bool:
    try:
        return not hasattr(ctypes.CDLL("libcuda.so.1"), "emulator_launches")
    except OSError:
        return sys.platform == "win32"


@in_child("cuda-bindings", emulated=False)
def test_missing_extras():
    with mock.patch.dict(sys.modules, {"cuda": None}):
        assert not nvrtc.is_available()
        assert_unusable(r'needs cuda-bindings.*clone.*pip install "\.\[cuda\]"')
        with pytest.raises(CudaError, match="needs cuda-bindings"):
            nvrtc.fetch(SCALE, "sm_90")
    with mock.patch("cuda.bindings.nvrtc.nvrtcVersion", side_effect=RuntimeError("no library")):
        assert_unusable(r'needs nvidia-cuda-nvrtc.*pip install "\.\[cuda\]"')
    os.environ["AAKAAR_CUDA_DRIVER"] = "pycuda"
    sys.modules["pycuda"] = None
    assert_unusable(r'needs PyCUDA.*pip install "\.\[pycuda\]"')
    os.environ["AAKAAR_CUDA_DRIVER"] = "opencl"
    assert_unusable("'opencl': set it to pycuda or cuda-bindings")


@pytest.mark.skipif(has_real_driver(), reason="this machine has an NVIDIA driver")
@in_child(*BOTH, "", emulated=False)
def test_no_driver():
    assert_unusable("no NVIDIA driver.*install driver 580")


@in_child(*BOTH)
def test_no_gpu_an_old_driver_and_an_unknown_card():
    emulate(devices=0)
    assert_unusable("found no GPU.*CUDA_VISIBLE_DEVICES")
    emulate(devices=1, driver_version=12040)
    with mock.patch.object(nvrtc, "version", return_value=(13, 0)):
        assert_unusable(r"too old.*CUDA 12\.4.*580 or later.*nvidia-cuda-nvrtc-cu12")
    emulate(driver_version=1000 * nvrtc.version()[0], capability="6.1")
    with mock.patch.object(nvrtc, "architectures", return_value=("sm_75", "sm_90")):
        assert_unusable("cannot use cuda:0.*sm_61.*this old.*nvidia-cuda-nvrtc-cu12")


@in_child("cuda-bindings")
def test_a_card_that_cannot_be_compiled_for_is_not_counted():
    emulate(capability="3.5")
    assert_unusable("sm_35.*cannot be used")


@in_child("")
def test_pycuda_is_preferred_and_an_index_must_exist():
    assert gpu(0).driver_name == ("cuda-bindings" if missing_pycuda() else "pycuda")
    for index in (1, -1):
        with pytest.raises(CudaError, match=f"no cuda:{index}.*only one GPU: use cuda:0"):
            gpu(index)


@in_child("")
def test_cuda_bindings_serve_when_pycuda_does_not_import():
    sys.modules["pycuda"] = None
    assert gpu(0).driver_name == "cuda-bindings"
