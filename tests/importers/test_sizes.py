"""Sizes that vary between calls are symbols, and one compilation serves them."""

import pytest

import aakaar
from support.torch_backend import assert_same, compiled, torch, watching

functional = torch.nn.functional


def _plans_for(function, shapes, dynamic=True):
    """How many plans each call builds. Each gives eager's results."""
    run, counts = compiled(function, dynamic), []
    for shape in shapes:
        x, before = torch.randn(shape), aakaar.stats().plans_built
        assert_same(run(x), function(x), rtol=1e-4, atol=1e-4)
        counts.append(aakaar.stats().plans_built - before)
    return counts


def _attend(x):
    batch, length, _ = x.shape
    heads = functional.layer_norm(x, (16,)).view(batch, length, 2, 8).transpose(1, 2)
    mixed = functional.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
    return mixed.transpose(1, 2).flatten(2) + torch.arange(length)[:, None] / length


def test_one_compilation_serves_every_batch_and_length():
    def fixed_width(x):
        torch._dynamo.mark_static(x, 2)
        return _attend(x)

    assert _plans_for(fixed_width, [(3, 20, 16), (5, 37, 16), (2, 100, 16)]) == [1, 0, 0]


def test_sizes_become_symbols_once_they_have_changed():
    shapes = [(3, 20, 16), (4, 21, 16), (5, 37, 16), (2, 100, 16)]
    assert _plans_for(_attend, shapes, dynamic=None) == [1, 1, 0, 0]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[1:-1] * 2,
        lambda x: x[-3:] + x[: x.shape[0] // 2].sum(),
        lambda x: x[::3].exp(),
        lambda x: torch.cat([x, x[:1], x[2:]]).cumsum(0),
        lambda x: x[x.shape[0] - 2] * x.shape[0] ** 0.5,
        lambda x: functional.pad(x, (x.shape[0] - 3, -x.shape[0] % 4), value=2.0) + 1,
        lambda x: functional.max_pool1d(x[None], 2, ceil_mode=True) + 1,
    ],
)
def test_derived_sizes_are_right_down_to_zero_and_one(function):
    _plans_for(function, [(9,), (3,), (2,), (4,), (14,)])


def test_many_equal_sizes_share_kernels_until_they_differ():
    def function(*caches):
        return [x.softmax(0) for x in caches]

    run = compiled(function, dynamic=None)
    run(*(torch.randn(9) for _ in range(4)))
    before = aakaar.stats().kernels_compiled
    for lengths in ([20] * 4, [21] * 4, [20, 21, 22, 20]):
        caches = [torch.randn(n) for n in lengths]
        assert_same(run(*caches), function(*caches))
        if lengths[0] == 21:
            assert aakaar.stats().kernels_compiled - before <= 1


def test_numbers_that_vary_compile_nothing():
    def function(x, shift, scale):
        return (x + shift) * scale, x[shift:].sum()

    x, run = torch.randn(40), compiled(function, dynamic=True)
    run(x, 5, 0.5)
    before = aakaar.stats().plans_built
    for numbers in [(7, 0.25), (11, -3.0)]:
        assert_same(run(x, *numbers), function(x, *numbers))
    assert aakaar.stats().plans_built == before


def test_sizes_that_depend_on_data():
    def function(x):
        chosen = x[x > 0]
        count = (x > 1).sum().item()
        return chosen.exp() * count, torch.ones(count).cumsum(0), chosen.sum()

    with torch._dynamo.config.patch(
        capture_scalar_outputs=True, capture_dynamic_output_shape_ops=True
    ):
        run = compiled(function)
        for values in ([1.0, 2, 3, -1], [-1.0, -2, -3, -4], [0.0, 0, 0, 2], [2.0, 3, 4, 5]):
            x = torch.tensor(values)
            assert_same(run(x), function(x))
        with watching() as left_to_pytorch:
            run(x)
    assert not {"exp", "cumsum", "a whole segment"} & {*left_to_pytorch}
