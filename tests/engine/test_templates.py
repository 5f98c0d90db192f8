"""Guessing which sizes vary, and how."""

import pytest

from aakaar.engine.templates import Template, sizes_of, structure_of

# The runs seen, sizes that the guess serves, and sizes that refute it.
GUESSES = {
    "one_run_is_exact": ([(4, 6)], (4, 6), (4, 7)),
    "a_constant_stays": ([(4, 6), (5, 6)], (9, 6), (9, 7)),
    "equal_sizes_share_a_symbol": ([(4, 4), (5, 5)], (9, 9), (9, 8)),
    "multiple": ([(32, 10, 320), (48, 10, 480)], (7, 10, 70), (7, 10, 71)),
    "product": ([(2, 5, 10), (3, 7, 21)], (4, 9, 36), (4, 9, 28)),
    "a_third_run_frees_one_size": ([(4, 4, 6), (5, 5, 6), (5, 7, 6)], (9, 2, 6), (9, 2, 5)),
}


@pytest.mark.parametrize("name", GUESSES)
def test_a_template_serves_what_fits_its_guess_and_no_more(name):
    runs, fitting, refuting = GUESSES[name]
    template = Template(runs)
    assert all(template.match(sizes) is not None for sizes in [*runs, fitting])
    assert template.match(refuting) is None


def test_a_guard_narrows_a_template():
    template = Template([(4,), (5,)])
    [(size,)] = template.shapes([(5,)])
    template.guards.append(8 - size)
    assert template.match((8,)) == {"s0": 8}
    assert template.match((9,)) is None


def test_zero_and_one_are_structure_and_not_sizes():
    assert structure_of((0, 1, 5)) == structure_of((0, 1, 9)) != structure_of((0, 2, 9))
    assert sizes_of([(0, 1, 5), (1, 7)]) == (5, 7)
