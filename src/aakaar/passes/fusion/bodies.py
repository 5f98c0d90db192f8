"""Write each stage as a function from loop variables to a value, turning views into offsets.

    %1 = permute %0 ; (1, 0)             map for i0 < 3, i1 < 2:
    %2 = exp %1                   ->       t0 = %0[3*i1 + i0]
                                           t1 = exp(t0)
                                           %2[2*i0 + i1] = t1

While a stage is being written, its buffers and scalars go by their nodes' serials.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from aakaar.ir import build, ops
from aakaar.ir import index as ix
from aakaar.ir.combiner import Combiner, adding
from aakaar.ir.dtypes import bool_, coerce, int64
from aakaar.ir.function import Function
from aakaar.ir.graph import Node, constant
from aakaar.ir.index import Index
from aakaar.ir.kernel import (
    Action,
    Apply,
    Literal,
    Load,
    Position,
    Scalar,
    Stage,
    Term,
    loop_name,
    term_name,
)
from aakaar.ir.ops import Kind
from aakaar.ir.requirements import require
from aakaar.passes.copies import storage
from aakaar.passes.fusion.calls import call_stage
from aakaar.passes.fusion.instances import Body, Instance, structure
from aakaar.passes.fusion.regrid import split_at_divisions
from aakaar.passes.fusion.stages import Stages
from aakaar.rules import attention, combining, products, writes
from aakaar.rules import reduction_order as reductions

At = tuple[Index, ...]  # an element's coordinates

_FIXED_LOOPS = (products.CONTRACT, *attention.ATTENDS)


def write_bodies(function: Function, stages: Stages) -> list[Instance]:
    """An instance of a body for each stage, in an order in which they can run."""
    instances: list[Instance] = []
    written: set[Node] = set()
    known: dict[Hashable, tuple[Body, list[int], list[int]]] = {}
    for node in function.nodes:
        if node not in stages.chosen or node in written:  # as a result is, with its maker
            continue
        written.update(results := stages.results(node))
        wiring, nodes = structure(node, results, stages.chosen)
        if found := known.get(key := (wiring, node in stages.written_out)):
            body, buffers, scalars = found
            new = [Instance(body, [nodes[n] for n in buffers], [nodes[n] for n in scalars])]
        elif len(new := _write(node, results, nodes, stages)) == 1:
            [own], place = new, {x: number for number, x in enumerate(nodes)}
            known[key] = own.body, [place[x] for x in own.buffers], [place[x] for x in own.scalars]
        instances += new
    return instances


def _write(
    node: Node, results: Sequence[Node], involved: list[Node], stages: Stages
) -> list[Instance]:
    """The node's stage, after those of any copies that it needs."""
    nodes, copies = {x.serial: x for x in involved}, list[Stage]()

    def stored(value: Node) -> Node:
        copy = build.like(ops.COPY, value)
        nodes[copy.serial] = copy
        stages.chosen.add(copy)
        copies.append(split_at_divisions(_Writer(copy, stages).stage(copy)))
        return copy

    if node.op.is_custom_call:
        stage = call_stage(node, results, lambda x: stored(constant(0, x.dtype)))
    else:
        stage = _Writer(results[0], stages).stage(node)
    if node.op is ops.UPDATE and _reads_what_it_overwrites(stage, node):
        base, target, value = node.operands
        stage = _Writer(node, stages).stage(node.with_operands([base, target, stored(value)]))
    if not node.op.is_custom_call and node.op not in _FIXED_LOOPS:
        stage = split_at_divisions(stage)
    first, *further = (x.serial for x in results)
    stage = stage._replace(buffer=first, further=tuple(further))
    return [Instance.of(x, nodes) for x in (*copies, stage)]


def _reads_what_it_overwrites(body: Stage, update: Node) -> bool:
    base = storage(update.operands[0]).serial
    return any(
        load.buffer == base and (body.action is Action.SCATTER or load.offset != body.offset)
        for load in body.loads()
    )


def _broadcast(at: At, operand: Node) -> At:
    trailing = at[len(at) - operand.rank :]
    if 1 not in operand.shape:
        return trailing
    return tuple(0 if n == 1 else i for i, n in zip(trailing, operand.shape, strict=True))


def _reshaped(at: At, shape: At, new: At) -> At:
    """The same element's position in `new`, taking each run of axes that merge or split alone.

    A position in a pad is out of range, and would otherwise carry into the axes around it.
    """
    position: At = ()
    start = end = 0
    while end < len(shape):
        end += 1
        size = ix.product(shape[start:end])
        for stop in range(len(position) + 1, len(new) + 1):
            if ix.product(run := new[len(position) : stop]) == size != 1:
                position += ix.unflatten(ix.flatten(at[start:end], shape[start:end]), run)
                start = end
                break
    return position + ix.unflatten(ix.flatten(at[start:], shape[start:]), new[len(position) :])


class _Writer:
    def __init__(self, owner: Node, stages: Stages) -> None:
        self.owner = owner  # the node's first result
        self.stages = stages
        self.extents: list[Index] = []
        self.terms: list[Term] = []
        self.numbers: dict[object, int] = {}
        self.values: dict[tuple[Node, At, int | None], int] = {}

    def loop(self, extent: Index) -> Index:
        if extent == 1:
            return 0
        self.extents.append(extent)
        return ix.counter(loop_name(len(self.extents) - 1), extent)

    def loops(self, shape: At) -> At:
        return tuple(self.loop(extent) for extent in shape)

    def finish(
        self, action: Action, at: At, *results: int, combiner: Combiner | None = None
    ) -> Stage:
        owner, extents, terms = self.owner, tuple(self.extents), tuple(self.terms)
        offset = ix.flatten(at, owner.shape)
        return Stage(
            action, 1, extents, terms, results, owner.dtype, owner.serial, offset, combiner
        )

    def stage(self, node: Node) -> Stage:
        match node.op:
            case combining.REDUCE if node not in self.stages.written_out:
                return self.reduction(node)
            case products.CONTRACT:
                a, b = node.operands
                is_served = not node.dtype.is_half and 1 not in (*a.shape[-2:], b.shape[-1])
                require(is_served, "contract: only matmul takes a half type or an extent of 1")
                *batch, i, j = at = self.loops(node.shape)
                k = self.loop(a.shape[-1])
                factors = self.value(a, (*batch, i, k)), self.value(b, (*batch, k, j))
                stage = self.finish(Action.CONTRACT, at, *factors, combiner=adding(node.dtype))
                return stage._replace(tf32=bool(node.attribute))
            case attention.ATTEND | attention.ATTEND_BACKWARD:
                return self.attention(node)
            case combining.SCAN:
                shape, (combiner, axis, _) = self.owner.shape, node.attribute
                at = self.loops(build.replace_axis(shape, axis, 1))
                at = build.replace_axis(at, axis, self.loop(shape[axis]))
                values = [self.value(x, at) for x in node.operands]
                return self.finish(Action.SCAN, at, *values, combiner=combiner)
            case ops.UPDATE:
                return self.update(node)
            case writes.PIECE:
                return self.piece(node)
            case ops.CHECK:
                at = self.loops(node.shape)
                return self.finish(Action.CHECK, at, *(self.value(x, at) for x in node.operands))
        at = self.loops(node.shape)
        return self.finish(Action.MAP, at, self.compute(node, at, None))

    def reduction(self, node: Node) -> Stage:
        shape, (combiner, axis, block) = node.operands[0].shape, node.attribute
        at, length = self.loops(self.owner.shape), shape[axis]
        start, step = at[axis] * (block or 0), self.loop(block or length)
        # A ragged block stops at the end of the axis, which `start + step` would not tell a view.
        along = build.replace_axis(at, axis, ix.counter("along", length))
        values = [self.value(x, along) for x in node.operands]
        action = Action.REDUCE_ROW if reductions.is_row(shape, axis) else Action.REDUCE_COLUMN
        stage = self.finish(action, at, *values, combiner=combiner)
        stage = stage.reindexed({"along": start + step}, 1, *stage.extents)
        return stage._replace(limit=length - start) if block and length % block != 0 else stage

    def attention(self, node: Node) -> Stage:
        """Its offset is that of its first result."""
        query, key, *_ = node.operands
        batch = self.loops(query.shape[:-2])
        i, j, e = self.loops((query.shape[-2], *key.shape[-2:]))
        places = [(*batch, *at) for at in ((i, e), (j, e), (j, e), (i, j), (i, j), (i, e))]
        action, matrices, rest = Action.ATTEND, places[:3], iter(node.operands)
        results = [self.value(next(rest), at) for at in places[:5]]
        if node.op is attention.ATTEND_BACKWARD:
            action, matrices = Action.ATTEND_BACKWARD, [*matrices, places[5]]
            results.append(self.value(next(rest), places[5]))
            statistics, mean = next(rest), next(rest)
            results += [self.value(statistics, (n, *batch, i)) for n in range(2)]
            results.append(self.value(mean, (*batch, i, 0)))
        if parts := node.attribute.parts:
            results += map(self.value, rest, [(), (), *matrices * (parts - 1)])
        at = (*batch[:-1], i, batch[-1], e) if node.attribute.interleaved else places[0]
        stage = self.finish(action, at, *results)
        return stage._replace(causal=node.attribute.causal, parts=parts)

    def update(self, node: Node) -> Stage:
        _, target, value = node.operands
        at = self.loops(target.shape)
        result = self.value(value, _broadcast(at, value))
        steps = build.place_steps(target)
        for step in reversed(steps):
            at, _ = self.through(step, at, None)
        action = Action.SCATTER if any(step.op is ops.GATHER for step in steps) else Action.UPDATE
        return self.finish(
            action, at, result, combiner=adding(node.dtype) if node.attribute else None
        )

    def piece(self, node: Node) -> Stage:
        (value, start, *_), axis = node.operands, node.attribute
        at = self.loops(value.shape)
        result = self.value(value, at)
        first = self.position(start, (), None, 0, node.shape[axis] - value.shape[axis])
        return self.finish(Action.PIECE, build.replace_axis(at, axis, first + at[axis]), result)

    def term(self, term: Term) -> int:
        key = (type(term), term, repr(term.value) if isinstance(term, Literal) else None)
        number = self.numbers.setdefault(key, len(self.terms))
        if number == len(self.terms):
            self.terms.append(term)
        return number

    def value(self, node: Node, at: At, guard: int | None = None) -> int:
        """The term for one element of `node`. Where `guard` is false it may be anything."""
        outer = guard
        while node.op.kind is Kind.VIEW or (node.op is ops.COPY and node not in self.stages.chosen):
            if node.op is not ops.COPY:
                at, guard = self.through(node, at, guard)
            node = node.operands[0]
        is_loaded = node.op is ops.INPUT or node in self.stages.chosen
        if (value := self.values.get((node, at, guard))) is None:
            value = self.values[node, at, guard] = (
                self.term(Load(node.dtype, node.serial, ix.flatten(at, node.shape), guard))
                if is_loaded
                else self.compute(node, at, guard)
            )
        if guard is None or guard == outer or is_loaded:
            return value
        zero = self.term(Literal(node.dtype, coerce(0, node.dtype)))
        return self.term(Apply(node.dtype, ops.WHERE, (guard, value, zero)))

    def compute(self, node: Node, at: At, guard: int | None) -> int:
        match node.op:
            case ops.CONSTANT:
                return self.term(Literal(node.dtype, node.attribute))
            case ops.SCALAR:
                return self.term(Scalar(node.dtype, node.serial))
            case ops.IOTA:
                return self.term(Position(int64, ix.flatten(at, node.shape)))
            case ops.EXTENT:
                return self.term(Position(int64, node.attribute))
            case ops.COPY:
                return self.value(node.operands[0], at, guard)
            case combining.REDUCE:
                return self.short_reduction(node, at, guard)[0]
            case ops.RESULT:
                return self.short_reduction(node.operands[0], at, guard)[int(node.attribute)]
        operands = tuple(self.value(x, _broadcast(at, x), guard) for x in node.operands)
        return self.term(Apply(node.dtype, node.op, operands))

    def short_reduction(self, node: Node, at: At, guard: int | None) -> list[int]:
        shape, combiner, axis = node.operands[0].shape, node.attribute.combiner, node.attribute.axis

        def term_of(x: Node, operands: list[int]) -> int:
            if x.op is ops.CONSTANT:
                return self.term(Literal(x.dtype, x.attribute))
            return self.term(Apply(x.dtype, x.op, tuple(operands)))

        def join(a: list[int], b: list[int]) -> list[int]:
            return list(combiner.apply(a, b, term_of))

        along = [build.replace_axis(at, axis, step) for step in range(shape[axis])]
        values = [[self.value(x, position, guard) for x in node.operands] for position in along]
        totals = reductions.written_out(values, reductions.is_row(shape, axis), join)
        if combiner.op is None or (combiner.op is ops.ADD and node.dtype.is_floating_point):
            starts = map(Literal, combiner.dtypes, combiner.identities)
            return join(totals, [*map(self.term, starts)])  # as in a loop, a sum drops -0.0
        return totals

    def position(self, node: Node, at: At, guard: int | None, low: Index, high: Index) -> Index:
        """An integer node's value as an index."""
        if (known := self.affine(node, at)) is not None:
            return known
        return ix.variable(term_name(self.value(node, at, guard)), low, high)

    def affine(self, node: Node, at: At) -> Index | None:
        """Its value, if that is a sum of sizes and coordinates. A gather by it is a plain view."""
        if node.op in (ops.CONSTANT, ops.EXTENT):
            known: Index = node.attribute
            return known
        if node.op is ops.IOTA:
            return ix.flatten(at, node.shape)
        if node.op not in (ops.ADD, ops.SUB) or node in self.stages.chosen:
            return None
        a, b = (self.affine(x, _broadcast(at, x)) for x in node.operands)
        return None if a is None or b is None else a + b if node.op is ops.ADD else a - b

    def through(self, view: Node, at: At, guard: int | None) -> tuple[At, int | None]:
        """Where in its operand the view's element lies, and the guard that says if it does."""
        x, *rest = view.operands
        match view.op:
            case ops.RESHAPE:
                return _reshaped(at, view.shape, x.shape), guard
            case ops.PERMUTE:
                return tuple(at[view.attribute.index(axis)] for axis in range(x.rank)), guard
            case ops.EXPAND:
                return _broadcast(at, x), guard
            case ops.WINDOW:
                axis, stride, dilation = view.attribute
                moved = at[axis] * stride + at[axis + 1] * dilation
                at = (*at[: axis + 1], *at[axis + 2 :])
            case ops.GATHER:
                axis = view.attribute
                moved = self.position(rest[0], at, guard, 0, x.shape[axis] - 1)
            case ops.SLICE:
                axis, step = view.attribute
                reach, last = (view.shape[axis] - 1) * step, x.shape[axis] - 1
                low, high = (0, last - reach) if step > 0 else (-reach, last)
                moved = self.position(rest[0], (), None, low, high) + at[axis] * step
            case ops.PAD:
                axis = view.attribute
                room = view.shape[axis] - x.shape[axis]
                moved = at[axis] - self.position(rest[0], (), None, 0, room)
                guard = self.inside(moved, x.shape[axis], guard)
        return build.replace_axis(at, axis, moved), guard

    def inside(self, index: Index, extent: Index, guard: int | None) -> int | None:
        """`guard`, narrowed to where `index` lies within `extent`."""
        for low, high in ((0, index), (index, extent - 1)):
            if not ix.provably_at_most(low, high):
                ends = self.term(Position(int64, low)), self.term(Position(int64, high))
                test = self.term(Apply(bool_, ops.LE, ends))
                guard = test if guard is None else self.term(Apply(bool_, ops.AND, (guard, test)))
        return guard
