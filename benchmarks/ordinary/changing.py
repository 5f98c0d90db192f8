"""Programs whose graph, or many of whose sizes, change at every step."""

import itertools
from typing import Any

import numpy as np

from ordinary.kit import Kit, Step, habit


@habit()
def decoder_cell(kit: Kit) -> Step:
    nn = kit.nn
    model = kit.model(nn.Embedding(200, 48), nn.LSTMCell(48, 96), nn.Linear(96, 200))
    embed, cell, head = model

    def loss() -> Any:
        tokens, state, total = kit.integers(200, kit.between(8, 40), 16), None, 0
        for now, following in itertools.pairwise(tokens):
            state = cell(embed(now), state)
            total = total + kit.F.cross_entropy(head(state[0]), following)
        return total / len(tokens)

    return kit.training(model.parameters(), loss)


@habit()
def actor_critic(kit: Kit) -> Step:
    """The episode's actions are drawn, and then replaced so that both libraries take the same."""
    t, nn = kit.t, kit.nn
    model = body, actor, critic = kit.model(nn.Linear(4, 128), nn.Linear(128, 2), nn.Linear(128, 1))

    def loss() -> Any:
        terms = []
        for reward in kit.array(kit.between(10, 90)).tolist():
            hidden = body(t.from_numpy(kit.array(4))).relu()
            policy, value = t.distributions.Categorical(actor(hidden).softmax(-1)), critic(hidden)
            policy.sample().item()
            taken = policy.log_prob(t.tensor(kit.between(0, 1)))
            error = kit.F.smooth_l1_loss(value, t.tensor([reward]))
            terms.append(error - taken * (reward - value.item()))
        return t.stack(terms).sum()

    return kit.training(model.parameters(), loss)


@habit()
def tree_network(kit: Kit) -> Step:
    model = leaf, branch = kit.model(kit.nn.Linear(32, 64), kit.nn.Linear(128, 64))

    def encode(words: int) -> Any:
        if words == 1:
            return leaf(kit.normal(1, 32)).tanh()
        left = kit.between(1, words - 1)
        return branch(kit.t.cat([encode(left), encode(words - left)], 1)).tanh()

    return kit.training(model.parameters(), lambda: encode(kit.between(10, 40)).square().sum())


@habit()
def stochastic_depth(kit: Kit) -> Step:
    nn = kit.nn
    blocks = [nn.Sequential(nn.Conv2d(16, 16, 3, padding=1), nn.BatchNorm2d(16)) for _ in range(10)]
    model, images = kit.model(*blocks), kit.normal(8, 16, 16, 16)

    def loss() -> Any:
        x = images
        for number, block in enumerate(model):
            x = (x + block(x)).relu() if not number or kit.rng.random() < 0.6 else x
        return x.mean((2, 3)).square().mean()

    return kit.training(model.parameters(), loss)


@habit()
def mixture_of_experts(kit: Kit) -> Step:
    t, experts = kit.t, kit.model(*(kit.nn.Linear(96, 96) for _ in range(6)))

    def loss() -> Any:
        shares = kit.rng.dirichlet(np.ones(6))
        x, choice = kit.normal(192, 96), t.tensor(kit.rng.choice(6, 192, p=shares))
        mixed = t.zeros_like(x)
        for number, expert in enumerate(experts):
            is_chosen = choice == number
            mixed[is_chosen] = kit.F.gelu(expert(x[is_chosen]))
        return mixed.square().mean()

    return kit.training(experts.parameters(), loss)


@habit()
def graph_network(kit: Kit) -> Step:
    model = kit.model(*(kit.nn.Linear(64, 64) for _ in range(3)))

    def loss() -> Any:
        nodes = kit.between(20, 400)
        x, (source, target) = kit.normal(nodes, 64), kit.integers(nodes, 2, kit.between(50, 2000))
        for layer in model:
            x = (x + kit.t.zeros_like(x).index_add(0, target, layer(x)[source]) / 8).relu()
        return x.mean()

    return kit.training(model.parameters(), loss)


@habit()
def random_formulas(kit: Kit) -> Step:
    """As genetic programming tries them."""
    t, columns = kit.t, [kit.normal(4096) for _ in range(4)]
    unary, binary = (t.sin, t.tanh, t.abs), (t.add, t.sub, t.mul, t.maximum)

    def formula(depth: int) -> Any:
        if not depth:
            return columns[kit.between(0, 3)]
        if kit.rng.random() < 0.3:
            return unary[kit.between(0, 2)](formula(depth - 1))
        return binary[kit.between(0, 3)](formula(depth - 1), formula(kit.between(0, depth - 1)))

    return lambda: [formula(5).square().mean().item() for _ in range(10)]
