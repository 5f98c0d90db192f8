"""Generators other than the global one."""

import pytest
from replay.twin_runs import given, runs

import aakaar
from aakaar import nn
from aakaar.utils import data
from support.reference import create, read

DRAWS = {
    "rand": lambda **k: create(aakaar.rand, size=(9,), **k),
    "randn_like": lambda **k: aakaar.randn_like(given(9), **k),
    "randint": lambda **k: create(aakaar.randint, 99, (9,), **k),
    "randperm": lambda **k: create(aakaar.randperm, 9, **k),
    "multinomial": lambda **k: given(9).abs().multinomial(5, **k),
    "normal_": lambda **k: given(9).normal_(**k),
    "kaiming": lambda **k: nn.init.kaiming_uniform_(given(3, 3), **k),
    "split": lambda **k: aakaar.tensor(data.random_split(range(9), [5, 4], **k)[0].indices),
    "loader": lambda **k: next(iter(data.DataLoader(range(9), 9, shuffle=True, **k))),
    "sampler": lambda **k: aakaar.tensor(list(data.WeightedRandomSampler([1, 2, 3], 20, **k))),
}


@pytest.mark.parametrize("name", DRAWS)
def test_a_generator_draws_as_the_global_one_would_and_leaves_it_alone(name):
    draw, generator = DRAWS[name], aakaar.Generator().manual_seed(5)
    aakaar.manual_seed(5)
    own = [read(draw(generator=generator)).tolist() for _ in range(2)]
    assert own[0] != own[1]
    assert own == [read(draw()).tolist() for _ in range(2)]


@pytest.mark.cpu_only
def test_a_generators_state_is_restored():
    generator = aakaar.Generator()
    state, first = generator.get_state(), aakaar.rand(3, generator=generator)
    assert aakaar.rand(3, generator=aakaar.Generator().set_state(state)).equal(first)
    with pytest.raises(TypeError, match=r"rand: expected an aakaar\.Generator"):
        aakaar.rand(3, generator=5)


@runs(4, warns="a Generator of its own")
def test_jit_does_not_freeze_a_generators_draws(jit):
    generator = aakaar.Generator()
    noisy = jit(lambda x: x + aakaar.randn_like(x, generator=generator))
    for _ in range(4):
        yield noisy(given(3))
