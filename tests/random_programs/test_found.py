"""Shrunk programs that once differed from PyTorch."""

import pytest

import aakaar
from random_programs.program import Program, assert_close

FOUND = {
    "copysign_gives_its_second_operand_a_zero_gradient": """
        v0 = t.tensor(data(731, [4, 2], -8, 9) / 4, requires_grad=True)
        v1 = t.tensor(data(462, [2], -8, 9) / 4, dtype=t.float32, requires_grad=True)
        v2 = t.copysign(v0, v1)
        v2.sum().backward()
        read("v2", v2, 0)
        read("v0.grad", v0.grad, 0)
        read("v1.grad", v1.grad, 0)
    """,
    "fill_diagonal_takes_a_cube": """
        v0 = t.tensor(data(5, [3, 3, 3], -8, 9), dtype=t.int16)
        v0.fill_diagonal_(20)
        read("v0", v0, 0)
    """,
}


@pytest.mark.parametrize("name", FOUND)
def test_it_matches_pytorch(name, torch):
    program = Program(tuple(map(str.strip, FOUND[name].strip().splitlines())), ((1, 1),))
    assert_close(program.run(aakaar), program.run(torch))
