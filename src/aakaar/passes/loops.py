"""Drop what a loop does not need, pack its weights before it, and write one turn of it as a
function of whole buffers.

    loop h xs ; {                     turn(h, ys, xs, counter):
      %2 = h + x             ->         %2 = h + (slice xs counter)
      return %2 %2                      return %2 (update ys (slice place counter) %2)
    }

A turn goes through the whole pipeline, and `planning/loops.py` puts its plan into the outer one.
"""

from __future__ import annotations

from collections import defaultdict

from aakaar.ir import build, ops
from aakaar.ir.dtypes import int64
from aakaar.ir.function import Function
from aakaar.ir.graph import Node, constant
from aakaar.ir.index import product
from aakaar.ir.primitives import types_of
from aakaar.ir.sizes import at_most
from aakaar.ir.target import Target
from aakaar.passes.decompose import decompose
from aakaar.passes.simplify import simplify
from aakaar.rules.loops import LOOP, Loop, count_of, rebuilt, scan
from aakaar.rules.products import LINEAR, MATMUL, in_panels, is_transposed
from aakaar.rules.registry import expand

CACHED_MATRIX = 1 << 17  # elements that stay in a core's own cache from turn to turn


def loops_in(function: Function) -> list[Node]:
    return [node for node in function.nodes if node.op is LOOP]


def prune_loops(function: Function) -> Function:
    """Dead code elimination for loops' results and operands, such as unwanted gradients."""
    if not loops_in(function):
        return function
    function = simplify(function)  # equal loops would differ once each had only its own results
    live, used = set(function.outputs), defaultdict[Node, set[int]](set)
    kept: dict[Node, tuple[set[int], set[int]]] = {}
    for node in filter(live.__contains__, reversed(function.nodes)):
        if node.op is ops.RESULT:
            used[node.operands[0]].add(node.attribute)
        if node.op is LOOP:
            results, read = node.attribute.needs(used[node])
            kept[node] = results, read | {n for n in results if n < node.attribute.carried}
        live.update(
            x for n, x in enumerate(node.operands) if node not in kept or n in kept[node][1]
        )
    made: dict[Node, Node] = {}
    for node in function.nodes:
        new = build.untupled(node.with_operands(made[x] for x in node.operands))
        made[node] = _pruned(new, *kept[node]) if node in kept else new
    return function.returning(made[output] for output in function.outputs)


def _pruned(loop: Node, results: set[int], read: set[int]) -> Node:
    how: Loop = loop.attribute
    parts = [constant(0, *type) for type in types_of(loop)]
    if count_of(loop) == 0:
        return build.tuple_of([*loop.operands[: how.carried], *parts[how.carried :]])

    def body(*given: Node) -> list[Node]:
        kept = dict(zip(sorted(read), given, strict=True))
        inputs = (kept.get(n) or constant(0, *type) for n, type in enumerate(how.body.inputs))
        return [x for n, x in enumerate(how.body.inline(*inputs)) if n in results]

    numbers = how.split(range(len(loop.operands)))
    carried, scanned, invariant = ([loop.operands[n] for n in x if n in read] for x in numbers)
    made = scan(body, carried, scanned, invariant, how.reverse, count_of(loop))
    for number, result in zip(sorted(results), made, strict=True):
        parts[number], result.origin, result.operands[0].origin = result, loop.origin, loop.origin
    return build.tuple_of(parts)


def hoist_invariants(function: Function, target: Target) -> Function:
    """Loop-invariant code motion for what a body stores, such as the panels of its weights."""
    if not loops_in(function):
        return function
    function = function.rewrite(lambda x: _hoisted(x, target.prepacks) if x.op is LOOP else x)
    return decompose(function, target.reduction_order)  # what leaves a body may be a composite


def _packed(left: Node, matrix: Node) -> Node:
    """The matrix, read from a prepared copy if one suits its product with `left` better."""
    if product(left.shape[:-1]) == 1:  # a vector adds up dense rows sooner than it sums along them
        is_better = is_transposed(matrix) and at_most(matrix.size, CACHED_MATRIX)
        return build.prepared(matrix) if is_better else matrix
    is_fixed = all(isinstance(extent, int) and extent > 1 for extent in matrix.shape)
    return in_panels(matrix) if is_fixed else matrix


def _varying(how: Loop, body: Function) -> set[Node]:
    found: set[Node] = set()
    for x in body.nodes:
        is_source = x.op is ops.INPUT and x.attribute < how.carried + how.scanned
        if is_source or not found.isdisjoint(x.operands):
            found.add(x)
    return found


def _reading_packed(how: Loop) -> Function:
    body = how.body.rewrite(lambda x: expand(x) if x.op is LINEAR else x)
    made, varying = dict[Node, Node](), _varying(how, body)
    for x in body.nodes:
        operands = [made[operand] for operand in x.operands]
        if x.op is MATMUL and x.operands[1] not in varying and x.operands[1].rank == 2:
            operands[1] = _packed(*operands)
        made[x] = x.with_operands(operands)
    return body.returning(made[output] for output in body.outputs)


def _hoisted(loop: Node, packs: bool) -> Node:
    how: Loop = loop.attribute
    body = _reading_packed(how) if packs else how.body
    varying = _varying(how, body)
    copies = [x for x in body.nodes if x.op is ops.COPY and x.attribute and x not in varying]
    if not copies:
        return loop
    inputs = [x for x in body.nodes if x.op is ops.INPUT]
    stored = rebuilt(copies, {x: loop.operands[x.attribute] for x in inputs})

    def turn(*given: Node) -> list[Node]:
        outside = dict(zip(copies, given[len(body.inputs) :], strict=True))
        return rebuilt(body.outputs, outside | {x: given[x.attribute] for x in inputs})

    carried, scanned, invariant = how.split([*loop.operands, *stored])
    return scan(turn, carried, scanned, invariant, how.reverse)[0].operands[0]


def one_turn(loop: Node, outer: Function) -> Function:
    """It takes the loop's results so far, which are donated, and then the operands that are not
    carried. Its scalars are those of `outer`, and then the counter."""
    how: Loop = loop.attribute
    results = types_of(loop)

    def turn(*given: Node) -> list[Node]:
        at = build.extent(count_of(loop) - 1) - given[-1] if how.reverse else given[-1]
        carries, stacks = given[: how.carried], given[how.carried : len(results)]
        _, scanned, invariant = how.split([*carries, *given[len(results) : len(inputs)]])
        rows = [build.reshape(build.narrow(x, 0, at, 1), x.shape[1:]) for x in scanned]
        made = list(how.body.inline(*carries, *rows, *invariant))
        for number, stack in enumerate(stacks, how.carried):
            row = build.narrow(build.place(stack), 0, at, 1)
            made[number] = build.update(stack, row, made[number])
        return made

    inputs = [*results, *(x.type for x in loop.operands[how.carried :])]
    return Function.trace(turn, inputs, (*outer.scalars, int64), range(len(results)))
