"""What we cannot compile runs in PyTorch, between segments, and errors are PyTorch's."""

import pytest

import aakaar
from support.torch_backend import assert_as_eager, assert_same, compiled, torch, watching

functional = torch.nn.functional


@torch.library.custom_op("aakaar_tests::first_in_memory", mutates_args=())
def first_in_memory(x: torch.Tensor) -> torch.Tensor:
    return x.as_strided((3,), (1,)).clone()


@first_in_memory.register_fake
def _(x):
    return x.new_empty(3)


@torch.library.custom_op("aakaar_tests::misdescribed", mutates_args=())
def misdescribed(x: torch.Tensor) -> torch.Tensor:
    return x[:2].double()


@misdescribed.register_fake
def _(x):
    return torch.empty_like(x)


def test_only_the_missing_op_runs_in_pytorch():
    def function(x):
        y = (x @ x).relu()
        return torch.special.bessel_j0(y) + y.t()

    x, run = torch.randn(4, 4), compiled(function)
    assert_same(run(x), function(x))
    with watching() as left_to_pytorch:
        run(x)
    assert left_to_pytorch == ["special_bessel_j0"]


def test_steps_that_nothing_of_ours_waits_for_cut_no_segment():
    def function(x):
        y = torch.special.bessel_j0(x.exp())
        return y, torch.special.bessel_j1(x) + x.exp()

    x, before = torch.randn(5), aakaar.stats().plans_built
    assert_same(compiled(function)(x), function(x))
    assert aakaar.stats().plans_built == before + 1


def test_gradients_pass_through_pytorchs_steps():
    def function(x):
        spectrum = torch.fft.rfft(x.tanh()) * 2
        return torch.linalg.inv(spectrum.abs() + 9 * torch.eye(3)).exp()

    assert_as_eager(function, torch.randn(3, 4, requires_grad=True))


def test_a_step_gets_the_strides_that_it_would_in_eager():
    assert_as_eager(lambda x: first_in_memory(x.t() + 1), torch.randn(4, 5))
    assert_as_eager(lambda x: (x.t() + 1).as_strided((2, 3), (1, 4), 1) * 2, torch.randn(4, 5))


def test_an_op_whose_fake_is_wrong_is_not_read_out_of_bounds():
    assert_as_eager(lambda x: misdescribed(x).exp(), torch.randn(500))


def test_draws_other_than_dropouts_are_eagers():
    assert_as_eager(lambda x: (x + torch.randn(5)).exp() * torch.rand_like(x), torch.randn(5))


def test_branches_and_graph_breaks():
    def function(x):
        y = torch.cond(x.sum() > 0, torch.sin, torch.cos, (x * 2,))
        return y + 1 if y.max() > 0.5 else y - 1

    assert_as_eager(function, torch.randn(5))


def test_zeros_that_have_no_memory():
    x = torch.randn(5, requires_grad=True)
    [gradient] = torch.autograd.grad(compiled(torch.exp)(x), x, torch._efficientzerotensor(5))
    assert gradient.eq(0).all()


@pytest.mark.parametrize(
    "function",
    [
        lambda x, at: functional.embedding(at, x),
        lambda x, at: x[at] + 1,
        lambda x, at: x.gather(0, at[:, None]),
        lambda x, at: functional.cross_entropy(x[:2], at),
        lambda x, at: at // (at - 9),
    ],
)
def test_an_error_in_the_data_is_pytorchs_own(function):
    x, good, bad, run = torch.randn(4, 4), *torch.tensor([[1, 2], [1, 9]]), compiled(function)
    with pytest.raises((IndexError, RuntimeError)) as wanted:
        function(x, bad)
    with pytest.raises(wanted.type) as found:
        run(x, bad)
    assert str(found.value) == str(wanted.value)
    assert_same(run(x, good), function(x, good))


def test_a_failed_call_changes_no_input():
    def function(x, at):
        x.add_(1)
        return x[at]

    x = torch.zeros(4)
    with pytest.raises(IndexError):
        compiled(function)(x, torch.tensor([4]))
    assert x.eq(0).all()


def test_a_tangent_is_not_dropped():
    run, x, forward_ad = compiled(torch.sin), torch.randn(3), torch.autograd.forward_ad
    run(x)
    with forward_ad.dual_level():
        _, tangent = forward_ad.unpack_dual(run(forward_ad.make_dual(x, torch.ones(3))))
    assert torch.equal(tangent, x.cos())


def test_a_batch_of_gradients_goes_back_through_pytorch():
    x = torch.randn(3, requires_grad=True)
    [rows] = torch.autograd.grad(compiled(torch.sin)(x), x, torch.eye(3), is_grads_batched=True)
    torch.testing.assert_close(rows, x.cos().diag())


def test_a_tracer_sees_the_ops_of_a_backward_graph():
    x = torch.randn(3, requires_grad=True)
    y = compiled(torch.sin)(x)
    trace = torch.fx.experimental.proxy_tensor.make_fx(lambda g: torch.autograd.grad(y, x, g)[0])
    torch.testing.assert_close(trace(torch.ones(3))(torch.full((3,), 2.0)), 2 * x.cos())
