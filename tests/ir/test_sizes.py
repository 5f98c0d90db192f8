import pytest

from aakaar.ir import index as ix
from aakaar.ir import sizes


@pytest.fixture
def guards():
    with sizes.collecting_guards() as found:
        yield found


def symbol(hint):
    return ix.of(ix.Symbol("n", hint))


def allowed(guards):
    return [n for n in range(1, 40) if all(ix.evaluate(g, {"n": n}) >= 0 for g in guards)]


@pytest.mark.parametrize("hint", [1, 7, 8, 9, 30])
@pytest.mark.parametrize("size", [lambda n: n, lambda n: 2 * n - 7, lambda n: (n + 3) // 2])
def test_at_most_allows_exactly_the_sizes_with_the_same_answer(hint, size, guards):
    n = symbol(hint)
    answer = sizes.at_most(size(n), 8)
    assert answer == (size(hint) <= 8)
    assert allowed(guards) == [n for n in range(1, 40) if (size(n) <= 8) == answer]


def test_fixed_allows_one_value(guards):
    n = symbol(6)
    assert sizes.fixed(n // 2) == 3
    assert allowed(guards) == [6, 7]


def test_a_repeated_question_adds_no_guard(guards):
    n = symbol(6)
    sizes.at_most(n, 8)
    sizes.at_most(n, 8)
    assert guards == [8 - n]


def test_what_is_always_true_needs_no_guard(guards):
    n = symbol(6)
    assert not sizes.at_most(4 * n, 3)
    assert sizes.at_most(5, 5)
    assert sizes.fixed(5) == 5
    assert guards == []


def test_questions_about_speed_leave_no_guard(guards):
    n = symbol(6)
    assert sizes.hint(n * n + 1) == 37
    assert not sizes.is_below(n, 100)
    assert sizes.is_below(99, 100)
    assert guards == []
