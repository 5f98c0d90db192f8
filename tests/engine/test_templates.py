"""Guessing which sizes vary, and how."""

import pytest

from aakaar.engine.templates import Template, structure_of

# The runs seen, shapes that the guess serves, and shapes that refute it.
GUESSES = {
    "one_run_is_exact": ([(4, 6)], (4, 6), (4, 7)),
    "a_constant_stays": ([(4, 6), (5, 6)], (9, 6), (9, 7)),
    "equal_sizes_share_a_symbol": ([(4, 4), (5, 5)], (9, 9), (9, 8)),
    "a_multiple_by_chance_is_free": ([(32, 16), (48, 24)], (33, 17), (33, 1)),
    "a_third_run_frees_one_size": ([(4, 4, 6), (5, 5, 6), (5, 7, 6)], (9, 2, 6), (9, 2, 5)),
    "the_rank_stays": ([(6, 4), (6, 5)], (6, 9), (6,)),
}


@pytest.mark.parametrize("name", GUESSES)
def test_a_template_serves_what_fits_its_guess_and_no_more(name):
    runs, fitting, refuting = GUESSES[name]
    template = Template([(shape,) for shape in runs])
    assert all(template.match((shape,)) is not None for shape in [*runs, fitting])
    assert template.match((refuting,)) is None


# A reshape's two shapes in each of two runs, and the template.
RESHAPES = [
    ([(32, 10, 4), (320, 4)], [(48, 10, 4), (480, 4)], "[(s0, 10, 4), (10*s0, 4)]"),
    ([(10, 1), (1, 2, 5)], [(21, 1), (1, 3, 7)], "[(s0*s1, 1), (1, s0, s1)]"),
    ([(2, 3, 5, 7), (6, 35)], [(3, 4, 6, 9), (12, 54)], "[(s0, s1, s2, s3), (s0*s1, s2*s3)]"),
    ([(6, 4), (3, 8)], [(10, 4), (5, 8)], "[(2*s0, 4), (s0, 8)]"),
    ([(2, 3), (3, 2)], [(4, 5), (5, 4)], "[(s0, s1), (s1, s0)]"),
    ([(2, 0), (0, 4)], [(3, 0), (0, 6)], "[(s0, 0), (0, s1)]"),
]


@pytest.mark.parametrize(("first", "second", "expected"), RESHAPES)
def test_a_reshape_relates_the_sizes_that_it_merges(first, second, expected):
    assert str(Template([tuple(first), tuple(second)], [(1, 0)]).shapes) == expected


def test_zero_and_one_are_structure_and_not_sizes():
    assert structure_of((0, 1, 5)) == structure_of((0, 1, 9)) != structure_of((0, 2, 9))


def test_a_large_tensor_of_short_rows_keeps_their_width_out_of_the_symbols():
    any_width = Template([((50, 60),), ((70, 80),)])
    assert any_width.match(((100, 3),)) and any_width.match(((100_000, 5),))
    assert any_width.match(((100_000, 3),)) is None
    assert structure_of((100_000, 3)) == structure_of((50_000, 3)) != structure_of((100_000, 2))
    assert Template([((50_000, 3),), ((70_000, 3),)]).match(((100_000, 3),))
