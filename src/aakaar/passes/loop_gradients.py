"""The VJP of a loop: a loop that goes back through its turns, and products after that.

    loop h xs w ; {                      loop dh dys hs ys w ; reversed {
      %3 = tanh (h @ w + x)       ->       %5 = (dh + dy) * (1 - y * y)
      return %3 %3 h                       return (%5 @ transpose w) %5
    }                                    }
                                         dw = transpose hs @ dxs

A turn reads whatever the forward loop has stacked, and computes the rest of its values again. If it
needs a carry that was not stacked, the forward loop runs once more for that.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from aakaar.ir import build, ops
from aakaar.ir.build import permute, reshape
from aakaar.ir.graph import Node, TensorType, ancestors
from aakaar.ir.index import Index
from aakaar.rules.loops import Loop, has_gradient, rebuilt, scan
from aakaar.rules.products import MATMUL, matmul
from aakaar.rules.reductions import SUM, reduce
from aakaar.rules.registry import Gradients

GradientsOf = Callable[[Sequence[Node], Mapping[Node, Node]], Gradients]


def _blank(type: TensorType) -> Node:
    """Stands for a value that is put in later, by `rebuilt`."""
    return Node(ops.EXAMPLE, *type)


def _conformed(x: Node, type: TensorType) -> Node:
    """Undo the widening of a half, and write its sizes as the body does."""
    return reshape(build.cast(x, type.dtype), type.shape)


def _only_moves(x: Node) -> bool:
    return x.op in (ops.RESHAPE, ops.PERMUTE) or (x.op is ops.COPY and x.attribute is None)


def _added(total: Node, x: Node) -> Node:
    """The gradient of a gather is a scatter into zeros, which would cost the whole table a turn."""
    if x.op is ops.UPDATE and x.attribute and x.dtype is total.dtype:
        base, *rest = x.operands
        if base.op is ops.CONSTANT and base.attribute == 0:
            return x.with_operands([total, *rest])
    return total + build.widen(x)


class _Gathered:
    """What the backward loop must gather of its turns' values, to make results from afterwards."""

    def __init__(self, count: Index, known: Mapping[Node, Node]) -> None:
        self._count, self._known = count, known
        self.stacks: dict[Node, Node] = {}  # for a value of a turn, the blank for its stack
        self.totals: dict[Node, Node] = {}  # and for its sum

    def stack(self, x: Node) -> Node:
        if x in self._known:
            return self._known[x]
        if x.op is ops.PERMUTE:
            return permute(self.stack(x.operands[0]), (0, *(axis + 1 for axis in x.attribute)))
        if _only_moves(x):
            return reshape(self.stack(x.operands[0]), (self._count, *x.shape))
        return self.stacks.setdefault(x, _blank(TensorType(x.dtype, (self._count, *x.shape))))

    def total(self, x: Node) -> Node:
        """The sum over the turns. That of a product is one product, with the turns in its depth."""
        if self._is_stacked(x):
            return reshape(reduce(SUM, build.widen(self.stack(x)), [0]), x.shape)
        if x.op is SUM and 0 in x.attribute and self._is_stacked(terms := x.operands[0]):
            rows = reshape(self.stack(terms), (self._count * terms.shape[0], *terms.shape[1:]))
            return reshape(reduce(SUM, build.widen(rows), x.attribute), x.shape)
        if x.op is MATMUL:
            left, right = map(self._end_to_end, (build.transpose(x.operands[0]), x.operands[1]))
            return matmul(build.transpose(left), right, x.attribute)
        if x.op is ops.PERMUTE:
            return permute(self.total(x.operands[0]), x.attribute)
        if _only_moves(x) or (x.op is ops.CAST and x.dtype.is_half):
            return reshape(self.total(x.operands[0]), x.shape)
        if x.op is ops.ADD and all(y.shape == x.shape for y in x.operands):
            return self.total(x.operands[0]) + self.total(x.operands[1])
        return self.totals.setdefault(x, _blank(build.widen(x).type))

    def _is_stacked(self, x: Node) -> bool:
        while _only_moves(x):
            x = x.operands[0]
        return x in self.stacks or x in self._known

    def _end_to_end(self, matrix: Node) -> Node:
        """The rows that it has in all the turns."""
        *batch, rows, columns = matrix.shape
        rank = matrix.rank
        moved = permute(self.stack(matrix), (*range(1, rank - 1), 0, rank - 1, rank))
        return build.widen(reshape(moved, (*batch, self._count * rows, columns)))


def loop_vjp(
    gradients_of: GradientsOf, grads: Gradients, outs: Sequence[Node], how: Loop, *nodes: Node
) -> Gradients:
    """Autodiff registers it, and hands in its `gradients_of`."""
    body, count = how.body, nodes[how.carried].shape[0]
    rows = [TensorType(x.dtype, (count, *x.shape)) for x in body.outputs[how.carried :]]
    types = [*body.inputs[: how.carried], *rows]
    operands = [build.cast(x, type.dtype) for x, type in zip(nodes, body.inputs, strict=True)]
    parameters = {x.attribute: x for x in body.nodes if x.op is ops.INPUT}
    inputs = [parameters.get(n) or _blank(type) for n, type in enumerate(body.inputs)]

    # A result that no gradient reaches gets no seed: zero times its derivative might be NaN.
    given = (n for n, grad in enumerate(grads) if grad and has_gradient(outs[n]))
    seeded, reached = how.needs(given, has_gradient)
    seeds = {n: _conformed(grads[n] or build.zeros_like(outs[n]), types[n]) for n in sorted(seeded)}
    blanks = {n: _blank(body.outputs[n].type) for n in seeds}
    # Copies keep the outputs apart, should one be returned twice.
    found = gradients_of(inputs, {build.like(ops.COPY, body.outputs[n]): blanks[n] for n in seeds})
    of_turn = [grad or build.zeros_like(x) for grad, x in zip(found, inputs, strict=True)]

    known = _stacks(how, inputs, operands, [*map(_conformed, outs, types)])
    known |= {blanks[n]: seed for n, seed in seeds.items() if n >= how.carried}
    gathered = _Gathered(count, known)
    _, sliced, summed = ([n for n in x if n in reached] for x in how.split(range(len(inputs))))
    afterwards = {n: gathered.stack(of_turn[n]) for n in sliced}
    afterwards |= {n: gathered.total(of_turn[n]) for n in summed}

    flowing = [n for n in seeds if n < how.carried]
    sums = [_added(total, x) for x, total in gathered.totals.items()]
    made = [*(of_turn[n] for n in flowing), *sums, *gathered.stacks]
    carried = {blanks[n]: seeds[n] for n in flowing}
    carried |= {total: build.zeros_like(total) for total in gathered.totals.values()}
    read = ancestors(made, operands_of=lambda x: () if x in known else x.operands)
    scanned = {x: known[x] for x in read if x in known}
    invariant = dict(zip(how.split(inputs)[2], how.split(operands)[2], strict=True))

    def turn(*given: Node) -> list[Node]:
        return rebuilt(made, dict(zip([*carried, *scanned, *invariant], given, strict=True)))

    groups = ([*x.values()] for x in (carried, scanned, invariant))
    results = scan(turn, next(groups), next(groups), next(groups), not how.reverse, count)
    filled = [*gathered.totals.values(), *gathered.stacks.values()]
    outside = dict(zip(filled, results[len(flowing) :], strict=True))
    finished = rebuilt(afterwards.values(), outside | {x: x for x in known.values()})
    gradients = dict(
        zip([*flowing, *afterwards], [*results[: len(flowing)], *finished], strict=True)
    )
    return [gradients.get(n) for n in range(len(operands))]


def _stacks(
    how: Loop, inputs: Sequence[Node], operands: Sequence[Node], outs: Sequence[Node]
) -> dict[Node, Node]:
    """For each value of the body that is kept for all the turns, its stack."""
    carries, rows, invariants = how.split(inputs)
    carried, scanned, invariant = how.split(operands)
    stacks = dict(zip(how.body.outputs[how.carried :], outs[how.carried :], strict=True))
    stacks |= zip(rows, scanned, strict=True)
    if not all(x in stacks for x in carries):
        history = scan(
            lambda *given: (*how.body.inline(*given)[: how.carried], *given[: how.carried]),
            *(carried, scanned, invariant, how.reverse),
        )
        stacks = dict(zip(carries, history[how.carried :], strict=True)) | stacks
    return {x: stack for x, stack in stacks.items() if x not in invariants}
