"""On a GPU, a program reads what the CPU's interpreter reads.

Fusion there changes which threads add what, so unfused code agrees to tolerance and not in bits.
"""

import functools

import pytest

import aakaar
from random_programs.generate import generate
from random_programs.program import assert_close
from random_programs.seeds import GPU_SEEDS, holds

pytestmark = [pytest.mark.gpu, pytest.mark.slow]


class OnGpu:
    """aakaar, except that new tensors are made on the GPU."""

    def __getattr__(self, name):
        found = getattr(aakaar, name)
        creates = name in ("tensor", "arange", "zeros", "ones", "full")
        return functools.partial(found, device="cuda") if creates else found


@pytest.fixture
def matches_the_interpreter(interpreted):
    def check(program):
        with interpreted():
            expected = program.run(aakaar)
        assert_close(program.run(OnGpu()), expected)

    return check


@pytest.mark.parametrize("seed", GPU_SEEDS)
def test_fused_code_matches_the_interpreter(seed, matches_the_interpreter):
    holds(matches_the_interpreter, generate(seed))


@pytest.mark.parametrize("seed", GPU_SEEDS[::10])
def test_unfused_code_matches_the_interpreter(seed, matches_the_interpreter):
    with aakaar.options(fuse=False):
        holds(matches_the_interpreter, generate(seed))


@pytest.mark.parametrize("seed", GPU_SEEDS[::15])
def test_changing_sizes_match_the_interpreter(seed, matches_the_interpreter):
    holds(matches_the_interpreter, generate(seed, varying=True))
