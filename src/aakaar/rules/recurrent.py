"""The steps of recurrent networks: one at a time, and as a loop over a sequence.

A step takes two products, `projected` of the input and `fed_back` of the hidden values, each with
its gates side by side. RECUR is a loop whose body follows from its operands, so unlike a LOOP it
holds no sizes, and the batch may be a symbol too.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from aakaar.ir import build, ops
from aakaar.ir.build import extent, like, reshape, where
from aakaar.ir.graph import Node, TensorType, constant
from aakaar.ir.index import Index
from aakaar.ir.ops import FLOATS, Kind, Op
from aakaar.ir.primitives import result_types, shape_rule, types_of
from aakaar.ir.requirements import require, require_alike, require_shape, sizes_of
from aakaar.ir.sizes import Shape, fixed
from aakaar.rules.activations import RELU, SIGMOID
from aakaar.rules.loops import LOOP, scan
from aakaar.rules.products import LINEAR, matmul
from aakaar.rules.registry import Gradients, derivative, expansion


class Step(NamedTuple):
    state: list[Node]  # the hidden values, and for an LSTM the cell's
    saved: list[Node]  # what its gradient would need a product to make again


class Cell(NamedTuple):
    """A kind of step. Its third operand is the last part of the state."""

    step: Callable[[Node, Node, Node], Step]
    gates: int
    parts: int  # of the state
    saved: tuple[int, ...]  # the width of each, in gates


class Recurrent(NamedTuple):
    cell: str
    number: int  # of this pass among a network's layers and directions, and so its row of the state
    reverse: bool
    masked: bool  # it is told which sequences are running, and the others keep their state
    biased: bool
    tf32: bool


GATES = Op("gates", Kind.COMPOSITE, int)  # x, zeros like a gate. The last axis in equal parts
STEP = Op("step", Kind.COMPOSITE, str, domain=FLOATS)  # projected, fed_back, hidden. Names its cell
LSTM_STEP = Op("lstm_step", Kind.COMPOSITE, domain=FLOATS)  # projected, fed_back, cell
# x, weight, [bias], *state, [is running], weight, [bias], [projection]. Its results are the state
# with its own row replaced and then, for each step, the hidden values, the state before, and what
# the step saves
RECUR = Op("recur", Kind.COMPOSITE, Recurrent, domain=FLOATS, is_product=True)


def _gates(x: Node, count: int, gate: Node) -> tuple[Node, ...]:
    return build.results(build.several(GATES, x, build.zeros_like(gate), attribute=count))


@result_types(GATES)
def _gate_types(node: Node) -> list[TensorType]:
    x, gate = node.operands
    return [TensorType(x.dtype, gate.shape)] * int(node.attribute)


@expansion(GATES)
def _slices(node: Node, x: Node, gate: Node) -> Node:
    axis, width = x.rank - 1, gate.shape[-1]
    starts = (extent(n * width) for n in range(node.attribute))
    return build.tuple_of(build.narrow(x, axis, start, width) for start in starts)


@derivative(GATES)
def _gates_vjp(grads: Gradients, outs: Sequence[Node], count: int, *_: Node) -> Gradients:
    """One map that picks among the gradients, where slices would pad each and add them up."""
    *leading, width = outs[0].shape
    number = build.positions((count, width), 0)
    *earlier, whole = (
        reshape(grad or build.zeros_like(out), (*leading, 1, width))
        for grad, out in zip(grads, outs, strict=True)
    )
    for n, grad in enumerate(earlier):
        whole = where(number.equals(n), grad, whole)
    return (reshape(whole, (*leading, count * width)),)


def _plain(activation: Op) -> Cell:
    def step(projected: Node, fed_back: Node, hidden: Node) -> Step:
        return Step([like(activation, projected + fed_back)], [])

    return Cell(step, gates=1, parts=1, saved=())


def _lstm(projected: Node, fed_back: Node, cell: Node) -> Step:
    """A sigmoid is tanh(x / 2) / 2 + 1 / 2. So all the gates take one map, as an epilogue."""
    column, width = build.iota(projected.shape[-1:]), cell.shape[-1]
    is_candidate = (column >= extent(2 * width)) & (column < extent(3 * width))
    scale = build.dense(where(is_candidate, constant(1, cell.dtype), 0.5))
    squashed = like(ops.TANH, (projected + fed_back) * scale)
    admit, keep, candidate, show = _gates(squashed, 4, cell)
    admit, keep, show = (build.fma(x, 0.5, 0.5) for x in (admit, keep, show))
    cell = build.fma(keep, cell, admit * candidate)
    return Step([show * like(ops.TANH, cell), cell], [squashed])


def _gru(projected: Node, fed_back: Node, hidden: Node) -> Step:
    inputs, hiddens = _gates(projected, 3, hidden), _gates(fed_back, 3, hidden)
    reset, keep = (like(SIGMOID, inputs[n] + hiddens[n]) for n in (0, 1))
    candidate = like(ops.TANH, build.fma(reset, hiddens[2], inputs[2]))
    hidden = build.fma(keep, hidden - candidate, candidate)
    return Step([hidden], [reset, keep, candidate, hiddens[2]])


CELLS = {
    "tanh": _plain(ops.TANH),
    "relu": _plain(RELU),
    "lstm": Cell(_lstm, gates=4, parts=2, saved=(4,)),
    "gru": Cell(_gru, gates=3, parts=1, saved=(1, 1, 1, 1)),
}


@shape_rule(STEP, LSTM_STEP)
def _step_shape(node: Node, projected: Node, fed_back: Node, state: Node) -> Shape | None:
    require_alike(projected, fed_back, state)
    *leading, width = sizes_of(state)
    gates = (*leading, CELLS[node.attribute or "lstm"].gates * width)
    require(sizes_of(projected) == sizes_of(fed_back) == gates, f"the products must be {gates}")
    return state.shape if node.op is STEP else None


@expansion(STEP)
def _step(node: Node, *operands: Node) -> Node:
    return CELLS[node.attribute].step(*operands).state[0]


@result_types(LSTM_STEP)
def _hidden_and_cell(node: Node) -> list[TensorType]:
    return [node.operands[-1].type] * 2


@expansion(LSTM_STEP)
def _lstm_step(node: Node, *operands: Node) -> Node:
    return build.tuple_of(_lstm(*operands).state)


def recur_shapes(cell: Cell, length: Index, state: Sequence[Shape]) -> list[Shape]:
    """Of the results, given those of the state's parts."""
    stacks = [(length, *part[1:]) for part in state]
    *leading, width = stacks[-1]
    return [*state, stacks[0], *stacks, *((*leading, count * width) for count in cell.saved)]


class _Operands(NamedTuple):
    x: Node
    inward: Sequence[Node]  # the input's weight, and any bias
    state: Sequence[Node]
    mask: Sequence[Node]
    weights: Sequence[Node]

    @classmethod
    def of(cls, how: Recurrent, nodes: Sequence[Node]) -> _Operands:
        state = 2 + how.biased
        mask = state + CELLS[how.cell].parts
        weights = mask + how.masked
        ends = (1, state, mask, weights, len(nodes))
        return cls(nodes[0], *(nodes[start:end] for start, end in itertools.pairwise(ends)))


@result_types(RECUR)
def _recur_types(node: Node) -> list[TensorType]:
    x, _, state, *_ = _Operands.of(node.attribute, node.operands)
    shapes = recur_shapes(CELLS[node.attribute.cell], x.shape[0], [part.shape for part in state])
    return [TensorType(x.dtype, shape) for shape in shapes]


@shape_rule(RECUR)
def _check_recur(node: Node, *operands: Node) -> None:
    how: Recurrent = node.attribute
    x, inward, state, _, weights = _Operands.of(how, operands)
    require(len(weights) - how.biased in (1, 2), f"has {len(operands)} operands")
    require_alike(x, *inward, *state, *weights)
    (passes, batch, width), hidden = sizes_of(state[-1]), sizes_of(state[0])[2]
    require(how.number < passes, f"the state has no row {how.number}")
    rows = CELLS[how.cell].gates * width
    require(x.rank == 3 and sizes_of(x)[1] == batch, "the input does not fit the state")
    require_shape("the input's weight", inward[0], (rows, x.shape[2]))
    require_shape("the state's weight", weights[0], (rows, hidden))


def _with_fixed_widths(x: Node, count: int) -> Node:
    """Two models' widths would become symbols, and lose the relations between them."""
    return reshape(x, (*x.shape[:-count], *map(fixed, x.shape[-count:])))


def _own_row(how: Recurrent, part: Node) -> Node:
    return reshape(build.narrow(part, 0, extent(how.number), 1), part.shape[1:])


def _with_own_row(how: Recurrent, part: Node, row: Node) -> Node:
    return where(build.positions(part.shape, 0).equals(how.number), row, part)


def _as_loop(how: Recurrent, given: _Operands) -> Node:
    """The input's product comes before it, for all the steps at once."""
    cell = CELLS[how.cell]

    def linear(x: Node, weight: Node, *bias: Node) -> Node:
        shape = (*x.shape[:-1], weight.shape[0])
        return Node(LINEAR, x.dtype, shape, (x, weight, *bias), how.tf32)

    def turn(*parameters: Node) -> list[Node]:
        before, (projected, *rest) = parameters[: cell.parts], parameters[cell.parts :]
        mask, weights = rest[: how.masked], rest[how.masked :]
        fed_back = linear(before[0], *weights[: 1 + how.biased])
        state, saved = cell.step(projected, fed_back, before[-1])
        for projection in weights[1 + how.biased :]:
            state[0] = linear(state[0], projection)
        for is_running in mask:
            state = [where(is_running, new, old) for new, old in zip(state, before, strict=True)]
        return [*state, state[0], *before, *saved]

    carried = [_with_fixed_widths(_own_row(how, part), 1) for part in given.state]
    scanned = [_with_fixed_widths(linear(given.x, *given.inward), 1), *given.mask]
    invariant = [_with_fixed_widths(x, x.rank) for x in given.weights]
    return scan(turn, carried, scanned, invariant, how.reverse)[0].operands[0]


@expansion(RECUR)
def _recur(node: Node, *operands: Node) -> Node:
    given = _Operands.of(how := node.attribute, operands)
    made = [*build.results(_as_loop(how, given))]
    for n, part in enumerate(given.state):
        made[n] = _with_own_row(how, part, made[n])
    return build.tuple_of(map(reshape, made, (x.shape for x in types_of(node))))


@derivative(RECUR)
def _recur_vjp(grads: Gradients, outs: Sequence[Node], how: Recurrent, *nodes: Node) -> Gradients:
    """The loop's own, from the results at hand, and then that of the input's product."""
    given = _Operands.of(how, nodes)
    loop, parts = _as_loop(how, given), len(given.state)
    seeds = [*(grad and _own_row(how, grad) for grad in grads[:parts]), *grads[parts:]]
    made = [*(_own_row(how, out) for out in outs[:parts]), *outs[parts:]]
    gradients = derivative[LOOP](seeds, made, loop.attribute, *loop.operands)
    found = [grad or build.zeros_like(x) for grad, x in zip(gradients, loop.operands, strict=True)]
    for n, part in enumerate(given.state):
        found[n] = _with_own_row(how, grads[n] or build.zeros_like(part), found[n])
    grad = build.as_matrix(found.pop(parts))
    of_x = reshape(matmul(grad, given.inward[0], how.tf32), given.x.shape)
    of_weight = matmul(build.transpose(grad), build.as_matrix(given.x), how.tf32)
    return [of_x, of_weight, *[grad] * how.biased, *found]
