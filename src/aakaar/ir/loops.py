"""The loop IR: one kernel as structured loops over values with lanes.

    program   = memory*, parameter*, statement*
    statement = value = op(value*)                    arithmetic, by the graph's own ops
              | value = instruction(value*)           see Instruction
              | memory[value] (= | +=) value [if value]       += is atomic
              | accumulator = value
              | memory at value                       one that is no argument, by its address
              | for value in range(value): statement*         serial, unrolled or parallel
              | while accumulator: statement*
              | if value: statement*
              | barrier (warp | block)
              | accumulator* = intrinsic(value | address)*    on a GPU

The parallel loop's tasks go to CPU threads or to GPU blocks. On a GPU every thread of a block runs
the whole program, and a load or store of several lanes is aligned to their size, or to 16 bytes.

A value is assigned once and is visible to the end of its block. Only accumulators change. All the
decisions are made by now: an emitter translates each statement as it stands.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from aakaar.ir.dtypes import DType, Number
from aakaar.ir.index import Index
from aakaar.ir.ops import Op
from aakaar.ir.tags import Tag

THREADS = "threads"  # the size symbol that is bound to the number of threads a kernel runs on
POLL_INTERVAL = 1 << 22  # operations on elements, after which a CPU thread polls for Ctrl-C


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


class Space(Tag):
    INPUT = "input"  # does not change while it is being read
    OUTPUT = "output"
    SCRATCH = "scratch"  # private to a CPU thread or a GPU block
    SHARED = "shared"  # a GPU block's memory on the chip
    STATUS = "status"  # two int64: not zero once a check fails, and a value that failed it


class Memory(NamedTuple):
    name: str
    space: Space
    dtype: DType
    start: Value | None = None  # bytes into the scratch, or into dynamic shared memory
    size: int | None = None  # for shared memory, in elements

    @property
    def is_argument(self) -> bool:
        return self.space not in (Space.SCRATCH, Space.SHARED)


class Instruction(Tag):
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
    OFFSET = "offset"  # a sum of indices, which unlike the user's integers cannot overflow
    SCALE = "scale"  # their product
    QUOTIENT = "quotient"  # of a non-negative index by a positive one [; a type that holds both]
    MODULUS = "modulus"
    CALL = "call"  # ; a C math function, applied to each lane
    PREFETCH = "prefetch"  # offset ; memory. Has no result worth using, and never faults
    PREFETCH_L2 = "prefetch_l2"  # the same, for what would only crowd L1 until it is needed
    FETCH_ADD = "fetch_add"  # offset, value ; memory. Adds atomically, and gives what was there
    POLL = "poll"  # fuel. If that is negative, leaves a CPU kernel on Ctrl-C, or else refills it
    VOTE = "vote"  # a barrier of the GPU block, which gives whether any thread's flag is true
    THREAD = "thread"  # its number within the GPU block
    EXCHANGE = "exchange"  # value, lane: that value in another thread of the warp

    @property
    def label(self) -> str:
        return str(self.value)


PREFETCHES = (Instruction.PREFETCH, Instruction.PREFETCH_L2)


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
    adds: bool = False


class Assign(NamedTuple):
    accumulator: Value
    value: Value


class Locate(NamedTuple):
    memory: Memory
    address: Value


class Loop(NamedTuple):
    counter: Value
    trips: Value
    parallel: bool
    body: list[Statement]
    unrolled: bool | None = None  # None leaves it to the target's own compiler
    most_trips: int | None = None  # unless that depends on a size symbol


class While(NamedTuple):
    condition: Value  # an accumulator
    body: list[Statement]


class If(NamedTuple):
    condition: Value
    body: list[Statement]


class Barrier(NamedTuple):
    whole_block: bool


class Address(NamedTuple):
    memory: Memory
    offset: Value

    def __str__(self) -> str:
        return f"&{self.memory.name}[{self.offset}]"


class Intrinsic(NamedTuple):
    """A GPU instruction that has an effect, perhaps a later one, or that threads run together."""

    name: str
    accumulators: tuple[Value, ...]  # that it updates in place
    operands: tuple[Value | Address, ...]


Statement = Let | Store | Assign | Locate | Loop | While | If | Barrier | Intrinsic


class Program(NamedTuple):
    """Its arguments are, in order: memories, scalars and symbols."""

    memories: tuple[Memory, ...]
    scalars: tuple[Value, ...]  # each arrives as a float64 or an int64
    symbols: tuple[Value, ...]
    body: list[Statement]  # holds exactly one parallel loop, at its end
    tasks: Index
    scratch_bytes: Index
    block_threads: int = 1
    resident_blocks: int | None = None  # on a multiprocessor; it sets the registers of a thread
    members: tuple[tuple[Program, int], ...] = ()  # in place of a body: each runs so many times

    @property
    def shared_bytes(self) -> int:
        """The dynamic shared memory of a block."""
        ends = (
            int(m.start.constant or 0) + m.size * m.dtype.itemsize
            for m in self.memories
            if m.start is not None and m.size is not None
        )
        return max(ends, default=0)

    def __str__(self) -> str:
        if self.members:
            return "\n".join(f"# {count} x\n{member}" for member, count in self.members)
        head = [f"{m.space.value} {m.name}: {m.dtype.name}[]" for m in self.memories]
        head += [f"{value}: {value.type}" for value in self.scalars + self.symbols]
        return "\n".join([f"def kernel({', '.join(head)}):", *_format(self.body, "  ")])


def walk(body: list[Statement]) -> Iterator[Statement]:
    for statement in body:
        yield statement
        if isinstance(statement, Loop | While | If):
            yield from walk(statement.body)


def _format_let(let: Let) -> str:
    if let.op is Instruction.FETCH_ADD:
        return f"fetch_add({let.attribute.name}[{let.operands[0]}], {let.operands[1]})"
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
            case Store(memory, offset, value, mask, adds):
                line = f"{indent}{memory.name}[{offset}] {'+=' if adds else '='} {value}"
                yield line + (f" if {mask}" if mask else "")
            case Barrier(whole_block):
                yield f"{indent}barrier {'block' if whole_block else 'warp'}"
            case Intrinsic(name, accumulators, operands):
                updated = f"{', '.join(map(str, accumulators))} = " if accumulators else ""
                yield f"{indent}{updated}{name}({', '.join(map(str, operands))})"
            case Assign(accumulator, value):
                yield f"{indent}{accumulator} = {value}"
            case Locate(memory, address):
                yield f"{indent}{memory.name}: {memory.dtype.name}[] at {address}"
            case Loop(counter, trips, parallel, inner, unrolled):
                kind = "parallel" if parallel else "unrolled" if unrolled else "range"
                yield f"{indent}for {counter} in {kind}({trips}):"
                yield from _format(inner, indent + "  ")
            case If(condition, inner) | While(condition, inner):
                yield f"{indent}{'if' if isinstance(statement, If) else 'while'} {condition}:"
                yield from _format(inner, indent + "  ")
