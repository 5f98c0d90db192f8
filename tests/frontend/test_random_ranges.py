"""No draw leaves its range, however coarse its type is there."""

import numpy as np
import pytest
from replay.twin_runs import runs

import aakaar
from aakaar import distributions, nn
from aakaar.frontend.core import rounding
from support.reference import FLOATS, INF, NAN, create, make, read, rounded

COUNT = 4096
# From here on, a type's numbers are one apart.
COARSE = {"bfloat16": 2**7, "float16": 2**10, "float32": 2**23, "float64": 2**52}


@pytest.fixture(autouse=True)
def _seeded():
    aakaar.manual_seed(0)


def blank(dtype):
    return create(aakaar.empty, COUNT, dtype=getattr(aakaar, dtype))


def drawn(tensor):
    return np.unique(read(tensor).astype(np.float64)).tolist()


@pytest.mark.cpu_only
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_numbers_neighbours_are_numpys(dtype):
    limits, kind = np.finfo(dtype), getattr(aakaar, dtype)
    ends = [limits.smallest_subnormal, limits.tiny, limits.max / 2]
    for value in map(float, [0, 1, 0.1, 0.3, 1000.3, 1024, 1 - 2**-30, 1e-60, *ends]):
        for x in (value, -value):
            near = np.dtype(dtype).type(x)
            before, after = (float(np.nextafter(near, near.dtype.type(y))) for y in (-INF, INF))
            assert rounding.nearest(x, kind) == float(near)
            assert rounding.down(x, kind) == (before if float(near) > x else float(near))
            assert rounding.up(x, kind) == (after if float(near) < x else float(near))
            assert rounding.below(x, kind) == before


@pytest.mark.parametrize("dtype", FLOATS)
def test_uniform_gives_each_number_below_the_upper_bound_as_often(dtype):
    start = COARSE[dtype]
    for low in (start, -start - 4):
        found = read(blank(dtype).uniform_(low, low + 4)).astype(np.float64)
        values, counts = np.unique(found, return_counts=True)
        assert values.tolist() == [low + n for n in range(4)]
        np.testing.assert_allclose(counts / COUNT, 0.25, atol=0.03)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
def test_bounds_that_the_type_lacks_are_not_crossed(dtype):
    start = COARSE[dtype]
    assert drawn(blank(dtype).uniform_(start + 0.25, start + 2.75)) == [start + 1, start + 2]
    assert drawn(blank(dtype).uniform_(start, start + 2.25)) == [start, start + 1]
    assert drawn(blank(dtype).uniform_(start + 0.25, start + 0.3)) == [start]
    assert drawn(blank(dtype).uniform_(0.1, 0.1)) == [rounded(0.1, dtype)]
    values = nn.init.trunc_normal_(blank(dtype), start + 1, 5, start + 0.25, start + 2.75)
    assert drawn(values) == [start + 1, start + 2]


@pytest.mark.cpu_only
@pytest.mark.parametrize("bounds", [(0, 1e5), (-6e4, 6e4), (0, INF), (NAN, 1)])
def test_a_range_that_the_type_cannot_hold_is_refused(bounds):
    with pytest.raises(RuntimeError, match="uniform_: float16 cannot hold"):
        blank("float16").uniform_(*bounds)


def test_a_draw_that_was_in_range_keeps_its_value():
    found = read(blank("float32").uniform_(-2, 3))
    np.testing.assert_array_equal(found, read(aakaar.rand(COUNT, seed=0)) * 5 - 2)


def test_initializers_stay_inside_their_bounds():
    for initialize in (nn.init.kaiming_uniform_, nn.init.xavier_uniform_):
        values = drawn(initialize(blank("bfloat16").view(64, 64)))
        bound = (6 / (64 if initialize is nn.init.kaiming_uniform_ else 128)) ** 0.5
        assert -bound <= values[0] < -0.98 * bound and 0.98 * bound < values[-1] < bound


@runs(2)
def test_a_replay_keeps_to_the_bounds_that_it_is_given(jit):
    fill = jit(lambda x, low, high: x.uniform_(low, high))
    for low in (128.0, 200.25, -140.0):
        values = drawn(fill(blank("bfloat16").realize(), low, low + 4))
        assert low <= values[0] < values[-1] < low + 4
        yield values


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_uniform_distribution_never_gives_its_upper_bound(dtype):
    start = COARSE[dtype]
    low = make(start, dtype, requires_grad=True)
    uniform = distributions.Uniform(low, start + 2)
    values = uniform.rsample((COUNT,))
    assert drawn(values) == [start, start + 1]
    assert uniform.log_prob(values).isfinite().all()


@pytest.mark.parametrize("dtype", FLOATS)
def test_randint_does_not_round_to_its_upper_bound(dtype):
    start, kind = 2 * COARSE[dtype], getattr(aakaar, dtype)
    values = create(aakaar.randint, start + 1, start + 8, (COUNT,), dtype=kind)
    assert drawn(values) == [start + 2, start + 4, start + 6]


@pytest.mark.cpu_only
def test_integers_that_a_floating_type_lacks_are_refused():
    with pytest.raises(RuntimeError, match="randint: float16 cannot hold"):
        aakaar.randint(10**5, (1,), dtype=aakaar.float16)
    with pytest.raises(RuntimeError, match="randperm: bfloat16 cannot hold"):
        aakaar.randperm(258, dtype=aakaar.bfloat16)
    assert drawn(aakaar.randperm(257, dtype=aakaar.bfloat16)) == list(range(257))


def test_an_exponential_draw_does_not_round_to_zero():
    assert drawn(blank("float16").exponential_(1e6))[0] == 2.0**-24


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_certain_coins_are_certain(dtype):
    ones = blank(dtype).fill_(1)
    for p in (0, 1):
        assert drawn(blank(dtype).bernoulli_(p)) == drawn((ones * p).bernoulli()) == [p]
        assert drawn(nn.functional.dropout(ones, p)) == [1 - p]
