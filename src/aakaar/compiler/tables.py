"""Launch a kernel once for any number of tensors, each with an entry in a table.

`codegen/tables.py` has an entry's words. Callers hold the lock.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from aakaar.codegen.tables import ENTRIES, TASKS, with_table
from aakaar.compiler.backend import Backend
from aakaar.compiler.settings import get_num_threads
from aakaar.ir.arrays import Array
from aakaar.ir.dtypes import Number
from aakaar.ir.index import Index, evaluate
from aakaar.ir.kernel import Kernel
from aakaar.ir.loops import THREADS, Program
from aakaar.ir.plan import Area, Launch, Location, Plan
from aakaar.ir.summaries import title
from aakaar.runtime.bound import BoundPlan, LoadedKernel, Signature
from aakaar.runtime.counters import counters
from aakaar.runtime.cpu.team import Team

Column = Array | int  # a word for each entry, or the one that they all have
Job = Callable[..., object]  # launches a kernel, and allocates nothing. It may be given `claims`


def evaluate_all(size: Index, columns: Mapping[str, Any]) -> Array:
    """A size's value for each entry."""
    return np.asarray(evaluate(size, columns))


def addresses_of(buffers: Sequence[Any]) -> Array:
    return np.array([buffer.address for buffer in buffers], np.int64)


class TableKernel:
    def __init__(self, kernel: Kernel, program: Program, backend: Backend, verify: bool) -> None:
        """`program` serves one entry. With each size added up, `kernel` gives the work of all."""
        self._kernel, self._program, self._backend = kernel, program, backend
        wrapped = with_table(program)
        if verify:
            from aakaar.ir.verify import verify_program

            verify_program(wrapped)
        backend.prepare()
        code, was_compiled = backend.load_soon(backend.emit(wrapped), title(kernel))()
        counters.kernels_compiled += was_compiled
        self._loaded = LoadedKernel.of(wrapped, code)
        self._bound: dict[Team, BoundPlan] = {}

    def job(
        self,
        addresses: Sequence[Column],
        sizes: Mapping[str, Column],
        scalars: Sequence[Number] = (),
    ) -> Job:
        bound, table = self.tabulated(addresses, sizes)
        return partial(bound.execute, [self._backend.store(table)], scalars)

    def tabulated(
        self, addresses: Sequence[Column], sizes: Mapping[str, Column]
    ) -> tuple[BoundPlan, Array]:
        """A plan whose one input is a table, and that table. The first size is not one number."""
        count = np.size(next(iter(sizes.values())))
        totals = {name: int(np.add.reduce(column)) for name, column in sizes.items()}
        sizes = {**sizes, THREADS: get_num_threads()}
        columns = [*addresses, *(sizes[each.name] for each in self._program.symbols)]
        table = np.empty((count, 1 + len(columns)), np.int64)
        for number, column in enumerate(columns, 1):
            table[:, number] = column
        table[:, 0] = evaluate_all(self._program.tasks, sizes)
        ends = table[:, 0].cumsum()
        table[0, 0], table[1:, 0] = 0, ends[:-1]
        return self._bind(totals | {ENTRIES: count, TASKS: int(ends[-1])}), table

    def _bind(self, sizes: Mapping[str, int]) -> BoundPlan:
        team = Team(get_num_threads())
        if (bound := self._bound.get(team)) is None:
            scalars, table = self._kernel.scalars, Location(Area.INPUT, 0)
            launch = Launch("table0", self._kernel, (table,), tuple(range(len(scalars))), None)
            signature = Signature(sizes, 1, [dtype.is_floating_point for dtype in scalars])
            plan = Plan((), (), (), (launch,))
            bound = self._backend.bind(plan, {launch.name: self._loaded}, signature, team)
        self._bound[team] = bound = bound if bound.sizes == sizes else bound.resized(sizes)
        return bound
