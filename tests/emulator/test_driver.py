"""The driver refuses what a real one refuses, through both bindings."""

import os
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import emulator
from emulator import harness
from emulator.harness import cu, download, fails, in_child, launch, load, start, upload

pytestmark = pytest.mark.slow

ONE = np.ones(1, "f4")


@in_child
def test_calls_need_a_device_and_a_context_in_this_thread_and_process():
    with fails("NOT_INITIALIZED"):
        cu("DeviceGetCount")
    os.environ["AAKAAR_EMULATOR_DEVICES"] = "0"
    with fails("NO_DEVICE"):
        cu("Init", 0)
    os.environ["AAKAAR_EMULATOR_DEVICES"] = "1"
    start()
    with ThreadPoolExecutor() as threads, fails("INVALID_CONTEXT"):
        threads.submit(cu, "MemAlloc", 4).result()
    if os.fork() == 0:
        with fails("NOT_INITIALIZED"):
            cu("MemAlloc", 4)
        os._exit(0)
    assert os.wait()[1] == 0
    cu("CtxPopCurrent")
    with fails("INVALID_CONTEXT"):
        cu("MemAlloc", 4)


@in_child
def test_handles_and_memory_belong_to_one_device():
    os.environ["AAKAAR_EMULATOR_DEVICES"] = "2"
    start(0)
    kernel, x = load("float* x", "*x = 1;"), upload(ONE)
    start(1)
    with fails("INVALID_HANDLE"):
        launch(kernel, 1, 1, x)
    launch(load("float* x", "*x = 1;"), 1, 1, x)
    with fails("ILLEGAL_ADDRESS"):
        cu("CtxSynchronize")


@in_child
def test_memory_is_aligned_poisoned_counted_and_finite():
    os.environ["AAKAAR_EMULATOR_MEMORY"] = "1000"
    start()
    x = int(cu("MemAlloc", 600))
    assert x % 256 == 0 and np.isnan(download(x, ONE))
    assert cu("MemGetInfo") == (400, 1000)
    assert emulator.counters() == emulator.Counters(0, 1, 1, 600)
    with fails("OUT_OF_MEMORY"):
        cu("MemAlloc", 600)
    with fails("INVALID_VALUE"):
        download(x + 597, ONE)
    cu("MemsetD32", x, 0x40000000, 1)
    cu("MemcpyDtoD", x + 4, x, 4)
    assert download(x + 4, ONE) == 2
    cu("MemFree", x)
    assert emulator.counters().bytes_allocated == 0


@in_child
def test_work_on_a_stream_runs_only_when_something_waits_for_it():
    start()
    kernel, x, stream = load("float* x", "*x += 1;"), upload(ONE), cu("StreamCreate", 1)
    before, after = cu("EventCreate", 0), cu("EventCreate", 0)
    cu("EventRecord", before, stream)
    launch(kernel, 1, 1, x, stream=stream)
    cu("EventRecord", after, stream)
    launch(kernel, 1, 1, x, stream=stream)
    assert download(x, ONE) == 1
    with fails("NOT_READY"):
        cu("EventElapsedTime", before, after)
    cu("EventSynchronize", after)
    assert download(x, ONE) == 2 and cu("EventElapsedTime", before, after) > 0
    cu("StreamSynchronize", stream)
    assert download(x, ONE) == 3


@in_child
def test_launches_keep_to_the_limits():
    start()
    kernel, x = load("float* x", "*x = 1;"), upload(ONE)
    for blocks, threads in [(0, 1), (2**31, 1), (1, 0), (1, 257)]:
        with fails("INVALID_VALUE"):
            launch(kernel, blocks, threads, x)
    largest = "__shared__ float s[12288]; s[(int)*x] = 1; __syncthreads(); *x = s[t];"
    launch(load("float* x", largest), 1, 1, x)
    with fails("INVALID_VALUE"):
        load(", ".join(f"double p{index}" for index in range(513)), "")


@in_child
def test_a_cubin_needs_a_cache_entry_and_a_matching_device_and_driver():
    start()
    source = harness.kernel_source("float* x", "*x = 1;")
    cubin = harness.compile_cubin(source, "sm_80")
    with fails("NO_BINARY_FOR_GPU"):
        cu("ModuleLoadData", cubin)
    os.environ["AAKAAR_EMULATOR_CAPABILITY"] = "8.6"
    entry = Path(os.environ["AAKAAR_CACHE_DIR"], "entry.kernel")
    entry.write_bytes(b"damaged" * 20)
    with fails("FILE_NOT_FOUND"):
        cu("ModuleLoadData", cubin)
    entry.write_bytes(
        bytes(16) + b"name\ntarget\n" + struct.pack("<Q", len(cubin)) + cubin + source.encode()
    )
    module = cu("ModuleLoadData", cubin)
    with fails("NOT_FOUND"):
        cu("ModuleGetFunction", module, b"other")
    assert harness.run(cu("ModuleGetFunction", module, b"kernel"), 1, 1, ONE * 0) == [1]
    cu("ModuleUnload", module)
    os.environ["AAKAAR_EMULATOR_DRIVER_VERSION"] = "12040"
    with fails("INVALID_IMAGE"):
        cu("ModuleLoadData", cubin)


def drive_with_both_bindings():
    import pycuda.driver as pycuda

    pycuda.init()
    device = pycuda.Device(0)
    assert device.compute_capability() == (9, 0)
    context = device.retain_primary_context()
    context.push()
    body = "__shared__ double s[32]; s[t] = n * k; __syncwarp(); x[t] = s[31 - t];"
    source = harness.kernel_source("double* x, long long n, double k", body)
    kernel = pycuda.module_from_buffer(harness.cached_cubin(source)).get_function("kernel")
    assert (kernel.max_threads_per_block, kernel.shared_size_bytes) == (256, 256)
    assert kernel.num_regs > 0
    x, stream = pycuda.mem_alloc(256), pycuda.Stream(1)
    kernel.prepare("Pqd").prepared_async_call((1, 1), (32, 1, 1), stream, x, 3, 0.5)
    pycuda.Event().record(stream).synchronize()
    assert (download(int(x), np.zeros(32)) == 1.5).all()
    x.free()
    context.pop()
    context.detach()


def test_install_serves_both_bindings_in_the_running_process(tmp_path, tmp_path_factory):
    harness.require(
        emulator.missing_requirement() or harness.missing_nvrtc() or harness.missing_pycuda()
    )
    folder = str(harness.driver_folder(tmp_path_factory))
    code = f"""
import emulator.test_driver
emulator.install({folder!r})
emulator.test_driver.drive_with_both_bindings()
"""
    harness.run_python(code, tmp_path, {})
