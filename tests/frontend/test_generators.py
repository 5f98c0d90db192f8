"""Each device's default generator, and generators that a program makes."""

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
def test_a_generator_draws_as_the_default_one_would_and_leaves_it_alone(name):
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


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    "restart",
    [
        lambda: aakaar.cuda.manual_seed(9),
        lambda: aakaar.cuda.manual_seed_all(9),
        aakaar.cuda.seed,
        aakaar.cuda.seed_all,
    ],
)
def test_seeding_the_gpus_leaves_the_cpus_generator_alone(restart):
    aakaar.manual_seed(3)
    first = aakaar.rand(2)
    restart()
    assert aakaar.cat([first, aakaar.rand(2)]).equal(aakaar.rand(4, seed=3))
    assert aakaar.initial_seed() == 3


@pytest.mark.gpu
def test_a_draw_advances_only_its_own_devices_generator():
    aakaar.manual_seed(3)
    draws = [read(aakaar.rand(2, device=device)) for device in ("cpu", "cuda", "cuda", "cpu")]
    expected = read(aakaar.rand(4, seed=3)).tolist()
    assert [*draws[0], *draws[3]] == [*draws[1], *draws[2]] == expected
    state = aakaar.get_rng_state()
    nn.init.orthogonal_(given(3, 3))
    assert aakaar.get_rng_state().equal(state)


@pytest.mark.gpu
def test_a_gpus_generator_is_seeded_saved_and_restored():
    aakaar.manual_seed(1)
    aakaar.cuda.manual_seed(4)
    on_cpu, [on_gpu] = aakaar.get_rng_state(), aakaar.cuda.get_rng_state_all()[:1]
    assert (aakaar.initial_seed(), aakaar.cuda.initial_seed()) == (1, 4)
    expected = read(aakaar.rand(4, seed=4)).tolist()
    assert create(aakaar.rand, 2).tolist() == expected[:2]
    aakaar.set_rng_state(on_cpu)
    assert create(aakaar.rand, 2).tolist() == expected[2:]
    aakaar.cuda.set_rng_state(on_gpu)
    assert create(aakaar.rand, 4).tolist() == expected
    assert aakaar.get_rng_state().equal(on_cpu)


@pytest.mark.gpu
@runs(1)
def test_a_replay_draws_from_each_devices_generator(jit):
    noisy = jit(lambda x: (x + aakaar.rand_like(x), aakaar.rand(5), aakaar.randn_like(x)))
    for n in range(4):
        yield noisy(given(3))
        yield aakaar.rand(n), aakaar.cuda.get_rng_state()
