"""The transforms give what `torch.func` gives, alone and inside one another."""

import itertools
from collections import namedtuple

import numpy as np
import pytest
from replay.twin_runs import Runs

import aakaar
from aakaar.func import trees
from support import reference
from support.reference import assert_close, assert_equal, make, read, sample

pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")

Pair = namedtuple("Pair", "left right")


def tensor(t, *shape, seed=0, requires_grad=False):
    device = reference.DEVICE if t is aakaar else "cpu"
    values = sample(shape, "float64", seed, -1, 1)
    return t.tensor(values, device=device, requires_grad=requires_grad)


def outline(tree):
    return trees.mapped(lambda x: (tuple(x.shape), x.requires_grad), tree)


@pytest.fixture
def agrees(torch):
    """`agrees(program)` runs `program(library)` on both, and compares the nested results."""

    def check(program):
        actual, expected = program(aakaar), program(torch)
        assert outline(actual) == outline(expected)
        aakaar.realize(*trees.leaves(actual))
        for got, wanted in zip(trees.leaves(actual), trees.leaves(expected), strict=True):
            assert_close(got, read(wanted), rtol=1e-9)

    return check


# Each takes a function from a vector to a vector, and gives another.
WRAPPERS = {
    "grad": lambda t, f: t.func.grad(lambda x: (f(x) * x.cos()).sum()),
    "jvp": lambda t, f: lambda x: t.func.jvp(f, (x,), (x.flip(0),))[1],
    "vmap": lambda t, f: lambda x: t.vmap(f, 1)(t.stack([x, x * x], 1)).prod(0),
    "jit": lambda t, f: t.jit(f) if t is aakaar else f,
}


def nested(t, order):
    weight = tensor(t, 3, 3, seed=1)

    def f(x):
        return (weight @ x).tanh() * x

    for name in order:
        f = WRAPPERS[name](t, f)
    return [f(tensor(t, 3, seed=seed)) for seed in range(3)]  # the later calls replay


@pytest.mark.cpu_only
@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("order", list(itertools.product(WRAPPERS, repeat=3)), ids="-".join)
def test_any_three_compose(agrees, interpreted, order):
    with interpreted():
        agrees(lambda t: nested(t, order))


def test_all_four_compose_in_generated_code(agrees):
    agrees(lambda t: nested(t, WRAPPERS))


def test_arguments_and_results_may_be_nested(agrees):
    def program(t):
        def f(parts, scale, unused, x, *, shift):
            total = parts["a"].left @ x + parts["a"].right.sum() * parts["b"][0] + shift
            return total.square().sum() * scale, {"total": total}

        parts = {"a": Pair(tensor(t, 2, 3), tensor(t, 4)), "b": [tensor(t)]}
        args = (parts, 0.5, tensor(t, 2), tensor(t, 3))
        return (
            t.func.grad(f, (3, 0, 2), has_aux=True)(*args, shift=1),
            t.func.grad_and_value(f, -1, has_aux=True)(*args, shift=2),
        )

    agrees(program)


def test_value_and_grad_gives_the_value_first():
    x = make([1, 2])
    (value, aux), grad = aakaar.value_and_grad(lambda x: (x @ x, "note"), has_aux=True)(x)
    assert (value.item(), aux, grad.tolist()) == (5, "note", [2, 4])
    assert not (value.requires_grad or grad.requires_grad or x.requires_grad)


def test_an_inner_call_takes_an_outer_input_for_a_constant():
    grad, x = aakaar.grad, make(3.0)

    def forward(f):
        return lambda x: aakaar.jvp(f, (x,), (aakaar.ones_like(x),))[1]

    for outer, inner in itertools.product((grad, forward), repeat=2):
        assert outer(lambda x, d=inner: x * d(lambda y: x + y)(x))(x).item() == 1
        assert outer(lambda x, d=inner: x * d(lambda y: x * y)(x))(x).item() == 6


def test_a_fifth_derivative():
    f = aakaar.sin
    for _ in range(5):
        f = aakaar.grad(f)
    assert_close(aakaar.vmap(f)(make([0, 1, 2], "float64")), np.cos([0, 1, 2]))


def test_backward_reaches_a_closure_through_every_transform(agrees):
    def program(t):
        weight, xs = tensor(t, 3, requires_grad=True), tensor(t, 4, 3, seed=1, requires_grad=True)
        slope = t.func.grad(lambda x: (weight * x).sin() @ (weight * x).detach())
        moved = t.vmap(lambda x: t.func.jvp(slope, (x,), (weight,))[1])(xs)
        moved.square().sum().backward()
        with t.no_grad():
            return moved, weight.grad, xs.grad, slope(xs[0])

    agrees(program)


def test_no_grad_inside_grad_makes_a_constant():
    def f(x):
        with aakaar.no_grad():
            constant = x * x
        return x * constant

    assert aakaar.vmap(aakaar.grad(f))(make([2, 3])).tolist() == [4, 9]


def test_jacobians(agrees):
    def program(t):
        def f(a, b):
            return {"product": a.sin() @ b, "norm": (b * b).sum()}, a + 1

        args = (tensor(t, 2, 3), tensor(t, 3, seed=1))
        value, pull_back, aux = t.func.vjp(f, *args, has_aux=True)
        return (
            t.func.jacrev(f, (0, 1), has_aux=True, chunk_size=2)(*args),
            t.func.jacfwd(f, (0, 1), has_aux=True)(*args),
            t.func.hessian(lambda a: f(a, args[1])[0]["product"].prod())(args[0]),
            (pull_back(value), aux),
        )

    agrees(program)


def test_dimensions_in_and_out(agrees):
    def program(t):
        def f(pair, scale, shared):
            return pair["a"][:, None] * pair["b"] * scale, {"same": shared, "spread": shared + 1}

        args = ({"a": tensor(t, 2, 5), "b": tensor(t, 5, 3)}, 2.0, tensor(t, 4))
        dims = ({"a": -1, "b": 0}, None, None), (1, {"same": None, "spread": 0})
        return (
            t.vmap(f, *dims)(*args),
            t.vmap(t.dot, (0, None), chunk_size=2)(args[0]["b"], tensor(t, 3)),
            t.vmap(t.vmap(t.dot, (None, 0)), (0, None))(args[0]["b"], tensor(t, 4, 3)),
            t.vmap(lambda x: x.sum(0))(tensor(t, 1, 3)),
        )

    agrees(program)


def test_an_empty_batch():
    assert aakaar.vmap(lambda x: x.softmax(0)[1:])(make(np.zeros((0, 3)))).shape == (0, 2)


def test_writes_and_views_inside(agrees):
    def program(t):
        def f(x):
            y = x * 2
            row, out = y[0], t.zeros_like(x)
            y[:, 1] = x[:, 0].exp()
            out[1:] += row.sin()
            return (out * y).sum()

        xs = tensor(t, 4, 2, 3)
        return t.vmap(t.func.grad(f))(xs), t.func.jvp(t.vmap(f), (xs,), (xs.cos(),))

    agrees(program)


def test_a_write_to_an_argument_reaches_the_batch_and_its_aliases():
    batch = make([[1, 2, 3], [4, 5, 6]])
    row = batch[1]
    result = aakaar.vmap(lambda x: x[1:].mul_(10).sum(), 1)(batch)
    assert (result.tolist(), row.tolist()) == ([40, 50, 60], [40, 50, 60])
    assert batch[0].tolist() == [1, 2, 3]


@pytest.mark.parametrize("dim", [0, 2])
@pytest.mark.parametrize(
    "view",
    [
        lambda x: x,
        lambda x: x[1],
        lambda x: x.T[1:, None, ::2],
        lambda x: x.flatten(),
        lambda x: x[:1].expand(2, 3, -1),
        lambda x: x.unfold(1, 2, 1),
        lambda x: x.detach()[0],
        lambda x: x.mul_(2)[:, 0],
        lambda x: x.clone()[0],
    ],
)
def test_a_result_that_is_a_view_of_an_argument_is_one_of_the_batch(torch, view, dim):
    def program(t):
        leaf = tensor(t, 3, 4, 5, requires_grad=True)
        batch = leaf * 1
        result = t.vmap(view, dim, 1)(batch)
        (result.sin().sum() + batch.sum()).backward()
        batch.detach().add_(10)
        return result.detach(), leaf.grad

    for ours, theirs in zip(program(aakaar), program(torch), strict=True):
        assert_close(ours, theirs.numpy())


def test_a_write_to_an_argument_is_tracked_or_not_as_it_was_made():
    def halve(x):
        with aakaar.no_grad():
            return x.mul_(0.5)

    leaf = make([2, 4], requires_grad=True)
    aakaar.vmap(halve)(leaf)
    squares = leaf.clone()
    aakaar.vmap(lambda x: x.mul_(x))(squares)
    squares.sum().backward()
    assert (leaf.is_leaf, leaf.tolist(), leaf.grad.tolist()) == (True, [1, 2], [2, 4])


def network(t):
    nn = t.nn
    layers = [nn.Conv2d(2, 3, 3, padding=1), nn.GroupNorm(1, 3), nn.GELU(), nn.MaxPool2d(2)]
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(12, 4)).double()
    state = {k: tensor(t, *x.shape, seed=len(k)) for k, x in model.named_parameters()}
    return model, state


def test_per_sample_gradients_of_a_network(agrees):
    def program(t):
        model, state = network(t)

        def loss(state, image, label):
            scores = t.func.functional_call(model, state, image[None])
            return t.nn.functional.cross_entropy(scores, label[None])

        images = tensor(t, 5, 2, 4, 4)
        labels = t.arange(5, device=images.device) % 4
        return t.vmap(t.func.grad(loss), (None, 0, 0))(state, images, labels)

    agrees(program)


def test_an_ensemble_trains_as_its_members_do():
    models = [reference.create(aakaar.nn.Linear, 3, 2) for _ in range(3)]
    state, x = aakaar.func.stack_module_state(models), make(sample((4, 3)))
    original = models[0].weight
    scores = aakaar.vmap(lambda state: aakaar.func.functional_call(models[0], state, x))(state)
    scores.square().sum().backward()
    assert models[0].weight is original
    for n, model in enumerate(models):
        model(x).square().sum().backward()
        assert_close(state[0]["weight"].grad[n], read(model.weight.grad), rtol=1e-5)


def test_functional_call_keeps_ties_and_restores_after_an_error():
    model = aakaar.nn.Sequential(*(reference.create(aakaar.nn.Linear, 1, 1, False) for _ in "ab"))
    model[1].weight = weight = model[0].weight
    call, three = aakaar.func.functional_call, make([[3]])
    assert call(model, {"0.weight": three}, make([1])).item() == 9
    with pytest.raises(ValueError, match="are tied"):
        call(model, {"0.weight": three, "1.weight": three + 1}, make([1]))
    with pytest.raises(AttributeError, match=r"no tensor '0\.wieght'"):
        call(model, {"0.wieght": three}, make([1]))
    with pytest.raises(RuntimeError, match=r"missing \['1\.weight'\]"):
        call(model, {"0.weight": three}, make([1]), tie_weights=False, strict=True)
    with pytest.raises(RuntimeError, match="linear"):
        call(model, {"0.weight": three}, make([1, 2]))
    assert model[0].weight is model[1].weight is weight


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_attention_keeps_its_kernels_under_vmap(agrees):
    def program(t):
        query, key = tensor(t, 3, 1, 2, 5, 4, requires_grad=True), tensor(t, 1, 2, 6, 4, seed=1)
        attend = t.nn.functional.scaled_dot_product_attention
        result = t.vmap(lambda query: attend(query, key, key))(query)
        result.sin().sum().backward()
        if t is aakaar:
            assert "attend_backward" in aakaar.explain(query.grad).dump("optimized")
        return result, query.grad

    agrees(program)


@pytest.mark.parametrize("outer", ["same", "different"])
@pytest.mark.parametrize("inner", ["same", "different"])
def test_each_level_draws_as_it_is_told(outer, inner):
    draw = aakaar.vmap(lambda x: x + aakaar.rand_like(x), randomness=inner)
    aakaar.manual_seed(0)
    drawn = aakaar.vmap(draw, randomness=outer)(make(np.zeros((2, 3, 4))))
    following = reference.create(aakaar.rand, 4)
    shape = (2 if outer == "different" else 1, 3 if inner == "different" else 1, 4)
    aakaar.manual_seed(0)
    assert_equal(drawn, np.broadcast_to(read(reference.create(aakaar.rand, shape)), (2, 3, 4)))
    assert_equal(following, read(reference.create(aakaar.rand, 4)))


def test_dropout_in_attention_draws_as_it_does_for_a_batch():
    def attend(x):
        return aakaar.nn.functional.scaled_dot_product_attention(x, x, x, dropout_p=0.5)

    x = make(sample((3, 4, 2)))
    aakaar.manual_seed(0)
    mapped = aakaar.vmap(attend, randomness="different")(x)
    aakaar.manual_seed(0)
    assert_close(mapped, read(attend(x)), rtol=1e-5)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_jit_replays_transforms_and_sees_what_they_read():
    model, calls, scale = reference.create(aakaar.nn.Linear, 2, 1), Runs(), [2]

    def loss(state, x):
        calls.add()
        return aakaar.func.functional_call(model, state, x * aakaar.rand_like(x)).sum() * scale[0]

    plain = aakaar.vmap(aakaar.grad(loss), (None, 0), randomness="different")
    jitted, counts = aakaar.jit(plain), []
    for step in range(5):
        scale[0] = 2 + step // 4
        state, xs = {"weight": make([[step, 1]])}, make(sample((3, 2), seed=step))
        aakaar.manual_seed(step)
        expected = read(plain(state, xs)["weight"])
        before = len(calls)
        aakaar.manual_seed(step)
        assert_equal(jitted(state, xs)["weight"], expected)
        counts.append(len(calls) - before)
    assert counts[2:] == [0, 0, 1]


def test_a_new_batch_size_soon_builds_no_plan():
    f = aakaar.vmap(aakaar.grad(lambda w, x: (x @ w).mean().exp()), (None, 0))
    w, built = make(sample((3, 2))), []
    for size in range(4, 10):
        x = sample((size, 3), seed=size, low=-1, high=1)
        slopes = np.exp((x @ read(w)).mean(1))[:, None, None] * x[..., None] / 2 * np.ones(2)
        assert_close(f(w, make(x)), slopes, rtol=1e-5)
        built.append(aakaar.stats().plans_built)
    assert built[2] == built[-1]


@pytest.mark.cpu_only
def test_a_long_chain_may_be_mapped_and_may_read_what_is_shared(interpreted):
    step = make(1.0) + 1

    def f(x):
        for _ in range(1500):
            x = x + step
        aakaar.synchronize()
        return x.realize() * step.item()

    with interpreted():
        assert aakaar.vmap(f)(make([0, 1])).tolist() == [6000, 6002]
