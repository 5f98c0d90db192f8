"""The kernel IR: what the fuser hands to a back end. It says what to compute, not in what loops.

    kernel = form, buffer*, scalar*, stage*
    stage  = for row < rows, i0 < extent, i1 < extent ...:
                 term*
                 buffer[index], ... [combiner]= term, ... [from identity, ...]
    term   = buffer[index] [if term] | scalar | literal | position(index) | op(term*)

Views are gone: every read is an offset into a dense buffer. Rows are independent of each other,
and a stage reads what an earlier stage of its kernel wrote only within its own row. The variable
`t3` in an index is the value of term 3, and is promised to lie within its bounds.
"""

from __future__ import annotations

import functools
import itertools
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from aakaar.ir.combiner import Combiner
from aakaar.ir.dtypes import DType, Number
from aakaar.ir.index import Index, atoms, counter, flatten, product, stride, substitute, variables
from aakaar.ir.ops import Op
from aakaar.ir.primitives import Convention
from aakaar.ir.sizes import Shape, format_shape
from aakaar.ir.tags import Tag

ROW = "row"
PANEL = 16  # a CPU's product reads weights in place if they lie in blocks of this many columns
SHORT = 8  # a reduction of at most this length can be written out in place of a loop


def loop_name(depth: int) -> str:
    return f"i{depth}"


def term_name(number: int) -> str:
    return f"t{number}"


def is_term_name(name: str) -> bool:
    return name[0] == "t" and name[1:].isdecimal()


def is_gathered(offset: Index) -> bool:
    """Whether it depends on a term, such as a loaded position, and not on loops alone."""
    return any(map(is_term_name, variables(offset)))


class Load(NamedTuple):
    dtype: DType
    buffer: int
    offset: Index
    guard: int | None  # where this term is false, nothing is read and the value is zero


class Scalar(NamedTuple):
    dtype: DType
    slot: int


class Literal(NamedTuple):
    dtype: DType
    value: Number


class Position(NamedTuple):
    dtype: DType
    offset: Index


class Apply(NamedTuple):
    dtype: DType
    op: Op
    operands: tuple[int, ...]


Term = Load | Scalar | Literal | Position | Apply
Numbering = Sequence[int] | Mapping[int, int]


class Action(Tag):
    """What a stage does with its results. The last loop of a reduction or a scan is its axis."""

    MAP = "map"
    REDUCE_ROW = "reduce_row"  # neighbours along the axis are neighbours in memory
    REDUCE_COLUMN = "reduce_column"  # they are far apart
    CONTRACT = "contract"  # sums the product of its two results
    ATTEND = "attend"  # over queries, keys and features; its results are the op's operands
    ATTEND_BACKWARD = "attend_backward"
    SCAN = "scan"
    UPDATE = "update"  # stores to some elements of a buffer that already holds the base
    PIECE = "piece"  # stores one part of a concatenation, and leaves the others as they are
    SCATTER = "scatter"  # an update in which two iterations may meet at one element
    CHECK = "check"  # stores its first result, and fails where the second is false
    CUSTOM = "custom"  # a custom call, with a term for each operand


PARTIAL_WRITES = frozenset({Action.UPDATE, Action.SCATTER})
PLAIN_STORES = (Action.MAP, Action.PIECE)  # each point has an element of its own, which it replaces
REDUCTIONS = frozenset({Action.REDUCE_ROW, Action.REDUCE_COLUMN})
_PRODUCT_FLOPS = {
    Action.CONTRACT: 2,
    Action.ATTEND: 4,
    Action.ATTEND_BACKWARD: 10,
}
_JOINTS = {Action.CONTRACT: " * ", Action.CHECK: " if "}


class Call(NamedTuple):
    """What the schedule of a custom call works from."""

    op: Op
    attribute: Any  # whose repr must show all of it
    operand_shapes: tuple[Shape, ...]
    result_shapes: tuple[Shape, ...]
    convention: Convention


class Stage(NamedTuple):
    """One loop nest, which makes the results of one node of the graph."""

    action: Action
    rows: Index
    extents: tuple[Index, ...]  # of the loops within a row
    terms: tuple[Term, ...]
    results: tuple[int, ...]  # the numbers of the terms that the action takes
    dtype: DType
    buffer: int  # that it writes, at `offset`
    offset: Index
    combiner: Combiner | None = None  # how a result joins what is there; None replaces it
    limit: Index | None = None  # the last loop also stops here: a ragged final block
    tf32: bool = False  # a contraction may round its factors to TF32
    ordered: bool = False  # on a GPU, a scatter, a reduction or a scan keeps to one order
    causal: bool = False  # in attention, a query sees no later key
    parts: int = 0  # in attention on tensor cores, each matrix is the sum of this many halves
    call: Call | None = None
    further: tuple[int, ...] = ()  # the buffers of the node's results after the first

    @property
    def outputs(self) -> tuple[int, ...]:
        """The buffers that it writes."""
        return (self.buffer, *self.further)

    @property
    def is_check(self) -> bool:
        """Whether it may fail."""
        return self.call.convention.is_check if self.call else self.action is Action.CHECK

    @property
    def has_epilogue(self) -> bool:
        """Whether it is a custom call that maps may join."""
        return self.call is not None and self.call.convention.has_epilogue

    @property
    def has_axis(self) -> bool:
        return self.action in REDUCTIONS or self.action in (Action.CONTRACT, Action.SCAN)

    @property
    def free_extents(self) -> tuple[Index, ...]:
        """The loops whose iterations are independent."""
        return self.extents[:-1] if self.has_axis else self.extents

    @property
    def points(self) -> Index:
        return self.rows * product(self.extents)

    @property
    def flat_position(self) -> Index:
        """How many points of the row come before the current one."""
        loops = [counter(loop_name(depth), extent) for depth, extent in enumerate(self.extents)]
        return flatten(loops, self.extents)

    @property
    def cost(self) -> int:
        """Roughly the instructions for one point."""
        if self.call is not None:
            return self.call.convention.cost
        own = sum(t.op.cost if isinstance(t, Apply) else isinstance(t, Load) for t in self.terms)
        return own + (self.combiner.cost - 1 if self.combiner else 0)  # one op comes with the store

    @property
    def stores_densely(self) -> bool:
        return self.stride(self.offset, loop_name(0)) == 1

    def is_dense(self, loop: str, along: str) -> bool:
        """Whether some load that depends on `loop` reads neighbours as the loop `along` counts."""
        offsets = (x.offset for x in self.loads() if self.stride(x.offset, loop) != 0)
        return any(self.stride(offset, along) == 1 for offset in offsets)

    def loads(self) -> Iterator[Load]:
        return (term for term in self.terms if isinstance(term, Load))

    def terms_behind(self, term: Term) -> Iterator[Term]:
        """Those that a term is computed from, or that say where and whether it reads."""
        needed = set(inputs_of(term))
        for number in reversed(range(len(self.terms))):
            if term_name(number) in needed:
                needed |= inputs_of(self.terms[number])
                yield self.terms[number]

    def loads_behind(self, term: Term) -> list[Load]:
        return [x for x in self.terms_behind(term) if isinstance(x, Load)]

    def indices(self) -> Iterator[Index]:
        yield self.offset
        if self.limit is not None:
            yield self.limit
        yield from (term.offset for term in self.terms if isinstance(term, Load | Position))

    def reindexed(self, values: Mapping[str, Index], rows: Index, *extents: Index) -> Stage:
        """The same stage in new loops, given each old loop variable in terms of them."""
        return self._replace(
            rows=rows,
            extents=extents,
            terms=tuple(
                term._replace(offset=substitute(term.offset, values))
                if isinstance(term, Load | Position)
                else term
                for term in self.terms
            ),
            offset=substitute(self.offset, values),
            limit=None if self.limit is None else substitute(self.limit, values),
        )

    def renumbered(self, buffers: Numbering, scalars: Numbering) -> Stage:
        """The same stage, with a new number for each of its buffers and scalars."""

        def renumber(term: Term) -> Term:
            if isinstance(term, Load):
                return Load(term.dtype, buffers[term.buffer], term.offset, term.guard)
            return Scalar(term.dtype, scalars[term.slot]) if isinstance(term, Scalar) else term

        first, *further = (buffers[buffer] for buffer in self.outputs)
        terms = tuple(map(renumber, self.terms))
        return self._replace(terms=terms, buffer=first, further=tuple(further))

    def stride(self, offset: Index, name: str) -> Index | None:
        """How far `offset` moves along the loop `name`; None if that is irregular."""
        if not is_gathered(offset):
            return stride(offset, name)
        moving: set[str] = set()
        for number, term in enumerate(self.terms):
            if not (moving | {name}).isdisjoint(inputs_of(term)):
                moving.add(term_name(number))
        return stride(offset, name) if moving.isdisjoint(variables(offset)) else None


def inputs_of(term: Term) -> frozenset[str]:
    """The names of the loop variables and terms that `term` uses."""
    match term:
        case Apply(operands=operands):
            return frozenset(map(term_name, operands))
        case Load(offset=offset, guard=int(guard)):
            return variables(offset) | {term_name(guard)}
        case Load(offset=offset) | Position(offset=offset):
            return variables(offset)
    return frozenset()


class Form(Tag):
    """The shape of a whole kernel. A back end has a schedule for each."""

    MAP = "map"  # stages share one loop, i0
    ROWS = "rows"  # stages run one after another on each row
    COLUMNS = "columns"  # column reductions over (i0, axis), then maps over i0
    CONTRACT = "contract"  # a contraction whose row is its batch, then maps over its rows
    SCAN = "scan"  # one scan over (i0, axis)
    ATTENTION = "attention"  # one stage, whose row is a head
    CUSTOM = "custom"  # a stage whose op has a schedule of its own, then any epilogue
    HORIZONTAL = "horizontal"  # the stages of its members, which are independent kernels


class Role(Tag):
    INPUT = "input"
    OUTPUT = "output"
    LOCAL = "local"  # written and read inside the kernel alone


class Operand(NamedTuple):
    role: Role
    dtype: DType
    size: Index


class _KernelFields(NamedTuple):
    form: Form
    buffers: tuple[Operand, ...]
    scalars: tuple[DType, ...]
    stages: tuple[Stage, ...]
    members: tuple[Kernel, ...] = ()


class Kernel(_KernelFields):
    """Kernels that print alike compute alike, so the text serves as a key, and is kept."""

    @functools.cached_property
    def numbers(self) -> dict[Role, list[int]]:
        """Its buffers, by their roles."""
        return {role: [n for n, x in enumerate(self.buffers) if x.role is role] for role in Role}

    @property
    def work(self) -> Index:
        return sum(stage.points * max(stage.cost, 1) for stage in self.stages)

    @property
    def flops(self) -> Index:
        total: Index = 0
        for stage in self.stages:
            applied = sum(isinstance(term, Apply) for term in stage.terms)
            each = _PRODUCT_FLOPS.get(stage.action, applied + (stage.combiner is not None))
            each = stage.call.convention.flops if stage.call else each
            total += stage.points * (each // 2 if stage.causal else each)
        return total

    def traffic(self) -> list[tuple[Index, Index]]:
        """For each buffer in memory, the bytes that the loops touch and the bytes that it has."""
        touched: list[Index] = [0] * len(self.buffers)
        for stage in self.stages:
            points = stage.points
            for buffer in (*stage.outputs, *(load.buffer for load in stage.loads())):
                touched[buffer] += points
        return [
            (count * buffer.dtype.itemsize, buffer.size * buffer.dtype.itemsize)
            for buffer, count in zip(self.buffers, touched, strict=True)
            if buffer.role is not Role.LOCAL
        ]

    def bytes_moved(self, size_of: Callable[[Index], int]) -> int:
        """Memory traffic, if every element that the kernel touches moves once."""
        return sum(min(size_of(touched), size_of(size)) for touched, size in self.traffic())

    def __str__(self) -> str:
        return self._text

    @functools.cached_property
    def _text(self) -> str:
        lines = [f"{self.form.value} kernel:"]
        if self.members:
            for text, run in itertools.groupby(map(str, self.members)):
                lines.append(textwrap.indent(f"{len(list(run))} x {text}", "  "))
            return "\n".join(lines)
        for number, buffer in enumerate(self.buffers):
            lines.append(f"  {buffer.role.value} b{number}: {buffer.dtype.name}[{buffer.size}]")
        lines += [f"  scalar a{slot}: {dtype.name}" for slot, dtype in enumerate(self.scalars)]
        for stage in self.stages:
            lines += ["  " + line for line in _format_stage(stage)]
        return "\n".join(lines)


def side_by_side(members: Sequence[Kernel]) -> Kernel:
    """One kernel, whose buffers, scalars and stages are those of its members, end to end."""
    buffers: list[Operand] = []
    scalars: list[DType] = []
    stages: list[Stage] = []
    for member in members:
        own_buffers = range(len(buffers), len(buffers) + len(member.buffers))
        own_scalars = range(len(scalars), len(scalars) + len(member.scalars))
        stages += [stage.renumbered(own_buffers, own_scalars) for stage in member.stages]
        buffers += member.buffers
        scalars += member.scalars
    return Kernel(Form.HORIZONTAL, tuple(buffers), tuple(scalars), tuple(stages), tuple(members))


def _format_term(term: Term) -> str:
    match term:
        case Load(_, buffer, offset, guard):
            return f"b{buffer}[{offset}]" + ("" if guard is None else f" if {term_name(guard)}")
        case Scalar(_, slot):
            return f"a{slot}"
        case Literal(_, value):
            return repr(value)
        case Position(_, offset):
            return f"position({offset})"
        case Apply(_, op, operands):
            return f"{op.label}({', '.join(map(term_name, operands))})"


def _format_stage(stage: Stage) -> Iterator[str]:
    loops = [f"{ROW} < {stage.rows}"]
    loops += [f"{loop_name(depth)} < {extent}" for depth, extent in enumerate(stage.extents)]
    limit = "" if stage.limit is None else f" and < {stage.limit}"
    notes = ", in tf32" * stage.tf32 + ", causal" * stage.causal + ", in order" * stage.ordered
    notes += f", parts={stage.parts}" if stage.parts else ""
    yield f"{stage.action.value} for {', '.join(loops)}{limit}{notes}:"
    # A schedule simplifies offsets by these bounds, so the text, as a key, must hold them.
    used = (atom for index in stage.indices() for atom in atoms(index) if is_term_name(atom.text))
    bounds = sorted({f"  assume {atom.low} <= {atom.text} <= {atom.high}" for atom in used})
    for number, term in enumerate(stage.terms):
        yield f"  {term_name(number)}: {term.dtype.name} = {_format_term(term)}"
    yield from bounds
    if (call := stage.call) is not None:
        made = (
            f"b{n}{format_shape(x)}" for n, x in zip(stage.outputs, call.result_shapes, strict=True)
        )
        given = (f"{term_name(n)}{format_shape(x)}" for n, x in enumerate(call.operand_shapes))
        text = f"{', '.join(made)} = {call.op.label}({', '.join(given)}) ; {call.attribute!r}"
        yield from ("  " + line for line in text.splitlines())
        return
    results = _JOINTS.get(stage.action, ", ").join(map(term_name, stage.results))
    targets = ", ".join(f"b{buffer}[{stage.offset}]" for buffer in stage.outputs)
    text = f"{targets} = {results}"
    if stage.combiner is not None:
        text = f"{targets} {stage.combiner.label}= {results}"
        if stage.action in REDUCTIONS or stage.action is Action.SCAN:
            text += f" {stage.combiner.start}"
        if stage.action is Action.SCAN:
            text += " in " + ", ".join(dtype.name for dtype in stage.combiner.dtypes)
    yield from ("  " + line for line in text.splitlines())
