"""Make one plan of a trace's calls.

One pass, from the last call to the first, drops those that nothing reads and places each value.
A value takes a place at its last use, and gives it back where it is made.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from aakaar.compiler import settings
from aakaar.compiler.backends import backend_for
from aakaar.engine.binding import Binding
from aakaar.engine.op_by_op.calls import Calls, Numbers, Table
from aakaar.engine.op_by_op.graphs import add_trace
from aakaar.engine.op_by_op.subroutines import Subroutines
from aakaar.engine.retention import Retention
from aakaar.engine.trace import Trace
from aakaar.ir import ops
from aakaar.ir.arrays import Array
from aakaar.ir.plan import Output
from aakaar.rules.convolution import Convolution
from aakaar.runtime.bound import CONTEXT_SLOTS, BoundPlan, Signature
from aakaar.runtime.linked import Linkage, Place

MOST_EXPRESSIONS = 50_000

_subroutines: dict[object, Subroutines] = {}


def forget_subroutines() -> None:
    _subroutines.clear()


def _subroutines_for(trace: Trace) -> Subroutines:
    device, kinds = trace.nodes[0].device, set(trace.ops)
    for number in trace.numbers(ops.BACKWARD):
        kinds.update([entry[0] for entry in trace.nodes[number].attribute])
    has_convolution = any(op.attribute is Convolution for op in kinds)
    if sum(len(each.expressions) for each in _subroutines.values()) > MOST_EXPRESSIONS:
        forget_subroutines()
    key = (device, has_convolution, settings.options_for(device), settings.get_num_threads())
    return _subroutines.setdefault(key, Subroutines(device, has_convolution))


def link(trace: Trace, retention: Retention) -> Binding:
    nodes, inputs, scalars = trace.nodes, trace.numbers(ops.INPUT), trace.numbers(ops.SCALAR)
    calls = Calls(_subroutines_for(trace), len(nodes))
    add_trace(calls, trace)
    outputs: dict[int, None] = {}
    for number in retention.outputs:
        held = calls.leaves[number][0] if calls.expressions[number].is_buffer else 0
        outputs[held if held >= len(nodes) and held not in outputs else calls.stored(number)] = None
    placement = _Placement(calls, inputs, [*outputs], scalars, retention.donated)
    placement.place_all()
    results = [
        Output(nodes[number].nbytes, placement.reused.get(output))
        for output, number in enumerate(retention.outputs)
    ]
    signature = Signature({}, len(inputs), [nodes[n].dtype.is_floating_point for n in scalars])
    plan = backend_for(nodes[0].device).link(placement.linkage(results, signature))
    return Binding(plan, inputs, scalars, range(len(nodes)), retention)


class _Placement:
    def __init__(
        self,
        calls: Calls,
        inputs: list[int],
        outputs: list[int],
        scalars: list[int],
        donated: frozenset[int],
    ) -> None:
        self._calls, self._donated = calls, donated
        self._first_output = CONTEXT_SLOTS + len(inputs)
        self._arena, self._arena_bytes = self._first_output + len(outputs), 0
        others = [*(table.number for table in calls.tables), *scalars]
        slots = [
            *enumerate([*inputs, *outputs], CONTEXT_SLOTS),
            *enumerate(others, self._arena + 1),
        ]
        self._given = {number: (slot, 0) for slot, number in slots}
        self._live = {number: self._given[number] for number in outputs}  # a later call reads them
        self.reused: dict[int, int] = {}  # the input whose memory an output has
        # These are in the order of placing, which is the reverse of running.
        self._callees: list[Callable[[], BoundPlan]] = []
        self._arguments: list[Sequence[int]] = []
        self._first_overwrite = 0  # how many calls are left when an input is first overwritten
        self._labels: dict[int, list[int]] = {}  # of the checks, for each call that has some

    def place_all(self) -> None:
        callees, waiting = self._calls.callees, self._calls.numbers
        expressions, given, live = self._calls.expressions, self._given, self._live
        free: dict[int, list[Place]] = defaultdict(list)  # by capacity
        while callees:
            callee, numbers = callees.pop(), waiting.pop()
            made = numbers[callee.first_output :]
            if made[0] not in live and live.keys().isdisjoint(made):
                continue
            if callee.overwrites:
                numbers, made = self._with_base_placed(numbers), ()
            for position in callee.uses:
                if (number := numbers[position]) not in live:
                    if number in given:
                        live[number] = given[number]
                    elif spare := free[expressions[number].capacity]:
                        live[number] = spare.pop()
                    else:
                        live[number] = self._arena, self._arena_bytes
                        self._arena_bytes += expressions[number].capacity
            for number in made:
                if live[number][0] == self._arena:
                    free[expressions[number].capacity].append(live[number])
            if callee.checks:
                self._labels[len(self._callees)] = [numbers[n] for n in callee.checks]
            self._callees.append(callee.plan)
            self._arguments.append(callee.arguments(numbers))

    def _with_base_placed(self, numbers: Numbers) -> Numbers:
        """Put what a call overwrites where its result is to be.

        If it is still needed, or is not ours to overwrite, a copy of it is put there.
        """
        base, result, slot = numbers[0], numbers[-1], self._live[numbers[-1]][0]
        is_spent = base not in self._live and numbers.count(base) == 1
        if is_spent and base in self._donated and slot != self._arena and not self._labels:
            self.reused[slot - self._first_output] = self._given[base][0] - CONTEXT_SLOTS
            self._first_overwrite = len(self._callees) + 1
        elif base in self._given or not is_spent:
            base = self._calls.stored(self._calls.add(self._calls.expressions[result], (base,)))
        self._live[base] = self._live[result]
        return (base, *numbers[1:])

    def linkage(self, outputs: list[Output], signature: Signature) -> Linkage:
        places = [(self._arena, 0)] * len(self._calls.leaves)  # for those that no kernel reads
        for number, place in (self._live | self._given).items():
            places[number] = place
        last = len(self._callees) - 1
        return Linkage(
            [bound() for bound in reversed(self._callees)],
            self._arguments[::-1],
            places,
            {last - call: labels for call, labels in self._labels.items()},
            last + 1 - self._first_overwrite,
            self._arena_bytes,
            outputs,
            signature,
            [_filler(table, places, self._calls.device) for table in self._calls.tables],
        )


def _filler(table: Table, places: list[Place], device: int) -> Callable[[Array], object]:
    """What makes a table's buffer for one run, given the address in each slot."""
    slots, offsets = np.array([[places[n] for n in column] for column in table.values]).T
    columns, slots = slice(1, 1 + len(table.values)), slots - CONTEXT_SLOTS
    table.words[:, columns] += offsets

    def filled(addresses: Array) -> object:
        words = table.words.copy()
        words[:, columns] += addresses[slots]
        return backend_for(device).store(words)

    return filled
