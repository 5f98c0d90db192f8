"""Strides, aliases and writes: what a compiled model does to memory is what eager does."""

import pytest

from support.torch_backend import assert_as_eager, assert_same, compiled, torch, watching

nn = torch.nn

LAYOUTS = {
    "transposed": lambda x: x.transpose(0, 2).contiguous().transpose(0, 2),
    "channels last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "with gaps": lambda x: x.repeat(1, 1, 2, 3)[:, :, 5:, 1::3],
    "broadcast": lambda x: x[:, :1].expand_as(x),
    "overlapping": lambda x: x.flatten().as_strided(x.shape, (7, 3, 2, 1), 5),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_strides_are_read_in_place_and_results_have_eagers(layout):
    def function(x):
        return (x * 2).sum(1), x.tanh() + 1

    x = LAYOUTS[layout](torch.randn(2, 3, 5, 4))
    run = compiled(function)
    assert_same(run(x), function(x))
    with watching() as left_to_pytorch:
        run(x)
    assert left_to_pytorch == []


def test_outputs_alias_inputs_and_each_other_as_in_eager():
    def function(x):
        y = x + 1
        return x[1:].t(), y, y.view(-1)[2:], y.clone(), x.clone(), x + 1

    x = torch.zeros(3, 4)
    view, y, part, twin, copy, again = compiled(function)(x)
    x += 5
    y += 1
    assert view.eq(5).all() and part.eq(2).all()
    assert twin.eq(1).all() and copy.eq(0).all() and again.eq(1).all()


def _write_all(x, y):
    x.mul_(2).add_(y)
    return y - 1


def _write_and_return(x, y):
    before = x.sum(0)
    x[1] = y[0]
    return x, before, x[1:] * 1


def _swap(x, y):
    old = x.clone()
    x.copy_(y)
    y.copy_(old)


def _store_a_result(x, y):
    result = y.exp()
    x.copy_(result)
    return result.add(0), result


def _write_through_views(x, y):
    x.t()[1:3].add_(1)
    y.view(-1)[::2].zero_()
    return x @ y.t()


def _write_around_a_step(x, y):
    x.add_(1)
    z = torch.special.bessel_j0(x)
    y.mul_(z)
    return x + y


@pytest.mark.parametrize(
    "function",
    [
        _write_all,
        _write_and_return,
        _swap,
        _store_a_result,
        _write_through_views,
        _write_around_a_step,
    ],
)
def test_inputs_are_updated_in_place(function):
    assert_as_eager(function, torch.randn(4, 3).t(), torch.randn(3, 4))
    assert_as_eager(function, torch.randn(3, 4), torch.randn(3, 4))


def test_a_result_that_is_also_stored_has_memory_of_its_own():
    x, y = torch.zeros(3, 4), torch.zeros(3, 4)
    _, result = compiled(_store_a_result)(x, y)
    x.zero_()
    assert result.eq(1).all()


def test_an_update_counts_a_version():
    x = torch.zeros(3, 4)
    compiled(_write_all)(x, torch.ones(3, 4))
    assert x._version > 0


def test_an_input_that_overlaps_another_is_read_before_it_is_written():
    def function(x, y):
        x.copy_(y.flip(0) + x)

    run = compiled(function)
    run(torch.zeros(64), torch.zeros(64))
    memory = torch.arange(65.0)
    wanted = memory[1:].flip(0) + memory[:64]
    run(memory[:64], torch.from_numpy(memory.numpy()[1:]))
    assert torch.equal(memory[:64], wanted)


def test_inputs_that_alias_only_in_a_later_call_see_each_others_writes():
    def function(x, y):
        x.add_(1)
        return y * 2

    run, x = compiled(function), torch.zeros(4)
    run(torch.zeros(4), torch.zeros(4))
    assert run(x, x.view(4)).eq(2).all()


def test_inputs_that_overlapped_in_the_first_call_may_lie_elsewhere_in_the_next():
    def function(x, y):
        x.add_(1)
        return y * 2

    run, ours, eagers = compiled(function), torch.arange(8.0), torch.arange(8.0)
    for at in (2, 4, 1, 2):
        assert_same(*(f(x[:4], x[at : at + 4]) for f, x in ((run, ours), (function, eagers))))


def test_a_cache_is_written_without_a_copy():
    import aakaar

    def append(cache, at, row):
        cache[:, at] = row
        return cache[:, :2].sum()

    cache, row, run = torch.zeros(4, 4096, 16), torch.ones(4, 1, 16), compiled(append)
    run(cache, torch.tensor([0]), row)
    before = aakaar.stats().bytes_moved
    assert run(cache, torch.tensor([1]), row) == 128
    assert aakaar.stats().bytes_moved - before < cache.nbytes // 100


@pytest.mark.parametrize("how", ["in place", "data", "numpy", "new data", "new parameter"])
def test_a_changed_weight_is_seen_by_the_next_call(how):
    model = nn.Sequential(nn.Conv2d(16, 16, 3), nn.BatchNorm2d(16), nn.Flatten(), nn.LazyLinear(8))
    x = torch.randn(2, 16, 10, 10)
    model.eval()(x)
    run = compiled(model)
    with torch.no_grad():
        run(x)
        for layer in (model[0], model[1], model[3]):
            match how:
                case "in place":
                    layer.weight.mul_(2)
                case "data":
                    layer.weight.data.mul_(2)
                case "numpy":
                    layer.weight.detach().numpy()[...] *= 2
                case "new data":
                    layer.weight.data = layer.weight * 2
                case "new parameter":
                    layer.weight = nn.Parameter(layer.weight * 2)
            assert_same(run(x), model(x), rtol=1e-4, atol=1e-4)


def test_an_output_can_be_resized():
    result = compiled(torch.exp)(torch.zeros(4))
    assert result.resize_(1000)[:4].eq(1).all()


def test_an_optimizers_tensors_may_change_their_layout():
    """Dynamo checks only which tensors they are."""
    weight = nn.Parameter(torch.zeros(3, 3))
    weight.grad = torch.arange(9.0).view(3, 3)
    step = compiled(torch.optim.SGD([weight], lr=1).step)
    step()
    weight.data = weight.data.t().contiguous().t()
    step()
    assert torch.equal(weight, -2 * weight.grad)


def test_a_shuffle_that_moves_nothing_is_still_a_copy():
    x = torch.zeros(1, 2, 3)
    compiled(lambda x: nn.functional.channel_shuffle(x, 1))(x).add_(1)
    assert x.eq(0).all()
