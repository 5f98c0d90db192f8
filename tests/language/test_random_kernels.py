"""Random kernels give what Python gives. AAKAAR_RANDOM_KERNELS=500 runs more of them."""

import os
import random

import numpy as np
import pytest
from language.random_kernels import COUNTERS, SLOTS, Author, run_in_python

import aakaar
import aakaar.language as ol
from support.reference import make, read

COUNT = int(os.environ.get("AAKAAR_RANDOM_KERNELS", "7"))


@pytest.mark.parametrize("turn", range(COUNT))
def test_it_agrees_with_python(turn, device):
    if device != "cpu" and turn % 4:
        pytest.skip("a quarter of them is run on a GPU")
    source, rng = Author(turn).source(), np.random.default_rng(turn)
    block = int(rng.choice([1, 7, 8, 16, 21, 64]))
    size = 3 * block if "barrier" in source else int(rng.integers(2, 100))
    arrays = [rng.integers(-80, 80, size) / 16, rng.integers(-50, 50, size)]
    arrays += [np.ones(SLOTS * size), np.zeros(COUNTERS, np.int64)]
    scalars = {"n": int(rng.integers(-5, 9)), "gain": 0.3}

    tensors = [make(array, array.dtype.name) for array in arrays]
    aakaar.register_kernel_from_code(source)
    aakaar.execute_kernel("drawn", *tensors, block=block, **scalars)
    lists = [array.tolist() for array in arrays]
    run_in_python(source, *lists, block, **scalars)
    for tensor, expected in zip(tensors, lists, strict=True):
        np.testing.assert_array_equal(read(tensor), expected, err_msg=source)


@aakaar.kernel
def shuffle_three(a: ol.ptr, b: ol.ptr, c: ol.ptr):
    for i in range(len(a)):
        b[i] = (a[len(a) - 1 - i] + 2 * b[i]) % 101
        c[i] = (c[i] + b[i] + a[i]) % 103


VIEWS = [
    lambda x: x[:2],
    lambda x: x[2:],
    lambda x: x[1:3, ::-1],
    lambda x: x.T[::2],
    lambda x: x.reshape(-1)[3:11].reshape(2, 4),
]


@pytest.mark.parametrize("turn", range(COUNT // 3))
@pytest.mark.cpu_only
def test_launches_among_views_writes_and_reads_agree_with_numpy(turn):
    rng = random.Random(turn)
    arrays = [np.arange(16).reshape(4, 4) * n for n in range(3)]
    tensors = [make(array, "int64") for array in arrays]
    for _ in range(10):
        p, q, r = (rng.randrange(len(arrays)) for _ in range(3))
        views = [lambda x: x] * 3 if rng.random() < 0.5 else rng.choices(VIEWS, k=3)
        picks = list(zip(views, (p, q, r), strict=True))
        a, b, c = (view(arrays[n]) for view, n in picks)
        match rng.choice(["launch"] * 3 + ["fill", "write", "copy", "replace", "read"]):
            case "launch":
                shuffle_three(*(view(tensors[n]) for view, n in picks), grid=1, block=1)
                for i in range(a.size):
                    b.flat[i] = (a.flat[a.size - 1 - i] + 2 * b.flat[i]) % 101
                    c.flat[i] = (c.flat[i] + b.flat[i] + a.flat[i]) % 103
            case "fill":
                aakaar.execute_kernel("vector_relu", views[0](tensors[p]) - 9, views[1](tensors[q]))
                b[...] = np.maximum(a - 9, 0)
            case "write":
                views[0](tensors[p]).add_(1)
                a += 1
            case "copy":
                tensors[p], arrays[p] = tensors[q].clone(), arrays[q].copy()
            case "replace":
                tensors[p], arrays[p] = tensors[q] - tensors[r], arrays[q] - arrays[r]
            case "read":
                np.testing.assert_array_equal(read(tensors[p]), arrays[p])
    for n in rng.sample(range(3), 3):
        np.testing.assert_array_equal(read(tensors[n]), arrays[n])
