"""Run the code for a lesser CPU on this one, in a process that takes it for the host."""

import numpy as np
import pytest
from codegen.forms import FORMS
from engine.harness import run_python

from aakaar.codegen.cpu.target import NAMED
from aakaar.runtime.cpu import toolchain
from support.reference import rounded

pytestmark = pytest.mark.slow

SCRIPT = """
import os, numpy as np
from aakaar.codegen.cpu.target import NAMED
from aakaar.runtime.cpu import toolchain

target = NAMED[os.environ["TARGET"]]
machine = toolchain.host()._replace(cpu=target.cpu, features=target.features)
toolchain.host = lambda: machine

import aakaar
from codegen.forms import FORMS
from support.reference import read

results = {name: read(program()) for name, (program, _) in FORMS.items()}
results["source"] = aakaar.explain(aakaar.ones(64).realize().half()).dump("source")
inputs = np.load(os.environ["INPUTS"])
results["from_float16"] = read(aakaar.tensor(inputs["halves"]).float())
results["to_float16"] = read(aakaar.tensor(inputs["float16"]).half())
narrow = aakaar.tensor(inputs["bfloat16"]).to(aakaar.bfloat16).realize()
results["through_bfloat16"] = read(narrow.float())
np.savez(os.environ["RESULTS"], **results)
"""

HALVES = np.arange(1 << 16, dtype=np.uint16).view(np.float16)


def around_float16():
    """Every half, every tie between two, and the floats on each side of those."""
    finite = HALVES[:0x7C00].astype(np.float32)
    ties = (finite + np.append(finite[1:], np.float32(65536))) / 2
    beside = [np.nextafter(ties, np.float32(way)) for way in (0, np.inf)]
    values = np.hstack([finite, ties, *beside, [1e-45, 65536, 3e38, np.inf, np.nan]], dtype="f")
    return np.hstack([values, -values])


def around_bfloat16():
    high = np.arange(1 << 16, dtype=np.uint32) << 16
    return np.hstack([high + low for low in (0, 0x7FFF, 0x8000, 0x8001)]).view(np.float32)


@pytest.fixture(scope="module", params=["x86-64", "avx2"])
def target(request):
    host, needed = toolchain.host(), set(NAMED[request.param].features.split(",")) - {""}
    if not host.triple.startswith("x86_64") or not needed <= set(host.features.split(",")):
        pytest.skip(f"this CPU cannot run {request.param} code")
    return request.param


@pytest.fixture(scope="module")
def results(target, tmp_path_factory):
    folder = tmp_path_factory.mktemp("target")
    inputs, results = str(folder / "inputs.npz"), str(folder / "results.npz")
    np.savez(inputs, halves=HALVES, float16=around_float16(), bfloat16=around_bfloat16())
    run_python(SCRIPT, TARGET=target, INPUTS=inputs, RESULTS=results)
    with np.load(results) as arrays:
        return dict(arrays)


def assert_identical(actual, expected):
    """The same values and signs of zero. Any NaN stands for any other."""
    np.testing.assert_array_equal(actual, expected, strict=True)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]))


def test_only_the_baseline_converts_halves_in_integer_code(target, results):
    assert ("fptrunc" in str(results["source"])) == (target == "avx2")


@pytest.mark.parametrize("name", FORMS)
def test_a_form_agrees_with_numpy(name, results):
    np.testing.assert_allclose(results[name], FORMS[name][1], rtol=2e-5, atol=2e-5)


@np.errstate(invalid="ignore")
def test_every_float16_widens_exactly(results):
    assert_identical(results["from_float16"], HALVES.astype(np.float32))


@np.errstate(over="ignore")
def test_floats_round_to_the_nearest_float16_and_ties_to_even(results):
    assert_identical(results["to_float16"], around_float16().astype(np.float16))


@np.errstate(invalid="ignore")
def test_floats_round_to_the_nearest_bfloat16_and_widen_exactly(results):
    expected = rounded(around_bfloat16(), "bfloat16").astype(np.float32)
    assert_identical(results["through_bfloat16"], expected)
