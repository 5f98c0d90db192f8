"""Errors that only a kernel can see name the line that built the op, and damage nothing."""

import inspect
from pathlib import Path

import numpy as np
import pytest

import aakaar
from aakaar.nn import functional as F
from support.reference import (
    INTEGERS,
    assert_close,
    assert_equal,
    counting,
    create,
    make,
    read,
    sample,
)

BAD_INDEX = (IndexError, RuntimeError)
BAD_DIVISOR = (ZeroDivisionError, RuntimeError)


def longs(values):
    return make(values, "int64")


def table():
    return make(counting(3, 4))


# One line each, because the message must name that line.
FAILURES = [
    ("index", BAD_INDEX, lambda: table()[longs([0, 3])]),
    ("gather", BAD_INDEX, lambda: table().gather(1, longs([[4]]))),
    ("index_select", BAD_INDEX, lambda: table().index_select(1, longs([9]))),
    ("scatter", BAD_INDEX, lambda: table().scatter(0, longs([[3]]), 1.0)),
    ("scatter_add", BAD_INDEX, lambda: table().scatter_add(0, longs([[3]]), table())),
    ("cross_entropy", BAD_INDEX, lambda: F.cross_entropy(table(), longs([0, 4, 1]))),
    ("nll_loss", BAD_INDEX, lambda: F.nll_loss(table(), longs([0, -1, 1]))),
    ("div", BAD_DIVISOR, lambda: longs([4, 5]) // longs([2, 0])),
    ("div", BAD_DIVISOR, lambda: longs([4]).div(longs([0]), rounding_mode="trunc")),
    ("remainder", BAD_DIVISOR, lambda: longs([4, 5]) % longs([0, 2])),
    ("fmod", BAD_DIVISOR, lambda: longs([4, 5]).fmod(longs([0, 2]))),
]


@pytest.mark.parametrize(("name", "error", "build"), FAILURES, ids=[case[0] for case in FAILURES])
def test_the_message_names_the_op_and_the_line_that_built_it(name, error, build):
    with pytest.raises(error) as caught:
        read((build() + 1).sum())
    assert name in str(caught.value)
    assert f"{Path(__file__).name}:{build.__code__.co_firstlineno}" in str(caught.value)


def test_a_cached_plan_names_the_line_of_the_current_call():
    assert table()[longs([1])].sum().item() == 22
    with pytest.raises(BAD_INDEX) as caught:
        line = inspect.currentframe().f_lineno + 1
        table()[longs([77])].sum().item()
    assert f"{Path(__file__).name}:{line}" in str(caught.value)
    assert table()[longs([2])].sum().item() == 38


def test_the_failing_op_of_several_is_the_one_named():
    good = table()[longs([1])]
    with pytest.raises(BAD_INDEX) as caught:
        line = inspect.currentframe().f_lineno + 1
        bad = table()[longs([5])]
        read(good + bad)
    assert f"{Path(__file__).name}:{line}" in str(caught.value)
    assert_equal(good, [[4, 5, 6, 7]])


@pytest.mark.parametrize("count", [2, 120_001])
@pytest.mark.parametrize("bad", [6, -7, 2**32 + 1, -(2**63)])
def test_one_bad_index_among_many_is_found(bad, count):
    index = np.zeros(count, np.int64)
    index[-1] = bad
    with pytest.raises(BAD_INDEX):
        read(make(counting(6)).exp()[longs(index)].sum())


def test_an_index_is_checked_against_the_view_and_not_its_base():
    with pytest.raises(BAD_INDEX):
        read(make(counting(10))[2:5][longs([3])])
    with pytest.raises(BAD_INDEX):
        read(table()[longs([0]), longs([4])])


def test_gather_refuses_a_negative_index():
    with pytest.raises(BAD_INDEX):
        read(table().gather(0, longs([[-1]])))


def test_an_index_is_checked_when_its_source_is_a_constant():
    with pytest.raises(BAD_INDEX):
        read(create(aakaar.zeros, 3)[longs([3])])


def test_nothing_can_be_read_from_an_empty_table():
    with pytest.raises(BAD_INDEX):
        read(make([])[longs([0])])


@pytest.mark.parametrize("dtype", INTEGERS)
def test_a_zero_divisor_raises_in_every_integer_type(dtype):
    x = make(np.arange(37), dtype)
    with pytest.raises(BAD_DIVISOR):
        read(x // (x - 36))
    assert_equal(x, np.arange(37))


def test_a_zero_scalar_divisor_raises_in_a_cached_plan():
    x = longs([7, 8])
    assert (x % 5).tolist() == [2, 3]
    with pytest.raises(BAD_DIVISOR):
        read(x % 0)
    assert (x % 3).tolist() == [1, 2]


WRITES = {
    "assign": lambda x: x.__setitem__(longs([0, 1, 8]), longs([-1, -1, -1])),
    "assign_in_view": lambda x: x[1:4].__setitem__(longs([0, 3]), -1),
    "scatter_add": lambda x: x.scatter_add_(0, longs([0, 1, 99]), longs([5, 5, 5])),
    "bad_source": lambda x: x[:2].copy_(longs([1, 2])[longs([0, 2])]),
    "zero_divisor": lambda x: x.copy_(100 // (x - 7)),
}


@pytest.mark.parametrize("pending", [False, True], ids=["stored", "pending"])
@pytest.mark.parametrize("name", WRITES)
def test_a_failed_write_raises_once_and_leaves_the_base(name, pending):
    x = longs(np.arange(8) - 1).add_(1) if pending else longs(np.arange(8))
    view = x[::2]
    with pytest.raises((*BAD_INDEX, *BAD_DIVISOR)):
        WRITES[name](x)
        read(x)
    assert_equal(x, np.arange(8))
    assert_equal(view, [0, 2, 4, 6])
    assert_equal(x.add_(1), np.arange(1, 9))


@pytest.mark.parametrize(
    ("name", "options"), [("SGD", {"momentum": 0.9}), ("Adam", {"amsgrad": True}), ("AdamW", {})]
)
@pytest.mark.parametrize("failing_step", [0, 3])
def test_a_failed_step_leaves_parameters_and_state(name, options, failing_step, device):
    def train(fail_at):
        w, b = (make(sample(shape), requires_grad=True) for shape in ((3, 4), (3,)))
        optimizer = getattr(aakaar.optim, name)([w, b], lr=0.1, **options)

        def step(labels):
            optimizer.zero_grad()
            F.cross_entropy(F.linear(make(sample((2, 4), seed=1)), w, b), longs(labels)).backward()
            optimizer.step()

        for number in range(6):
            if number == fail_at:
                before = read(w), read(b)
                with pytest.raises(BAD_INDEX):
                    step([1, 3])
                    if device != "cpu":
                        aakaar.synchronize()  # a GPU reports later
                assert_equal(w, before[0])
                assert_equal(b, before[1])
            step([number % 3, 2])
        return w, b

    for interrupted, clean in zip(train(failing_step), train(None), strict=True):
        assert_close(interrupted, read(clean))


def test_a_failed_write_keeps_the_later_writes_that_do_not_need_it():
    x = make([0, 0, 0])
    x[longs([7])] = 1
    x[0] = 5
    x[1] = 6
    with pytest.raises(BAD_INDEX):
        read(x)
    assert_equal(x, [5, 6, 0])


@pytest.mark.parametrize("noticed_in", ["loss", "gradient"])
def test_a_backward_pass_that_has_failed_leaves_nothing_to_step_with(noticed_in):
    w = make(np.ones((2, 3)), requires_grad=True)
    optimizer = aakaar.optim.AdamW([w], lr=0.1)
    loss = F.cross_entropy(w, longs([0, 9]))
    loss.backward()
    with pytest.raises(BAD_INDEX):
        read(loss if noticed_in == "loss" else w.grad)
    assert w.grad is None
    optimizer.step()
    assert_equal(w, np.ones((2, 3)))


def test_writes_to_a_failed_tensor_do_not_keep_raising():
    broken = make(np.ones((3, 2)))[longs([0, 5])]
    broken[0] = 1
    broken[1] = 2
    with pytest.raises(BAD_INDEX):
        read(broken)
    w = make([1], requires_grad=True)
    w.sum().backward()
    aakaar.optim.SGD([w], lr=0.5).step()
    assert_equal(w, [0.5])


@pytest.mark.parametrize("how", ["several outputs", "inputs"])
def test_any_kind_of_failed_backward_pass_leaves_no_gradient(how):
    scores = make([[1, 2], [3, 4]], requires_grad=True)
    loss = aakaar.nn.functional.cross_entropy(scores, make([0, 2], "int64"))
    if how == "inputs":
        loss.backward(inputs=scores)
    else:
        aakaar.autograd.backward([loss, scores.sum()])
    with pytest.raises(IndexError, match="cross_entropy"):
        scores.grad.tolist()
    assert scores.grad is None
