"""Every form of kernel stays within its memory, on each target. NEON runs under qemu-user."""

from unittest import mock

import numpy as np
import pytest
from codegen import guards
from codegen.forms import FORMS
from codegen.guards import guarded
from codegen.sandbox import Fault
from engine.harness import given, threads

from aakaar.codegen.builder import Builder
from aakaar.codegen.cpu.target import NAMED
from aakaar.compiler import linking
from aakaar.compiler.bounded import BoundedCache
from aakaar.ir.loops import Space
from support.reference import read

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("target", NAMED)
def test_a_form_agrees_with_numpy_between_guards(target, name):
    program, expected = FORMS[name]
    with guarded(target), threads(3):
        np.testing.assert_allclose(read(program()), expected, rtol=2e-5, atol=2e-5)


@pytest.fixture
def sabotage():
    """Kernels are compiled afresh, and forgotten afterwards."""
    with mock.patch.object(linking, "_kernels", BoundedCache(100)), guarded("x86-64"):
        yield


@pytest.mark.parametrize("shift", [-1, 1])
def test_a_load_one_element_astray_is_a_fault(shift, sabotage, monkeypatch):
    x, load = given(7), Builder.load

    def astray(b, memory, offset, *others):
        return load(b, memory, b.add(offset, shift * (memory.space is Space.INPUT)), *others)

    monkeypatch.setattr(Builder, "load", astray)
    with pytest.raises(Fault, match="Segmentation"):
        read(-x)


def test_too_little_scratch_is_a_fault(sabotage, monkeypatch):
    scratch = guards._scratch_anywhere
    monkeypatch.setattr(guards, "_scratch_anywhere", lambda *asked: scratch(*asked[:-1], 1))
    with pytest.raises(Fault, match="Segmentation"):
        read(given(20, 40) @ given(40, 30))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("target", NAMED)
def test_a_swapped_products_last_strip_may_slide_back(target, dtype):
    x, weights = given(4, 40, dtype=dtype), given(158, 40, seed=1, dtype=dtype)
    with guarded(target):
        found = read(x @ weights.t())
    np.testing.assert_allclose(found, read(x) @ read(weights).T, rtol=2e-5, atol=2e-5)


@pytest.mark.parametrize("target", NAMED)
def test_no_load_is_hoisted_from_a_tail_that_does_not_run(target):
    for rows in (2, 7, 16):
        with guarded(target):
            for depth, columns in [(48, 42), (96, 54)]:
                x, y = given(rows, depth), given(depth, columns, seed=1)
                np.testing.assert_allclose(read(x @ y), read(x) @ read(y), rtol=2e-5, atol=5e-5)
