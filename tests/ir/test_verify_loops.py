import re

import pytest
from ir.examples import FINAL, LOADED, PROGRAM, RESULT, SOURCE, STEP, TASK, TASK_BODY, TASKS, TOTAL

from aakaar.ir import ops
from aakaar.ir.dtypes import bool_, float32, float64, int64
from aakaar.ir.loops import Assign, If, Instruction, Let, Store, Value
from aakaar.ir.verify import InvalidIR, verify_program

NEW = Value("new", float32, 8)
ONE, TRUE = Value("1.0", float32, 1, 1.0), Value("True", bool_, 1, True)


def ending_with(*statements):
    return PROGRAM._replace(body=[TASKS._replace(body=[*TASK_BODY, *statements])])


BROKEN = {
    "0 parallel loops": PROGRAM._replace(body=[TASKS._replace(parallel=False)]),
    "2 parallel loops": ending_with(TASKS),
    "not at the top level": PROGRAM._replace(body=[If(TRUE, [TASKS])]),
    "n is not defined here": PROGRAM._replace(symbols=()),
    "new (neg): v0 is not defined here": ending_with(Let(NEW, ops.NEG, (LOADED,))),
    "i1 is not defined here": ending_with(Store(RESULT, STEP, FINAL, None)),
    "new is not defined here": ending_with(If(TRUE, [Assign(NEW, FINAL)]), Assign(NEW, FINAL)),
    "v0 is defined twice": ending_with(Let(LOADED, ops.NEG, (FINAL,))),
    "acc is used without being read": ending_with(Let(NEW, ops.NEG, (TOTAL,))),
    "v3 is not an accumulator": ending_with(Assign(FINAL, FINAL)),
    "v3 is float32x4, not float32x8": ending_with(Assign(TOTAL, FINAL._replace(lanes=4))),
    "1.0 is float32, not float32x8": ending_with(Let(NEW, ops.ADD, (FINAL, ONE))),
    "an operand is float32": ending_with(Let(NEW._replace(dtype=float64), ops.NEG, (FINAL,))),
    "b0 is an input": ending_with(Store(SOURCE, TASK, FINAL, None)),
    "i0 is int64, not float32": ending_with(Store(RESULT, TASK, TASK, None)),
    "True is bool, not boolx8": ending_with(Store(RESULT, TASK, FINAL, TRUE)),
    "b1 is not one of the program's memories": PROGRAM._replace(memories=(SOURCE,)),
    "i0 is int64, not bool": ending_with(If(TASK, [])),
    "i0 is int64, not int64x8": ending_with(Let(NEW, Instruction.GATHER, (TASK,), SOURCE)),
    "v3 is float32x8, not float32": ending_with(Let(NEW, Instruction.SPLAT, (FINAL,))),
    "has 7 operands, not 8": ending_with(Let(NEW, Instruction.ASSEMBLE, (ONE,) * 7)),
    "is out of range": ending_with(Let(NEW, Instruction.SHUFFLE, (FINAL, FINAL), (16,) * 8)),
    "differ in size": ending_with(Let(NEW._replace(dtype=int64), Instruction.BITCAST, (FINAL,))),
    "v3 is float32x8, not boolx8": ending_with(Let(Value("any", bool_), Instruction.ANY, (FINAL,))),
}


@pytest.mark.parametrize("message", BROKEN)
def test_refuses(message):
    with pytest.raises(InvalidIR, match=re.escape(message)):
        verify_program(BROKEN[message])


def test_accepts_an_accumulator_assigned_in_an_inner_block():
    verify_program(ending_with(If(TRUE, [Assign(TOTAL, FINAL)])))
