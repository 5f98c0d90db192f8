"""Every operator in the table has PyTorch's value and gradient, or fails where PyTorch does."""

import pytest
from frontend.operator_table import DERIVED, OPERATORS, SHAPES, Run, assert_agrees

import aakaar

ERRORS = (RuntimeError, IndexError, ValueError)


@pytest.mark.cpu_only
def test_the_table_is_large_and_each_row_uses_its_operator():
    assert len(OPERATORS) >= 170
    by_symbol = {"matmul", "index"}
    assert {name for name, forms in OPERATORS.items() if f"{name}(" not in forms[0]} == by_symbol


@pytest.mark.cpu_only
@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.slow
def test_edge_cases(torch, name):
    accepted = set()
    for expression in OPERATORS[name]:
        for layout in list(SHAPES)[1:]:
            try:
                Run(torch, expression, layout)
            except ERRORS:
                with pytest.raises(ERRORS):
                    aakaar.realize(*Run(aakaar, expression, layout).results)
            else:
                assert_agrees(torch, expression, layout)
                accepted.add(layout)
    assert "strided" in accepted


@pytest.mark.parametrize("name", DERIVED)
def test_a_plain_case(torch, name):
    assert_agrees(torch, DERIVED[name][0])
