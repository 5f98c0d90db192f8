"""Distributions score as PyTorch's do, and their samples follow them."""

import numpy as np
import pytest

import aakaar
from aakaar import distributions as D
from support.reference import make, read, sample
from support.twins import assert_agree, layer

BUILDS = {
    "Normal": lambda D, a, b: D.Normal(a, b.exp()),
    "Normal of a number": lambda D, a, b: D.Normal(0.5, a.exp()),
    "Uniform": lambda D, a, b: D.Uniform(-1 - a.abs(), 2 + a.abs()),
    "Independent": lambda D, a, b: D.Independent(D.Normal(a, b.exp()), 1),
    "Bernoulli of logits": lambda D, a, b: D.Bernoulli(logits=a),
    "Bernoulli of probs": lambda D, a, b: D.Bernoulli(a.sigmoid()),
    "Categorical of logits": lambda D, a, b: D.Categorical(logits=a),
    "Categorical of probs": lambda D, a, b: D.Categorical(a.exp()),
}


@pytest.mark.cpu_only
@pytest.mark.parametrize("name", BUILDS)
def test_scores_and_their_gradients_are_pytorchs(torch, name):
    def call(model, a, b, coins):
        D = (aakaar if isinstance(a, aakaar.Tensor) else torch).distributions
        p, q = BUILDS[name](D, a, b), BUILDS[name](D, a * 2, b - 1)
        is_choice = "Categorical" in name
        scores = [p.log_prob(coins[..., 0] if is_choice else coins.to(a.dtype)), p.entropy()]
        return *scores, D.kl_divergence(p, q), *([p.probs] if is_choice else [p.mean, p.stddev])

    arrays = sample((2, 3)), sample(3, seed=1), sample((4, 2, 3), "int64", 2, 0, 2)
    assert_agree(torch, layer("Identity"), *arrays, call=call, dtype="float64")


@pytest.mark.cpu_only
@pytest.mark.parametrize("build", ["Normal(a, b)", "Uniform(a, b)", "Bernoulli(logits=b)"])
def test_one_that_is_built_once_follows_its_parameters(torch, build):
    def trained(t):
        a, b = (t.tensor([x], requires_grad=True) for x in (-1.0, 2.0))
        p, optimizer = (
            eval(build, vars(t.distributions) | {"a": a, "b": b}),
            t.optim.SGD([a, b], 0.3),
        )
        for _ in range(3):
            optimizer.zero_grad()
            p.log_prob(t.ones(1)).backward()
            optimizer.step()
        return [x.item() for x in (a, b, p.entropy())]

    assert trained(aakaar) == pytest.approx(trained(torch), rel=1e-5)


@pytest.mark.filterwarnings("error")
def test_a_jitted_function_takes_a_distribution():
    entropy = aakaar.jit(lambda p: p.entropy())
    for scale, count in [(1, 0), (2, 0), (3, 1), (4, 1)]:
        p = D.Independent(D.Normal(make([0, 0]), scale), count)
        assert entropy(p).tolist() == p.entropy().tolist()


def test_a_masked_choice_is_never_drawn_and_adds_nothing():
    aakaar.manual_seed(0)
    logits = make([[0, -np.inf, np.log(3)], [-np.inf, 0, -np.inf]], requires_grad=True)
    p = D.Categorical(logits=logits)
    drawn = read(p.sample((2000,)))
    assert set(drawn[:, 0]) == {0, 2} and set(drawn[:, 1]) == {1}
    assert (drawn[:, 0] == 2).mean() == pytest.approx(0.75, abs=0.04)
    assert p.entropy().tolist() == pytest.approx([np.log(4) - 0.75 * np.log(3), 0])
    assert D.kl_divergence(p, p).tolist() == [0, 0]


@pytest.mark.cpu_only
@pytest.mark.parametrize("name", ["Normal", "Uniform", "Bernoulli of probs"])
def test_samples_have_the_mean_and_the_deviation(name):
    aakaar.manual_seed(0)
    p = BUILDS[name](D, make([-1, 0.5], requires_grad=True), make([0.3, -1]))
    drawn = p.sample((20_000,))
    assert not drawn.requires_grad
    np.testing.assert_allclose(read(drawn).mean(0), read(p.mean), atol=0.04)
    np.testing.assert_allclose(read(drawn).std(0), read(p.stddev), rtol=0.03)


def test_a_gradient_passes_through_rsample():
    loc, scale = make([1, 2], requires_grad=True), make(3, requires_grad=True)
    drawn = D.Normal(loc, scale).rsample((5,))
    drawn.sum().backward()
    assert loc.grad.tolist() == [5, 5]
    assert scale.grad.item() == pytest.approx((read(drawn) - [1, 2]).sum() / 3, abs=1e-5)


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: D.Normal(make(0), -1).sample(), "scale must be positive"),
        (lambda: D.Normal(make(0), 1).log_prob(make(np.nan)), "must not be NaN"),
        (lambda: D.Uniform(make(1), 0).sample(), "low must be below high"),
        (lambda: D.Categorical(make([0, 0])).entropy(), "all zero"),
        (lambda: D.Categorical(make([1]), make([1])), "either probs or logits"),
        (lambda: D.Bernoulli(make(0.5)).log_prob(make(0.5)), "0 or 1"),
        (lambda: D.Uniform(make(0), 1).log_prob(make(2)), "between low and high"),
    ],
)
def test_bad_parameters_and_values_are_refused(call, words):
    with pytest.raises(ValueError, match=words):
        call().tolist()


def test_a_parameter_that_needs_no_broadcast_is_the_one_that_was_given():
    normal = D.Normal(make([1, 2], requires_grad=True), 1.0)
    normal.log_prob(make([3, 3])).sum().backward()
    assert normal.loc.grad.tolist() == [2, 1]


def _with_overrides(library):
    class Squashed(library.distributions.Normal):
        stddev = property(lambda self: self.scale * 0)

        def rsample(self, sample_shape=()):
            return super().rsample(sample_shape).tanh()

    class Flat(library.distributions.Uniform):
        def entropy(self):
            return self.low * 0

    normal, kl = Squashed(50.0, 2.0), library.distributions.kl_divergence
    found = [normal.sample() > 1, normal.log_prob(library.tensor(49.0)), normal.entropy()]
    found += [kl(normal, Squashed(49.0, 1.0)), kl(Flat(1.0, 2.0), Flat(0.0, 4.0))]
    return [x.item() for x in (*found, Flat(0.0, 4.0).log_prob(library.tensor(1.0)))]


@pytest.mark.cpu_only
def test_an_override_changes_only_what_it_changes_in_pytorch(torch):
    assert _with_overrides(aakaar) == pytest.approx(_with_overrides(torch), rel=1e-5)
