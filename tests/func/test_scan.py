"""`scan` gives what the same function gives in a Python loop, and so do its derivatives."""

import numpy as np
import pytest
from engine.harness import counted, given, start_cold

import aakaar
from aakaar import nn, scan
from aakaar.compiler import settings
from aakaar.func import trees
from aakaar.nn import functional as F
from support import reference
from support.reference import make, read

on_cpu = pytest.mark.cpu_only


def python_loop(func, carry, xs=None, length=None, reverse=False):
    length = length or len(trees.leaves(xs)[0])
    ys = [None] * length
    for turn in range(length)[:: -1 if reverse else 1]:
        carry, ys[turn] = func(carry, trees.mapped(lambda x, n=turn: x if x is None else x[n], xs))
    columns = zip(*map(trees.leaves, ys), strict=True)
    return carry, trees.filled(ys[0], (x[0] if x[0] is None else aakaar.stack(x) for x in columns))


def tensors(tree):
    return [x for x in trees.leaves(tree) if x is not None]


def assert_all_close(found, expected):
    for x, y in zip(tensors(found), tensors(expected), strict=True):
        assert x.requires_grad == y.requires_grad
        np.testing.assert_allclose(read(x.detach()), read(y.detach()), 1e-4, 1e-5, strict=True)


def recurrent(scan, h, xs, w):
    return scan(lambda h, x: ((h @ w + F.linear(x, w, w[0])).tanh(), h * 0.5), h, xs, reverse=True)


def with_trees(scan, h, xs, w):
    def turn(carry, x):
        after = {"count": carry["count"] + 1, "pair": (carry["pair"][1], x[0] * carry["pair"][0])}
        return after, [None, {"y": x[1].sum() * carry["count"]}]

    init = {"pair": (h, w[:2]), "count": h.new_zeros((), dtype=aakaar.int64)}
    last, ys = scan(turn, init, (xs, -xs))
    return last["pair"], last["count"], ys


def detached(scan, h, xs, w):
    def turn(h, x):
        scale = (h * x).cos().detach()
        return h * h.detach().sin() * scale + x.detach() @ w + w.detach()[0], scale

    return scan(turn, h, xs)


def written(scan, h, xs, w):
    def turn(carry, x):
        at, cache = carry[0], carry[1].clone()
        cache[at] += x[0] * w[at]
        cache[:, 1:].mul_(0.5)
        return (at + 1, cache), aakaar.cat([cache[0], x[1]])

    return scan(turn, (h.new_zeros((), dtype=aakaar.int64), h), xs[:2])


def decoding(scan, h, xs, w):
    def turn(h, _):
        h = h.sin() + F.embedding(h.argmax(-1), w)
        return h, h.argmax(-1)

    return scan(turn, h + xs[0], length=3)


def nested(scan, h, xs, w):
    return scan(lambda h, x: scan(lambda g, row: (g.sin() @ w + row, g[0]), h, x), h, xs)


def attending(scan, h, xs, w):
    def turn(h, _):
        batched = (xs @ h.T).softmax(1).mT @ xs
        return F.scaled_dot_product_attention(h, w, w) + batched.mean(0), None

    return scan(turn, h, length=3)


def descending(scan, h, xs, w):
    return scan(lambda h, x: (h - aakaar.grad(lambda h: (h @ w * x).sin().sum())(h), None), h, xs)


def unused_infinity(scan, h, xs, w):
    return scan(lambda h, x: (h * x + w[0], (h * 0).sqrt()), h, xs)[0]


CASES = [
    *(recurrent, with_trees, detached, written, decoding),
    *(nested, attending, descending, unused_infinity),
]


def operands():
    shapes = (2, 3), (4, 2, 3), (3, 3)
    return [given(*shape, seed=n).mul(0.5).requires_grad_() for n, shape in enumerate(shapes)]


def gradients(results, inputs, **options):
    loss = sum(x.sin().sum() for x in tensors(results) if x.requires_grad)
    return aakaar.autograd.grad(loss, inputs, materialize_grads=True, **options)


def with_gradients(case, scan):
    results = case(scan, *(inputs := operands()))
    return results, gradients(results, inputs)


def with_second_derivatives(case, scan):
    inputs = operands()
    return gradients(gradients(case(scan, *inputs), inputs, create_graph=True), inputs)


def with_tangents(case, scan):
    def floats(*inputs):
        return [x for x in tensors(case(scan, *inputs)) if x.is_floating_point()]

    inputs = tuple(x.detach() for x in operands())
    return aakaar.jvp(floats, inputs, tuple(x.cos() for x in inputs))


def with_a_batch_of_weights(case, scan):
    h, xs, w = inputs = operands()
    results = aakaar.vmap(lambda w: tensors(case(scan, h, xs, w)))(aakaar.stack([w, w.sin()]))
    return results, gradients(results, inputs)


@on_cpu
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(
    "how", [with_gradients, with_second_derivatives, with_tangents, with_a_batch_of_weights]
)
def test_it_gives_what_a_python_loop_gives(case, how):
    with settings.overridden(interpret=True):
        assert_all_close(how(case, scan), how(case, python_loop))


@pytest.mark.parametrize("case", [recurrent, written])
def test_compiled_it_gives_the_same(case):
    assert_all_close(with_gradients(case, scan), with_gradients(case, python_loop))


def running_total(xs, gain):
    return scan(lambda total, x: (total * gain + x,) * 2, 0.0, xs)


@on_cpu
def test_new_lengths_and_numbers_build_no_plan():
    start_cold()
    for length in (3, 4):
        running_total(given(length), 0.5)[1].tolist()
    with counted() as growth:
        assert running_total(make([1.0, 2.0]).realize(), 3.0)[1].tolist() == [1, 5]
    assert growth.plans_built == 0


@on_cpu
@pytest.mark.parametrize("length", [0, 1])
def test_the_shortest_loops(length):
    last, rows = running_total(aakaar.ones(length), 2.0)
    assert (last.item(), rows.tolist()) == (length, [1] * length)


@on_cpu
def test_a_cell_in_it_is_as_lean_as_a_layer():
    cell = nn.GRUCell(4, 8)
    last, _ = scan(lambda h, x: (cell(x, h), None), aakaar.zeros(3, 8), given(5, 3, 4))
    last.sum().backward()
    report = aakaar.explain(last, *(x.grad for x in cell.parameters()))
    assert sorted(x.turns for x in report.kernels if "contract" in x.name) == [1, 1, 1, 5, 5]


@on_cpu
def test_each_turn_draws_its_own_numbers_and_its_gradient_sees_the_same():
    ones = aakaar.ones(6, 32, requires_grad=True)
    _, kept = scan(lambda _, x: (None, F.dropout(x)), None, ones)
    kept.sum().backward()
    assert len({tuple(row) for row in kept.tolist()}) == 6 and ones.grad.equal(kept)


@on_cpu
def test_jit_replays_it_with_new_values():
    calls = []

    @aakaar.jit
    def run(xs):
        return scan(lambda total, x: (total + x * weight, None), 0.0, xs)[0]

    for value in (1.0, 2.0, 3.0, 4.0):
        weight = make(value).realize()
        calls.append(run(make([1.0, value]).realize()).item())
    assert calls == [2, 6, 12, 20]


@pytest.mark.parametrize("is_read_by_gradient", [False, True])
def test_a_bad_index_in_a_late_turn_is_raised(is_read_by_gradient):
    table, start = given(3).requires_grad_(), aakaar.tensor(0, device=reference.DEVICE)
    _, rows = scan(lambda at, _: (at + 2, table[at]), start, length=3)
    result = aakaar.autograd.grad(rows.sum(), table)[0] if is_read_by_gradient else rows
    with pytest.raises(IndexError, match="index 4 is out of range for size 3"):
        result.tolist()


@on_cpu
def test_a_zero_divisor_in_a_late_turn_is_raised():
    with pytest.raises(ZeroDivisionError):
        scan(lambda n, _: (n - 1, 6 // n), 2, length=3)[1].tolist()


class Doubling(aakaar.autograd.Function):
    forward = backward = staticmethod(lambda ctx, x: x * 2)


@on_cpu
@pytest.mark.parametrize(
    ("turn", "error", "words"),
    [
        (lambda h, x, outer: (h if x.sum() > 0 else -h, None), RuntimeError, "cannot read"),
        (lambda h, x, outer: (h, outer.add_(1)), RuntimeError, "did not make"),
        (lambda h, x, outer: (h, outer[:1].copy_(x[:1])), RuntimeError, "did not make"),
        (lambda h, x, outer: (h, outer[0].add_(1)), RuntimeError, "did not make"),
        (lambda h, x, outer: (h.add_(x), None), RuntimeError, "did not make"),
        (lambda h, x, outer: (h.double(), None), TypeError, r"float32 of \(2,\).* float64"),
        (lambda h, x, outer: (h[:1], None), TypeError, "keep its type and shape"),
        (lambda h, x, outer: ((h, h), None), ValueError, "does not fit init"),
        (lambda h, x, outer: h, TypeError, "must return a pair"),
        (lambda h, x, outer: (h, 1.5), TypeError, "only tensors, not float"),
        (lambda h, x, outer: (Doubling.apply(h), None), RuntimeError, "no gradient can go"),
    ],
)
def test_a_function_that_cannot_be_a_loop_is_refused(turn, error, words):
    outer = make([1.0, 2.0])
    with pytest.raises(error, match=f"scan: .*{words}"):
        scan(lambda h, x: turn(h, x, outer), given(2), given(3, 2))
    assert outer.tolist() == [1, 2]


@on_cpu
@pytest.mark.parametrize(
    ("xs", "length", "words"),
    [(None, None, "or a length"), ([(2,), (3,)], None, r"not \[2, 3\]"), ([()], 2, "no dimension")],
)
def test_lengths_that_do_not_fit_are_refused(xs, length, words):
    with pytest.raises(ValueError, match=f"scan: .*{words}"):
        scan(lambda h, x: (h, None), 0, xs and [aakaar.ones(shape) for shape in xs], length)
