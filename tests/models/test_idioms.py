"""Habits of PyTorch programs, each run on both libraries from equal weights and equal data."""

import copy

import numpy as np
import pytest

import aakaar
from support.reference import read, sample
from support.twins import twins

pytestmark = pytest.mark.cpu_only


def data(t, *shape, seed=0):
    return t.tensor(sample(shape, seed=seed), dtype=t.float32)


def classifier(t, model):
    device = t.device("mps" if t.backends.mps.is_available() else "cpu")
    x, model = data(t, 6, 4), model.to(device)
    loader = t.utils.data.DataLoader(t.utils.data.TensorDataset(x, x[:, :2].argmax(1)), 3)
    optimizer, correct = t.optim.Adadelta(model.parameters()), 0
    for inputs, labels in loader:
        inputs, labels = inputs.to(device, non_blocking=True), labels.to(device)
        optimizer.zero_grad()
        output = t.nn.functional.log_softmax(model(inputs), dim=1)
        t.nn.functional.nll_loss(output, labels).backward()
        optimizer.step()
        _, guesses = t.max(output.data, 1)
        correct += guesses.eq(labels.view_as(guesses)).type(t.float).sum().item()
    return [t.tensor(correct / len(loader.sampler))]


def autoencoder(t, model):
    x, D = data(t, 5, 4), t.distributions
    mean, log_variance = model(x).chunk(2, dim=-1)
    posterior = D.Normal(mean, (log_variance / 2).exp())
    z = posterior.mean + posterior.stddev * data(t, 5, 1, seed=1)
    likelihood = D.Bernoulli(logits=z.expand(-1, 4)).log_prob((x > 0).float()).sum(-1)
    (D.kl_divergence(posterior, D.Normal(0, 1)).sum(-1) - likelihood).mean().backward()
    t.optim.SGD(model.parameters(), lr=0.1).step()
    return [likelihood]


def adversaries(t, model):
    maker, judge, loss = model[:2], model[2:], t.nn.BCEWithLogitsLoss()
    makers, judges = (t.optim.RMSprop(part.parameters(), eps=0.1) for part in (maker, judge))
    fake, label = maker(data(t, 5, 4)), t.full((5,), 1.0)
    loss(judge(data(t, 5, 3, seed=1))[:, 0], label).backward()
    loss(judge(fake.detach())[:, 0], label.fill_(0)).backward()
    judges.step()
    loss(judge(fake)[:, 0], label.fill_(1)).backward()
    makers.step()
    return [fake]


def reinforce(t, model):
    scores, returns = [], t.tensor([3.0, 1.0, 0.5])
    for state, action in zip(sample((3, 4)), [1, 0, 1], strict=True):
        logits = model(t.from_numpy(state).float().unsqueeze_(0))
        policy = t.distributions.Categorical(t.softmax(logits, dim=1))
        assert policy.sample().item() in (0, 1)
        scores.append(policy.log_prob(t.tensor([action])))
    returns = (returns - returns.mean()) / (returns.std() + np.finfo(np.float32).eps.item())
    t.cat([-score * gain for score, gain in zip(scores, returns, strict=True)]).sum().backward()
    t.optim.SGD(model.parameters(), lr=0.1).step()
    return scores


def fine_tuning(t, model):
    """A frozen body under a new head, with accumulated gradients and averaged weights."""
    model.requires_grad_(False)
    model._modules["2"] = head = t.nn.Linear(model[-1].in_features, 1)
    t.nn.init.constant_(head.weight.data, 0.5), head.bias.data.zero_()
    average = copy.deepcopy(model).eval()
    optimizer = t.optim.SGD(filter(lambda p: p.requires_grad, model.parameters()), 0.1, 0.9)
    for n in range(4):
        (model(data(t, 5, 4, seed=n)).square().mean() / 2).backward()
        if n % 2:
            optimizer.step()
            optimizer.zero_grad(set_to_none=True)
            for kept, new in zip(average.parameters(), model.parameters(), strict=True):
                kept.data.mul_(0.9).add_(new.data, alpha=0.1)
    return average.parameters()


@pytest.mark.parametrize("program", [classifier, autoencoder, adversaries, reinforce, fine_tuning])
def test_a_program_leaves_pytorchs_results_and_weights(torch, program):
    def build(t):
        return t.nn.Sequential(t.nn.Linear(4, 3), t.nn.Tanh(), t.nn.Linear(3, 2))

    ours, theirs = (
        [read(x.cpu()) for x in (*program(t, model), *model.parameters())]
        for t, model in zip((aakaar, torch), twins(torch, build), strict=True)
    )
    for actual, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-6, strict=True)


def test_the_accelerator_is_the_gpu_if_there_is_one():
    found = aakaar.accelerator.current_accelerator()
    assert aakaar.accelerator.is_available() == aakaar.cuda.is_available() == (found is not None)
    assert found is None or aakaar.zeros(1, device=found).is_cuda
