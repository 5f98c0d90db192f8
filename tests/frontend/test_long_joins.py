"""A cat or a stack of many tensors that are in memory is one copy, from a table."""

import numpy as np
import pytest
from engine.harness import counted, given, threads

import aakaar
from aakaar.nn.utils.rnn import pad_sequence
from support.reference import assert_equal, counting, make, read, sample

LENGTHS = (3, 0, 1, 17, 2, 5, 1, 70, 4, 9)


def ragged(shape, axis, lengths=LENGTHS, dtype="float32"):
    shapes = [(*shape[:axis], length, *shape[axis:]) for length in lengths]
    return [sample(each, dtype, seed) for seed, each in enumerate(shapes)]


@pytest.mark.parametrize("dtype", ["bool", "bfloat16", "float32", "int64"])
@pytest.mark.parametrize(("shape", "axis"), [((), 0), ((67,), 0), ((90,), 1), ((3, 23), 1)])
def test_ragged_pieces_are_joined_by_one_kernel(shape, axis, dtype):
    arrays = ragged(shape, axis, dtype=dtype)
    pieces = [make(x, dtype) for x in arrays]
    with counted() as growth:
        whole = aakaar.cat(pieces, axis).realize()
    assert (growth.kernels_run, growth.plans_built) == (1, 0)
    assert_equal(whole, np.concatenate(arrays, axis), dtype)


def test_another_count_and_other_lengths_compile_nothing():
    aakaar.cat([make(x) for x in ragged((4,), 0)]).realize()
    arrays = ragged((2, 300), 1, range(1, 40))
    with counted() as growth, threads(3):
        assert_equal(aakaar.cat([make(x) for x in arrays], 1), np.concatenate(arrays, 1))
    assert (growth.kernels_compiled, growth.plans_built) == (0, 0)


VIEWS = {
    "rows": lambda x, n: x[n],
    "columns": lambda x, n: x[:, n],
    "last": lambda x, n: x[..., n],
    "elements": lambda x, n: x[n, 1, 2],
    "corner": lambda x, n: x[n, 1:, :5],
    "reversed": lambda x, n: x[n, ::-1],
    "stepped": lambda x, n: x[::2, n, ::3],
    "transposed": lambda x, n: x[n].T,
}


@pytest.mark.parametrize("axis", [0, -1])
@pytest.mark.parametrize("view", VIEWS)
def test_views_are_stacked(view, axis):
    array, order = counting(10, 11, 12), [7, 0, 3, 3, 9, 1, 2, 8, 4]
    tensor = make(array)
    found, expected = ([VIEWS[view](x, n) for n in order] for x in (tensor, array))
    assert_equal(aakaar.stack(found, axis), np.stack(expected, axis))


def test_expanded_pieces_are_filled_out():
    rows = [given(5, seed=n) for n in range(9)]
    expected = np.concatenate([np.tile(read(row), (n, 1)) for n, row in enumerate(rows)])
    assert_equal(aakaar.cat([row.expand(n, 5) for n, row in enumerate(rows)]), expected)


def test_a_later_write_to_a_piece_does_not_reach_the_result():
    arrays = [np.full(2, n, np.float32) for n in range(12)]
    pieces = [aakaar.from_numpy(x) for x in arrays]
    whole = aakaar.stack(pieces)
    arrays[0][:], pieces[1][:] = -1, -1
    assert_equal(whole[:, 0], np.arange(12))


def test_pending_and_promoted_pieces_join_those_in_memory():
    arrays = ragged((2,), 0)
    pieces = [make(x) for x in arrays]
    pieces[3], pieces[4] = pieces[3] * 2, pieces[4].double()
    arrays[3] = arrays[3] * 2
    assert_equal(aakaar.cat(pieces), np.concatenate(arrays), "float64")


def test_gradients_reach_each_piece_and_the_bases_of_views():
    base = make(counting(9, 2), requires_grad=True)
    leaves = [make(np.ones((n, 2)), requires_grad=True) for n in (1, 3)]
    whole = aakaar.cat([*leaves, *base.split(1)[::-1]])
    weights = counting(13, 2)
    (whole * make(weights)).sum().backward()
    assert_equal(leaves[1].grad, weights[1:4])
    assert_equal(base.grad, weights[:3:-1])


def test_a_jitted_join_reads_each_calls_pieces():
    join = aakaar.jit(aakaar.stack)
    for seed in range(3):
        arrays = list(sample((9, 2), seed=seed))
        assert_equal(join([make(x) for x in arrays]), arrays)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("batch_first", [False, True])
def test_many_sequences_are_padded(torch, batch_first, side):
    arrays = ragged((3,), 0)
    theirs = [torch.tensor(x, dtype=torch.float32) for x in arrays]
    expected = torch.nn.utils.rnn.pad_sequence(theirs, batch_first, -1.5, side)
    for is_tracked in (True, False):
        sequences = [make(x, requires_grad=is_tracked) for x in arrays]
        with counted() as growth:
            found = pad_sequence(sequences, batch_first, -1.5, side).realize()
        assert_equal(found, expected.numpy(), "float32")
        assert (found.stride(), found.requires_grad) == (expected.stride(), is_tracked)
    assert (growth.kernels_run, growth.plans_built) == (2, 0)


def test_sequences_that_are_all_empty_are_padded_to_nothing():
    assert pad_sequence([make(np.zeros((0, 2)))] * 9).shape == (0, 9, 2)


def test_a_split_takes_more_sizes_than_a_tensor_has_dimensions():
    sizes = [n % 3 for n in range(100)]
    pieces = make(counting(sum(sizes))).split(sizes)
    assert [len(x) for x in pieces] == sizes
    assert_equal(aakaar.cat(pieces), counting(sum(sizes)))


@pytest.mark.parametrize("axis", [0, 1])
def test_pending_pieces_and_their_gradients_take_no_new_plan_at_new_lengths(axis):
    def check(lengths):
        arrays = [x.round() for x in ragged((3,), axis, lengths)]
        leaves = [make(x, requires_grad=n != 2) for n, x in enumerate(arrays)]
        whole = aakaar.cat([leaves[0], *(x * 2 for x in leaves), leaves[3].flip(axis)], axis)
        weights = counting(*whole.shape)
        whole.backward(make(weights))
        expected = [arrays[0], *(x * 2 for x in arrays), np.flip(arrays[3], axis)]
        parts = np.split(weights, np.cumsum([x.shape[axis] for x in expected]), axis)
        assert_equal(leaves[0].grad, parts[0] + 2 * parts[1])
        assert_equal(leaves[1].grad, parts[2])
        assert_equal(leaves[3].grad, 2 * parts[4] + np.flip(parts[-2], axis))
        assert_equal(whole, np.concatenate(expected, axis))

    check(LENGTHS)
    check((4, 0, 5, 6, *LENGTHS))
    with counted() as growth:
        check((7, 0, 8, 33, *LENGTHS, 12, 13))
    assert growth.plans_built == 0


def test_a_list_of_lone_numbers_is_computed_as_one_graph():
    x = make(counting(12, 2), requires_grad=True)
    rows = [[row.sum(), make(2**40 + n, "int64") > 0, 0.5] for n, row in enumerate(x)]
    expected = [[4 * n + 1, 1, 0.5] for n in range(12)]
    with counted() as growth:
        assert_equal(aakaar.tensor(rows), expected, "float32")
    assert growth.plans_built <= 1
    assert aakaar.tensor([make(2**53 + n, "int64") for n in (1, 3)]).tolist() == [
        2**53 + 1,
        2**53 + 3,
    ]
