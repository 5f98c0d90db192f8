"""Make a kernel whose tasks may be long poll for Ctrl-C. Between tasks, the runner does.

                                        fuel = POLL_INTERVAL
    for i in range(n):                  for i in range(n):
      for j in range(8):         ->       for j in range(8):
        a statement                         a statement
                                          fuel = poll(fuel - 16)

Only a loop that may be long uses up fuel, so the short ones inside it stay as they are. An
innermost loop that walks through scratch is no longer than that memory, and is paid for afterwards,
since a call inside it would push a product's sums out of their registers.
"""

from __future__ import annotations

import itertools

from aakaar.codegen.builder import constant
from aakaar.ir import loops
from aakaar.ir.dtypes import int64
from aakaar.ir.loops import Instruction, Let, Loop, Program, Space, Statement, Value, While

_FUEL = Value("fuel", int64)


def add_polls(program: Program, is_work_known: bool) -> Program:
    """`is_work_known` says that the kernel's `work` tells the runner how many tasks make a poll."""
    poller = _Poller(is_work_known)
    body, _ = poller.block(program.body)
    if not poller.has_polls:
        return program
    return program._replace(body=[loops.Assign(_FUEL, constant(loops.POLL_INTERVAL, int64)), *body])


def _walks_scratch(loop: Loop) -> bool:
    """Whether it has no loop inside it, and each trip is at another place in scratch."""
    moving, walks = {loop.counter.name}, False
    for statement in loop.body:
        match statement:
            case Loop() | While():
                return False
            case Let(result, Instruction.OFFSET | Instruction.SCALE, operands):
                moving |= {result.name} if any(x.name in moving for x in operands) else set()
            case Let(_, Instruction.LOAD, (offset, *_), memory) | loops.Store(memory, offset):
                walks |= memory.space is Space.SCRATCH and offset.name in moving
    return walks


class _Poller:
    def __init__(self, is_work_known: bool) -> None:
        self.is_work_known, self.has_polls = is_work_known, False
        self.numbers = itertools.count()
        self.debts = 0  # how many loops have used fuel without polling

    def block(self, body: list[Statement]) -> tuple[list[Statement], int]:
        """The statements with their polls, and the most work that they do outside long loops."""
        polled, work = list[Statement](), 0
        for statement in body:
            if isinstance(statement, Let):
                work += statement.result.lanes
            elif isinstance(statement, loops.Store):
                work += statement.value.lanes
            elif isinstance(statement, loops.If):
                inner, inner_work = self.block(statement.body)
                statement, work = statement._replace(body=inner), work + inner_work
            elif isinstance(statement, Loop | While):
                statements, loop_work = self.loop(statement)
                polled += statements
                work += loop_work
                continue
            polled.append(statement)
        return polled, work

    def loop(self, loop: Loop | While) -> tuple[list[Statement], int]:
        debts = self.debts
        body, work = self.block(loop.body)
        work += 1
        trips = loop.most_trips if isinstance(loop, Loop) and self.debts == debts else None
        is_parallel = isinstance(loop, Loop) and loop.parallel
        if is_parallel and self.is_work_known and not self.has_polls:
            return [loop], 0
        if trips is not None and trips * work <= loops.POLL_INTERVAL:
            return [loop._replace(body=body)], trips * work
        self.has_polls = True
        before, cost, left, after = (Value(f"fuel{next(self.numbers)}", int64) for _ in range(4))
        price = constant(-work, int64)
        if isinstance(loop, Loop) and not is_parallel and _walks_scratch(loop):
            self.debts += 1
            return [
                loop._replace(body=body),
                Let(before, Instruction.READ, (_FUEL,)),
                Let(cost, Instruction.SCALE, (loop.trips, price)),
                Let(left, Instruction.OFFSET, (before, cost)),
                loops.Assign(_FUEL, left),
            ], 0
        body += [
            Let(before, Instruction.READ, (_FUEL,)),
            Let(left, Instruction.OFFSET, (before, price)),
            Let(after, Instruction.POLL, (left,)),
            loops.Assign(_FUEL, after),
        ]
        self.debts = debts
        return [loop._replace(body=body)], 0
