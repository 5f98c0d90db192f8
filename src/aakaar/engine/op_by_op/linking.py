"""Make one plan of a trace's calls.

One pass, from the last call to the first, drops those that nothing reads and places each value.
A value takes a place at its last use, and gives it back where it is made.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from aakaar.compiler import settings
from aakaar.compiler.backends import backend_for
from aakaar.engine.binding import Binding
from aakaar.engine.op_by_op.calls import Calls, Numbers, Table
from aakaar.engine.op_by_op.graphs import add_trace
from aakaar.engine.op_by_op.subroutines import Subroutine, Subroutines
from aakaar.engine.retention import Retention
from aakaar.engine.trace import Trace
from aakaar.ir import ops
from aakaar.ir.arrays import Array
from aakaar.ir.plan import Output
from aakaar.rules.convolution import Convolution
from aakaar.runtime.bound import Signature
from aakaar.runtime.linked import Linkage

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
        Output(nodes[number].nbytes, placement.reused.get(slot))
        for slot, number in enumerate(retention.outputs, len(inputs))
    ]
    signature = Signature({}, len(inputs), [nodes[n].dtype.is_floating_point for n in scalars])
    plan = backend_for(nodes[0].device).link(placement.linkage(results, signature))
    return Binding(plan, inputs, scalars, range(len(nodes)), retention)


class _Placement:
    """A value's place is a slot of the plan, and an offset from the address in that."""

    def __init__(
        self,
        calls: Calls,
        inputs: list[int],
        outputs: list[int],
        scalars: list[int],
        donated: frozenset[int],
    ) -> None:
        self._calls, self._donated = calls, donated
        self._first_output, self._arena = len(inputs), len(inputs) + len(outputs)
        self._slots = dict(zip([*inputs, *outputs], range(self._arena), strict=True))
        others = [*(table.number for table in calls.tables), *scalars]
        self._slots |= {number: slot for slot, number in enumerate(others, self._arena + 1)}
        self._offsets = dict.fromkeys(outputs, 0)  # of the values that a later call reads
        self._arena_bytes = 0
        self.reused: dict[int, int] = {}  # the input whose memory an output's slot has
        # These are in the order of placing, which is the reverse of running.
        self._callees: list[Subroutine] = []
        self._numbers: list[Numbers] = []
        self._first_overwrite = 0  # how many calls are left when an input is first overwritten
        self._labels: dict[int, list[int]] = {}  # of the checks, for each call that has some

    def place_all(self) -> None:
        callees, waiting = self._calls.callees, self._calls.numbers
        expressions, slots, offsets = self._calls.expressions, self._slots, self._offsets
        free: dict[int, list[int]] = defaultdict(list)  # offsets, by capacity
        while callees:
            callee, numbers = callees.pop(), waiting.pop()
            made = numbers[callee.first_output :]
            if made[0] not in offsets and offsets.keys().isdisjoint(made):
                continue
            if callee.overwrites:
                numbers, made = self._with_base_placed(numbers), ()
            for position in callee.uses:
                if (number := numbers[position]) not in offsets:
                    if number in slots:
                        offsets[number] = 0
                    elif spare := free[expressions[number].capacity]:
                        offsets[number] = spare.pop()
                    else:
                        offsets[number] = self._arena_bytes
                        self._arena_bytes += expressions[number].capacity
            for number in made:
                if number not in slots:
                    free[expressions[number].capacity].append(offsets[number])
            if callee.checks:
                self._labels[len(self._callees)] = [numbers[n] for n in callee.checks]
            self._callees.append(callee)
            self._numbers.append(numbers)

    def _with_base_placed(self, numbers: Numbers) -> Numbers:
        """Put what a call overwrites where its result is to be.

        If it is still needed, or is not ours to overwrite, a copy of it is put there.
        """
        base, result = numbers[0], numbers[-1]
        is_spent = base not in self._offsets and numbers.count(base) == 1
        if is_spent and base in self._donated and result in self._slots and not self._labels:
            self.reused[self._slots[result]] = self._slots[base]
            self._first_overwrite, self._offsets[base] = len(self._callees) + 1, 0
            return numbers
        if base in self._slots or not is_spent:
            base = self._calls.stored(self._calls.add(self._calls.expressions[result], (base,)))
        self._offsets[base] = self._offsets[result]
        if result in self._slots:
            self._slots[base] = self._slots[result]
        return (base, *numbers[1:])

    def linkage(self, outputs: list[Output], signature: Signature) -> Linkage:
        callees, last = self._callees[::-1], len(self._callees) - 1
        places = np.zeros((len(self._calls.leaves), 2), np.int64)
        places[:, 0] = self._arena
        for column, known in enumerate((self._slots, self._offsets)):
            places[list(known), column] = list(known.values())
        passed: list[int] = []
        for callee, numbers in zip(callees, reversed(self._numbers), strict=True):
            passed += callee.arguments(numbers)
        return Linkage(
            [callee.plan for callee in callees],
            places[passed],
            {last - call: labels for call, labels in self._labels.items()},
            last + 1 - self._first_overwrite,
            self._arena_bytes,
            outputs,
            signature,
            [_filler(table, places, self._calls.device) for table in self._calls.tables],
        )


def _filler(table: Table, places: Array, device: int) -> Callable[[Array], object]:
    """What makes a table's buffer for one run, given the address in each slot."""
    slots, offsets = places[np.array(table.values)].T
    columns = slice(1, 1 + len(table.values))
    table.words[:, columns] += offsets

    def filled(addresses: Array) -> object:
        words = table.words.copy()
        words[:, columns] += addresses[slots]
        return backend_for(device).store(words)

    return filled
