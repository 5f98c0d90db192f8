"""`set_default_dtype` reaches what it reaches in PyTorch, and nothing else."""

from contextlib import contextmanager

import numpy as np
import pytest

import aakaar
from support.reference import dtype_of, make, read

pytestmark = pytest.mark.cpu_only


@contextmanager
def default(library, name):
    library.set_default_dtype(getattr(library, name))
    try:
        yield
    finally:
        library.set_default_dtype(library.float32)


EXACT = """
t.tensor([0.1, 2]), t.tensor([]), t.Tensor([0.1]), t.FloatTensor([0.1]), t.tensor(np.float32(0.1))
t.zeros(1), t.ones(1), t.full((1,), 0.1), t.eye(1), t.arange(0, 1, 0.25), t.linspace(0, 1, 3)
whole / 4, whole * 0.5, (whole * whole).sqrt(), t.where(whole > 1, 0.1, 1), whole + 1
whole.float() * 0.5, t.tensor(t.finfo().eps), t.nn.LayerNorm(2).weight
t.nn.functional.avg_pool1d(t.ones(1, 4, dtype=t.float32), 2),
t.rand(1) * 0, t.randn(1).abs() * 0, t.nn.functional.dropout(whole.float(), 1.0)
"""


@pytest.mark.parametrize("name", ["float64", "bfloat16"])
def test_types_and_values_are_pytorchs(torch, interpreted, name):
    def results(t):
        with default(t, name), interpreted():
            names = {"t": t, "np": np, "whole": t.tensor([1, 3])}
            found = [x for line in EXACT.strip().splitlines() for x in eval(line, names)]
            return [(dtype_of(x), read(x).tolist()) for x in found]

    assert results(aakaar) == results(torch)


def test_a_replay_follows_the_default():
    halve, x = aakaar.jit(lambda x: x / 2), make([1], "int64")
    assert [dtype_of(halve(x)) for _ in range(3)] == ["float32"] * 3
    with default(aakaar, "float64"):
        assert dtype_of(halve(x)) == "float64"


def test_only_a_floating_type_can_be_the_default():
    with pytest.raises(TypeError, match="floating-point"):
        aakaar.set_default_dtype(aakaar.int64)
