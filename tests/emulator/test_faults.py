"""Broken kernels are caught."""

import numpy as np
import pytest

import emulator
from emulator.harness import cu, each_order, fails, in_child, launch, load, run, start, upload

pytestmark = pytest.mark.slow

PACK = "template <class T, int N> struct __align__(sizeof(T) * N) Pack { T at[N]; };"


def assert_faults(error: str, body: str, floats: int = 64) -> None:
    kernel = load("float* x", body, PACK)
    for _ in each_order():
        with fails(error):
            run(kernel, 1, 64, np.zeros(floats, "f4"))
        assert emulator.clear_fault()


@in_child
def test_a_removed_barrier_reads_poison_in_one_order():
    start()
    body = """
        __shared__ __align__(16) float first[1];
        if (t == 0) first[0] = 1;
        __syncthreads();
        x[blockIdx.x * 64 + t] = __shfl_xor_sync(~0u, first[0], 1);
    """
    intact, broken = load("float* x", body), load("float* x", body.replace("__syncthreads();", ""))
    x = np.zeros((2, 64), "f4")
    for order in each_order():
        assert (run(intact, 2, 64, x)[0] == 1).all()
        poisoned_blocks = np.isnan(run(broken, 2, 64, x)[0]).any(axis=1)
        assert poisoned_blocks.tolist() == [order == "reverse"] * 2


@in_child
def test_overruns_are_illegal():
    start()
    assert_faults("ILLEGAL_ADDRESS", "x[t] = x[t + 1];")
    assert_faults("ILLEGAL_ADDRESS", "__syncthreads(); x[t + 1] = 1;")
    assert_faults("ILLEGAL_ADDRESS", "x[t] = 1;", floats=63)
    assert_faults("ILLEGAL_ADDRESS", "x[t - 1] = 1;")
    assert_faults("ILLEGAL_ADDRESS", "__shared__ float s[63]; s[t] = 1; x[t] = s[t / 2];")


@in_child
def test_misaligned_vectors_are_caught():
    start()
    for vector in ("float4", "Pack<float, 4>"):
        copy = f"{vector} v = *(const {vector}*)(x + %d); *({vector}*)(x + %d) = v;"
        (x,) = run(load("float* x", copy % (4, 0), PACK), 1, 1, np.arange(8, dtype="f4"))
        assert x.tolist() == [4, 5, 6, 7] * 2
        assert_faults("MISALIGNED_ADDRESS", copy % (2, 8))
        assert_faults("MISALIGNED_ADDRESS", copy % (8, 2))
    direct = "__shared__ __align__(16) float s[8]; *(Pack<float, 4>*)&s[1] = *(Pack<float, 4>*)x;"
    assert_faults("MISALIGNED_ADDRESS", direct)


@in_child
def test_divergent_barriers_and_division_by_zero_fail_the_launch():
    start()
    assert_faults("LAUNCH_FAILED", "if (t < 32) __syncthreads();")
    assert_faults("LAUNCH_FAILED", "if (t < 32) __syncthreads();\nelse __syncthreads();")
    assert_faults("LAUNCH_FAILED", "if (t < 16) x[t] = __shfl_xor_sync(~0u, x[t], 1);")
    assert_faults("LAUNCH_FAILED", "x[t] = 7 / t;")


@in_child
def test_a_use_after_free_is_reported_at_the_next_wait_and_ever_after():
    start()
    freed = upload(np.zeros(1, "f4"))
    cu("MemFree", freed)
    launch(load("float* x", "*x = 1;"), 1, 1, freed)
    for call in (["CtxSynchronize"], ["MemAlloc", 4], ["StreamSynchronize", 0]):
        with fails("ILLEGAL_ADDRESS"):
            cu(*call)
