"""Which graphs are compiled at once, and which run op by op until they prove hot."""

import random

import numpy as np
import pytest
from engine.harness import assert_same_bits, bits, counted, given, start_cold

import aakaar
from aakaar import nn, optim
from aakaar.compiler import settings
from aakaar.engine import retention, tiering
from support.reference import read


@pytest.fixture(autouse=True)
def _cold_and_impatient(monkeypatch):
    monkeypatch.setattr(tiering, "ALLOWANCE", 0)
    start_cold()


def chain(x, length):
    """Its kernels and new plans. It is one kernel when it is fused."""
    with counted() as work:
        result = read(sum([x] * length, x))
    np.testing.assert_array_equal(result, read(x) * (length + 1))
    return work.kernels_run, work.plans_built


def test_graphs_that_keep_changing_compile_nothing_new():
    x = given(2000, dtype="int32")
    found = [chain(x, length) for length in range(2, 12)]
    assert found == [(1, 1)] * 3 + [(5, 1)] + [(length, 0) for length in range(6, 12)]


def test_a_graph_that_returns_is_fused_the_sooner_the_fewer_others_there_are():
    x = given(2000, dtype="int32")
    found = [chain(x, length)[0] for length in (2, 3, 4, *[5] * 3, *[6] * 5)]
    assert found == [1, 1, 1, 5, 5, 1, 6, 6, 6, 6, 1]


def test_a_graph_among_many_is_fused_once_waiting_has_cost_as_much(monkeypatch):
    monkeypatch.setattr(tiering, "RUN_KERNEL", tiering.COMPILE_PLAN / 10)
    x = given(2000, dtype="int32")
    found = [chain(x, length)[0] for length in (*range(6, 30), *[4] * 4)]
    assert found[-4:] == [4, 4, 4, 1]


def test_a_huge_broadcast_is_never_stored(monkeypatch):
    monkeypatch.setattr(retention, "HUGE_BROADCAST", 40 * 40 - 1)
    x, found = given(40, dtype="int32"), []
    for length in range(1, 6):
        with counted() as work:
            read(sum([x[:, None] - x] * length).amax(1))
        found.append(work.kernels_run)
    assert found == [1] * 5


def test_a_graph_among_many_is_fused_once_it_is_the_only_one():
    x = given(2000, dtype="int32")
    found = [chain(x, length)[0] for length in (*range(6, 30), *[4] * 10)]
    assert found[-10:] == [4] * 8 + [1, 1]


def test_a_second_model_with_other_sizes_is_fused_at_once():
    def kernels(first):
        pieces = [given(first + n, dtype="int32") for n in range(7)]
        with counted() as work:
            aakaar.realize(*(-(x + x).abs() for x in pieces))
        return work.kernels_run

    assert [kernels(first) for first in (5000, 6000, 7000)] == [7] * 3


def test_graphs_of_other_tensors_are_no_series(monkeypatch):
    monkeypatch.setattr(tiering, "FREE_STRANGERS", 6)
    found = [chain(given(2000, dtype="int32"), length)[0] for length in range(2, 10)]
    assert found == [1] * 6 + [8, 9]


def test_graphs_from_other_functions_are_no_series():
    x = given(2000, dtype="int32")

    def elsewhere(length):
        return chain(x, length)[0]

    assert [chain(x, length)[0] for length in range(2, 6)] == [1, 1, 1, 5]
    assert elsewhere(6) == 1


def test_many_sizes_that_vary_on_their_own_compile_nothing_new():
    rng, weight = random.Random(0), given(2000, dtype="int32")

    def plans_built():
        pieces = [given(rng.choice([1, *range(2000, 2009)]), dtype="int32") for _ in range(9)]
        with counted() as work:
            result = sum((x.sum() for x in pieces), weight.sum()).item()
        assert result == sum(read(x).sum() for x in (weight, *pieces))
        return work.plans_built

    assert not any([plans_built() for _ in range(30)][10:])


@pytest.mark.slow
def test_a_cell_in_a_loop_of_varying_length_compiles_nothing_new():
    def trained():
        aakaar.manual_seed(0)
        cell = nn.RNNCell(4, 4)
        optimizer, built = optim.SGD(cell.parameters(), lr=0.1), []
        for length in range(30, 36):
            state = aakaar.zeros(2, 4)
            with counted() as work:
                for x in given(length, 2, 4):
                    state = cell(x, state)
                state.sum().backward()
                optimizer.step()
                optimizer.zero_grad()
            built.append(work.plans_built)
        return built, bits(cell.weight_hh)

    built, weights = trained()
    assert built[0] > 3  # it is unrolled, and so not compiled whole even once
    assert built[2:] == [0] * 4
    with settings.overridden(op_by_op=False):
        assert_same_bits(weights, trained()[1])
