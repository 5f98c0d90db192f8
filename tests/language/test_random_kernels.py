"""Random kernels give what Python gives. AAKAAR_RANDOM_KERNELS=500 runs more of them."""

import os

import numpy as np
import pytest
from language.random_kernels import COUNTERS, SLOTS, Author, run_in_python

import aakaar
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
