"""Python loops over elements and rows need no plan, and give what kernels would."""

import itertools
import math
import operator

import numpy as np
import pytest
from engine.harness import counted

import aakaar
from support.reference import assert_equal, counting, create, make, read, sample

on_cpu = pytest.mark.cpu_only

FLOATS = [0.0, -0.0, 1.0, -2.5, 0.1, 1 / 3, 3.5, 1e-42, 3e38, -3e9, math.inf, -math.inf, math.nan]
INTEGERS = [0, 1, -1, 2, -7, 100, 127, -128, 2**31 - 1, -(2**31), 2**53 + 1, 2**63 - 1, -(2**63)]
OPS = {
    "add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv,
    "eq": operator.eq, "ne": operator.ne, "lt": operator.lt, "ge": operator.ge,
    "maximum": aakaar.maximum, "minimum": aakaar.minimum,
    "exp": lambda a, b: a.exp(), "softplus": lambda a, b: aakaar.nn.functional.softplus(a * 1.0, 2),
    "mixed": lambda a, b: (a.int() - b.double()) / (a > 0),
    "times NumPy's float": lambda a, b: a * np.float64(0.1),
    "tally": lambda a, b: a + (a < b) + True,
    "where": lambda a, b: aakaar.where(a > b, a, b),
    "plus a float": lambda a, b: a + 0.1, "times a large float": lambda a, b: 1e39 * a,
    "from an int": lambda a, b: 3 - a, "times a large int": lambda a, b: a * (2**24 + 1),
    "over a float": lambda a, b: 0.7 / a, "below a float": lambda a, b: a <= 0.1,
    "floor_divide": lambda a, b: a // 3, "remainder": lambda a, b: a % 3,
    "neg": lambda a, b: -a, "abs": lambda a, b: abs(a), "sqrt": lambda a, b: a.sqrt(),
    "cube": lambda a, b: a**3, "reciprocal": lambda a, b: a.reciprocal(),
    "floor": lambda a, b: a.floor(), "ceil": lambda a, b: a.ceil(),
    "round": lambda a, b: a.round(), "trunc": lambda a, b: a.trunc(),
    "relu": lambda a, b: a.relu(), "clamp": lambda a, b: a.clamp(0, 2),
    "bits": lambda a, b: ~(a > 0) & (b > 0) | (a == b) ^ (b < 1),
    "float": lambda a, b: a.float(), "double": lambda a, b: a.double(),
    "long": lambda a, b: a.long(), "byte": lambda a, b: a.byte(), "bool": lambda a, b: a.bool(),
}  # fmt: skip


def bits(array):
    """IEEE 754 does not say which NaN a result is."""
    return array.dtype, np.where(array != array, array.dtype.type(1), array).tobytes()


@on_cpu
@pytest.mark.parametrize("dtype", ["float32", "float64", "int64", "uint8"])
def test_ops_on_elements_and_rows_have_the_bits_of_kernels(dtype):
    with np.errstate(over="ignore"):
        values = np.array(FLOATS if "float" in dtype else INTEGERS).astype(dtype)
    a, b = aakaar.tensor(np.tile(values, (13, 1))), aakaar.tensor(np.tile(values, (13, 1)).T.copy())
    by_kernels = [op(a, b) for op in OPS.values()]
    aakaar.realize(*by_kernels)
    for (name, op), whole in zip(OPS.items(), by_kernels, strict=True):
        expected = read(whole)
        for i in range(13):
            assert bits(read(op(a[i], b[i]))) == bits(expected[i]), (name, i)
            for j in (i, (i + 1) % 13, (5 * i + 3) % 13):
                assert bits(read(op(a[i, j], b[i, j]))) == bits(expected[i, j, ...]), (name, i, j)


@on_cpu
@pytest.mark.parametrize("name", ["amax", "amin", "argmax", "argmin", "any", "all"])
def test_reductions_of_rows_have_the_bits_of_kernels(name):
    x = make(list(itertools.product([0.0, -0.0, 2.0, math.nan], repeat=3)))
    expected = read(getattr(x, name)(1))
    assert bits(np.stack([read(getattr(row, name)()) for row in x])) == bits(expected)


@on_cpu
def test_sums_of_rows_and_columns_have_the_bits_of_a_pending_graph():
    x = make(sample((100, 77)) ** 9)
    for part in (lambda x, i: x[i], lambda x, i: x[:, i], lambda x, i: x[i].view(7, 11).t()):
        for reduce, i in itertools.product((aakaar.sum, aakaar.var, aakaar.norm), range(8)):
            assert reduce(part(x, i)).item() == reduce(part(x * 1, i)).item()


@on_cpu
def test_a_table_is_filled_in_and_read_with_no_kernel():
    rewards = make([1, 0, 2])
    with counted() as work:
        table, total = aakaar.zeros(3, 4), aakaar.tensor(0.0)
        for state, action in [(0, 1), (2, 3), (0, 1), (1, 0)]:
            table[state, action] += 0.5 * (rewards[state] + table[2].max() - table[state][action])
            total += table[state, action] ** 2
        best = [row.argmax().item() for row in table if row[1] > 0 or row[3] > 0]
        assert (best, total.item()) == ([1, 3], 3.0625)
        assert table.tolist() == [[0, 1.25, 0, 0], [0.5, 0, 0, 0], [0, 0, 0, 1]]
    assert work.kernels_run == work.plans_built == 0


@on_cpu
def test_samples_are_transformed_and_stacked_with_no_kernel():
    x, images = make(counting(40, 2, 3)), np.arange(240, dtype=np.uint8).reshape(40, 2, 3)
    with counted() as work:
        rows = aakaar.stack([(x[j] - 1) / 2 for j in (7, 3)])
        turned = aakaar.stack([aakaar.from_numpy(images[j]).t().float() / 4 for j in (7, 3)])
        assert_equal(rows, (counting(40, 2, 3)[[7, 3]] - 1) / 2)
        assert_equal(turned, images[[7, 3]].transpose(0, 2, 1) / 4)
    assert work.kernels_run == 0


def test_a_loop_of_row_writes_runs_a_fixed_number_of_kernels():
    states, row = make(np.zeros((100, 3))) + 1, aakaar.tensor([[4.0, 2.0, 3.0]])
    with counted() as work:
        for j in range(99):
            states[j] = row[0]
            states[j, 1] = j
        assert_equal(states, [*([4, j, 3] for j in range(99)), [1, 1, 1]])
    assert work.kernels_run <= 10


@pytest.mark.parametrize("rows", [4, 40_000])
def test_what_was_built_before_a_write_keeps_the_old_values(rows):
    x = make(np.ones((rows, 2)))
    element, doubled, copy, total = x[1, 0], x[1] * 2, x[1, 0].clone(), x.sum()
    for value in range(20):
        x[1, 0] = value
    assert (element.item(), doubled.tolist(), copy.item()) == (19, [2, 2], 1)
    assert total.item() == 2 * rows


def test_a_result_is_no_alias_of_its_piece():
    x = make(counting(2, 2))
    row = x[0] * 1
    copy, power, element = row.clone(), row**1, row[1]
    row[1] = 7
    row += 1
    assert (copy.tolist(), power.tolist(), element.item()) == ([0, 1], [0, 1], 8)
    assert_equal(x, counting(2, 2))


def test_a_number_is_written_through_a_view_of_it():
    number = make([2])[0] * 2
    number.view(1, 1)[0, 0] = 5
    assert number.item() == 5


@on_cpu
def test_pieces_share_memory_with_numpy_both_ways():
    array = np.zeros((64, 2), np.float32)
    x, row = aakaar.from_numpy(array), aakaar.from_numpy(array[3])
    before = row + 1
    array[3] = 5
    x[3, 1] += 1
    assert (array[3].tolist(), row[1].item(), before.tolist()) == ([5, 6], 6, [1, 1])
    shared = before.numpy()
    before[0] = 9
    shared[1] = 4
    assert (shared.tolist(), (before * 1).tolist()) == ([9, 4], [9, 4])


@on_cpu
@pytest.mark.parametrize("rows", [3, 64])
def test_a_column_of_shared_memory_is_read_whole_before_the_row_that_it_crosses_is_written(rows):
    array = np.arange(3.0 * rows).reshape(rows, 3)
    x = aakaar.from_numpy(array)
    x[1] = x[:3, 2]
    assert array[1].tolist() == [2, 5, 8]
    array[:3] = np.arange(9).reshape(3, 3)
    x[:3, 2] = x[1]
    assert array[:3, 2].tolist() == [3, 4, 5]


@on_cpu
def test_a_read_only_array_is_left_alone():
    array = np.ones(3, np.float32)
    array.flags.writeable = False
    x = aakaar.from_numpy(array)
    x[0] = 2
    assert (array.tolist(), x.tolist()) == ([1, 1, 1], [2, 1, 1])


def test_gradients_flow_through_elements_and_see_old_values():
    w, x, out = make([2, 3], requires_grad=True), make([5, 7]), create(aakaar.zeros, 2)
    out[0] = w[0] * x[0]
    out[1] = x[1]
    x[0] = 0
    (out * w).sum().realize().backward()
    assert_equal(w.grad, [20, 7])


def test_an_element_written_to_a_filter_reaches_the_next_convolution():
    image, weight = make(np.ones((1, 16, 6, 6))), make(np.ones((16, 16, 3, 3)))
    for value in (1, 2, 3):
        weight[0, 0, 0, 0] = value
        assert aakaar.nn.functional.conv2d(image, weight)[0, 0, 0, 0].item() == 143 + value


def test_jit_replays_what_is_done_to_elements():
    x, counts = make([1, 2]), make([0, 0])

    @aakaar.jit(strict=True)
    def step(x):
        counts[0] += x[1] * 2
        counts[1] = 5
        return x[0] + 1

    for value in range(4):
        x[0], x[1], counts[1] = value, 1, 0
        assert step(x).item() == value + 1
    assert_equal(counts, [8, 5])


def test_a_picked_view_keeps_the_memory_that_its_tensor_had():
    x = make([1, 2])
    element = x[1]
    x.data = make(counting(3, 3))
    element += 1
    assert ((element.exp() > 20).item(), element.item()) == (True, 3)
    assert_equal(x, counting(3, 3))


def test_check_nan_sees_an_op_on_elements():
    x = make([0, 1])
    with pytest.raises(FloatingPointError, match="div"), aakaar.options(check_nan=True):
        (x[0] / x[0]).item()


def test_a_position_may_be_numpys_or_a_tensor_and_is_read_at_once():
    x, at = make(counting(3, 2)), make([2, -1], "int64")
    row, element = x[at[0], :], x[np.int64(1), at[1]]
    at[0] = 0
    x[at[0], np.int32(1)] += 10
    assert (row.exp().log().round().tolist(), element.item(), x[0].tolist()) == ([4, 5], 3, [0, 11])
    with pytest.raises(IndexError, match="3 is out of range"):
        x[np.int64(3)]


@pytest.mark.cpu_only  # on a GPU, either of two writes to one place may be the last
def test_rows_are_read_and_swapped_by_lists_of_positions():
    x = make(counting(3, 2))
    before = x[[2, -3]]
    x[[0, 2]] = x[[2, 0]]
    x[[1, 1]] = before
    assert (before.tolist(), x.tolist()) == ([[4, 5], [0, 1]], [[4, 5], [0, 1], [0, 1]])
    with pytest.raises(IndexError, match="3 is out of range"):
        x[[0, 3]].tolist()


def test_a_piece_is_written_to_a_row_in_the_order_of_its_positions():
    x = make(counting(3, 3))
    x[1][[2, 0, 1]] = x[0]
    x[2, make([1, 2, 0], "int64")] = x[0]
    assert x.tolist() == [[0, 1, 2], [1, 2, 0], [2, 0, 1]]


def test_vmap_may_write_examples_to_what_it_has_made_from_pieces():
    table = make(counting(12, 2))

    def function(example):
        row, out, rows = table[1] * 2, create(aakaar.zeros, 12), aakaar.stack(list(table))
        for position in range(11):
            out[position] = position
        row += example
        out[11] = rows[0, 0] = example
        return row.sum() + out.sum() + rows[0, 0]

    assert_equal(aakaar.vmap(function)(make([1, 2])), [69, 73])


def test_scan_refuses_a_write_to_an_element_from_outside():
    counts = make([0, 0])

    def turn(carry, x):
        counts[0] += 1
        return carry + x, carry

    with pytest.raises(RuntimeError, match="did not make"):
        aakaar.scan(turn, make(0), make([1, 2]))
    assert_equal(counts, [0, 0])


def test_a_running_total_leaves_its_earlier_values_to_those_who_took_them():
    total, taken = create(aakaar.tensor, 0.0), []
    alias = total.detach()
    for element in make([1, 2, 4]):
        total += element
        taken += [total * 1, total + make([0, 0])]
        total += element
    assert [x.sum().item() for x in taken] == [1, 2, 4, 8, 10, 20]
    assert alias.item() == 14
