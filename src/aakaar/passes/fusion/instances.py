"""Let stages that do equal work, as a model's layers do, share one body.

    %5 = exp (%4 * %1)                  body: b2[i0] = exp(b0[i0] * b1[i0])
    %9 = exp (%8 * %2)         ->       instances: (%4, %1, %5) and (%8, %2, %9)

Index arithmetic is the costly part of fusion, and it is done once for each body.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import NamedTuple

from aakaar.ir import index as ix
from aakaar.ir import ops
from aakaar.ir.graph import Node
from aakaar.ir.index import Index
from aakaar.ir.kernel import ROW, Scalar, Stage
from aakaar.passes.fusion import regrid


class Body:
    """A stage whose buffers and scalars are numbered by first use, and what fusion asks of it."""

    def __init__(self, stage: Stage) -> None:
        self.stage, self.action, self.loads = stage, stage.action, list(stage.loads())
        self.cost, self.points, self.row_counts = stage.cost, stage.points, regrid.row_counts(stage)
        self.size = ix.product(stage.call.result_shapes[0] if stage.call else stage.free_extents)
        self.read = list(dict.fromkeys(load.buffer for load in self.loads))
        self.read_where_written = {x.buffer for x in self.loads if x.offset == stage.offset}
        found = (atom for index in stage.indices() for atom in ix.atoms(index))
        self.divisions = len({x for x in found if isinstance(x, ix.Division) and x.variables})
        self._in_rows: dict[Index, Stage] = {}
        self._stays: dict[tuple[int, Index, Index], bool] = {}

    @functools.cached_property
    def run_length(self) -> Index:
        return regrid.run_length(self.stage)

    def as_rows(self, rows: Index) -> Stage:
        if rows not in self._in_rows:
            self._in_rows[rows] = regrid.as_rows(self.stage, rows)
        return self._in_rows[rows]

    def stays_in_row(self, buffer: int, size: Index, rows: Index) -> bool:
        """Whether each of so many rows reads only its own row of a buffer of this size."""
        if (key := (buffer, size, rows)) not in self._stays:
            length = size // rows
            start = ix.counter(ROW, rows) * length
            offsets = (x.offset - start for x in self.as_rows(rows).loads() if x.buffer == buffer)
            self._stays[key] = all(
                ROW not in ix.variables(x) and ix.provably_within(x, length) for x in offsets
            )
        return self._stays[key]


class Instance(NamedTuple):
    """A body, and the nodes that its buffers and scalars stand for."""

    body: Body
    buffers: list[Node]
    scalars: list[Node]

    @classmethod
    def of(cls, stage: Stage, nodes: Mapping[int, Node]) -> Instance:
        """From a stage whose buffers and scalars go by their nodes' serials."""
        used = dict.fromkeys([*(load.buffer for load in stage.loads()), *stage.outputs])
        slots = dict.fromkeys(term.slot for term in stage.terms if isinstance(term, Scalar))
        buffers, scalars = ({x: n for n, x in enumerate(serials)} for serials in (used, slots))
        body = Body(stage.renumbered(buffers, scalars))
        return cls(body, [nodes[x] for x in buffers], [nodes[x] for x in scalars])

    @property
    def reads(self) -> list[Node]:
        return [self.buffers[number] for number in self.body.read]

    @property
    def results(self) -> list[Node]:
        return [self.buffers[number] for number in self.body.stage.outputs]


def structure(
    node: Node, results: Sequence[Node], stored: Collection[Node]
) -> tuple[Hashable, list[Node]]:
    """A key for all that the body of `node` is written from, and those nodes in the key's order.

    Of a parameter, a result, and whatever else is `stored`, only the type matters.
    """
    numbers = {x: number for number, x in enumerate(dict.fromkeys([node, *results]))}
    nodes, own, key = list(numbers), len(numbers), list[Hashable]()
    for number, x in enumerate(nodes):
        op = x.op
        if number and (number < own or x in stored or op is ops.INPUT or op is ops.SCALAR):
            key.append((x.dtype, x.shape, op is ops.SCALAR))
            continue
        entry = [op, x.dtype, x.shape, None if op is ops.CHECK else x.attribute_key]
        for operand in x.operands:
            if operand not in numbers:
                numbers[operand] = len(nodes)
                nodes.append(operand)
            entry.append(numbers[operand])
        key.append(tuple(entry))
    return tuple(key), nodes
