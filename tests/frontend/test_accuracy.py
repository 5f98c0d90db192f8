"""A thin pass of tools/sweep_math.py: float32 functions are within 4 ULP, special values exact."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

pytestmark = pytest.mark.cpu_only


@pytest.fixture(scope="module")
def tool(torch):
    return SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "tools/sweep_math.py")))


def test_the_measure_counts_places_and_allows_a_special_value_no_error(tool):
    got = np.array([1 + 2.0**-22, 2.0**-148, np.inf, np.nan, -0.0, 1, np.nan, 3e38], np.float32)
    exact = np.array([1, 2.0**-149, 1e300, np.nan, 0.0, np.nan, 1, np.inf])
    assert tool.errors(got, exact).tolist() == [2, 1, 0, 0, np.inf, np.inf, np.inf, np.inf]


def test_every_function_is_within_the_bound(tool):
    hard = [np.linspace(-105, 105, 1 << 14), np.linspace(-3, 3, 1 << 14), [0.49999997, 1.7136425]]
    x = np.hstack([tool.SPECIAL, tool.floats(np.arange(0, 2**32, 131_071)), *hard], dtype="f4")
    found = {name: tool.worst_of(name, "cpu", x) for name in tool.UNARY.split()}
    found |= {name: tool.sweep(name, 1 << 15) for name in tool.BINARY.split()}
    assert {name: worst for name, worst in found.items() if worst.ulp > 4} == {}
