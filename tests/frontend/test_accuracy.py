"""Thin passes of the tools that measure the errors of float32 functions."""

import runpy
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from codegen.guards import guarded

import aakaar
from aakaar.nn import functional

pytestmark = pytest.mark.cpu_only

HARDEST = [
    0.49999997,
    1.7136425,
    1.0397446,
    1.00695,
]  # where a function once failed, or nearly does


def loaded(name):
    return SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "tools" / name)))


@pytest.fixture(scope="module")
def tool(torch):
    return loaded("sweep_math.py")


def test_the_measure_counts_places_and_allows_a_special_value_no_error(tool):
    got = np.array([1 + 2.0**-22, 2.0**-148, np.inf, np.nan, -0.0, 1, np.nan, 3e38], np.float32)
    exact = np.array([1, 2.0**-149, 1e300, np.nan, 0.0, np.nan, 1, np.inf])
    assert tool.errors(got, exact).tolist() == [2, 1, 0, 0, np.inf, np.inf, np.inf, np.inf]


@pytest.mark.parametrize(("name", "start"), [("exp", 1e-20), ("sin", 1e-20), ("log", -1)])
def test_one_wrong_result_is_found_in_a_range_that_needs_no_reference(
    name, start, tool, monkeypatch
):
    x = tool.floats(np.float32(start).view(np.uint32) // 256 * 256 + np.arange(256))
    right = getattr(aakaar, name)(aakaar.tensor(x))
    assert tool.is_worst_at_an_end(x, right.numpy())
    monkeypatch.setattr(aakaar, name, lambda _: right.masked_fill(aakaar.arange(256) == 99, 7))
    worst = tool.worst_of(name, [(x,)])
    assert worst.ulp > 4 and worst.at == (x[99],)


@pytest.mark.parametrize("target", [None, "x86-64"])
def test_every_function_is_within_the_bound(target, tool):
    hard = [np.linspace(-105, 105, 1 << 14), np.linspace(-3, 3, 1 << 14), HARDEST]
    x = np.hstack([tool.SPECIAL, tool.floats(np.arange(0, 2**32, 131_071)), *hard], dtype="f4")
    with guarded(target) if target else nullcontext():
        found = {name: tool.worst_of(name, [(x,)]) for name in tool.UNARY.split()}
        found |= {name: tool.sweep(name, 512) for name in tool.BINARY.split()}
    assert {name: worst for name, worst in found.items() if worst.ulp > 4} == {}


def test_no_formula_is_much_worse_than_pytorchs(torch):
    tool = loaded("compare_formulas.py")
    for name in f"{tool.ACTIVATIONS} {tool.BINARY}".split():
        ours, theirs = tool.worst_errors(name, tool.CHUNK)
        assert ours <= 3 * theirs, name


@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_gelu_of_a_negative_number_is_never_a_positive_zero(approximate):
    result = functional.gelu(aakaar.tensor([-0.0, -10, -1e9]), approximate=approximate).numpy()
    assert np.signbit(result).all() and not result.any()


def test_the_gradient_of_elu_keeps_its_digits_far_below_zero():
    x = aakaar.tensor([-1.0, -15, -40, 200], requires_grad=True)
    functional.elu(x).sum().backward()
    np.testing.assert_allclose(x.grad.numpy(), np.exp([-1.0, -15, -40, 0]), rtol=1e-6)
