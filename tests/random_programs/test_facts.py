"""The tolerances of `facts` forgive what PyTorch itself loses, and catch faults that we plant."""

import random

import pytest

import aakaar
from random_programs.facts import Rounds
from random_programs.program import assert_close
from random_programs.trial import Trial

IEEE, ONCE, OFTEN = Rounds.BY_IEEE, Rounds.ONCE, Rounds.OFTEN
BATCH_NORM = "F.batch_norm(v0.triu().square(), None, None, None, None, True, eps=0.5)"
ILL_CONDITIONED = "(v0.exp().var(3) * 4).sin()"

# The type, how it rounds, an expression, and the same with a fault.
FAULTS = {
    "half_skips_a_rounding": (
        "bfloat16",
        IEEE,
        "v0 / 3 * v0 + v0",
        "(v0.float() / 3 * v0 + v0).bfloat16()",
    ),
    "half_divides_by_a_reciprocal": ("float16", IEEE, "v0 / 3", "v0 * t.tensor(1 / 3).half()"),
    "small_halves_are_two_places_off": (
        "bfloat16",
        ONCE,
        "v0.exp()",
        "v0.exp().where(v0 > -2, v0.exp() * (1 + 2**-6))",
    ),
    "float32_is_a_place_off": ("float32", IEEE, "v0 / 3", "v0 * (1 / 3)"),
    "zero_loses_its_sign": ("float32", IEEE, "-v0", "0 - v0"),
    "nan_is_dropped": ("float32", IEEE, "(v0 / v0).amax(3)", "(v0 / v0).nan_to_num().amax(3)"),
    "infinity_changes_sign": ("float32", IEEE, "1 / v0", "(1 / v0).where(v0 != 0, -1 / v0)"),
    "float64_is_fifty_places_off": ("float64", ONCE, "v0.exp()", "v0.exp() * (1 + 50 * 2**-52)"),
    "a_long_float64_sum_is_off": ("float64", OFTEN, BATCH_NORM, f"{BATCH_NORM} * (1 + 1e-13)"),
    "an_ill_conditioned_float64_is_off": (
        "float64",
        OFTEN,
        ILL_CONDITIONED,
        ILL_CONDITIONED.replace("* 4", "* (4 + 1e-13)"),
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_caught(name, torch):
    dtype, rounds, right, wrong = FAULTS[name]
    trial = Trial(torch, random.Random(0), [(1, 1)])
    trial.leaf_share, trial.special_share = 0, 1
    trial.new_input("[12, 6, 21, 6]", dtype, is_finite=True)
    trial.results.append(trial.bind(right, rounds))
    program = trial.finish()
    expected = program.run(torch)
    assert_close(program.run(aakaar), expected)
    statements = tuple(line.replace(right, wrong) for line in program.statements)
    with pytest.raises(AssertionError, match="elements differ"):
        assert_close(program._replace(statements=statements).run(aakaar), expected)
