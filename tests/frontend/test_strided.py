"""Tensors that are made again from their shapes, strides and offsets."""

import numpy as np
import pytest

from aakaar.frontend.core import devices
from aakaar.frontend.interop.strided import Part, rebuilt
from aakaar.ir.dtypes import int32
from support.reference import assert_equal


def drawn_layout(generator):
    shape = tuple(generator.integers(1, 4, generator.integers(4)).tolist())
    strides = tuple(generator.choice([0, 1, 1, 2, 3, 6, 7, 20, -1, -5], len(shape)).tolist())
    back = sum(min((n - 1) * stride, 0) for n, stride in zip(shape, strides, strict=True))
    return shape, strides, int(generator.integers(5)) - back


def laid(memory, shape, strides, offset):
    return np.ndarray(shape, "int32", memory, offset * 4, [stride * 4 for stride in strides])


@pytest.mark.parametrize("seed", range(12))
def test_any_strides_read_and_write_as_numpys_do(seed, device):
    generator, memory = np.random.default_rng(seed), np.arange(200, dtype="int32")
    layouts = [drawn_layout(generator) for _ in range(3)]
    arrays = [laid(memory, *layout) for layout in layouts]
    parts = [Part(array.copy(), *layout) for array, layout in zip(arrays, layouts, strict=True)]
    tensors = rebuilt(parts, int32, devices.resolve(device))
    assert [(x.shape, x.stride(), x.storage_offset()) for x in tensors] == layouts
    for tensor, array in zip(tensors, arrays, strict=True):
        tensor[(0,) * array.ndim] = array[(0,) * array.ndim] = -1
    for tensor, array in zip(tensors, arrays, strict=True):
        assert_equal(tensor + 1, array + 1)
