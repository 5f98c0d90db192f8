"""However a program is run, it reads the same values."""

import pytest

import aakaar
from random_programs.generate import generate
from random_programs.program import assert_close, assert_identical
from random_programs.seeds import SEEDS, holds

pytestmark = pytest.mark.slow


@pytest.fixture
def matches_the_interpreter(interpreted):
    def check(program):
        with interpreted():
            expected = program.run(aakaar)
        assert_close(program.run(aakaar), expected)

    return check


# As a fixture of the module, the seed groups the tests, so that they share compiled kernels.
@pytest.fixture(scope="module", params=SEEDS)
def program(request):
    return generate(request.param)


def test_compiled_code_matches_the_interpreter(program, matches_the_interpreter):
    holds(matches_the_interpreter, program)


def test_fusion_changes_no_bit(program):
    def check(program):
        with aakaar.options(fuse=False):
            expected = program.run(aakaar)
        assert_identical(program.run(aakaar), expected)

    holds(check, program)


def test_results_match_pytorch(program, torch):
    holds(lambda program: assert_close(program.run(aakaar), program.run(torch)), program)


@pytest.mark.parametrize("seed", SEEDS[::5])
def test_changing_sizes_match_the_interpreter(seed, matches_the_interpreter):
    holds(matches_the_interpreter, generate(seed, varying=True))
