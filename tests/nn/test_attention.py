"""Attention gives PyTorch's values and gradients, and never stores its scores."""

import numpy as np
import pytest

import aakaar
import aakaar.nn.functional as F
from support.reference import INF, NAN, assert_close, assert_equal, create, make, read, sample

attention = F.scaled_dot_product_attention


def case(query, key=None, value=None, mask=None, split=False, **options):
    shapes = (query, key or query, value or key or query)
    label = "-".join(map(str, [*dict.fromkeys(shapes), mask, split, *options]))
    return pytest.param(shapes, mask, split, options, id=label.replace(" ", ""))


ON_EVERY_DEVICE = [
    case((2, 2, 37, 5), split=True, is_causal=True),
    case((1, 4, 6, 8), (1, 2, 41, 8), mask=("bool", (6, 41)), enable_gqa=True),
    case((2, 2, 1, 4), (2, 2, 9, 4), mask=("float", (2, 1, 1, 9)), scale=0.3),
]
ON_THE_CPU = [
    case((1, 2, 300, 16), is_causal=True),
    case((2, 3, 64, 32), split=True),
    case((2, 70, 7), (2, 19, 7), is_causal=True),
    case((19, 7), (110, 7), (110, 3), is_causal=True, scale=-0.5),
    case((2, 1, 3, 9, 4), (2, 1, 11, 4), (11, 20), mask=("float", (3, 9, 11))),
    case((2, 2, 21, 6), (2, 2, 60, 6), mask=("bool", (2, 1, 1, 60))),
    case((1, 6, 1, 8), (1, 2, 13, 8), (1, 3, 13, 8), split=True, enable_gqa=True),
    case((2, 5, 4), (2, 1, 4), is_causal=True),
    case((2, 5, 1)),
    case((2, 5, 4), (2, 0, 4)),
    case((2, 5, 0), (2, 3, 0), (2, 3, 2)),
    case((0, 2, 5, 4)),
]


def check(torch, shapes, mask, split, options, dtype="float32", tolerance=2e-5):
    arrays = [sample(shape, dtype, seed=n) / 2 for n, shape in enumerate(shapes)]
    if split:
        arrays = [np.ascontiguousarray(array.swapaxes(1, 2)) for array in arrays]
    if mask:
        arrays.append(sample(mask[1], "bool" if mask[0] == "bool" else dtype, seed=5))
        arrays[-1][..., 0, :] = False if mask[0] == "bool" else arrays[-1][..., 0, :] * 2
    is_float = [array.dtype != bool for array in arrays]
    ours = [make(x, dtype if f else "bool", f) for x, f in zip(arrays, is_float, strict=True)]
    theirs = [torch.tensor(x, requires_grad=f) for x, f in zip(arrays, is_float, strict=True)]

    def run(function, tensors):
        matrices = [x.transpose(1, 2) if split else x for x in tensors[:3]]
        return function(*matrices, *tensors[3:], **options)

    result = run(attention, ours)
    wanted = run(torch.nn.functional.scaled_dot_product_attention, theirs)
    weights = sample(wanted.shape, dtype, seed=9)
    (result * make(weights, dtype)).sum().backward()
    (wanted * torch.tensor(weights)).sum().backward()
    aakaar.realize(result, *(x.grad for x in ours if x.requires_grad))
    assert_close(result, wanted.detach(), dtype, rtol=tolerance)
    for mine, other in zip(ours, theirs, strict=True):
        if other.requires_grad:
            grad = torch.zeros_like(other) if other.grad is None else other.grad
            assert_close(mine.grad, grad, dtype, rtol=tolerance)


@pytest.mark.parametrize("shapes, mask, split, options", ON_EVERY_DEVICE)
def test_values_and_gradients_on_every_device(torch, shapes, mask, split, options):
    check(torch, shapes, mask, split, options)


@pytest.mark.cpu_only
@pytest.mark.parametrize("shapes, mask, split, options", ON_THE_CPU)
def test_values_and_gradients(torch, shapes, mask, split, options):
    check(torch, shapes, mask, split, options)


@pytest.mark.cpu_only
@pytest.mark.parametrize("dtype, tolerance", [("float64", 1e-12), ("bfloat16", 2.0**-6)])
def test_other_types(torch, dtype, tolerance):
    check(torch, [(1, 2, 53, 6)] * 3, None, True, {"is_causal": True}, dtype, tolerance)


@pytest.mark.cpu_only
@pytest.mark.parametrize("shapes, mask, split, options", ON_EVERY_DEVICE)
def test_the_interpreter_agrees(torch, interpreted, shapes, mask, split, options):
    check(torch, shapes, mask, split, options)


@pytest.mark.cpu_only
def test_each_op_alone_gives_the_same(torch):
    with aakaar.options(fuse=False):
        check(torch, [(1, 2, 20, 4)] * 3, ("bool", (20, 20)), False, {})


def by_formula(query, key, value, p):
    scores = query @ key.transpose(-1, -2) / query.shape[-1] ** 0.5
    return F.dropout(scores.softmax(-1), p) @ value


@pytest.mark.parametrize("queries", [1, 18])
def test_dropout_draws_what_dropout_would(queries):
    outcomes = []
    for function in (by_formula, lambda q, k, v, p: attention(q, k, v, dropout_p=p)):
        shapes = [(2, queries, 4), (2, 35, 4), (2, 35, 4)]
        inputs = [make(sample(s, seed=n), requires_grad=True) for n, s in enumerate(shapes)]
        aakaar.manual_seed(3)
        result = function(*inputs, 0.4)
        result.square().sum().backward()
        grads = [x.grad for x in inputs]
        aakaar.realize(result, *grads)
        outcomes.append([result, *grads, create(aakaar.rand, 3)])
    for wanted, got in zip(*outcomes, strict=True):
        assert_close(got, read(wanted), rtol=5e-5)


@pytest.mark.cpu_only
def test_dropping_everything_gives_zeros():
    x = make(sample((5, 4)))
    assert_equal(attention(x, x, x, dropout_p=1.0), np.zeros((5, 4)))


@pytest.mark.cpu_only
def test_nan_and_infinity_reach_only_the_queries_that_see_them():
    query, key = np.ones((6, 4)), sample((6, 4))
    key[4, 0], key[5, 0] = INF, NAN
    result = read(attention(make(query), make(key), make(sample((6, 4))), is_causal=True))
    assert np.isfinite(result[:4]).all()
    assert np.isnan(result[4:]).all()


@pytest.mark.cpu_only
@pytest.mark.slow
@pytest.mark.parametrize("spoilt", [None, 0, 1, 2])
def test_a_mask_that_hides_whole_blocks_gives_what_the_formula_does(spoilt):
    """Hidden or not, a NaN in a query, a key or a value reaches the same results."""
    mask = np.triu(np.tri(131, 205, 20), -30).astype(bool)
    arrays = [sample((rows, 6), seed=n) for n, rows in enumerate((131, 205, 205))]
    if spoilt is not None:
        arrays[spoilt][-1, 0] = NAN

    def formula(query, key, value, mask):
        return (query @ key.T / 6**0.5 + aakaar.where(mask, 0, -INF)).softmax(-1) @ value

    outcomes = []
    for function in (attention, formula):
        inputs = [make(x, requires_grad=True) for x in arrays]
        result = function(*inputs, make(mask, "bool"))
        result.sum().backward()
        aakaar.realize(result, *(x.grad for x in inputs))
        outcomes.append([result, *(x.grad for x in inputs if spoilt is None)])
    for got, wanted in zip(*outcomes, strict=True):
        assert_close(got, read(wanted), rtol=5e-5)


@pytest.mark.cpu_only
def test_a_bias_with_its_heads_last_is_turned_once_for_all_layers():
    x, values = make(sample((3, 10, 4))), sample((10, 10, 3))
    results = [
        attention(attention(x, x, x, bias), x, x, bias)
        for bias in (make(values).permute(2, 0, 1), make(values.transpose(2, 0, 1).copy()))
    ]
    assert [len(aakaar.explain(result).kernels) for result in results] == [3, 2]
    assert_equal(results[0], read(results[1]))


@pytest.mark.cpu_only
def test_a_row_masked_by_a_huge_number_has_the_gradient_of_even_weights():
    value = make(sample((8, 4)), requires_grad=True)
    x, mask = make(sample((8, 4))), make(np.full((8, 8), np.finfo(np.float32).min))
    attention(x, x, value, mask).sum().backward()
    assert_close(value.grad, np.ones((8, 4)))


@pytest.mark.cpu_only
def test_split_heads_merge_back_as_a_view():
    x = make(sample((2, 5, 3, 4))).transpose(1, 2)
    assert attention(x, x, x).transpose(1, 2).view(2, 5, 12).shape == (2, 5, 12)


@pytest.mark.cpu_only
def test_memory_is_linear_in_the_length():
    length = 4096
    x = make(sample((1, 1, length, 8)), requires_grad=True)
    padding = make(np.ones((1, 1, 1, length)), "bool")
    attention(x, x, x, padding, dropout_p=0.1).sum().backward()
    report = aakaar.explain(x.grad)
    assert str(length * length) not in report.dump("fused")
    assert report.dump("fused").count("attention kernel") == 2


@pytest.mark.cpu_only
def test_reading_the_result_first_does_not_attend_twice():
    x = make(sample((2, 20, 8)), requires_grad=True)
    loss = attention(x, x, x).sum()
    loss.item()
    loss.backward()
    assert aakaar.explain(x.grad).dump("fused").count("attention kernel") == 1


@pytest.mark.cpu_only
def test_a_changing_length_reuses_the_plan_and_keeps_the_bits(torch):
    def run(length):
        x = make(sample((2, length, 2, 8)), requires_grad=True)
        heads = x.transpose(1, 2)
        attention(heads, heads, heads, is_causal=True).square().sum().backward()
        return read(x.grad)

    first = run(23)
    run(31)
    before = aakaar.stats().plans_built
    for length in (17, 48, 49, 130):
        x = torch.tensor(sample((2, length, 2, 8)), requires_grad=True)
        heads = x.transpose(1, 2)
        result = torch.nn.functional.scaled_dot_product_attention(
            heads, heads, heads, is_causal=True
        )
        result.square().sum().backward()
        np.testing.assert_allclose(run(length), x.grad, rtol=1e-4, atol=1e-4)
    assert aakaar.stats().plans_built == before
    np.testing.assert_array_equal(run(23), first)


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    "shapes, options, message",
    [
        ([(4,), (4,), (4,)], {}, "expected a query of"),
        ([(3, 4), (3, 5), (3, 4)], {}, "expected a query of"),
        ([(3, 4), (3, 4), (2, 4)], {}, "expected a query of"),
        ([(4, 3, 4), (2, 3, 4), (2, 3, 4)], {}, "scaled_dot_product_attention"),
        ([(4, 3, 4), (3, 3, 4), (3, 3, 4)], {"enable_gqa": True}, "must each divide"),
        ([(3, 4), (3, 4), (3, 4), (2, 3, 3)], {}, "does not fit"),
        ([(3, 4), (3, 4), (3, 4)], {"dropout_p": 1.5}, "between 0 and 1"),
    ],
)
def test_bad_arguments_are_named(shapes, options, message):
    with pytest.raises(RuntimeError, match=message):
        attention(*(make(np.zeros(shape)) for shape in shapes), **options)


def test_a_mask_that_is_one_number_is_not_taken_for_no_mask():
    x = make(sample((2, 9, 4)))
    with aakaar.options(fuse=False):  # so that the mask is the kernel's first scalar
        assert_equal(attention(x, x, x, create(aakaar.full, (9, 9), -INF)), np.zeros((2, 9, 4)))
