"""A loop that stays a loop, in the form of JAX's `scan`.

    for turn in range(count):       or from the last turn to the first
        *carried, *rows = body(*carried, *(x[turn] for x in scanned), *invariant)
    return *carried, *(the rows of each turn, stacked)

The count is the length of the scanned operands, so it may be a symbol. A loop with nothing to scan
scans an empty tensor of that length.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from aakaar.ir import build, ops
from aakaar.ir.arrays import Array, from_storage, storage_type, to_storage
from aakaar.ir.dtypes import bool_
from aakaar.ir.function import Function
from aakaar.ir.graph import Node, TensorType, ancestors, constant
from aakaar.ir.index import Index
from aakaar.ir.ops import COMPOSITES, Kind, Op
from aakaar.ir.primitives import (
    Convention,
    convention,
    convention_of,
    is_tuple,
    reference,
    result_types,
    shape_rule,
    types_of,
)
from aakaar.ir.requirements import InvalidIR, require, within
from aakaar.ir.sizes import hint
from aakaar.rules.batch import Batch, batching
from aakaar.rules.registry import expand, expansion, formula

T = TypeVar("T")


class Loop(NamedTuple):
    body: Function
    carried: int  # how many of the operands are, and as many of the results
    scanned: int  # one or more
    reverse: bool

    def split(self, operands: Sequence[T]) -> tuple[Sequence[T], Sequence[T], Sequence[T]]:
        """Into the carried, the scanned and the invariant."""
        end = self.carried + self.scanned
        return operands[: self.carried], operands[self.carried : end], operands[end:]

    def needs(
        self, results: Iterable[int], through: Callable[[Node], bool] = bool
    ) -> tuple[set[int], set[int]]:
        """The results, with the carries that they depend on in any turn, and the operands read."""
        needed = set(results)
        while True:
            outputs = [self.body.outputs[n] for n in needed]
            reached = ancestors(outputs, (), lambda node: filter(through, node.operands))
            read = {x.attribute for x in reached if x.op is ops.INPUT}
            if not (more := {n for n in read if n < self.carried} - needed):
                return needed, read
            needed |= more


LOOP = Op("loop", Kind.ANCHOR, Loop, is_custom_call=True)  # *carried, *scanned, *invariant
DETACH = Op("detach", Kind.POINTWISE_COMPOSITE, stops_gradient=True)  # as a body has no history


def scan(
    body: Callable[..., Node | Iterable[Node]],
    carried: Sequence[Node] = (),
    scanned: Sequence[Node] = (),
    invariant: Sequence[Node] = (),
    reverse: bool = False,
    count: Index | None = None,
) -> tuple[Node, ...]:
    """The last carries, and then the stacked rows. `count` is needed only if nothing is scanned.

    `body` takes the carries, a row of each scanned operand and the invariants, and may read no
    other tensor. It returns the next carries, and then any rows to stack.
    """
    counting = [] if count is None else [constant(False, bool_, (count, 0))]
    scanned = [*counting, *scanned]

    def turn(*parameters: Node) -> Node | Iterable[Node]:
        return body(*parameters[: len(carried)], *parameters[len(carried) + len(counting) :])

    rows = [TensorType(x.dtype, x.shape[1:]) for x in scanned]
    types = [*(x.type for x in carried), *rows, *(x.type for x in invariant)]
    try:
        attribute = Loop(Function.trace(turn, types), len(carried), len(scanned), reverse)
        loop = build.several(LOOP, *carried, *scanned, *invariant, attribute=attribute)
        _check_signature(loop)
    except InvalidIR as error:
        raise ValueError(f"scan: {error}") from None
    return build.results(loop)


def count_of(loop: Node) -> Index:
    first_scanned: Node = loop.operands[loop.attribute.carried]
    return first_scanned.shape[0]


def runs_once(node: Node) -> bool:
    return node.op is LOOP and count_of(node) == 1


def only_turn(loop: Node) -> Node:
    """The results of a loop that runs once, with no loop."""
    how: Loop = loop.attribute
    carried, scanned, invariant = how.split(loop.operands)
    made = how.body.inline(*carried, *(build.reshape(x, x.shape[1:]) for x in scanned), *invariant)
    return build.tuple_of(map(build.reshape, made, (x.shape for x in types_of(loop))))


def _stacked(loop: Node, rows: Iterable[Node | TensorType]) -> list[TensorType]:
    return [TensorType(row.dtype, (count_of(loop), *row.shape)) for row in rows]


@result_types(LOOP)
def _loop_types(loop: Node) -> list[TensorType]:
    body, carried = loop.attribute.body, loop.attribute.carried
    return [*body.inputs[:carried], *_stacked(loop, body.outputs[carried:])]


def _check_signature(loop: Node) -> None:
    """Sizes are compared exactly: two symbols with equal hints may differ in another run."""
    how: Loop = loop.attribute
    scanned = how.split(loop.operands)[1]
    require(scanned and scanned[0].rank, "needs a count, or an operand with an axis to scan")
    carries, rows, invariants = how.split(how.body.inputs)
    for what, nodes, wanted in (
        ("the operands", loop.operands, [*carries, *_stacked(loop, rows), *invariants]),
        ("the next carries", how.body.outputs[: how.carried], list(carries)),
    ):
        found, expected = (", ".join(map(str, x)) for x in ([x.type for x in nodes], wanted))
        require(found == expected, f"{what} are ({found}), not ({expected})")


@shape_rule(LOOP)
def _check_loop(loop: Node, *operands: Node) -> None:
    from aakaar.ir.verify import verify_graph

    _check_signature(loop)
    with within("the body"):
        require(not loop.attribute.body.scalars, "takes scalars")
        verify_graph(loop.attribute.body)


@convention(LOOP)
def _loop_convention(loop: Node) -> Convention:
    how: Loop = loop.attribute
    calls = (convention_of(x) for x in how.body.nodes if x.op.is_custom_call)
    return Convention(
        aliases={n: n for n in range(how.carried)},
        unread={n for n, x in enumerate(loop.operands) if 0 in x.shape},
        is_check=any(x.op is ops.CHECK for x in how.body.nodes) or any(x.is_check for x in calls),
    )


@reference(LOOP)
def _loop_in_numpy(loop: Node, *operands: Array) -> list[Array]:
    from aakaar.ir.interpreter import interpret

    body, how, types = loop.attribute.body, loop.attribute, types_of(loop)
    while any(x.op.kind in COMPOSITES for x in body.nodes):
        body = body.rewrite(lambda x: expand(x) if x.op.kind in COMPOSITES else build.untupled(x))
    stored = [to_storage(x, type.dtype) for x, type in zip(operands, body.inputs, strict=True)]
    carries, scanned, invariant = how.split(stored)
    stacks = [np.empty([*map(hint, x.shape)], storage_type(x.dtype)) for x in types[how.carried :]]
    for turn in range(len(scanned[0]))[:: -1 if how.reverse else 1]:
        made = interpret(body, [*carries, *(x[turn, ...] for x in scanned), *invariant], ())
        carries = made[: how.carried]
        for stack, row in zip(stacks, made[how.carried :], strict=True):
            stack[turn] = row
    return [from_storage(x, type.dtype) for x, type in zip([*carries, *stacks], types, strict=True)]


def has_gradient(x: Node) -> bool:
    return (x.dtype.is_floating_point or is_tuple(x)) and not x.op.stops_gradient


def rebuilt(outputs: Iterable[Node], given: Mapping[Node, Node]) -> list[Node]:
    """The outputs, built again with other nodes in place of some that they are made from."""
    outputs, made = list(outputs), dict(given)
    for node in ancestors(outputs, stop=given):
        made[node] = node.with_operands(made[x] for x in node.operands)
    return [made[x] for x in outputs]


@formula(LOOP)
def _loop_of_formulas(loop: Node) -> Node:
    how: Loop = loop.attribute
    body = how.body.rewrite(lambda x: formula[x.op](x) if x.op in formula else x)
    return build.several(LOOP, *loop.operands, attribute=how._replace(body=body))


@expansion(DETACH)
def _detach(node: Node, x: Node) -> Node:
    return x


def _swapped(x: Node) -> Node:
    return build.permute(x, (1, 0, *range(2, x.rank)))


@batching(LOOP)
def _loop_batched(batch: Batch, loop: Node, *operands: Node) -> Node:
    """A carry differs between examples if any turn can make it, however it starts."""
    how: Loop = loop.attribute
    given = {n for n, x in enumerate(operands) if x in batch.forms}
    needs = (how.needs([n]) for n in range(len(how.body.outputs)))
    differs = [not given.isdisjoint(read | {n for n in x if n < how.carried}) for x, read in needs]
    batched = given | {n for n in range(how.carried) if differs[n]}

    def turn(*parameters: Node) -> list[Node]:
        forms = {n: Node(ops.EXAMPLE, *how.body.inputs[n]) for n in batched}
        inner = Batch(batch.size, {example: parameters[n] for n, example in forms.items()})
        outputs = how.body.inline(*(forms.get(n, x) for n, x in enumerate(parameters)))
        for node in ancestors(outputs):
            inner.add(node)
        return [inner.whole(x) if differs[n] else x for n, x in enumerate(outputs)]

    lifted = [batch.whole(x) if n in batched else x for n, x in enumerate(operands)]
    carried, scanned, invariant = how.split(lifted)
    scanned = [_swapped(x) if n in batched else x for n, x in enumerate(scanned, how.carried)]
    return build.tuple_of(
        (_swapped(x) if n >= how.carried else x) if differs[n] else batch.whole(x)
        for n, x in enumerate(scan(turn, carried, scanned, invariant, how.reverse))
    )
