"""Writes, views and outside memory behave as they would if every op ran at once."""

import itertools

import numpy as np
import pytest

import aakaar
from support.reference import assert_close, assert_equal, counting, make, sample

BASES = {"stored": make, "pending": lambda a: make(a - 1) + 1}


@pytest.mark.parametrize("base", BASES)
@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
def test_a_reader_sees_the_value_from_when_it_was_built(base, order):
    a = counting(3, 5)
    x = BASES[base](a)
    early = x * 2
    x[:, 1] = -4
    middle = x.sum(1)
    x.mul_(3)
    b = np.where(np.arange(5) == 1, -4, a)
    checks = [(early, a * 2), (middle, b.sum(1)), (x, b * 3)]
    for position in order:
        assert_equal(*checks[position])


def test_a_clone_and_its_source_are_written_apart():
    x = make([1, 2, 3])
    copy = x.clone()
    x[0] = 9
    assert_equal(x, [9, 2, 3])
    copy[2] = 7
    assert_equal(copy, [1, 2, 7])
    assert_equal(x, [9, 2, 3])


@pytest.mark.parametrize(
    "identity",
    [
        lambda x: x * 1,
        lambda x: x + 0,
        lambda x: x.flip(0).flip(0),
        lambda x: x.double().float(),
        lambda x: make([0, 0]).copy_(x),
    ],
    ids=["times_one", "plus_zero", "flip_twice", "cast_twice", "copy_"],
)
def test_a_result_equal_to_its_input_is_not_an_alias(identity):
    x = make([1, 2])
    y = identity(x).realize()
    y.add_(10).realize()
    assert_equal(x, [1, 2])
    assert_equal(y, [11, 12])


def test_equal_results_realized_together_are_written_apart():
    x = make([1, 2])
    first, second = x * 3, x * 3
    aakaar.realize(first, second)
    first[0] = 0
    assert_equal(first, [0, 6])
    assert_equal(second, [3, 6])


@pytest.mark.parametrize("base", BASES)
@pytest.mark.parametrize("read_between", [False, True])
def test_every_view_sees_a_write_through_any_other(base, read_between):
    a = counting(4, 6)
    x = BASES[base](a)
    views = [lambda v: v.T[1::2], lambda v: v.reshape(-1)[5:17], lambda v: v[2], lambda v: v]
    pairs = [(view(x), view(a)) for view in views]
    for step, (ours, theirs) in enumerate(pairs):
        ours *= step + 2
        theirs *= step + 2
        if read_between:
            assert_equal(*pairs[step - 1])
    for pair in pairs:
        assert_equal(*pair)


def test_an_expanded_view_follows_its_base():
    x = make([1, 2])
    wide = x.expand(3, 2)
    x[1] = 8
    assert_equal(wide, [[1, 8]] * 3)


def test_a_view_outlives_its_base():
    tail = (make([1, 2, 3, 4]) * 2)[2:]
    tail += 1
    assert_equal(tail, [7, 9])


@pytest.mark.parametrize("size", [9, 90_001])
@pytest.mark.parametrize(
    ("target", "source"),
    [
        (np.s_[1:], np.s_[:-1]),
        (np.s_[:-4], np.s_[4:]),
        (np.s_[:], np.s_[:1]),
        (np.s_[1::2], np.s_[:-1:2]),
    ],
    ids=["right", "left", "first", "interleaved"],
)
def test_a_write_reads_only_old_values_of_its_own_base(target, source, size):
    a = np.arange(size) % 31 + 1.0
    x = make(a)
    x[target] += x[source] * 2
    a[target] += a[source] * 2
    assert_equal(x, a)


def test_a_plan_for_disjoint_slices_is_not_reused_when_they_overlap():
    for start in (100, 120, 3, 0, 99):
        a = counting(240)
        x = make(a)
        x[start : start + 100] = x[:100] * 2
        a[start : start + 100] = a[:100] * 2
        assert_equal(x, a)


SELF_READERS = {
    "transpose": (lambda x: x.t() * 2, lambda a: a.T * 2),
    "flip": (lambda x: x.flip(1), lambda a: a[:, ::-1]),
    "column_sum": (lambda x: x.sum(0), lambda a: a.sum(0)),
    "row_max": (lambda x: x.amax(1, keepdim=True), lambda a: a.max(1, keepdims=True)),
    "cumsum": (lambda x: x.cumsum(0), lambda a: a.cumsum(0)),
    "matmul": (lambda x: x @ x, lambda a: a @ a),
    "gather": (lambda x: x[x[0].long()], lambda a: a[a[0].astype(int)]),
}


@pytest.mark.parametrize("size", [5, 277])
@pytest.mark.parametrize("name", SELF_READERS)
def test_an_update_may_read_its_target_elsewhere(name, size):
    function, reference = SELF_READERS[name]
    a = sample((size, size), "int64", low=0, high=5) * 1.0
    x = make(a)
    x += function(x)
    assert_equal(x, a + reference(a))


def test_two_tensors_updated_from_each_other_realize_together():
    x, y = make([1, 2]), make([10, 20])
    old = x.clone()
    x.copy_(y)
    y.copy_(old)
    del old
    aakaar.realize(x, y)
    assert (x.tolist(), y.tolist()) == ([10, 20], [1, 2])


@pytest.mark.parametrize("size", [3, 80_000])
def test_tensor_copies_an_array(size):
    source = np.full(size, 4, np.float32)
    x = aakaar.tensor(source)
    doubled = x * 2
    source[:] = 5
    assert_equal(doubled, np.full(size, 8))
    del doubled
    assert_equal(x.add_(3), np.full(size, 7))
    assert (source == 5).all()


@pytest.mark.parametrize("size", [3, 80_000])
@pytest.mark.parametrize("export", [lambda x: x[:].to_numpy(), np.array], ids=["to_numpy", "array"])
def test_an_exported_copy_never_changes(export, size):
    x = make(np.ones(size)) * 2
    array = export(x)
    x.add_(1).realize()
    x[1] = 9
    x.realize()
    del x
    for _ in range(3):
        (make(np.zeros(size)) - 1).realize()
    assert (array == 2).all()


def test_an_exported_copy_cannot_change_the_tensor():
    x = make([1, 2]) * 2
    x.to_numpy()[:] = 0
    assert_equal(x, [2, 4])


@pytest.mark.parametrize("realized", [False, True])
@pytest.mark.parametrize("victim", ["input", "weight", "output"])
def test_overwriting_what_backward_needs_never_gives_a_wrong_gradient(victim, realized):
    w, data = make([0.5, 1], requires_grad=True), make([2, -1])
    out = (w * w * data).exp()
    loss = out.sum()
    with aakaar.no_grad():
        overwritten = {"input": data, "weight": w, "output": out}[victim].fill_(7)
    if realized:
        aakaar.realize(overwritten, loss)
    try:
        loss.backward()
    except RuntimeError as error:
        assert "place" in str(error)
    else:
        assert_close(w.grad, [2 * np.exp(0.5), -2 * np.exp(-1)])


def test_a_pending_gradient_ignores_later_writes():
    w, data = make([1, 2], requires_grad=True), make([3, 4])
    (w * w * data).sum().backward()
    data.zero_().realize()
    with aakaar.no_grad():
        w.zero_().realize()
    assert_equal(w.grad, [6, 16])


def test_a_partial_write_keeps_the_rest_when_its_source_is_overwritten_in_the_same_plan():
    x = make([1, 2, 3, 4])
    y = x.clone()
    y[0] = -1
    x += 10
    aakaar.realize(y, x)
    assert_equal(y, [-1, 2, 3, 4])
    assert_equal(x, [11, 12, 13, 14])


def test_a_write_to_one_row_of_an_expanded_tensor_reaches_them_all():
    x = make([0, 1, 2, 3])
    wide = x.expand(3, 4)
    wide[1][1:3] = 7
    wide[2] += 1
    assert_equal(wide, [[1, 8, 8, 4]] * 3)
    wide.fill_(5)
    assert_equal(x, [5, 5, 5, 5])
