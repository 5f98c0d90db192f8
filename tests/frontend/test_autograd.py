"""The bookkeeping around gradients: accumulation, history and grad mode."""

import pytest

import aakaar
from support.reference import assert_equal, create, make


@pytest.fixture
def x():
    return make([1, 2, 3], requires_grad=True)


def test_a_diamond_sums_both_paths(x):
    shared = x * 2
    (shared * shared + shared * 3).sum().backward()
    assert_equal(x.grad, [14, 22, 30])


def test_stacked_diamonds_are_walked_once_each(x):
    y = x
    for _ in range(60):
        y = y * 0.5 + y * 0.5
    y.sum().backward()
    assert_equal(x.grad, [1, 1, 1])


def test_gradients_accumulate_until_cleared(x):
    assert x.grad is None
    (x * 2).sum().backward()
    (x * x).sum().backward()
    assert_equal(x.grad, [4, 6, 8])
    x.grad.zero_()
    x.sum().backward()
    assert_equal(x.grad, [1, 1, 1])
    x.grad = None
    (-x).sum().backward()
    assert_equal(x.grad, [-1, -1, -1])


def test_accumulation_writes_into_the_same_gradient(x):
    x.sum().backward()
    held, doubled = x.grad, x.grad * 2
    x.sum().backward()
    assert_equal(held, [2, 2, 2])
    assert_equal(doubled, [2, 2, 2])


def test_equal_gradients_do_not_share_memory(x):
    y, seed = make([0, 0, 0], requires_grad=True), make([1, 1, 1])
    (x + y).backward(seed)
    x.grad.mul_(5)
    assert_equal(y.grad, [1, 1, 1])
    assert_equal(seed, [1, 1, 1])


def test_a_second_backward_needs_retain_graph(x):
    loss = (x * x).sum()
    loss.backward(retain_graph=True)
    loss.backward()
    with pytest.raises(RuntimeError, match="retain_graph"):
        loss.backward()
    assert_equal(x.grad, [4, 8, 12])


def test_two_losses_cannot_share_a_freed_graph(x):
    shared = x * x
    shared.sum().backward()
    with pytest.raises(RuntimeError, match="retain_graph"):
        shared.mean().backward()


def test_backward_of_many_elements_needs_a_gradient_of_their_shape(x):
    with pytest.raises(RuntimeError, match="scalar"):
        (x * 2).backward()
    with pytest.raises(RuntimeError, match="shape"):
        (x * 2).backward(make([1, 2]))
    (x * 2).backward(make([1, 0, -1]))
    assert_equal(x.grad, [2, 0, -2])


def test_backward_needs_something_that_requires_grad():
    with pytest.raises(RuntimeError, match="grad"):
        make([1, 2]).sum().backward()


def test_a_leaf_can_be_its_own_loss():
    x = make([5], requires_grad=True)
    x.backward()
    assert_equal(x.grad, [1])


def test_only_leaves_on_the_path_get_gradients(x):
    constant, unused = make([1, 1, 1]), make([1], requires_grad=True)
    aside = unused * 2
    (x * constant).sum().backward()
    assert aside.requires_grad
    assert constant.grad is None
    assert unused.grad is None


def test_only_tracked_results_have_a_grad_fn(x):
    assert x.is_leaf
    assert x.grad_fn is None
    for tracked in (x * 2, x[1:], x.sum(), (x * 2).realize(), x.double()):
        assert tracked.requires_grad
        assert tracked.grad_fn is not None
        assert not tracked.is_leaf
    for untracked in (make([1]) * 2, x > 1, x.argmax(), x.long(), x.detach(), x.max(0).indices):
        assert not untracked.requires_grad
        assert untracked.grad_fn is None


def test_detach_stops_the_gradient_and_shares_memory(x):
    (x * x.detach()).sum().backward()
    assert_equal(x.grad, [1, 2, 3])
    x.detach().zero_()
    assert_equal(x, [0, 0, 0])


def test_a_computed_tensor_can_become_a_leaf():
    x = (make([1, 2]) * 3).requires_grad_()
    (x * x).sum().backward()
    assert_equal(x.grad, [6, 12])


def test_equal_leaves_keep_their_own_gradients():
    x, y = (create(aakaar.ones, 2, requires_grad=True) for _ in range(2))
    (x * 2 + y * 3).sum().backward()
    assert_equal(x.grad, [2, 2])
    assert_equal(y.grad, [3, 3])


def test_a_value_made_under_no_grad_is_a_constant(x):
    with aakaar.no_grad():
        frozen = x * 2
    assert not frozen.requires_grad
    (frozen * (x * 2)).sum().backward()
    assert_equal(x.grad, [4, 8, 12])


def test_grad_modes_nest_and_restore(x):
    with aakaar.no_grad():
        with aakaar.enable_grad():
            assert (x * 2).requires_grad
        assert not aakaar.is_grad_enabled()
    with aakaar.set_grad_enabled(False):
        assert not (x * 2).requires_grad
    assert aakaar.is_grad_enabled()


def test_set_grad_enabled_acts_as_a_plain_call():
    with aakaar.enable_grad():
        aakaar.set_grad_enabled(False)
        assert not aakaar.is_grad_enabled()


def test_no_grad_restores_the_mode_after_an_exception():
    with pytest.raises(KeyError), aakaar.no_grad():
        raise KeyError
    assert aakaar.is_grad_enabled()


def test_no_grad_decorates_a_function(x):
    @aakaar.no_grad()
    def double(value):
        return value * 2

    assert [double(x).requires_grad for _ in range(2)] == [False, False]
    assert aakaar.is_grad_enabled()


def test_detaching_in_place_cuts_later_uses_and_keeps_the_aliases():
    x = make([1, 2], requires_grad=True)
    hidden = x * 2
    first, before = hidden[:1], hidden.sum()
    assert hidden.detach_() is hidden and not hidden.requires_grad
    (before + first.sum() + (hidden * x).sum()).backward()
    assert x.grad.tolist() == [2 + 2 + 2, 2 + 4]
    hidden.zero_()
    assert first.tolist() == [0]
    assert not x.detach_().requires_grad
