"""Correct kernels give right answers."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from emulator.harness import each_order, in_child, load, run, start

pytestmark = pytest.mark.slow

PRELUDE = r"""
#ifdef __CUDA_ARCH__
__device__ __forceinline__ float half_to_float(short bits) {
  float value; asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits)); return value;
}
__device__ __forceinline__ short float_to_half(float value) {
  short bits; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value)); return bits;
}
__device__ __forceinline__ float to_tf32(float value) {
  int bits; asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value)); return __int_as_float(bits);
}
#define R(x) "r"(__float_as_int(x))
__device__ __forceinline__ void mma_tf32(float& c0, float& c1, float& c2, float& c3,
    float a0, float a1, float a2, float a3, float b0, float b1) {
  asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(c0), "+f"(c1), "+f"(c2), "+f"(c3) : R(a0), R(a1), R(a2), R(a3), R(b0), R(b1));
}
#endif
"""


@in_child
def test_a_block_reduction_with_shuffles_and_a_barrier():
    start()
    body = """
        __shared__ __align__(16) T partial[8];
        T sum = x[blockIdx.x * blockDim.x + t];
        for (int lanes = 16; lanes; lanes /= 2) sum += __shfl_xor_sync(~0u, sum, lanes);
        if (t % 32 == 0) partial[t / 32] = sum;
        __syncthreads();
        if (t < 8) atomicAdd((U*)out + blockIdx.x, (U)partial[t]);
    """
    types = {"int": "i4", "long long": "i8", "float": "f4", "double": "f8"}
    for name, dtype in types.items():
        aliases = f"using T = {name}; using U = {name.replace('long long', 'unsigned long long')};"
        kernel = load("const T* __restrict__ x, T* out", body, aliases)
        x = np.random.default_rng(0).integers(-99, 99, (5, 256)).astype(dtype)
        for _ in each_order():
            assert_array_equal(run(kernel, 5, 256, x, np.zeros(5, dtype))[1], x.sum(1))


@in_child
def test_shuffles_read_the_lane_that_they_name():
    start()
    body = """
        out[t] = __shfl_sync(~0u, t, 35);
        out[t + 64] = __shfl_sync(~0u, t, 1, 8);
        __syncwarp();
        out[t + 128] = __shfl_up_sync(~0u, t, 2);
        out[t + 192] = __shfl_down_sync(~0u, t, 2);
    """
    t = np.arange(64)
    up, down = np.where(t % 32 < 2, t, t - 2), np.where(t % 32 < 30, t + 2, t)
    (out,) = run(load("int* out", body), 1, 64, np.zeros((4, 64), "i4"))
    assert_array_equal(out, [t // 32 * 32 + 3, t // 8 * 8 + 1, up, down])


@in_child
def test_mma_accumulates_a_product_and_ignores_low_bits():
    start()
    body = """
        int g = t / 4, m = t % 4;
        float *top = c + g * 8 + 2 * m, *bottom = top + 64;
        mma_tf32(top[0], top[1], bottom[0], bottom[1],
                 a[g * 8 + m], a[g * 8 + 64 + m], a[g * 8 + m + 4], a[g * 8 + 64 + m + 4],
                 b[m * 8 + g], b[m * 8 + 32 + g]);
    """
    kernel = load("float* a, float* b, float* c", body, PRELUDE)
    random = np.random.default_rng(0)
    a, b, c = (random.integers(1, 99, (rows, 8)).astype("f4") for rows in (16, 8, 16))
    noisy_a, noisy_b = ((x.view("i4") | 0x1FFF).view("f4") for x in (a, b))
    for _ in each_order():
        assert_array_equal(run(kernel, 1, 32, noisy_a, noisy_b, c)[2], a @ b + c)


@in_child
def test_conversions_round_as_the_instructions_do():
    start()
    index = "t += blockIdx.x * 256;"
    halves = np.arange(1 << 16, dtype="u2").view("f2")
    widen = load("short* x, float* y", index + "y[t] = half_to_float(x[t]);", PRELUDE)
    exact = run(widen, 256, 256, halves, np.zeros(1 << 16, "f4"))[1]
    assert_array_equal(exact, halves.astype("f4"))

    narrow = load("float* x, short* y", index + "y[t] = float_to_half(x[t]);", PRELUDE)
    with np.errstate(all="ignore"):
        ties = (exact + np.roll(exact, 1)) / 2
        for x in (exact, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), exact * 1.0003):
            assert_array_equal(run(narrow, 256, 256, x, halves)[1], x.astype("f2"))

    x = np.array([1 + 2**-11, -1 - 2**-11, 1 + 2**-12, np.inf], "f4")
    (rounded,) = run(load("float* x", "x[t] = to_tf32(x[t]);", PRELUDE), 1, 4, x)
    assert_array_equal(rounded, [1 + 2**-10, -1 - 2**-10, 1, np.inf])


@in_child
def test_arithmetic_is_not_contracted_and_integers_wrap():
    start()
    body = """
        x[1] = x[0] * x[0] - 1;
        x[2] = fmaf(x[0], x[0], -1);
        x[3] = expf(x[3]) + erf(0.0);
        n[0] = n[0] + 1 < n[0];
        atomicCAS((unsigned*)n + 1, 0u, 7u);
        atomicCAS((unsigned*)n + 1, 0u, 8u);
    """
    x, n = np.array([1 + 2**-12, 0, 0, 0], "f4"), np.array([2**31 - 1, 0], "i4")
    x, n = run(load("float* x, int* n", body), 1, 1, x, n)
    assert_array_equal(x[1:], [2**-11, 2**-11 + 2**-24, 1])
    assert_array_equal(n, [1, 7])
