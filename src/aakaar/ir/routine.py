"""The routine IR: what one thread of a custom kernel does, with every type known.

    routine   = array*, scalar*, block, statement*
    statement = value = op(value*)
              | value := value                     a change that only this thread's path makes
              | value = place | place = value | value = fetch_add(place, value)
              | require value
              | if value: statement*
              | while value: statement*            the body updates the value
              | barrier
    place     = array[value < value]               an index, and the length that it must be under

There are no jumps: `return`, `break` and `continue` have become flags. Values are bool, int64,
float32 or float64. An access out of bounds is skipped, and like a false `require` it fails the
launch with a code that holds its site and the value at fault.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from enum import Enum
from typing import NamedTuple

from aakaar.ir.dtypes import DType, float32, int64
from aakaar.ir.loops import Value
from aakaar.ir.ops import Op

SITE_BITS = 16  # the low part of a failure's code; the value at fault is clamped to the rest
LARGEST_CULPRIT = (1 << 63 - SITE_BITS) - 1
TYPICAL_TRIPS = 32

# What each thread is given, along x, y and z.
THREAD_IDS = tuple(Value(f"tid_{axis}", int64) for axis in "xyz")
BLOCK_IDS = tuple(Value(f"bid_{axis}", int64) for axis in "xyz")
GRID_SIZES = tuple(Value(f"gdim_{axis}", int64) for axis in "xyz")


class Access(Enum):
    READ = "read"
    WRITE = "write"  # starts with the tensor's values
    FILL = "fill"  # every element is written and none is read, so it may start with anything
    SHARED = "shared"  # a block's own, which starts as zeros


class Array(NamedTuple):
    name: str
    dtype: DType
    access: Access
    size: int = 0  # of shared memory


class Place(NamedTuple):
    array: int
    position: Value
    length: Value
    site: int


class Compute(NamedTuple):
    result: Value
    op: Op
    operands: tuple[Value, ...]


class Update(NamedTuple):
    result: Value
    value: Value


class Read(NamedTuple):
    result: Value
    place: Place


class Write(NamedTuple):
    place: Place
    value: Value


class FetchAdd(NamedTuple):
    result: Value
    place: Place
    value: Value


class Require(NamedTuple):
    condition: Value
    culprit: Value
    site: int


class Branch(NamedTuple):
    condition: Value
    body: list[Step]


class Repeat(NamedTuple):
    condition: Value
    body: list[Step]


class Meet(NamedTuple):
    """A barrier."""


Step = Compute | Update | Read | Write | FetchAdd | Require | Branch | Repeat | Meet
Assignment = Compute | Update | Read | FetchAdd


def walk(body: list[Step]) -> Iterator[Step]:
    waiting = body[::-1]
    while waiting:
        yield (step := waiting.pop())
        if isinstance(step, Branch | Repeat):
            waiting += step.body[::-1]


def inputs_of(step: Step) -> tuple[Value, ...]:
    match step:
        case Compute(_, _, operands):
            return operands
        case Update(_, value) | Branch(value) | Repeat(value):
            return (value,)
        case Read(_, place):
            return place.position, place.length
        case Write(place, value) | FetchAdd(_, place, value):
            return place.position, place.length, value
        case Require(condition, culprit):
            return condition, culprit
    return ()


def has_barrier(body: list[Step]) -> bool:
    return any(isinstance(step, Meet) for step in walk(body))


def split_failure(code: int) -> tuple[int, int]:
    """The site and the value at fault."""
    return code & (1 << SITE_BITS) - 1, code >> SITE_BITS


class Routine:
    """A launch's operands are its arrays (but for shared ones), its scalars, and its domain.

    The domain's shape is the grid, as (z, y, x), or else the exact number of threads.
    """

    def __init__(
        self,
        name: str,
        arrays: tuple[Array, ...],
        scalars: tuple[Value, ...],
        block: tuple[int, ...],
        body: list[Step],
    ) -> None:
        self.name, self.arrays, self.scalars, self.block = name, arrays, scalars, block
        self.body = body
        self.threads = math.prod(block)
        self.passed = tuple(array for array in arrays if array.access is not Access.SHARED)
        self.written = tuple(n for n, x in enumerate(self.passed) if x.access is not Access.READ)
        self.filled = frozenset(n for n in self.written if arrays[n].access is Access.FILL)
        self.cost = _cost(body)  # roughly the instructions of one thread

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return "\n".join(self.lines)

    @functools.cached_property
    def lines(self) -> list[str]:
        head = [f"{x.access.value} {x.name}: {x.dtype.name}[{x.size or ''}]" for x in self.arrays]
        head += [f"{value}: {value.type}" for value in self.scalars]
        title = f"def {self.name}({', '.join(head)}) in blocks of {self.block}:"
        return [title, *self._format(self.body, "  ")]

    def _format(self, body: list[Step], indent: str) -> Iterator[str]:
        for step in body:
            yield indent + self._format_step(step)
            if isinstance(step, Branch | Repeat):
                yield from self._format(step.body, indent + "  ")

    def _format_step(self, step: Step) -> str:
        def at(place: Place) -> str:
            return f"{self.arrays[place.array].name}[{place.position} < {place.length}]"

        match step:
            case Compute(result, op, operands):
                return f"{result}: {result.type} = {op.label}({', '.join(map(_spelled, operands))})"
            case Update(result, value):
                return f"{result} := {_spelled(value)}"
            case Read(result, place):
                return f"{result}: {result.type} = {at(place)}  # site {place.site}"
            case Write(place, value):
                return f"{at(place)} = {_spelled(value)}  # site {place.site}"
            case FetchAdd(result, place, value):
                return f"{result} = fetch_add({at(place)}, {_spelled(value)})  # site {place.site}"
            case Require(condition, culprit, site):
                return f"require {condition} of {culprit}  # site {site}"
            case Branch(condition):
                return f"if {condition}:"
            case Repeat(condition):
                return f"while {condition}:"
        return "barrier"


def _spelled(value: Value) -> str:
    """The text is a key to compiled code, so a constant must show its type."""
    return f"{value}f" if value.constant is not None and value.dtype is float32 else str(value)


def _cost(body: list[Step]) -> int:
    total = 0
    for step in body:
        if isinstance(step, Branch | Repeat):
            total += _cost(step.body) * (TYPICAL_TRIPS if isinstance(step, Repeat) else 1)
        else:
            total += step.op.cost if isinstance(step, Compute) else 1
    return total
