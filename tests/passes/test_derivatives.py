"""The branches of the derivative rules that no test of an op's gradient takes."""

import pytest

from support.gradients import check_gradients, points


@pytest.mark.parametrize("power", [1, -2, -0.5])
def test_a_special_exponent_has_the_gradient_of_a_power(power):
    check_gradients(lambda x: x**power, *points((7,), low=0.3))
