"""Plain inference skips AOTAutograd, and anything else does not."""

import pytest

from support.torch_backend import assert_as_eager, compiled, torch

functional = torch.nn.functional


def _goes_the_short_way(function, *inputs):
    counts = torch._dynamo.utils.counters["aot_autograd"]
    before = counts["total"]
    assert_as_eager(function, *inputs)
    return counts["total"] == before


def _residual(x):
    y = functional.linear(x[None], x, x[0])
    y += x
    return functional.relu(y, inplace=True).mul_(torch.tensor([1.0, 2, 3]))


def _two_precisions(x):
    torch._C._log_api_usage_once("aakaar.tests")  # as a library may
    with torch.autocast("cpu"):
        low = x @ x
        with torch.autocast("cpu", enabled=False):
            return low, x @ x


@pytest.mark.parametrize("function", [_residual, _two_precisions, lambda x: x.t().chunk(2)])
def test_plain_graphs_go_the_short_way(function):
    assert _goes_the_short_way(function, torch.randn(3, 3))


def _view_is_read_after_a_write(x):
    y = x + 1
    view = y.t()
    y.mul_(2)
    return view + 0


def _base_is_read_after_a_write(x):
    y = x + 1
    y.view(-1).mul_(2)
    return y


def _write_keeps_the_type(x):
    return (x + 1).add_(x.double())


def _write_keeps_the_strides(x):
    return torch.zeros(3, 3).t().masked_fill_(x > 0.5, 1).flatten()


def _gives_up_inside_autocast(x):
    with torch.autocast("cpu"):
        return torch.special.bessel_j0(x)


@pytest.mark.parametrize(
    "function",
    [
        _view_is_read_after_a_write,
        _base_is_read_after_a_write,
        _write_keeps_the_type,
        _write_keeps_the_strides,
        _gives_up_inside_autocast,
        lambda x: x.add_(1),
        lambda x: x.t().add_(1) + 1,
        lambda x: (x + 1).unsqueeze_(0),
        lambda x: torch.add(x, 1, out=x + 2),
        lambda x: functional.batch_norm(x + 1, x[0], x[1], training=True),
    ],
)
def test_others_go_through_aot_autograd(function):
    assert not _goes_the_short_way(function, torch.rand(3, 3))
    assert not torch.is_autocast_enabled("cpu")


def test_a_gradient_goes_through_aot_autograd():
    assert not _goes_the_short_way(lambda x: x * x, torch.rand(3, requires_grad=True))


def test_a_graph_that_ends_inside_a_block_leaves_its_mode_on():
    def function(x):
        with torch.no_grad():
            y = x + 1
            torch._dynamo.graph_break()
            return y, torch.is_grad_enabled()

    assert compiled(function)(torch.ones(2))[1] is False
    assert torch.is_grad_enabled()
