"""`autograd.grad`, `create_graph`, and custom functions under every transform."""

import gc
import weakref

import numpy as np
import pytest

import aakaar
from aakaar import autograd
from support.reference import assert_close, make, sample

X = np.array([0.5, -1.0, 2.0])


def leaf(values=X):
    return make(values, "float64", requires_grad=True)


def test_it_changes_no_grad_and_frees_only_its_own_path():
    x, w = leaf(), leaf(2 * X)
    scaled = w.exp()
    y = (x.square() * scaled).sum()
    assert_close(autograd.grad(y, x)[0], 2 * X * np.exp(2 * X))
    assert x.grad is w.grad is None
    with pytest.raises(RuntimeError, match="retain_graph"):
        autograd.grad(y, x)
    scaled.sum().backward()
    assert_close(w.grad, np.exp(2 * X))


@pytest.mark.parametrize("create_graph", [False, True])
def test_inputs_may_lie_on_the_way_to_one_another(create_graph):
    x = leaf()
    h = x * x
    y = h * x
    seeds = [make(X, "float64"), None]
    found = autograd.grad([y, h.sum()], [h, x, y, h], seeds, create_graph=create_graph)
    for grad, expected in zip(found, [X * X + 1, 3 * X**3 + 2 * X, X, X * X + 1], strict=True):
        assert_close(grad, expected)
        assert grad.requires_grad == create_graph


def test_an_input_may_be_a_view():
    base = leaf(np.stack([X, 2 * X], 1))
    x, t = base[:, :1], base[:, 1:]
    u = (x**3 * t)[:, 0] + base.sum()
    by_x, by_t = autograd.grad(u.sum(), (x, t), create_graph=True)
    assert_close(by_t[:, 0], X**3)
    assert_close(autograd.grad(by_x.sum(), x)[0][:, 0], 12 * X * X)


def test_backward_with_inputs_reaches_only_those():
    x, w = leaf(), leaf(2 * X)
    hidden = x * w
    for _ in range(2):
        hidden.square().sum().backward(inputs=[w, hidden, w], retain_graph=True)
    assert x.grad is None
    assert_close(hidden.grad, 8 * X**2)
    assert_close(w.grad, 8 * X**3)
    with pytest.raises(ValueError, match="at least one input"):
        hidden.sum().backward(inputs=[])


def test_a_retained_gradient_is_of_the_latest_value_and_of_earlier_uses_too():
    x = leaf()
    hidden, unused = x * 2, x * 3
    hidden.mul_(2)
    tail = hidden[1:]
    loss = hidden.square().sum() + tail.sum()
    for tensor in (x, hidden, tail, unused):
        tensor.retain_grad()
    loss.backward()
    assert_close(hidden.grad, 8 * X + [0, 1, 1])
    assert_close(x.grad, 32 * X + [0, 4, 4])
    assert tail.grad.tolist() == [1, 1]
    assert unused.grad is None
    with pytest.raises(RuntimeError, match="does not require grad"):
        x.detach().retain_grad()


PARTIAL_PASSES = {
    "grad of a leaf": lambda t, loss, x, hidden: t.autograd.grad(loss, x),
    "grad of one that retains": lambda t, loss, x, hidden: t.autograd.grad(loss, hidden),
    "with a graph": lambda t, loss, x, hidden: t.autograd.grad(loss, x, create_graph=True),
    "backward to a leaf": lambda _, loss, x, hidden: loss.backward(inputs=[x]),
    "backward to one that retains": lambda _, loss, x, hidden: loss.backward(inputs=[hidden]),
}


@pytest.mark.cpu_only
@pytest.mark.parametrize("name", PARTIAL_PASSES)
def test_a_pass_to_some_inputs_reaches_what_retains_on_its_way(torch, name):
    found = []
    for library in (aakaar, torch):
        x, other = (library.tensor([1.0, 2.0], requires_grad=True) for _ in range(2))
        early, aside = x * 2, other * 5
        hidden = early * 3
        tail = hidden[1:]
        loss = (hidden.square() + aside + tail).sum()
        for tensor in (retaining := (early, aside, hidden, tail, loss)):
            tensor.retain_grad()
        PARTIAL_PASSES[name](library, loss, x, hidden)
        found.append([y.grad if y.grad is None else y.grad.tolist() for y in (x, *retaining)])
    assert found[0] == found[1]


@pytest.mark.filterwarnings("ignore:.*meets a retain_grad")
@pytest.mark.parametrize("given", [lambda tail: tail, lambda tail: tail[:1]])
@pytest.mark.parametrize("at_first", [True, False])
def test_a_jitted_backward_gives_a_gradient_only_to_views_that_retain_it(at_first, given):
    step, base = aakaar.jit(lambda x: x.square().sum().backward()), leaf()
    for retains in (at_first, at_first, at_first, not at_first):
        tail = base[1:]
        if retains:
            tail.retain_grad()
        step(given(tail))
        assert (tail.grad is not None) == retains


def test_a_jitted_function_tells_a_view_from_a_second_handle():
    f, base = aakaar.jit(lambda x: x.square().sum()), leaf()
    for _ in range(3):
        f(aakaar.Tensor(base))
    view = base[...]
    assert aakaar.autograd.grad(f(view), view)[0].equal(2 * base)


def test_a_former_leaf_can_retain_its_gradient():
    x = leaf().detach_().mul_(leaf())
    x.retain_grad()
    x.square().sum().backward()
    assert_close(x.grad, 2 * X * X)


@pytest.mark.filterwarnings("ignore:.*it calls retain_grad")
def test_a_jitted_function_retains_gradients_on_every_call():
    @aakaar.jit
    def forward(x):
        (hidden := x * 2).retain_grad()
        return hidden, hidden.square().sum()

    for _ in range(3):
        hidden, loss = forward(leaf())
        loss.backward()
        assert_close(hidden.grad, 4 * X)


@pytest.mark.parametrize("create_graph", [False, True])
def test_a_slice_gets_nothing_from_another_that_reaches_outside_it(create_graph):
    base = leaf(np.stack([X, 2 * X]))
    left, right, backwards = base[:, :-1], base[:, 1:], base[:, ::-2]
    y = (left * left).sum() + 3 * right.sum() + 5 * left[1, 1:].sum() + 7 * backwards.sum()
    found = autograd.grad(y, (left, right, backwards), create_graph=create_graph)
    assert_close(found[0], np.array([[1.0, -2.0], [2.0, 1.0]]))
    assert_close(found[1][0], np.full(2, 3.0))
    assert_close(found[2], np.full((2, 2), 7.0))
    assert autograd.grad(base[0].sum(), base[1], allow_unused=True) == (None,)


def test_unused_inputs():
    x, unused = leaf(), leaf()
    with pytest.raises(RuntimeError, match="do not depend on input 1"):
        autograd.grad(x.sum(), (x, unused))
    assert autograd.grad(x.sum(), (x, unused), allow_unused=True)[1] is None
    assert autograd.grad(x.sum(), unused, materialize_grads=True)[0].tolist() == [0, 0, 0]
    with pytest.raises(RuntimeError, match="input 0 does not require grad"):
        autograd.grad(x.sum(), x.detach())
    with pytest.raises(RuntimeError, match="not a scalar"):
        autograd.grad(x * 2, x)
    with pytest.raises(RuntimeError, match=r"has shape \(2,\), not \(3,\)"):
        autograd.grad(x * 2, x, x[:2])


def test_derivatives_to_any_order_even_after_values_are_read():
    x = leaf()
    y = x**4
    for expected in (4 * X**3, 12 * X**2, 24 * X, 24 + 0 * X, 0 * X):
        [y] = autograd.grad(y.sum(), x, create_graph=True)
        assert_close(y, expected)


def test_backward_can_leave_gradients_with_history():
    x = leaf()
    (x**3).sum().backward(create_graph=True)
    autograd.backward([x.sum(), (x * x).sum()], create_graph=True)
    first, x.grad = x.grad, None
    assert_close(first, 3 * X**2 + 1 + 2 * X)
    first.sum().backward()
    assert_close(x.grad, 6 * X + 2)
    assert not x.grad.requires_grad


def test_it_may_be_mapped_over_its_seeds():
    x = leaf()
    y = x.exp()
    rows = aakaar.vmap(lambda seed: autograd.grad(y, x, seed, retain_graph=True)[0])
    assert_close(rows(make(np.eye(3), "float64")), np.diag(np.exp(X)))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_halves_keep_their_type(dtype):
    x = make([[0.5, 1, 2]], dtype)
    second = aakaar.vmap(aakaar.func.hessian(lambda x: (x * x * x * 0.5).sum()))(x)
    assert_close(second, np.diag([1.5, 3, 6])[None], dtype)


@pytest.mark.gpu
def test_derivatives_cross_between_devices():
    x = aakaar.tensor(X)

    def f(x):
        return (x.cuda() ** 3).cpu().sin().sum()

    slope = aakaar.grad(f)
    expected = 6 * X * np.cos(X**3) - 9 * X**4 * np.sin(X**3)
    assert_close(aakaar.grad(lambda x: slope(x).sum())(x), expected, rtol=1e-12)
    assert_close(aakaar.jvp(slope, (x,), (aakaar.ones_like(x),))[1], expected, rtol=1e-12)


class Scaled(autograd.Function):
    """`exp(x) * w` and `x * x`. Its derivatives read a saved input and a saved output."""

    @staticmethod
    def forward(ctx, x, w):
        y = x.exp() * w
        ctx.save_for_backward(x, y)
        ctx.save_for_forward(x, y)
        return y, x * x

    @staticmethod
    def backward(ctx, of_y, of_square):
        x, y = ctx.saved_tensors
        return of_y * y + of_square * 2 * x, of_y * x.exp()

    @staticmethod
    def jvp(ctx, dx, dw):
        x, y = ctx.saved_tensors
        return dx * y + dw * x.exp(), 2 * x * dx


func = aakaar.func
USES = {
    "grad of grad": lambda f: func.grad(
        lambda x, w: func.grad(f, (0, 1))(x, w)[0].square().sum(), (0, 1)
    ),
    "hessian": lambda f: func.hessian(f, (0, 1)),
    "vmap of grad": lambda f: func.vmap(func.grad(f, (0, 1)), (0, None)),
    "grad of vmap": lambda f: func.grad(lambda x, w: func.vmap(f, (0, None))(x, w).sum(), (0, 1)),
    "hessian of two vmaps": lambda f: func.hessian(
        lambda x, w: func.vmap(func.vmap(f, (0, None)), (None, 0))(x, w).sum(), (0, 1)
    ),
}


@pytest.mark.cpu_only
@pytest.mark.parametrize("use", USES)
def test_a_function_transforms_as_its_formula_does(use, interpreted):
    def custom(x, w):
        y, square = Scaled.apply(x, w)
        return (y.sin() * square).sum()

    def formula(x, w):
        return ((x.exp() * w).sin() * x * x).sum()

    x, w = make(sample((2, 3), "float64", 1, -1, 1), "float64"), make(X, "float64")
    if "two" in use:
        w = x.cos()
    with interpreted():
        actual, expected = (func.trees.leaves(USES[use](f)(x, w)) for f in (custom, formula))
        for got, wanted in zip(actual, expected, strict=True):
            assert_close(got, wanted.numpy(), rtol=1e-11)


class Reversed(autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    @autograd.once_differentiable
    def backward(ctx, grad):
        return -grad


def test_a_custom_backward_is_used_under_vmap_and_is_never_guessed_at():
    def f(x):
        return Reversed.apply(x).square()

    x = leaf()
    aakaar.vmap(f)(x).sum().backward()
    assert_close(x.grad, -2 * X)
    assert_close(aakaar.vmap(aakaar.grad(f))(x), -2 * X)
    with pytest.raises(RuntimeError, match=r"Reversed\.backward is once_differentiable"):
        aakaar.grad(aakaar.grad(f))(x[0])
    with pytest.raises(NotImplementedError, match="static method called jvp"):
        aakaar.jvp(f, (x,), (x,))


class Rectified(autograd.Function):
    @staticmethod
    def forward(ctx, x):
        aakaar.execute_kernel("vector_relu", x, y := aakaar.empty_like(x))
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx, grad):
        return grad * (ctx.saved_tensors[0] > 0)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_kernel_in_a_function_has_derivatives_under_jit():
    slope = aakaar.grad(lambda x: (Rectified.apply(x) ** 3).sum())
    second = aakaar.jit(aakaar.grad(lambda x: slope(x).sum()))
    assert [second(make([-1, n])).tolist() for n in range(3)] == [[0, 0], [0, 6], [0, 12]]


def test_a_saved_output_makes_no_cycle():
    gc.disable()
    try:
        y, _ = Scaled.apply(leaf(), leaf())
        call = weakref.ref(y.grad_fn.call)
        del y, _
        assert call() is None
    finally:
        gc.enable()
