"""A graph that runs from plans of one op each gives what its fused plan gives, bit for bit."""

import numpy as np
import pytest
from engine.harness import assert_same_bits, bits, counted, given
from engine.layout_programs import program

import aakaar
from aakaar import nn, optim
from aakaar.compiler import settings
from aakaar.nn import functional as F
from support.reference import make, read

pytestmark = pytest.mark.each_device


def op_by_op():
    return settings.overridden(op_by_op=True)


def both_ways(make_results):
    found = []
    for is_op_by_op in (False, True):
        with settings.overridden(op_by_op=is_op_by_op):
            aakaar.manual_seed(0)
            results = make_results()
            aakaar.realize(*results)
            found.append(results)
    return zip(*found, strict=True)


@pytest.mark.cpu_only
@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1, 5])
def test_sums_follow_the_same_order_in_memory(seed):
    for fused, apart in both_ways(lambda: program(seed)):
        assert_same_bits(bits(apart), bits(fused))


@pytest.mark.cpu_only
def test_a_product_with_a_vector_sees_a_transposition_through_a_copy():
    vector, matrix = given(1, 100), given(30, 100, seed=1)
    for fused, apart in both_ways(lambda: [vector @ matrix.t().contiguous()]):
        assert_same_bits(bits(apart), bits(fused))


@pytest.mark.cpu_only
def test_a_long_concatenation_keeps_the_channels_last():
    images, weight = given(2, 4, 9, 9), given(8, 4, 1, 1, seed=1)

    def totals():
        features = F.conv2d(images, weight)
        return [aakaar.cat([features * n for n in range(1, 7)], 1).sum((0, 2, 3))]

    for fused, apart in both_ways(totals):
        assert_same_bits(bits(apart), bits(fused))


@pytest.mark.slow
def test_a_training_step_of_a_loop_over_rows_agrees(device):
    def trained():
        layer, recurrent = nn.Linear(3, 3).to(device), nn.RNN(3, 3).to(device)
        table, tokens = given(5, 3).requires_grad_(), make([1, 4, 0, 2] * 3, "int64")
        parameters = [table, *layer.parameters(), *recurrent.parameters()]
        optimizer, states = optim.SGD(parameters, 0.1, 0.9), [make([0, 0, 0])]
        for row in F.embedding(tokens, table):
            states.append(layer(states[-1]).tanh() * row)
        recurrent(aakaar.stack(states))[0].square().mean().backward()
        optimizer.step()
        return [x.detach() for x in parameters]

    for fused, apart in both_ways(trained):
        np.testing.assert_allclose(read(apart), read(fused), rtol=1e-5 * (device != "cpu"))


def test_the_gradients_of_many_slices_are_added_in_place():
    x = given(40, 256).requires_grad_()
    with op_by_op(), counted() as work:
        sum(row * n for n, row in enumerate(x)).sum().backward()
        gradient = read(x.grad)
    assert gradient.tolist() == [[n] * 256 for n in range(40)]
    assert work.bytes_moved < 20 * gradient.nbytes


def test_a_reshape_that_did_nothing_at_one_size_does_something_at_another():
    for rows, columns in ((50, 50), (50, 60)):
        x, weights = given(rows, columns).requires_grad_(), given(columns, rows, seed=1)
        with op_by_op():
            (x.tanh().reshape(columns, rows) * weights).sum().backward()
            expected = read(weights).reshape(rows, columns) * (1 - np.tanh(read(x)) ** 2)
            np.testing.assert_allclose(read(x.grad), expected, atol=1e-6)


def test_a_write_to_a_tensor_that_nothing_else_holds_costs_only_the_slice():
    x, row = given(1000, 64), given(64, seed=1)
    expected = read(x).copy()
    expected[3], expected[5] = abs(read(row)), read(row.relu())
    with op_by_op(), counted() as work:
        x[3], x[5] = row.abs().relu(), row.relu()
        x.realize()
    assert_same_bits(read(x), expected)
    assert work.bytes_moved < expected.nbytes / 4


def test_a_write_leaves_the_old_value_to_those_that_still_read_it():
    x, row = given(100, 64), given(64, seed=1)
    before = read(x).copy()
    with op_by_op():
        earlier, unread = x * 2, x * 4
        x[3] = row.tanh()
        between = x + 0
        x[3] = row.tanh() * 0
        aakaar.realize(x, earlier, between)
        assert_same_bits(read(earlier), before * 2)
        assert_same_bits(read(unread), before * 4)
        assert_same_bits(read(between)[3], read(row.tanh()))
        assert not read(x)[3].any()


def test_a_failed_check_names_its_own_op_and_overwrites_nothing():
    x, y = given(100, 64), given(100, 64, seed=1)
    good, bad = make([1, 2] * 40, "int64").abs().relu(), make([1, 777] * 40, "int64")
    before = read(x).copy()
    with op_by_op():
        x[:80] = y[good].tanh()
        x[20:] = F.embedding(bad, y) + x[good]
        with pytest.raises(IndexError, match=r"embedding: index 777"):
            x.realize().numpy(force=True)
        before[:80] = read(y[good].tanh())
        assert_same_bits(read(x), before)


def test_a_check_that_nothing_needs_is_not_made():
    x, bad = given(100, 64), make([777] * 100, "int64")
    with op_by_op():
        assert_same_bits(read(x[bad].copy_(x.abs())), abs(read(x)))


def test_a_profile_lists_each_kernel():
    x = given(100, 64)
    with op_by_op(), counted() as work, aakaar.profile() as profile:
        result = read((x.abs() + x).neg())
    assert_same_bits(result, -(abs(read(x)) + read(x)))
    assert work.kernels_run == sum(kernel.calls for kernel in profile.kernels) == 3
