"""`AAKAAR_DEBUG` and `options`."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from engine.harness import counted, given, start_cold

import aakaar


def test_debug_prints_a_plan_when_it_is_built_and_not_when_it_is_reused(monkeypatch, capsys):
    x = given(8)
    start_cold()
    plan = aakaar.explain(x + 1).dump("plan")
    monkeypatch.setenv("AAKAAR_DEBUG", "1")
    (x + 1).realize()
    out, err = capsys.readouterr()
    assert (out, err.strip()) == ("", f"aakaar: plan {aakaar.stats().plans_built}\n{plan}")
    (x + 2).realize()
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("value", ["", "0"])
def test_debug_can_be_set_to_off(value, monkeypatch, capsys):
    start_cold()
    monkeypatch.setenv("AAKAAR_DEBUG", value)
    with counted() as work:
        (given(8) + 1).realize()
    assert work.plans_built == 1
    assert capsys.readouterr() == ("", "")


def kernels():
    return len(aakaar.explain((given(8) + 1) * 2).kernels)


def test_options_nest_and_are_restored_after_an_error():
    with pytest.raises(KeyError), aakaar.options(fuse=False):
        with aakaar.options(fuse=True):
            assert kernels() == 1
        with aakaar.options():
            assert kernels() == 2
        raise KeyError
    assert kernels() == 1


def test_options_belong_to_their_thread():
    with aakaar.options(fuse=False), ThreadPoolExecutor(1) as other:
        assert (other.submit(kernels).result(), kernels()) == (1, 2)


def test_an_option_must_be_a_bool():
    with pytest.raises(TypeError, match="options: fuse"):
        aakaar.options(fuse="no")
