"""What a transform cannot do is an error that says why, and changes nothing."""

import pytest

import aakaar
from aakaar import autograd, grad, jvp, vmap
from support.reference import create, make


def no_grad_inside(x):
    with aakaar.no_grad():
        return x * 2


def launches(x):
    aakaar.execute_kernel("vector_relu", x, result := aakaar.zeros_like(x))
    return result


REFUSED = [
    (lambda x: vmap(lambda x: x * x[0].item())(x), RuntimeError, "cannot read.*test_refusals.py"),
    (lambda x: vmap(lambda x: x if x.sum() > 0 else -x)(x), RuntimeError, "cannot read"),
    (lambda x: vmap(lambda x: x[x > 0])(x), RuntimeError, "shape depends on values"),
    (lambda x: vmap(aakaar.explain)(x), RuntimeError, "cannot read"),
    (lambda x: vmap(aakaar.randn_like)(x), RuntimeError, "randomness='different'"),
    (lambda x: vmap(launches)(x), RuntimeError, "vector_relu has no rule"),
    (lambda x: vmap(lambda x: x.sum().backward())(x.requires_grad_()), RuntimeError, "backward"),
    (lambda x: vmap(lambda a, b: a.add_(1) * b)(x, x), RuntimeError, "shares with another"),
    (lambda x: vmap(aakaar.add)(x, x.t()), ValueError, r"one size, not \[2, 3\]"),
    (lambda x: vmap(aakaar.add)(x, 1), ValueError, "in_dims=None"),
    (lambda x: vmap(aakaar.add, (0,))(x, x), ValueError, "in_dims does not fit"),
    (lambda x: vmap(aakaar.neg, None)(x), ValueError, "at least one tensor"),
    (lambda x: vmap(aakaar.neg, 2)(x), ValueError, "in_dims has 2"),
    (lambda x: vmap(aakaar.neg, 0, -3)(x), ValueError, "out_dims has -3"),
    (lambda x: vmap(aakaar.neg, 0, None)(x), ValueError, "differs between examples"),
    (lambda x: vmap(len)(x), ValueError, "return only tensors"),
    (lambda x: vmap(aakaar.neg, randomness="yes"), ValueError, "randomness must be"),
    (lambda x: vmap(aakaar.neg, chunk_size=0), ValueError, "chunk_size"),
    (lambda x: grad(x), TypeError, "expected a function"),
    (lambda x: grad(aakaar.neg)(x), RuntimeError, r"not float32 of \(2, 3\)"),
    (lambda x: grad(aakaar.sum)(x.long()), TypeError, "int64"),
    (lambda x: grad(aakaar.sum)(1.0), TypeError, "only tensors, not float"),
    (lambda x: grad(aakaar.sum, 1)(x), ValueError, "1 positional argument"),
    (lambda x: grad(aakaar.sum, (0, -1))(x), ValueError, "twice"),
    (lambda x: grad(aakaar.sum, has_aux=True)(x), TypeError, r"\(output, aux\)"),
    (lambda x: grad(lambda x: x[0].mul_(2).sum())(x), RuntimeError, "changes in place an input"),
    (lambda x: grad(lambda x: launches(x).sum())(x), RuntimeError, "launch has no derivative"),
    (lambda x: jvp(launches, (x,), (x,)), RuntimeError, "launch has no derivative"),
    (lambda x: jvp(aakaar.neg, x, x), TypeError, "must be a tuple"),
    (lambda x: jvp(aakaar.neg, (x,), (x, x)), ValueError, "nested differently"),
    (lambda x: jvp(aakaar.neg, (x,), (x[0],)), RuntimeError, "a tangent has shape"),
    (lambda x: jvp(aakaar.ones_like, (x,), (x,), strict=True), RuntimeError, "does not depend"),
    (lambda x: jvp(lambda x: autograd.grad(x.sum(), x), (x,), (x,)), RuntimeError, "create_graph"),
    (lambda x: jvp(no_grad_inside, (x,), (x,)), RuntimeError, "would lose its tangents"),
    (lambda x: jvp(aakaar.no_grad()(aakaar.neg), (x,), (x,)), RuntimeError, "would lose"),
]


@pytest.mark.cpu_only
@pytest.mark.parametrize(("attempt", "error", "message"), REFUSED)
def test_it_is_refused_and_the_next_call_works(attempt, error, message):
    x = make([[1, 2, 3], [4, 5, 6]])
    with pytest.raises(error, match=message):
        attempt(x)
    assert aakaar.is_grad_enabled()
    assert no_grad_inside(x).tolist() == vmap(no_grad_inside)(x).tolist()
    assert x.tolist() == [[1, 2, 3], [4, 5, 6]]


def test_a_bad_index_in_any_example_is_raised_with_its_line():
    picked = vmap(lambda row, at: row[at])(make([[1, 2], [3, 4]]), make([1, 7], "int64"))
    with pytest.raises(IndexError, match=r"7 is out of range for size 2.*test_refusals.py"):
        picked.tolist()


@pytest.mark.parametrize("is_pending", [False, True])
def test_a_shared_tensor_cannot_take_an_examples_values(is_pending):
    total = make([1, 2]) + 0 if is_pending else make([1, 2])
    with pytest.raises(RuntimeError, match="they all share"):
        vmap(lambda x: total.mul_(1)[:1].add_(x))(make([1, 2, 3]))
    assert total.tolist() == [1, 2]


def test_assigning_to_data_rebinds_an_argument_and_carries_no_example_out():
    def rebound(x):
        x.data = 2 * x.add_(1)[None]
        return x.add_(1)

    batch, shared = make([[1, 2], [3, 4]]), make([0, 0])
    assert vmap(rebound)(batch).tolist() == [[[5, 7]], [[9, 11]]]
    assert batch.tolist() == [[2, 3], [4, 5]]
    with pytest.raises(RuntimeError, match="they all share"):
        vmap(lambda x: setattr(shared, "data", x) or x)(batch)
    assert shared.tolist() == [0, 0]


def test_batch_norm_keeps_its_statistics():
    norm = create(aakaar.nn.BatchNorm1d, 2)
    with pytest.raises(RuntimeError, match="running statistics"):
        vmap(norm)(create(aakaar.ones, 3, 4, 2))
    assert norm.running_mean.tolist() == [0, 0]


def test_an_example_has_no_values_outside_its_call():
    kept, x = [], make([1, 2])
    vmap(lambda x: kept.append(x * 2) or x)(x)
    aakaar.synchronize()
    with pytest.raises(RuntimeError, match="no values outside"):
        (kept[0] + 1).item()
    with pytest.raises(RuntimeError, match="no values outside"):
        vmap(lambda x: x + kept[0])(x).tolist()
    with pytest.raises(RuntimeError, match="no values outside"):
        vmap(lambda x: vmap(lambda y: kept.append(y) or y)(x[None]) + kept[-1])(x)


def test_a_gradient_from_a_bad_label_raises_every_time():
    slope = grad(aakaar.nn.functional.cross_entropy)(make([[1, 2]]), make([9], "int64"))
    for _ in range(2):
        with pytest.raises(IndexError, match="9 is out of range"):
            slope.tolist()
