"""Apply one elementwise update, or one reduction, to each of many tensors.

Few tensors get nodes of their own, which fuse with whatever makes their values. So do any that
`jit` records. Many are computed first. The formula is then captured once, on stand-ins, and runs
on them all from a table. Either way gives the same bits.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from aakaar.compiler import settings
from aakaar.compiler.backends import backend_for
from aakaar.compiler.foreach import jobs_for
from aakaar.compiler.tables import Job, addresses_of
from aakaar.engine import cells, interrupts, pending
from aakaar.engine.execution import compute
from aakaar.engine.functions import abstract
from aakaar.engine.pending import Pending
from aakaar.frontend.core import exposure, handle, jit_hooks, layout, nesting
from aakaar.frontend.core.capture import current
from aakaar.frontend.core.handle import owner_of, wrap
from aakaar.frontend.core.history import no_grad
from aakaar.frontend.core.write_through import one_step
from aakaar.ir import ops
from aakaar.ir.arrays import Array
from aakaar.runtime import turns
from aakaar.runtime.references import LISTED_ONLY, raw_counts

if TYPE_CHECKING:
    from aakaar.frontend.tensor_class import Tensor

Columns: TypeAlias = "Sequence[Sequence[Tensor]]"

FEW = 32  # tensors
_ALONE = LISTED_ONLY + 1  # the count of a node that only its tensor holds
_REORDERING = (ops.RESHAPE, ops.PERMUTE)


class Batch(NamedTuple):
    """`update` takes a tensor from each column, and changes all but the last `read` in place.

    Those of a row have one shape, but for the columns in `counters`, which have no dimensions.
    """

    update: Callable[..., object]
    columns: Columns
    read: int = 0
    counters: Collection[int] = ()

    def record(self) -> None:
        for row in zip(*self.columns, strict=True):
            self.update(*row)


def takes_table(count: int) -> bool:
    """Whether so many tensors are computed first, and then run from a table."""
    if count <= FEW or jit_hooks.current.hooks or nesting.current.transforms:
        return False
    return not (settings.current.options.check_nan or settings.current.options.interpret)


def _order_in_memory(tensor: Tensor) -> object:
    """Equal for tensors whose elements lie alike. None unless it covers all of its owner."""
    if (view := tensor._view) is None:
        return tensor._node.shape
    if view.steps or not view.is_detached:
        if not all(step.op in _REORDERING for step in handle.rooted(tensor).steps):
            return None
        if not layout.is_dense(view.shape, view.strides):
            return view.shape, view.strides
    return view.shape


def _compute(owners: Columns) -> None:
    """Hold the lock. On return they are all computed, and no other thread is changing them."""
    every = [x for column in owners for x in column]
    while True:
        turns.confirm_all()
        if waiting := [x for x in every if x._node.buffer is None and not x._node.level]:
            compute([*cells.written.pending(), *(x._node for x in waiting)], holds_lock=True)
        elif not (turns.flights and turns.wait_for([*every, *(x._node for x in every)])):
            return


def _stand_in(owner: Tensor, is_counter: bool = False) -> Pending:
    """As an example of `vmap`'s, it is never computed, and nor is whatever is made from it."""
    node = owner._node
    shape = (1,) if is_counter else (1, 2)
    return pending.example(pending.placeholder(ops.EXAMPLE, node.dtype, shape, node.device), 1)


def _is_given(node: Pending) -> bool:
    """Whether it is a stand-in, or a number in a tensor that all the rows share."""
    is_shared = not (node.level or node.shape) and node.op not in (ops.SCALAR, ops.CONSTANT)
    return is_shared or node.op is ops.EXAMPLE


def _jobs(
    stand_ins: list[Pending],
    results: list[Pending],
    owners: Columns,
    places: Sequence[Array] | None,
    held: list[Pending],
) -> list[Job]:
    """The results go to `places`, or else over the first columns. `held` must outlive the jobs."""
    found, count = abstract([*stand_ins, *results], _is_given), len(stand_ins)
    function = found.function.returning(found.function.outputs[count:])
    if shared := found.inputs[count:]:
        compute(shared)
        held += shared
    inputs = [addresses_of([x._node.buffer for x in column]) for column in owners]
    inputs += [np.full(len(inputs[0]), node.buffer.address) for node in shared]
    if places is None:
        function, places = function.donating(range(len(results))), inputs[: len(results)]
    lengths = np.array([math.prod(x._node.shape) for x in owners[0]], np.int64)
    numbers = [node.number for node in found.scalars]
    return jobs_for(function, stand_ins[0].device, lengths, inputs, places, numbers)


def _claim(owners: Sequence[Tensor]) -> None:
    """Make each one's memory free to be overwritten. Whatever needs the old value keeps that."""
    nodes = [x._node for x in owners]
    counts = raw_counts(nodes)
    for owner, node, count in zip(owners, nodes, counts, strict=True):
        if count > _ALONE:
            owner._node = pending.computed(
                exposure.copy_of(node), node.dtype, node.shape, node.device
            )
        elif not node.device:
            node.buffer.prepared = None
        exposure.note_write(node)


def _sorted_rows(batch: Batch, owners: Columns) -> Mapping[object, Sequence[int]]:
    """The rows of each set of types and devices, and under None those that no table can take."""
    traits: list[list[Any]] = []
    first = list(map(_order_in_memory, batch.columns[0]))
    misfits = {n for n, owner in enumerate(owners[0]) if 0 in owner._node.shape}
    for number, (column, own) in enumerate(zip(batch.columns, owners, strict=True)):
        orders = list(map(_order_in_memory, column)) if number else first
        wanted = [()] * len(first) if number in batch.counters else first
        if orders != wanted or None in orders:
            misfits.update(n for n, x in enumerate(orders) if x is None or x != wanted[n])
        nodes = [x._node for x in own]
        exposed = [n for n, node in enumerate(nodes) if node.exposure]
        misfits.update(n for n in exposed if exposure.is_exposed(own[n]))
        traits += [x.dtype for x in nodes], [x.device for x in nodes]
    traits = [trait for trait in traits if len(set(trait)) > 1]
    if not (traits or misfits):
        return {(): range(len(first))}
    rows = defaultdict[object, list[int]](list)
    for n in range(len(first)):
        rows[None if n in misfits else tuple([trait[n] for trait in traits])].append(n)
    return rows


def _taken(columns: Columns, rows: Sequence[int]) -> Columns:
    return columns if len(rows) == len(columns[0]) else [[x[n] for n in rows] for x in columns]


def _are_apart(batches: Sequence[Batch], owners: Sequence[Columns]) -> bool:
    """Whether no memory that is written is met twice, so that the order of rows cannot matter."""
    written, read = list[int](), list[int]()
    for batch, columns in zip(batches, owners, strict=True):
        for number, column in enumerate(reversed(columns)):
            (read if number < batch.read else written).extend(map(id, column))
    return len(distinct := set(written)) == len(written) and distinct.isdisjoint(read)


def _updating(batch: Batch, owners: Columns, held: list[Pending]) -> list[Job]:
    stand_ins = [_stand_in(column[0], n in batch.counters) for n, column in enumerate(owners)]
    batch.update(*(row := list(map(wrap, stand_ins))))
    written = len(owners) - batch.read
    for column in owners[:written]:
        _claim(column)
    return _jobs(stand_ins, [x._node for x in row[:written]], owners, None, held)


def update_each(batches: Sequence[Batch]) -> None:
    """Make every row's update. From a table it is made at once, and an error changes nothing."""
    if not takes_table(sum(len(batch.columns[0]) for batch in batches)):
        for batch in batches:
            batch.record()
        return
    owners = [[list(map(owner_of, column)) for column in batch.columns] for batch in batches]
    with turns.lock:
        _compute([column for columns in owners for column in columns])
        with interrupts.deferred(), no_grad():
            _update_from_tables(batches, owners)


def _prepare(batches: Sequence[Batch], owners: Sequence[Columns], held: list[Pending]) -> list[Job]:
    """The rows that no table can take are updated here."""
    jobs, left = list[Job](), list[Batch]()
    are_apart = _are_apart(batches, owners)
    for batch, columns in zip(batches, owners, strict=True):
        kinds = _sorted_rows(batch, columns) if are_apart else {None: range(len(columns[0]))}
        for kind, rows in kinds.items():
            if kind is None:
                left.append(batch._replace(columns=_taken(batch.columns, rows)))
            else:
                jobs += _updating(batch, _taken(columns, rows), held)
    if left:  # which may still run out of memory, and so go first
        with one_step():
            for batch in left:
                batch.record()
        compute(cells.written.pending())
    return jobs


def _update_from_tables(batches: Sequence[Batch], owners: Sequence[Columns]) -> None:
    held: list[Pending] = []
    with turns.lock:  # a second time, as nothing is claimed yet
        jobs = _prepare(batches, owners, held)
    every = [x for columns in owners for column in columns for x in column]
    claims = [*every, *(x._node for x in every)].copy
    turns.claiming(claims, lambda: [job(claims=claims) for job in jobs])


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
    terms = [reduce(_flattened(x) if len(tensors) > FEW else x).to(home) for x in tensors]
    while half:
        low, high = terms[:half], terms[half:]
        terms, half = [*map(combine, low, high), *low[len(high) :]], half // 2
    return terms[0]


def _flattened(tensor: Tensor) -> Tensor:
    """As a table would find its elements."""
    return (tensor if _order_in_memory(tensor) is None else owner_of(tensor).detach()).reshape(-1)


def _reduced(
    reduce: Callable[[Tensor], Tensor], tensors: Sequence[Tensor], length: int
) -> Tensor | None:
    """A vector of each one's result, and then zeros. None unless one table takes them all."""
    owners = list(map(owner_of, tensors))
    [kind, *others] = _sorted_rows(Batch(reduce, [tensors]), [owners])
    if kind is None or others:
        return None
    with turns.lock:
        _compute([owners])
        result = current(reduce(wrap(stand_in := _stand_in(owners[0]))))[0]
        itemsize, held = result.dtype.itemsize, [x._node for x in owners]
        buffer = backend_for(result.device).zeros(length * itemsize)
        places = buffer.address + itemsize * np.arange(len(tensors))
        for job in _jobs([stand_in], [result], [owners], [places], held):
            job()
    return wrap(pending.computed(buffer, result.dtype, (length,), result.device))
