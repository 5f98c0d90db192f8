"""`with guarded("avx2"):` runs every kernel for that target, between guard pages.

Each buffer and each scratch area of a launch gets a slot of the sandbox, at its exact size. The
launch runs twice, and must leave the same bits:

    with each area's start against a guard, and all tasks in one call
    with each area's end against a guard, and the tasks in chunks, last first, as threads might

Scratch, and whatever a kernel is to fill, start with all bits set: a NaN of every float type.
Prepared weights are made again in every run.
"""

import atexit
import functools
import os
import struct
import zlib
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest
from codegen.sandbox import Fault, Sandbox, missing_requirement

from aakaar.codegen.builder import SCRATCH_ALIGNMENT, Builder
from aakaar.codegen.cpu.target import NAMED
from aakaar.compiler.backends import backend_for
from aakaar.compiler.cpu_backend import CpuBackend
from aakaar.compiler.settings import overridden
from aakaar.engine import plans, variants
from aakaar.engine.pending import CPU
from aakaar.ir import index as ix
from aakaar.ir.kernel import Action, Form, Role
from aakaar.ir.loops import THREADS, Memory, Space
from aakaar.ir.plan import Area, CheckFailed, Copy, Loop
from aakaar.runtime.bound import BoundPlan
from aakaar.runtime.buffers import Buffer
from aakaar.runtime.cpu import toolchain

POISON = 0xFF
ARGUMENTS_SLOT, STATUS_SLOT, FIRST_FREE_SLOT = range(3)

_scratch_bytes: dict[str, ix.Index] = {}  # by the symbol that gives the area's address


def _writes_over(stage):
    """Whether it may leave some of what its output held."""
    partial = (Action.UPDATE, Action.SCATTER, Action.PIECE, Action.CUSTOM)
    return stage.action in partial and not stage.has_epilogue


def _scratch_anywhere(b, name, dtype, size):
    """In place of `Builder.scratch`, which lays the areas end to end."""
    nbytes = ix.ceil_divide(size * dtype.itemsize, SCRATCH_ALIGNMENT) * SCRATCH_ALIGNMENT
    symbol = f"area{len(b._memories)}_{zlib.crc32(str(nbytes).encode())}"
    _scratch_bytes[symbol] = nbytes
    b._memories.append(Memory(name, Space.SCRATCH, dtype, b.index(ix.of(ix.Symbol(symbol, 1)))))
    return b._memories[-1]


class _Backend(CpuBackend):
    def __init__(self, name):
        super().__init__(NAMED[name])
        self.sandbox = Sandbox(name)
        atexit.register(self.sandbox.stop)

    def lower(self, kernel):
        with mock.patch.object(Builder, "scratch", _scratch_anywhere):
            return super().lower(kernel)

    def load_soon(self, source, name):
        return lambda: (toolchain.object_code(source, self.sandbox.machine), True)

    def bind(self, plan, functions, signature, team):
        return _Executable(plan, functions, signature, team.threads, self.sandbox)


class _Executable(BoundPlan):
    def __init__(self, plan, functions, signature, threads, sandbox):
        super().__init__(plan, signature)
        self.functions, self.signature = functions, signature
        self.threads, self.sandbox = threads, sandbox
        self.fit(signature.sizes)

    def allocate(self, capacity):
        buffer = Buffer(capacity)
        buffer.block[0][:] = POISON
        return buffer

    def run(self, buffers, scalars, outcome):
        def poisoned(*sizes):
            return np.full(max(map(self.size, sizes)), POISON, np.uint8)

        given = [buffer.block[0] for buffer in buffers]
        areas = {
            Area.INPUT: given,
            Area.OUTPUT: given[self.signature.input_count :],
            Area.ARENA: [poisoned(*tenants) for tenants in self.plan.arena],
            Area.PREPARED: [poisoned(each.nbytes) for each in self.plan.prepared],
        }
        for output in buffers[self.signature.input_count :]:
            output.prepared = None
        given_words = [
            struct.pack("d" if is_float else "q", value)
            for value, is_float in zip(scalars, self.signature.scalar_is_float, strict=True)
        ]
        for number, (step, words) in enumerate(self._unrolled(self.plan.steps, given_words), 1):
            if isinstance(step, Copy):
                source, destination = (areas[area][n] for area, n in step[:2])
                nbytes = self.size(step.nbytes)
                assert nbytes <= min(len(source), len(destination))
                destination[:nbytes] = source[:nbytes]
                continue
            arrays = [areas[area][n] for area, n in step.buffers]
            failed, value = self._launch(step, arrays, [words[n] for n in step.scalars])
            if failed:
                outcome.append(number)
                raise CheckFailed(step.check, value)
        outcome.append(0)

    def _unrolled(self, steps, words):
        """Each launch and copy as it comes, with the scalars and counters that it sees."""
        for step in steps:
            if not isinstance(step, Loop):
                yield step, words
                continue
            assert step.counter == len(words)
            for turn in range(self.size(step.turns)):
                yield from self._unrolled(step.steps, [*words, struct.pack("q", turn)])

    def _launch(self, step, arrays, scalars):
        """Run it both ways, and write the results to `arrays`. Returns the status words."""
        operands = [operand for operand in step.kernel.buffers if operand.role is not Role.LOCAL]
        used, roles = {}, {}  # by identity, since operands may share memory
        for operand, array in zip(operands, arrays, strict=True):
            nbytes = self.size(operand.size) * operand.dtype.itemsize
            assert nbytes <= len(array), f"a buffer is too small for\n{step.kernel}"
            used[id(array)] = array[: max(nbytes, len(used.get(id(array), ())))]
            roles.setdefault(id(array), set()).add(operand.role)
        is_partial = any(map(_writes_over, step.kernel.stages))
        for key, array in used.items():
            if roles[key] == {Role.OUTPUT} and not is_partial:
                array[:] = POISON
        order = [id(array) for array in arrays]
        try:
            _, others = self._call(step, used, order, scalars, at_end=True)
            status, results = self._call(step, used, order, scalars, at_end=False)
        except Fault as fault:
            raise Fault(f"{fault}, at sizes {dict(self.sizes)}, in\n{step.kernel}") from None
        for key, array in used.items():
            if roles[key] == {Role.INPUT}:
                assert np.array_equal(array, results[key]), f"an input changed in\n{step.kernel}"
            elif step.check is None and step.kernel.form is not Form.CUSTOM:  # no atomics
                assert np.array_equal(others[key], results[key]), f"tasks race in\n{step.kernel}"
            array[:] = results[key]
        return status

    def _call(self, step, used, order, scalars, at_end):
        sandbox, function = self.sandbox, self.functions[step.name]
        kernel, slots = sandbox.kernel(function.code), iter(range(FIRST_FREE_SLOT, 1 << 20))
        placed = {key: sandbox.place(next(slots), len(used[key]), at_end) for key in used}
        for key, (memory, _) in placed.items():
            memory[:] = used[key]
        status, status_address = sandbox.place(STATUS_SLOT, 16, at_end)
        status[:] = 0
        symbols, scratch = {**self.sizes, THREADS: self.threads if at_end else 1}, []
        for name in function.symbols:
            if name in _scratch_bytes:
                nbytes = self.size(_scratch_bytes[name])
                memory, symbols[name] = sandbox.place(next(slots), nbytes, at_end)
                scratch.append(memory)

        pointers = [placed[key][1] for key in order] + [status_address] * (step.check is not None)
        sizes = [symbols.get(name, name) for name in function.symbols]
        words = [np.array(pointers, np.int64), *scalars, np.array(sizes, np.int64)]
        arguments = sandbox.put(ARGUMENTS_SLOT, b"".join(map(bytes, words)))
        tasks = ix.evaluate(function.tasks, symbols)
        chunks = min(tasks, self.threads + 1) if at_end else 1
        for chunk in reversed(range(chunks)):
            for memory in scratch:
                memory[:] = POISON
            first, end = chunk * tasks // chunks, (chunk + 1) * tasks // chunks
            sandbox.call(kernel, arguments, first, end, 0, sandbox.watch)
        return status.view(np.int64).tolist(), {key: placed[key][0].copy() for key in placed}


_backend = functools.cache(_Backend)


def _require(name):
    if missing := missing_requirement(name):
        is_installable = name == "neon" and os.environ.get("CI")
        (pytest.fail if is_installable else pytest.skip)(missing)


def sandbox_for(name):
    _require(name)
    return _backend(name).sandbox


@contextmanager
def guarded(name):
    _require(name)

    def chosen(device):
        return _backend(name) if device == CPU else backend_for(device)

    plans.forget_plans()
    try:
        # The sandbox takes whole buffers, which the calls of a linked plan do not pass.
        with mock.patch.object(variants, "backend_for", chosen), overridden(op_by_op=False):
            yield
    finally:
        plans.forget_plans()
