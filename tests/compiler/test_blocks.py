"""Concatenating buffers, and splitting one, with no plan."""

import numpy as np
import pytest

from aakaar.compiler import blocks
from aakaar.compiler.backends import backend_for


@pytest.mark.each_device
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_split_undoes_concatenate(device, axis):
    number = int(device != "cpu")
    backend = backend_for(number)
    whole = np.arange(21**3, dtype=np.float32).reshape(21, 21, 21)
    pieces = np.split(whole, [1, 1, 18], axis)
    how = [x.shape for x in pieces], axis, 4, number

    def values(buffer, like):
        return backend.fetch(buffer, 0, like.nbytes).view(np.float32).reshape(like.shape)

    joined = blocks.concatenate([backend.store(x) for x in pieces], *how)
    np.testing.assert_array_equal(values(joined, whole), whole)
    for buffer, piece in zip(blocks.split(joined, *how), pieces, strict=True):
        np.testing.assert_array_equal(values(buffer, piece), piece)
