"""One small valid value of each IR, for tests to print and to break."""

from aakaar.ir import index as ix
from aakaar.ir import ops
from aakaar.ir.combiner import adding
from aakaar.ir.dtypes import float32, int64
from aakaar.ir.kernel import Action, Apply, Form, Kernel, Load, Operand, Role, Scalar, Stage
from aakaar.ir.loops import Assign, Instruction, Let, Loop, Memory, Program, Space, Store, Value
from aakaar.ir.plan import Area, Copy, Launch, Location, Output, Plan

# A kernel that divides each row by its sum, and scales it.
ROW = ix.counter("row", 4)
ELEMENT = 8 * ROW + ix.counter("i0", 8)
READ = Load(float32, 0, ELEMENT, None)
SUM = Stage(Action.REDUCE_ROW, 4, (8,), (READ,), (0,), float32, 1, ROW, adding(float32))
TERMS = (
    READ,
    Load(float32, 1, ROW, None),
    Apply(float32, ops.DIV, (0, 1)),
    Scalar(float32, 0),
    Apply(float32, ops.MUL, (2, 3)),
)
SCALE = Stage(Action.MAP, 4, (8,), TERMS, (4,), float32, 2, ELEMENT)
BUFFERS = (
    Operand(Role.INPUT, float32, 32),
    Operand(Role.LOCAL, float32, 4),
    Operand(Role.OUTPUT, float32, 32),
)
KERNEL = Kernel(Form.ROWS, BUFFERS, (float32,), (SUM, SCALE))

# A program in which each task adds up three vectors.
SOURCE, RESULT = Memory("b0", Space.INPUT, float32), Memory("b1", Space.OUTPUT, float32)
TASK, STEP = Value("i0", int64), Value("i1", int64)
TOTAL, LOADED, BEFORE, AFTER, FINAL = (
    Value(n, float32, 8) for n in ["acc", "v0", "v1", "v2", "v3"]
)
INNER = [
    Let(LOADED, Instruction.LOAD, (STEP,), SOURCE),
    Let(BEFORE, Instruction.READ, (TOTAL,)),
    Let(AFTER, ops.ADD, (BEFORE, LOADED)),
    Assign(TOTAL, AFTER),
]
TASK_BODY = [
    Assign(TOTAL, Value("0.0", float32, 8, 0.0)),
    Loop(STEP, Value("3", int64, 1, 3), False, INNER),
    Let(FINAL, Instruction.READ, (TOTAL,)),
    Store(RESULT, TASK, FINAL, None),
]
TASKS = Loop(TASK, Value("n", int64), True, TASK_BODY)
PROGRAM = Program((SOURCE, RESULT), (), (TASKS.trips,), [TASKS], 1, 0)

# A plan that runs the kernel into the arena, and copies the result over its input.
INPUT, OUTPUT, ARENA = (Location(area, 0) for area in (Area.INPUT, Area.OUTPUT, Area.ARENA))
LAUNCH = Launch("scale", KERNEL, (INPUT, ARENA), (2,), None)
COPY = Copy(ARENA, OUTPUT, 128)
PLAN = Plan((), ((128, 64),), (Output(128, 0),), (LAUNCH, COPY))
