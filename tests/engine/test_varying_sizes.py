"""Plans with size symbols: few are built, and each gives the bits of a specialized one."""

import numpy as np
import pytest
from engine.harness import assert_same_bits, bits, counted, given, start_cold
from engine.training import Training

import aakaar
from support.reference import assert_equal, counting, make

BATCH_SIZES = [int(n) for n in np.random.default_rng(0).permutation(np.arange(2, 302, 3))]
HANDFUL = 8


def test_a_model_builds_a_handful_of_plans_for_a_hundred_batch_sizes():
    start_cold()
    model = Training().model
    aakaar.realize(*model.parameters())
    batch = given(max(BATCH_SIZES), 6).numpy()
    with aakaar.no_grad(), counted() as work:
        results = [bits(model(make(batch[:rows]))) for rows in BATCH_SIZES]
    assert work.plans_built <= HANDFUL
    whole = max(results, key=len)
    for result in results:
        assert_same_bits(result, whole[: len(result)])


@pytest.mark.slow
def test_training_builds_a_handful_of_plans_for_a_hundred_batch_sizes():
    start_cold()
    training = Training()
    with counted() as work:
        losses = [training.step(rows=rows) for rows in BATCH_SIZES]
    assert work.plans_built <= HANDFUL
    assert losses[-1][0] < losses[0][0] / 2


# The sizes lie on both sides of each length at which a reduction changes its order or its blocks.
PROGRAMS = {
    "row_sum": (lambda n: given(3, n).sum(1), [7, 8, 9, 1024, 1025, 2**17, 2**17 + 1]),
    "column_mean": (lambda n: given(n, 9).mean(0), [8, 9, 256, 257, 2**16, 2**16 + 1]),
    "sum_by_row_or_column": (lambda n: given(40, n).sum(0), [2, 7, 8, 33]),
    "softmax": (lambda n: given(9, n).softmax(1), [5, 15, 16, 1025]),
    "matmul_depth": (lambda n: given(7, n) @ given(n, 17, seed=1), [3, 1024, 1025]),
    "matmul_scratch": (lambda n: given(n, 70).T @ given(n, 150, seed=1), [20, 1024, 1025, 2100]),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_symbolic_plan_gives_the_bits_of_a_specialized_one(name):
    program, sizes = PROGRAMS[name]
    specialized = {}
    for size in sizes:
        start_cold()
        specialized[size] = bits(program(size))
    start_cold()
    program(100).realize()
    program(101).realize()
    with counted() as work:
        program(102).realize()
    assert work.plans_built == 0  # the size has become a symbol
    for size in sizes:
        assert_same_bits(bits(program(size)), specialized[size])


# The first two shapes suggest a relation, and the third breaks it.
GUESSES = {
    "constant": [(4, 10), (6, 10), (6, 11)],
    "equal": [(10, 10), (12, 12), (12, 13)],
}


@pytest.mark.parametrize("name", GUESSES)
def test_a_refuted_guess_builds_a_new_plan(name):
    start_cold()
    for shape in GUESSES[name]:
        values = counting(*shape)
        with counted() as work:
            assert_equal(make(values).t().reshape(-1) + 1, values.T.reshape(-1) + 1)
        assert work.plans_built == 1


def test_a_guess_that_holds_serves_sizes_never_seen():
    def flattened(rows):
        values = counting(rows, 10, 3)
        assert_equal(make(values).view(rows * 10, 3).sum(1), values.reshape(-1, 3).sum(1))

    start_cold()
    flattened(32)
    flattened(48)
    with counted() as work:
        flattened(21)
        flattened(77)
    assert (work.plans_built, work.kernels_compiled) == (0, 0)
