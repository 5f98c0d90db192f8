"""The generator itself, tried on PyTorch: programs are valid, and tolerances safe but tight."""

from types import SimpleNamespace

import numpy as np
import pytest

from random_programs.generate import generate
from random_programs.program import Program, Read, assert_close, assert_identical
from random_programs.seeds import SEEDS
from random_programs.shrink import shrink

pytestmark = [
    pytest.mark.filterwarnings("ignore:grad and param do not obey"),  # on empty leaves
    pytest.mark.slow,
]


def run_in_float64(program, torch):
    torch.set_default_dtype(torch.float64)
    try:
        return program.run(SimpleNamespace(**vars(torch) | {"float32": torch.float64}))
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("varying", [False, True], ids=["fixed", "varying"])
def test_float32_stays_within_half_the_tolerance_of_float64(torch, varying):
    for seed in SEEDS:
        program = generate(seed, varying)
        try:
            found = [
                read._replace(dtype="", tolerance=read.tolerance / 2) for read in program.run(torch)
            ]
            assert_close(found, [r._replace(dtype="") for r in run_in_float64(program, torch)])
        except Exception as error:
            error.add_note(f"seed {seed}:\n\n{program}")
            raise


def test_most_reads_would_show_a_small_error(torch):
    reads = [read for seed in range(150) for read in generate(seed).run(torch)]
    nonzero = [read for read in reads if read.values.any()]
    assert len(nonzero) > 0.8 * len(reads)
    inexact = [read for read in nonzero if read.tolerance]
    gradients = [read for read in inexact if ".grad" in read.label]
    for group in (inexact, gradients):
        relative = [read.tolerance / np.abs(read.values).max() for read in group]
        assert len(group) > 50
        assert np.median(relative) < 2e-4
        assert np.quantile(relative, 0.8) < 1e-2


def test_a_seed_fixes_the_program():
    assert generate(3) == generate(3) != generate(4)


def reading(*values, dtype="float32"):
    return [Read("v0", dtype, np.array(values, dtype), 0.1)]


@pytest.mark.parametrize(
    "found",
    [reading(1, 2.2), reading(1, np.nan), reading([1, 2]), reading(1, 2, dtype="float64")],
    ids=["value", "nan", "shape", "dtype"],
)
def test_comparison_notices_a_difference(found):
    assert_close(reading(1, 2.05), reading(1, 2))
    with pytest.raises(AssertionError, match="v0"):
        assert_close(found, reading(1, 2))


def test_comparing_bits_notices_the_sign_of_zero():
    with pytest.raises(AssertionError, match="in their bits"):
        assert_identical(reading(0.0), reading(-0.0))


def test_shrinking_keeps_only_what_the_failure_needs():
    statements = ("v0 = n", "v1 = 5", "v2 = v0 - 2", "v3 = v1 * v2", "v4 = 1 / v2", "del v3")
    program = Program(statements, ((1, 1), (2, 1), (3, 1)))
    library = SimpleNamespace(nn=SimpleNamespace(functional=None))
    shrunk = shrink(program, lambda program: program.run(library), seconds=60)
    assert shrunk == Program(("v0 = n", "v2 = v0 - 2", "v4 = 1 / v2"), ((2, 1),))
