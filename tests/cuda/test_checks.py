"""A check that fails on a GPU is raised later, once, and has damaged nothing."""

import numpy as np
import pytest

import aakaar
from aakaar.nn import functional as F
from support.reference import assert_equal, counting, make, read, sample

pytestmark = pytest.mark.gpu

NOTICES = {
    "read": lambda: read(make([1])),
    "synchronize": aakaar.synchronize,
    "plan": lambda: (make([1]) + 1).realize(),
    "transfer": lambda: make([1]).cpu(),
}


def longs(values):
    return make(values, "int64")


@pytest.mark.parametrize("notice", NOTICES.values(), ids=list(NOTICES))
def test_a_failed_write_is_raised_once_by_whatever_next_uses_the_gpu(notice):
    x = make(counting(8))
    x[longs([0, 1, 77])] = -1
    x.realize()
    with pytest.raises(IndexError, match=r"77.*test_checks\.py:\d+"):
        notice()
    notice()
    assert_equal(x, counting(8))
    x[longs([0, 1, 7])] = -1
    assert_equal(x, [-1, -1, 2, 3, 4, 5, 6, -1])


def test_a_failed_result_never_yields_values():
    bad = make(counting(8))[longs([8])].realize()
    later = bad + 1
    for tensor in (bad, bad, later):
        with pytest.raises(IndexError):
            read(tensor)


def test_a_sound_result_in_a_failed_plan_is_computed_again():
    x = make(counting(8))
    x *= 2
    good, bad = make(counting(8)) + 1, x[longs([8])]
    aakaar.realize(x, good, bad)
    with pytest.raises(IndexError):
        read(good)
    assert_equal(good, counting(8) + 1)
    assert_equal(x, counting(8) * 2)


def test_a_write_made_after_a_failed_one_was_queued_lands_on_the_old_values():
    x = make(counting(8))
    x[longs([0, 1, 77])] = -1
    x.realize()
    x[2] = 9
    with pytest.raises(IndexError):
        read(x)
    assert_equal(x, [0, 1, 9, 3, 4, 5, 6, 7])


def test_work_on_the_cpu_goes_on_while_a_failure_waits():
    x = longs([4, 5])
    x //= longs([2, 0])
    x.realize()
    assert (aakaar.ones(2) + 1).tolist() == [2, 2]
    with pytest.raises(ZeroDivisionError):
        read(x)
    assert_equal(x, [4, 5])


def test_a_failed_step_leaves_parameters_and_optimizer_state():
    def train(batches):
        w = make(sample((2, 3)), requires_grad=True)
        optimizer = aakaar.optim.Adam([w], lr=0.1)
        for labels in batches:
            before = read(w)
            optimizer.zero_grad()
            F.cross_entropy(w, longs(labels)).backward()
            optimizer.step()
            if 3 in labels:
                with pytest.raises(IndexError, match="cross_entropy"):
                    aakaar.synchronize()
                assert_equal(w, before)
        return read(w)

    good = [[0, 1], [2, 1], [1, 0]]
    np.testing.assert_array_equal(train([*good[:2], [0, 3], good[2]]), train(good))
