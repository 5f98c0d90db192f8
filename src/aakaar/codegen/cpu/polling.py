"""Make a kernel whose tasks may be long poll for Ctrl-C. Between tasks, the runner does.

                                        fuel = POLL_INTERVAL
    for i in range(n):                  for i in range(n):
      for j in range(8):         ->       for j in range(8):
        a statement                         a statement
                                          fuel = poll(fuel - 16)

Only a loop that may be long uses up fuel, so the short ones inside it stay as they are.
"""

from __future__ import annotations

import itertools
import math

from aakaar.codegen.builder import constant
from aakaar.ir.dtypes import int64
from aakaar.ir.loops import (
    POLL_INTERVAL,
    Assign,
    If,
    Instruction,
    Let,
    Loop,
    Program,
    Statement,
    Store,
    Value,
    While,
)

_FUEL = Value("fuel", int64)


def add_polls(program: Program, is_work_known: bool) -> Program:
    """`is_work_known` says that the kernel's `work` tells the runner how many tasks make a poll."""
    poller = _Poller(is_work_known)
    body, _ = poller.block(program.body)
    if not poller.has_polls:
        return program
    return program._replace(body=[Assign(_FUEL, constant(POLL_INTERVAL, int64)), *body])


class _Poller:
    def __init__(self, is_work_known: bool) -> None:
        self.is_work_known, self.has_polls = is_work_known, False
        self.numbers = itertools.count()

    def block(self, body: list[Statement]) -> tuple[list[Statement], int]:
        """The statements with their polls, and the most work that they do outside long loops."""
        polled, work = [], 0
        for statement in body:
            if isinstance(statement, Let):
                work += statement.result.lanes
            elif isinstance(statement, Store):
                work += statement.value.lanes
            elif isinstance(statement, If):
                inner, inner_work = self.block(statement.body)
                statement, work = statement._replace(body=inner), work + inner_work
            elif isinstance(statement, Loop | While):
                statement, loop_work = self.loop(statement)
                work += loop_work
            polled.append(statement)
        return polled, work

    def loop(self, loop: Loop | While) -> tuple[Statement, int]:
        body, work = self.block(loop.body)
        work += 1
        trips = math.inf if isinstance(loop, While) or loop.most_trips is None else loop.most_trips
        is_parallel = isinstance(loop, Loop) and loop.parallel
        if is_parallel and self.is_work_known and not self.has_polls:
            return loop, 0
        if trips * work <= POLL_INTERVAL:
            return loop._replace(body=body), int(trips * work)
        self.has_polls = True
        before, left, after = (Value(f"fuel{next(self.numbers)}", int64) for _ in range(3))
        body += [
            Let(before, Instruction.READ, (_FUEL,)),
            Let(left, Instruction.OFFSET, (before, constant(-work, int64))),
            Let(after, Instruction.POLL, (left,)),
            Assign(_FUEL, after),
        ]
        return loop._replace(body=body), 0
