"""Many ops in few graphs, beside eager. `tools/check_opinfo.py` is the thorough check."""

import math

import pytest

from aakaar.importers.aten import lowering
from support.torch_backend import assert_as_eager, assert_same, compiled, torch, watching

nn, F = torch.nn, torch.nn.functional


def assert_all_ours(function, *inputs, **keywords):
    """As in eager, with nothing left to PyTorch's kernels."""
    wanted, ours = function(*inputs), compiled(function, **keywords)
    ours(*inputs)
    with watching() as left:
        found = ours(*inputs)
    assert left == []
    assert_same(found, wanted)


def test_every_name_in_the_table_is_an_overload():
    for name in lowering:
        namespace, _, rest = name.partition("::")
        packet, _, overload = rest.partition(".")
        op = getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default")
        assert op.name() == name


@pytest.mark.slow
def test_elementwise_ops_keep_special_values():
    names = """acos asinh atan atanh cosh erfc erfinv exp2 log2 log10 sign signbit sinh tan
        hardswish hardsigmoid mish elu softshrink logsigmoid"""
    functions = [getattr(F, name, None) or getattr(torch, name) for name in names.split()]

    def each(x, y):
        pairs = x.atan2(y), x.hypot(y), x.copysign(y), x.fmax(y), x.logaddexp(y), x.xlogy(y)
        return [function(x) for function in functions], pairs

    x = torch.tensor([0.0, -0.0, 0.3, -0.7, 1, -1, 8, math.inf, -math.inf, math.nan])
    assert_all_ours(each, x, x[:, None].clone())


def test_numbers_are_rounded_and_wrapped_as_in_eager():
    def each(half, byte, signed):
        of_halves = half % 0.1, half == 0.1, half.add(half, alpha=2049), half * 2049, half + 2049
        of_bytes = byte == -1, byte + 300, byte >> 9, byte << signed, signed >> 1, signed >> 70
        return of_halves, of_bytes, byte.take(torch.tensor(-1)), 1 / half.clamp_min(-0.0)

    half = torch.tensor([0.0, 0.1, 1, 3], dtype=torch.float16)
    given = half, torch.tensor([0, 1, 44, 255]).byte(), torch.tensor([-7, -1, 3, 64])
    torch.testing.assert_close(compiled(each)(*given), each(*given), rtol=0, atol=0)


@pytest.mark.slow
def test_views_and_writes_at_positions_have_their_gradients():
    def each(x, at):
        rows = x[:2] * 2
        views = (
            x.roll((1, -7), (0, 1)),
            x.repeat(2, 1, 2),
            x.diagonal(-1) * 2,
            x.unfold(1, 3, 2) * 2,
        )
        writes = (
            x.index_copy(0, at, rows),
            x.index_add(0, at, rows, alpha=3),
            x.index_fill(1, at, 5),
        )
        means = x.scatter_reduce(0, at[:, None], rows[:, :1], "mean", include_self=False)
        return views, writes, means, x.tril(1), x.sort(0, descending=True), x.prod(1), x.std(0)

    x, at = torch.randn(4, 5, generator=torch.Generator().manual_seed(0)), torch.tensor([3, 0])
    assert_all_ours(each, x, at)
    assert_as_eager(each, x.requires_grad_(), at)


@pytest.mark.slow
def test_selections_and_searches_break_ties_as_in_eager():
    def each(x):
        selections = x.median(1), x.median(), x.topk(3).values, x.kthvalue(2).values, x.cummin(1)
        searches = torch.searchsorted(x.sort().values, x), torch.bucketize(x, x[0, :1])
        return selections, searches, x.argsort(stable=True)

    x = torch.randint(5, (3, 200), generator=torch.Generator().manual_seed(0)).float()
    x[1, [7, 90]] = math.nan
    assert_all_ours(each, x)
    assert_as_eager(lambda x: (x.topk(50).indices + 1, x.argsort() + 1), x)


@pytest.mark.slow
def test_images_are_padded_and_resized_with_their_gradients():
    def each(x):
        padded = F.pad(x, (2, 1, 0, 3), "reflect"), F.pad(x, (2, 0, 1, 1), "replicate")
        pooled = F.adaptive_avg_pool2d(x, (3, 2)), F.adaptive_max_pool2d(x, (3, 4), True)
        larger = F.interpolate(x, scale_factor=(2, 3)), F.interpolate(x, (8, 6), mode="nearest")
        return padded, pooled, larger, F.pixel_shuffle(x, 2), F.unfold(x, 2, padding=1)

    x = torch.randn(1, 4, 4, 6, generator=torch.Generator().manual_seed(0))
    assert_all_ours(each, x)
    assert_as_eager(each, x.requires_grad_())


def test_upsampling_and_a_global_pool_keep_the_channels_last():
    def both(x):
        return F.interpolate(x, scale_factor=2.0), F.adaptive_avg_pool2d(x, 1) * 3

    x = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    assert_all_ours(both, x)
    assert_as_eager(both, x.requires_grad_())


def test_as_strided_reads_memory_in_eagers_order():
    def both(x):
        return [(y * 2).as_strided((3, 2), (2, 1)) + 1 for y in (x, x.t())]

    assert_as_eager(both, torch.arange(6.0).view(2, 3))


def test_a_result_keeps_the_gaps_that_it_has_in_eager():
    def write(x):
        return x.select_scatter(x[1] * 2, 0, 0)

    x = torch.arange(12.0).view(2, 6)[:, ::2]
    assert_same(compiled(write)(x), write(x))


def test_values_that_come_not_to_fit_their_positions_are_refused():
    def write(x, at, values):
        return x.index_put((at,), values)

    x, at = torch.zeros(9), torch.arange(4)
    values = torch.ones(4)
    torch._dynamo.maybe_mark_dynamic(at, 0)
    torch._dynamo.maybe_mark_dynamic(values, 0)
    ours = compiled(write, dynamic=None)
    assert_same(ours(x, at, values), write(x, at, values))
    with pytest.raises(RuntimeError, match="shape mismatch"):
        ours(x, torch.arange(6), torch.ones(3))


@pytest.mark.slow
def test_a_roll_serves_lengths_on_both_sides_of_its_shift():
    rolled = compiled(lambda x: x.roll(5), dynamic=True)
    for length in (9, 12, 5, 3):
        x = torch.arange(length)
        assert_same(rolled(x), x.roll(5))


def test_a_power_in_place_is_not_taken_for_the_power_of_a_number():
    assert_as_eager(lambda x: (x + 1).pow_(2), torch.arange(3.0))


def test_index_copy_writes_rows_of_a_cache_in_place():
    cache, at, rows = torch.zeros(2, 6, 4), torch.tensor([4]), torch.ones(2, 1, 4)
    write, address = compiled(lambda: cache.index_copy_(1, at, rows).sum()), cache.data_ptr()
    assert write() == 8
    at -= 3
    assert (write(), cache.data_ptr()) == (16, address)
    assert cache[0, :, 0].tolist() == [0, 1, 0, 0, 1, 0]


@pytest.mark.slow
def test_an_optimizer_that_steps_lists_of_tensors_is_ours():
    outcomes = []
    for prepare in (lambda step: step, compiled):
        weights = [torch.ones(3, requires_grad=True), torch.ones(2, 2, requires_grad=True)]
        for weight in weights:
            weight.grad = torch.arange(1.0, weight.numel() + 1).view_as(weight)
        step = prepare(torch.optim.AdamW(weights, lr=0.1, foreach=True).step)
        step()
        with watching() as left:
            step()
        outcomes.append(weights)
    assert_same(*outcomes)
    assert set(left) <= {"copy_"}  # of a tensor to itself, which only counts a version


@pytest.mark.slow
@torch.no_grad()
def test_the_fused_layers_of_inference_are_ours():
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    hidden = torch.tensor([[False, False, True], [True, True, True]])

    def both(x):
        attended = layer.self_attn(x, x, x, key_padding_mask=hidden)
        return attended, layer(x, src_key_padding_mask=hidden)

    assert_all_ours(both, torch.randn(2, 3, 8))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, at: x.half().masked_fill(x > 0, -1e9), "without overflow"),
        (lambda x, at: at.new_full((2,), 300, dtype=torch.int8), "without overflow"),
        (lambda x, at: F.hardswish(at), "not implemented for 'Long'"),
        (lambda x, at: F.mish(at), "not implemented for 'Long'"),
        (lambda x, at: F.layer_norm(x, (2,), x.double()), "mixed dtype"),
        (lambda x, at: x.slice_scatter(x[:1]), "size equal"),
        (lambda x, at: x.index_add(0, at, x), "out of"),
        (lambda x, at: F.binary_cross_entropy(x, x / 2), "between 0 and 1"),
    ],
)
def test_what_eager_refuses_is_refused(function, message):
    for call in (function, compiled(function)):
        with pytest.raises((RuntimeError, IndexError), match=message):
            call(torch.tensor([0.5, 2.0]), torch.tensor([0, -1]))
