"""Make a kernel take its buffers and sizes from a table, so that one launch serves many tensors.

                                        kernel(table, entries, tasks):
    kernel(b0, b1, s0):                   for task in parallel(tasks):
      for i in parallel(n):      ->         entry = the last that starts at or before the task
        statements                          i, b0, b1, s0 = task - entry[0], entry[1], entry[2] ...
                                            statements

An entry is a row of 64-bit words: its first task, the address of each buffer, and each symbol.
All the entries share the scalars.
"""

from __future__ import annotations

from aakaar.codegen.builder import Builder, constant
from aakaar.ir import index as ix
from aakaar.ir import ops
from aakaar.ir.dtypes import DType, int64
from aakaar.ir.loops import Instruction, Let, Locate, Loop, Memory, Program, Space, Value

ENTRIES, TASKS = "table_entries", "table_tasks"  # the symbols of a kernel that has a table
_BUFFERS = (Space.INPUT, Space.OUTPUT)


class _Wrapper(Builder):
    """Its values' names differ from those of the program that it wraps."""

    def _fresh(self, prefix: str, dtype: DType, lanes: int, depth: int) -> Value:
        return super()._fresh(f"table_{prefix}", dtype, lanes, depth)

    def last_entry_up_to(self, task: Value, table: Memory, width: int) -> Value:
        """A binary search."""
        entries = self.index(ix.of(ix.Symbol(ENTRIES, 2)))
        found, count = self.accumulator(constant(0, int64)), self.accumulator(entries)
        goes_on = self.accumulator(self.less(1, entries))
        with self.repeat(goes_on):
            first, left = self.read(found), self.read(count)
            half = self.apply(ops.SHIFT_RIGHT, left, 1)
            middle, rest = self.add(first, half), self.sub(left, half)
            is_later = self.less(task, self.load(table, self.mul(middle, width)))
            self.assign(found, self.select(is_later, first, middle))
            self.assign(count, rest)
            self.assign(goes_on, self.less(1, rest))
        return self.read(found)

    def wrap(self, program: Program) -> Program:
        *prologue, loop = program.body
        assert isinstance(loop, Loop) and loop.parallel
        buffers = [memory for memory in program.memories if memory.space in _BUFFERS]
        table, width = Memory("table", Space.INPUT, int64), 1 + len(buffers) + len(program.symbols)
        with self.loop(ix.of(ix.Symbol(TASKS, 2)), parallel=True) as turn:
            task = self.index(turn)
            entry = self.mul(self.last_entry_up_to(task, table, width), width)
            words = (self.add(entry, number) for number in range(width))
            self._append(Let(loop.counter, ops.SUB, (task, self.load(table, next(words)))))
            for memory in buffers:
                self._append(Locate(memory, self.load(table, next(words))))
            for symbol in program.symbols:
                self._append(Let(symbol, Instruction.LOAD, (next(words),), table))
            for statement in (*prologue, *loop.body):
                self._append(statement)
        own, others = self.finish(), (x for x in program.memories if x not in buffers)
        return program._replace(
            memories=(table, *others), symbols=own.symbols, body=own.body, tasks=own.tasks
        )


def with_table(program: Program) -> Program:
    return _Wrapper().wrap(program)
