"""Run one function on any number of tensors, of any lengths, in one launch for each of its kernels.

    launch map0(input0, input1, output0)   x 1,000      ->      launch map0(table)

The function is compiled once, for a symbolic length. A table then has an entry for each tensor,
with the addresses and sizes that a launch of its own would be given. Callers hold the lock.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from aakaar.compiler import blocks, settings
from aakaar.compiler.backends import backend_for
from aakaar.compiler.bounded import BoundedCache
from aakaar.compiler.pipeline import build_plan
from aakaar.compiler.tables import Job, TableKernel, evaluate_all
from aakaar.ir.arrays import Array
from aakaar.ir.dtypes import Number
from aakaar.ir.function import Function
from aakaar.ir.index import Index
from aakaar.ir.plan import Area
from aakaar.ir.sizes import symbol
from aakaar.runtime.bound import ALIGNMENT
from aakaar.runtime.counters import counters
from aakaar.runtime.turns import Claims

CACHED_FUNCTIONS = 256
_LENGTH = "s0"


def _run(jobs: Sequence[Job], _temporaries: object, claims: Claims = tuple) -> None:
    for job in jobs:
        job(claims=claims)


class _Variant:
    """A function's plan, for the lengths that its guards admit."""

    def __init__(self, function: Function, length: int, device: int) -> None:
        self._device, self._is_for_one = device, length == 1
        backend, options = backend_for(device), settings.options_for(device)
        size = 1 if self._is_for_one else symbol(_LENGTH, length)
        self._function = function.reshaped([(size,) * len(shape) for shape in function.shapes])
        target = copy.copy(backend.target)
        target.footprint = None  # each kernel has a table, and so a launch, of its own
        options = options._replace(donates_in_pairs=True)
        self._plan = build_plan(self._function, target, options).plan
        counters.plans_built += 1
        self._kernels = [
            TableKernel(launch.kernel, backend.lower(launch.kernel), backend, options.verify)
            for launch in self._plan.launches
        ]

    def admits(self, lengths: Array) -> Array:
        admitted: Array = lengths == 1 if self._is_for_one else lengths > 0
        for guard in self._plan.guards:
            admitted &= evaluate_all(guard, {_LENGTH: lengths}) >= 0
        return admitted

    def job(
        self, lengths: Array, inputs: list[Array], outputs: list[Array], scalars: Sequence[Number]
    ) -> Job:
        sizes, temporaries, copies = {_LENGTH: lengths}, list[Any](), list[Job]()

        def each(size: Index) -> Array:
            return np.broadcast_to(evaluate_all(size, sizes), lengths.shape)

        def room(tenants: Sequence[Index]) -> Array:
            """An address for each entry, in one new buffer."""
            needs = -(-np.maximum.reduce([each(nbytes) for nbytes in tenants]) // ALIGNMENT)
            ends = needs.cumsum()
            temporaries.append(backend_for(self._device).allocate(int(ends[-1]) * ALIGNMENT))
            return np.asarray(temporaries[-1].address + (ends - needs) * ALIGNMENT)

        for number in self._function.donated:
            if (output := self._plan.outputs[number]).reuses is None:  # the old value is still read
                home, outputs[number] = outputs[number], room([output.nbytes])
                ends = blocks.Blocks(outputs[number], 0), blocks.Blocks(home, 0)
                nbytes = each(output.nbytes)
                copies.append(blocks.copying(*ends, nbytes, nbytes, 1, self._device))
        arena = [room(tenants) for tenants in self._plan.arena]
        areas = {Area.INPUT: inputs, Area.OUTPUT: outputs, Area.ARENA: arena}
        launches = [
            kernel.job(
                [areas[area][number] for area, number in launch.buffers],
                sizes,
                [scalars[number] for number in launch.scalars],
            )
            for kernel, launch in zip(self._kernels, self._plan.launches, strict=True)
        ]
        return partial(_run, launches + copies, temporaries)


_variants: BoundedCache[list[_Variant]] = BoundedCache(CACHED_FUNCTIONS)


def jobs_for(
    function: Function,
    device: int,
    lengths: Array,
    inputs: Sequence[Array],
    outputs: Sequence[Array],
    scalars: Sequence[Number],
) -> list[Job]:
    """What runs the function on each entry's addresses, at its length, which is positive.

    The function makes no check, and each of its values is a number or a vector of that length.
    An input that is donated has the address of the output at its own position.
    """
    key = function, device, settings.options_for(device)
    variants = _variants.get(key) or _variants.put(key, [])
    jobs, waiting = [], np.ones(len(lengths), np.bool_)
    while waiting.any():
        longest = lengths[waiting].max(keepdims=True)
        variant = next((x for x in variants if x.admits(longest)), None)
        if variant is None:
            variants.append(variant := _Variant(function, int(longest[0]), device))
        taken = waiting & variant.admits(lengths)
        waiting &= ~taken
        addresses = ([column[taken] for column in columns] for columns in (inputs, outputs))
        jobs.append(variant.job(lengths[taken], next(addresses), next(addresses), scalars))
    return jobs
