"""What a forward graph saves, and the gradients that a backward one returns."""

import copy

import pytest

from support.torch_backend import assert_as_eager, assert_same, compiled, torch, watching

nn, functional = torch.nn, torch.nn.functional
pytestmark = pytest.mark.slow


@torch.library.custom_op("aakaar_tests::in_memory_order", mutates_args=())
def in_memory_order(x: torch.Tensor, grad: torch.Tensor) -> torch.Tensor:
    return x.as_strided((x.numel(),), (1,)).view(x.shape) * grad


in_memory_order.register_fake(lambda x, grad: torch.empty_like(x))


class ReadsMemoryGoingBack(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x * 2

    @staticmethod
    def backward(context, grad):
        [x] = context.saved_tensors
        return in_memory_order(x, grad) + x.flatten().topk(x.numel()).indices.view(x.shape)


def saved_by(run, *inputs):
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        return run(*inputs), saved


def test_activations_are_saved_channels_last_and_may_come_back_in_any_layout():
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.GroupNorm(2, 8), nn.ReLU(), nn.Conv2d(8, 4, 1))
    x, run, parameters = torch.randn(2, 3, 7, 6), compiled(model), [*model.parameters()]
    wanted = torch.autograd.grad(model(x).square().sum(), parameters)
    result, saved = saved_by(run, x)
    assert_same(result, model(x))
    assert {y.stride(1) for y in saved if y.shape == (2, 8, 5, 4)} == {1}
    with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.contiguous, lambda x: x):
        losses = [result.square().sum()] * 2 + [run(x).square().sum()]
    for loss in losses:
        found = torch.autograd.grad(loss, parameters, retain_graph=True)
        assert_same(found, wanted, rtol=1e-4, atol=1e-4)


def test_pytorchs_steps_and_the_user_get_activations_with_eagers_strides():
    def function(x, weight):
        y, z = functional.conv2d(x, weight), functional.conv2d(x.cos(), weight)
        turned = x.transpose(1, 3) + functional.linear(x.transpose(1, 3), weight[:3, :, 0, 0])
        return *map(ReadsMemoryGoingBack.apply, (y, turned)), z.transpose(1, 2), z.sin()

    x, weight = torch.randn(2, 3, 4, 5), torch.randn(4, 3, 1, 1, requires_grad=True)
    assert_as_eager(function, x, weight, rtol=1e-4, atol=1e-4)


def test_a_gradient_has_its_parameters_layout():
    layer, x = nn.Conv2d(3, 4, 2), torch.randn(2, 3, 5, 5).to(memory_format=torch.channels_last)
    [wanted] = torch.autograd.grad(layer(x).sum(), layer.weight)
    [found] = torch.autograd.grad(compiled(layer)(x).sum(), layer.weight)
    assert found.stride() == layer.weight.stride()
    torch.testing.assert_close(found, wanted)


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Parameter(torch.randn(7, 5))

    def forward(self, tokens):
        padded = functional.embedding(tokens, self.table, padding_idx=2)
        return (padded * functional.embedding(tokens.flip(1), self.table)) @ self.table.t()


def test_a_tied_table_sums_its_gradients_but_for_padding():
    assert_as_eager(Tied(), torch.tensor([[1, 2, 1], [6, 0, 2]]), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("where", ["inside", "outside"])
def test_a_checkpoint_drops_the_same_elements_going_back(where):
    def block(x):
        return functional.dropout(x.exp(), 0.25) * x

    def checkpointed(function):
        return lambda x: torch.utils.checkpoint.checkpoint(function, x, use_reentrant=False)

    run = compiled(checkpointed(block)) if where == "inside" else checkpointed(compiled(block))
    x = (torch.rand(64, 64) + 1).requires_grad_()
    run(x).sum().backward()
    with watching() as left_to_pytorch:
        result = run(x)
        [gradient] = torch.autograd.grad(result, x, torch.ones_like(x))
    assert "native_dropout" not in left_to_pytorch
    assert (result == 0).float().mean() == pytest.approx(0.25, abs=0.03)
    torch.testing.assert_close(gradient, result * (1 + 1 / x))


def test_a_reentrant_checkpoint_round_a_checkpoint_draws_the_same_masks_twice():
    """Its two runs are different graphs. The result is linear, so its gradient gives it back."""

    def block(x):
        x = functional.dropout(x, 0.25) * torch.rand_like(x)
        x = torch.utils.checkpoint.checkpoint(functional.dropout, x, use_reentrant=False)
        return x * x.new_empty(16, 1).bernoulli_(0.5)

    x = torch.randn(16, 8, requires_grad=True)
    total = torch.utils.checkpoint.checkpoint(compiled(block), x, use_reentrant=True)
    total.sum().backward()
    assert total.any()
    torch.testing.assert_close(x.grad * x, total)


def test_other_draws_are_the_same_going_back_under_a_checkpoint_or_with_no_memory_to_spare():
    def noisy(x):
        return x * x * torch.rand_like(x)

    def function(x):
        inner = torch.utils.checkpoint.checkpoint(noisy, x, use_reentrant=False)
        return functional.dropout(inner) * torch.rand_like(x)

    x = (torch.rand(50) + 1).requires_grad_()
    with torch._functorch.config.patch(activation_memory_budget=0):
        result = compiled(function)(x)
        torch.testing.assert_close(torch.autograd.grad(result.sum(), x)[0], 2 * result / x)
        with pytest.raises(RuntimeError, match="draw again"):
            compiled(function, eager_random=True)(x)


def test_eager_random_gives_eagers_masks_in_attention_and_under_a_checkpoint():
    def block(x):
        return functional.dropout(functional.scaled_dot_product_attention(x, x, x, None, 0.3), 0.5)

    def function(x):
        return torch.utils.checkpoint.checkpoint(block, x, use_reentrant=False)

    x = torch.randn(1, 2, 5, 4, requires_grad=True)
    assert_as_eager(function, x, options={"eager_random": True})


def test_weight_norm_is_compiled_both_ways():
    layer = nn.utils.parametrizations.weight_norm(nn.Conv1d(4, 6, 3), dim=2)
    twin, x = copy.deepcopy(layer), torch.randn(2, 4, 9)
    run = compiled(layer)
    run(x).square().sum().backward()
    twin(x).square().sum().backward()
    assert_same(*([y.grad for y in z.parameters()] for z in (layer, twin)), rtol=1e-4, atol=1e-4)
    with watching() as left_to_pytorch:
        run(x).sum().backward()
    assert not any("norm" in name for name in left_to_pytorch)


def test_stochastic_depth_is_compiled_and_keeps_its_share_of_examples():
    def function(x):
        y = x.exp()
        return y * y.new_empty(len(y), 1).bernoulli_(0.75)

    x, run = torch.zeros(4000, 2, requires_grad=True), compiled(function)
    first = run(x)
    with watching() as left_to_pytorch:
        result = run(x)
    assert not any("bernoulli" in name for name in left_to_pytorch)
    assert not torch.equal(result, first)
    assert result.mean().item() == pytest.approx(0.75, abs=0.03)
    assert torch.equal(torch.autograd.grad(result.sum(), x)[0], result)


def test_a_checkpoint_replays_a_draw_of_pytorchs():
    """As in stochastic depth. The result is linear, so its gradient gives it back."""

    def block(x):
        return x * x.new_empty(16, 1).bernoulli_(0.5) * torch.rand_like(x)

    x = torch.randn(16, 3, requires_grad=True)
    total = compiled(lambda x: torch.utils.checkpoint.checkpoint(block, x, use_reentrant=False))(x)
    total.sum().backward()
    torch.testing.assert_close(x.grad * x, total)


def test_a_budget_for_memory_draws_nothing_again():
    def block(x):
        return functional.dropout(x @ weight, 0.5) @ weight * torch.rand(8, 4) @ weight

    weight, x = (torch.randn(n, 4, requires_grad=True) for n in (4, 8))
    with torch._functorch.config.patch(activation_memory_budget=0.1):
        total = compiled(block)(x).sum()
    total.backward()
    torch.testing.assert_close((x.grad * x).sum(), total, rtol=1e-4, atol=1e-3)
