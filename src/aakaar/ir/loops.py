"""The loop IR: one kernel as structured loops over values with lanes.

    program   = memory*, parameter*, statement*
    statement = value = op(value*)                    arithmetic, by the graph's own ops
              | value = instruction(value*)           see Instruction
              | memory[value] = value [if value]
              | accumulator = value
              | for value in range(value): statement*       serial, or parallel over tasks
              | if value: statement*

A value is assigned once and is visible to the end of its block. Only accumulators change. All the
decisions are made by now: an emitter translates each statement as it stands.
"""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum
from typing import Any, NamedTuple

from aakaar.ir.dtypes import DType, Number
from aakaar.ir.index import Index
from aakaar.ir.ops import Op

THREADS = "threads"  # the size symbol that is bound to the number of threads a kernel runs on


class Value(NamedTuple):
    name: str
    dtype: DType
    lanes: int = 1
    constant: Number | None = None  # when set, every lane holds it and nothing defines the value

    def __str__(self) -> str:
        return self.name if self.constant is None else repr(self.constant)

    @property
    def type(self) -> str:
        return self.dtype.name if self.lanes == 1 else f"{self.dtype.name}x{self.lanes}"


class Space(Enum):
    INPUT = "input"  # does not change while it is being read
    OUTPUT = "output"
    SCRATCH = "scratch"  # private to a thread
    STATUS = "status"  # two int64: whether a check failed, and a value that failed it


class Memory(NamedTuple):
    name: str
    space: Space
    dtype: DType
    start: Value | None = None  # for scratch, the distance in bytes from its beginning


class Instruction(Enum):
    """Operations that have no counterpart in the graph."""

    LOAD = "load"  # offset, [mask] ; memory. Consecutive elements; masked lanes are zero
    GATHER = "gather"  # offsets, [mask] ; memory
    READ = "read"  # accumulator
    SPLAT = "splat"
    ASSEMBLE = "assemble"  # one value for each lane
    LANES = "lanes"  # 0, 1, 2 ...
    SHUFFLE = "shuffle"  # a, b ; lanes taken from the two laid end to end
    BITCAST = "bitcast"
    ANY = "any"
    QUOTIENT = "quotient"  # of a non-negative index by a positive one
    MODULUS = "modulus"
    CALL = "call"  # ; a C math function, applied to each lane
    PREFETCH = "prefetch"  # offset ; memory. Has no result worth using, and never faults

    @property
    def label(self) -> str:
        return str(self.value)


class Let(NamedTuple):
    result: Value
    op: Op | Instruction
    operands: tuple[Value, ...]
    attribute: Any = None


class Store(NamedTuple):
    memory: Memory
    offset: Value
    value: Value
    mask: Value | None


class Assign(NamedTuple):
    accumulator: Value
    value: Value


class Loop(NamedTuple):
    counter: Value
    trips: Value
    parallel: bool
    body: list[Statement]


class If(NamedTuple):
    condition: Value
    body: list[Statement]


Statement = Let | Store | Assign | Loop | If


class Program(NamedTuple):
    """Its arguments are, in order: the memories that are not scratch, the scalars, the symbols."""

    memories: tuple[Memory, ...]
    scalars: tuple[Value, ...]  # each arrives as a float64 or an int64
    symbols: tuple[Value, ...]
    body: list[Statement]  # holds exactly one parallel loop, at its end
    tasks: Index
    scratch_bytes: Index

    def __str__(self) -> str:
        head = [f"{m.space.value} {m.name}: {m.dtype.name}[]" for m in self.memories]
        head += [f"{value}: {value.type}" for value in self.scalars + self.symbols]
        return "\n".join([f"def kernel({', '.join(head)}):", *_format(self.body, "  ")])


def walk(body: list[Statement]) -> Iterator[Statement]:
    for statement in body:
        yield statement
        if isinstance(statement, Loop | If):
            yield from walk(statement.body)


def _format_let(let: Let) -> str:
    if isinstance(let.attribute, Memory):
        offset, *mask = let.operands
        return f"{let.op.label} {let.attribute.name}[{offset}]" + "".join(f" if {m}" for m in mask)
    arguments = [*let.operands] if let.attribute is None else [*let.operands, let.attribute]
    return f"{let.op.label}({', '.join(map(str, arguments))})"


def _format(body: list[Statement], indent: str) -> Iterator[str]:
    for statement in body:
        match statement:
            case Let(result):
                yield f"{indent}{result}: {result.type} = {_format_let(statement)}"
            case Store(memory, offset, value, mask):
                yield f"{indent}{memory.name}[{offset}] = {value}" + (f" if {mask}" if mask else "")
            case Assign(accumulator, value):
                yield f"{indent}{accumulator} = {value}"
            case Loop(counter, trips, parallel, inner):
                yield f"{indent}for {counter} in {'parallel' if parallel else 'range'}({trips}):"
                yield from _format(inner, indent + "  ")
            case If(condition, inner):
                yield f"{indent}if {condition}:"
                yield from _format(inner, indent + "  ")
