"""Writes run in place exactly when nothing can reach the old value; temporaries share slots."""

import re

import numpy as np
import pytest
from engine.harness import counted, given, start_cold

import aakaar
from aakaar import optim
from support.reference import assert_close, assert_equal, make, read, sample

ROWS, COLUMNS = 200, 64
ROW_BYTES = COLUMNS * 4


def runs_in_place(tensor):
    return "in place of" in aakaar.explain(tensor).dump("plan")


def test_a_slice_write_moves_the_bytes_of_the_slice():
    base, row = given(ROWS, COLUMNS), given(COLUMNS, seed=1)
    expected = read(base)
    base[7] = row
    expected[7] = read(row)
    assert runs_in_place(base)
    with counted() as work:
        base.realize()
    assert work.bytes_moved == 2 * ROW_BYTES
    assert_equal(base, expected)


def test_a_chain_of_slice_writes_never_copies_the_base():
    base = given(ROWS, COLUMNS)
    expected = read(base)
    for row in range(5):
        base[row] = expected[row] = row
    with counted() as work:
        base.realize()
    assert work.bytes_moved == 5 * ROW_BYTES
    assert_equal(base, expected)


def test_a_temporary_aliases_an_output_that_is_written_later():
    x, weight = given(128, 128), given(128, 128, seed=1)
    result = x @ weight @ weight @ weight
    assert aakaar.explain(result).dump("plan").count("inside output0") == 1
    a, b = read(x).astype(float), read(weight).astype(float)
    expected = a @ b @ b @ b
    assert_close(result, expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.each_device
def test_temporaries_alias_an_output_side_by_side_at_whatever_sizes_they_fit():
    """The later plans are symbolic, and the result is too narrow for both, or either, of them."""
    for rows, width in ((128, 300), (136, 290), (144, 280), (152, 200), (160, 100), (168, 260)):
        x, weight, last = given(rows, 128), given(128, 128, seed=1), given(128, width, seed=2)
        result = (x @ weight) @ ((x @ weight.T).T @ x) @ last
        if rows == 128:
            assert aakaar.explain(result).dump("plan").count("inside output0") == 2
        a, b = read(x).astype(float), read(weight).astype(float)
        expected = (a @ b) @ ((a @ b.T).T @ a) @ read(last)
        assert_close(result, expected, atol=1e-5 * np.abs(expected).max())


def test_an_epilogue_overwrites_the_temporary_that_it_alone_still_reads():
    x, weight = given(64, 64), given(64, 64, seed=1)
    first = x @ weight
    result = (first @ weight) @ weight * first.relu()
    del first
    plan = aakaar.explain(result).dump("plan")
    assert len(re.findall(r"^arena", plan, flags=re.M)) == 1
    a, b = read(x).astype(float), read(weight).astype(float)
    expected = a @ b @ b @ b * np.maximum(a @ b, 0)
    assert_close(result, expected, atol=1e-5 * np.abs(expected).max())


WRITES = {"slice": lambda x: x[7].fill_(1), "whole": lambda x: x.mul_(2)}


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("reader", ["clone", "neg", "sum"])
def test_a_pending_reader_keeps_a_write_out_of_place(reader, write):
    base = given(ROWS, COLUMNS)
    expected = read(getattr(base, reader)())
    earlier = getattr(base, reader)()
    WRITES[write](base)
    assert not runs_in_place(base)
    base.realize()
    assert_equal(earlier, expected)


@pytest.mark.parametrize("write", WRITES)
def test_a_write_runs_in_place_once_its_reader_is_dropped(write):
    base = given(ROWS, COLUMNS)
    earlier = -base
    WRITES[write](base)
    del earlier
    assert runs_in_place(base)


def test_gradient_history_keeps_a_write_out_of_place():
    weight, x = make(sample(COLUMNS), requires_grad=True), given(COLUMNS, seed=1)
    expected = read(x)
    loss = (weight * x).sum().realize()
    x.mul_(2)
    assert not runs_in_place(x)
    x.realize()
    loss.backward()
    assert_equal(weight.grad, expected)


def test_a_kernel_that_reads_elsewhere_does_not_overwrite():
    x = given(COLUMNS, COLUMNS)
    expected = read(x) + read(x).T
    x.copy_(x + x.t())
    assert not runs_in_place(x)
    assert_equal(x, expected)


@pytest.mark.parametrize("old_value_is_held", [False, True])
@pytest.mark.parametrize(("name", "states"), [("SGD", 0), ("Adam", 2)])
def test_an_optimizer_step_overwrites_what_nothing_else_holds(
    name, states, old_value_is_held, monkeypatch, capsys
):
    weight = make(sample((ROWS, COLUMNS)), requires_grad=True)
    weight.grad = given(ROWS, COLUMNS, seed=1)
    optimizer = getattr(optim, name)([weight], lr=0.1)
    optimizer.step()
    before = read(weight)
    old = weight.detach().clone() if old_value_is_held else None
    start_cold()
    monkeypatch.setenv("AAKAAR_DEBUG", "1")
    optimizer.step()
    outputs = re.findall(rf"output\d+: {ROWS * ROW_BYTES} bytes(.*)", capsys.readouterr().err)
    assert len(outputs) == 1 + states
    assert outputs.count("") == old_value_is_held
    assert not np.array_equal(read(weight), before)
    if old_value_is_held:
        assert_equal(old, before)


def test_a_chain_of_temporaries_takes_turns_in_two_slots():
    x, weight = given(24, 24), make(sample((24, 24), seed=1) / 8)
    result, expected = x, read(x).astype(float)
    for _ in range(8):
        result, expected = result @ weight, expected @ read(weight)
    assert re.findall(r"^arena\d+", aakaar.explain(result).dump("plan"), re.M) == [
        "arena0",
        "arena1",
    ]
    assert_close(result, expected, rtol=1e-4)


def test_a_slot_is_not_reused_while_its_tenant_is_needed():
    x, weight = given(24, 24), make(sample((24, 24), seed=1) / 8)

    def skip_connection(x, weight):
        first = x @ weight
        return first @ weight @ weight @ weight @ first

    expected = skip_connection(read(x).astype(float), read(weight))
    assert_close(skip_connection(x, weight), expected, rtol=1e-4)


def test_an_update_copies_its_base_when_a_later_one_takes_that_memory():
    base, at = aakaar.arange(6.0).realize(), aakaar.tensor([1])
    first, second = base.scatter(0, at, 10.0), base.scatter(0, at + 1, 20.0)
    del base
    aakaar.realize(first, second)
    assert first.tolist() == [0, 10, 2, 3, 4, 5]
    assert second.tolist() == [0, 1, 20, 3, 4, 5]
