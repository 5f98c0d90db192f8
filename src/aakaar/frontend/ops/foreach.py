"""Apply one elementwise update, or one reduction, to each of many tensors.

Few tensors get nodes of their own, which fuse with whatever makes their values. So do any that
`jit` records. Many are computed first. The formula is then captured once, on stand-ins, and runs
on them all from a table. Either way gives the same bits.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from aakaar.compiler import settings
from aakaar.compiler.backends import backend_for
from aakaar.compiler.foreach import jobs_for
from aakaar.compiler.tables import Job
from aakaar.engine import cells, interrupts, pending
from aakaar.engine.execution import compute
from aakaar.engine.functions import abstract
from aakaar.engine.pending import Pending
from aakaar.frontend.core import jit_hooks, nesting
from aakaar.frontend.core.capture import current
from aakaar.frontend.core.columns import Column, flattened, overlap, share_owners, sorted_rows
from aakaar.frontend.core.handle import wrap
from aakaar.frontend.core.history import no_grad
from aakaar.frontend.core.write_through import one_step
from aakaar.ir import ops
from aakaar.ir.arrays import Array
from aakaar.runtime import turns

if TYPE_CHECKING:
    from aakaar.frontend.tensor_class import Tensor

FEW = 32  # tensors


class Batch(NamedTuple):
    """`update` takes a tensor from each column, and changes all but the last `read` in place.

    Those of a row have one shape, but for the columns in `scalars`, which have no dimensions.
    """

    update: Callable[..., object]
    columns: Sequence[Sequence[Tensor]]
    read: int = 0
    scalars: Collection[int] = ()

    def record(self) -> None:
        for row in zip(*self.columns, strict=True):
            self.update(*row)

    def located(self) -> list[Column]:
        written = len(self.columns) - self.read
        return [
            Column.of(tensors, is_written=n < written, is_scalar=n in self.scalars)
            for n, tensors in enumerate(self.columns)
        ]


def takes_table(count: int) -> bool:
    """Whether so many tensors are computed first, and then run from a table."""
    if count <= FEW or jit_hooks.current.hooks or nesting.current.transforms:
        return False
    return not (settings.current.options.check_nan or settings.current.options.interpret)


def _memory_of(columns: Sequence[Column]) -> list[object]:
    """What a thread claims, or waits for, to use them."""
    owners = [x for column in columns for x in column.owners]
    return [*owners, *(x._node for x in owners)]


def _compute(columns: Sequence[Column]) -> None:
    """Hold the lock. On return they are all computed, and no other thread is changing them."""
    every = [x for column in columns for x in column.owners]
    while True:
        turns.confirm_all()
        if waiting := [x for x in every if x._node.buffer is None and not x._node.level]:
            compute([*cells.written.pending(), *(x._node for x in waiting)], holds_lock=True)
        elif not (turns.flights and turns.wait_for(_memory_of(columns))):
            return


def _stand_in(column: Column) -> Pending:
    """As an example of `vmap`'s, it is never computed, and nor is whatever is made from it."""
    node, shape = column.owners[0]._node, (1,) if column.is_scalar else (1, 2)
    return pending.example(pending.placeholder(ops.EXAMPLE, node.dtype, shape, node.device), 1)


def _is_given(node: Pending) -> bool:
    """Whether it is a stand-in, or a number in a tensor that all the rows share."""
    is_shared = not (node.level or node.shape) and node.op not in (ops.SCALAR, ops.CONSTANT)
    return is_shared or node.op is ops.EXAMPLE


class _Formula:
    """What one row's results are made from. It must outlive its jobs."""

    def __init__(self, stand_ins: list[Pending], results: list[Pending]) -> None:
        found, count = abstract([*stand_ins, *results], _is_given), len(stand_ins)
        self._function = found.function.returning(found.function.outputs[count:])
        self._device, self._numbers = stand_ins[0].device, [x.number for x in found.scalars]
        self._shared = found.inputs[count:]
        assert not any(node.shape for node in self._shared)
        if self._shared:
            compute(self._shared)

    @classmethod
    def of_update(cls, update: Callable[..., object], columns: Sequence[Column]) -> _Formula:
        stand_ins = list(map(_stand_in, columns))
        update(*(row := list(map(wrap, stand_ins))))
        return cls(stand_ins, [x._node for x, y in zip(row, columns, strict=True) if y.is_written])

    def jobs(self, columns: Sequence[Column], places: Sequence[Array] = ()) -> list[Job]:
        """The results go to `places`, or else over the columns that are written."""
        written = [column for column in columns if column.is_written]
        for column in written:
            column.claim()
        lengths, inputs = columns[0].lengths(), [column.addresses() for column in columns]
        inputs += [np.full(len(lengths), node.buffer.address) for node in self._shared]
        function, outputs = self._function.donating(range(len(written))), inputs[: len(written)]
        return jobs_for(function, self._device, lengths, inputs, places or outputs, self._numbers)


def update_each(batches: Sequence[Batch]) -> None:
    """Make every row's update. From a table it is made at once, and an error changes nothing."""
    if not takes_table(sum(len(batch.columns[0]) for batch in batches)):
        for batch in batches:
            batch.record()
        return
    located = [batch.located() for batch in batches]
    every = [column for columns in located for column in columns]
    with turns.lock:
        _compute(every)
        with interrupts.deferred(), no_grad():
            with turns.lock:  # a second time, as nothing is claimed yet
                tables, left = _divided(batches, located)
                jobs = [job for formula, columns in tables for job in formula.jobs(columns)]
                _update_with_nodes(left)  # which may still run out of memory, and so goes first
            claims = _memory_of(every).copy
            turns.claiming(claims, lambda: [job(claims=claims) for job in jobs])


def _divided(
    batches: Sequence[Batch], located: Sequence[list[Column]]
) -> tuple[list[tuple[_Formula, list[Column]]], Sequence[Batch]]:
    """The rows of each table, and those that none can take."""
    tables, left = [], []
    for batch, columns in zip(batches, located, strict=True):
        for kind, rows in sorted_rows(columns).items():
            taken = [column.taken(rows) for column in columns]
            if kind is None:
                left.append(batch._replace(columns=[column.tensors for column in taken]))
            else:
                tables.append((_Formula.of_update(batch.update, taken), taken))
    every = [column for columns in located for column in columns]
    may_depend_on_order = share_owners(every) and (left or overlap(every))
    return ([], batches) if may_depend_on_order else (tables, left)


def _update_with_nodes(batches: Sequence[Batch]) -> None:
    if batches:
        with one_step():
            for batch in batches:
                batch.record()
        compute(cells.written.pending())


def total_of(
    reduce: Callable[[Tensor], Tensor],
    combine: Callable[[Tensor, Tensor], Tensor],
    tensors: Sequence[Tensor],
) -> Tensor:
    """Reduce each to a number, and combine those by halves, on the first one's device.

    The tensors need no gradient, and combining with a zero must change nothing.
    """
    half = 1 << (len(tensors) - 1).bit_length() >> 1
    if takes_table(len(tensors)) and (vector := _reduced(reduce, tensors, 2 * half)) is not None:
        while half:
            vector, half = combine(vector[:half], vector[half:]), half // 2
        return vector.view(()).clone()
    home = tensors[0].device
    terms = [reduce(flattened(x) if len(tensors) > FEW else x).to(home) for x in tensors]
    while half:
        low, high = terms[:half], terms[half:]
        terms, half = [*map(combine, low, high), *low[len(high) :]], half // 2
    return terms[0]


def _reduced(
    reduce: Callable[[Tensor], Tensor], tensors: Sequence[Tensor], length: int
) -> Tensor | None:
    """A vector of each one's result, and then zeros. None unless one table takes them all."""
    with turns.lock:
        _compute(columns := [Column.of(tensors)])
        _held = _memory_of(columns)  # so that no other thread's plan overwrites it
        [kind, *others] = sorted_rows(columns)
        if kind is None or others:
            return None
        result = current(reduce(wrap(stand_in := _stand_in(columns[0]))))[0]
        formula, itemsize = _Formula([stand_in], [result]), result.dtype.itemsize
        buffer = backend_for(result.device).zeros(length * itemsize)
        for job in formula.jobs(columns, [buffer.address + itemsize * np.arange(len(tensors))]):
            job()
    return wrap(pending.computed(buffer, result.dtype, (length,), result.device))
