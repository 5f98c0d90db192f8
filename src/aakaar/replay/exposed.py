"""Tensors whose memory another library holds. A replay takes snapshots where the call did.

One that the call writes to is an ordinary tensor from then on, and is stored back at the end.
That is right only while the call has no other way to its memory.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from aakaar.compiler.backends import backend_for
from aakaar.engine import pending
from aakaar.engine.pending import CPU, Pending
from aakaar.frontend.core import exposure
from aakaar.frontend.core.handle import View, wrap
from aakaar.frontend.core.layout import Dims
from aakaar.frontend.core.traced_scalar import all_bare
from aakaar.frontend.tensor_class import Tensor
from aakaar.ir.arrays import storage_type
from aakaar.replay.script import Held, Script, Unreplayable, listed
from aakaar.replay.sizes import Sizes


def in_place(owner: Tensor) -> Tensor:
    return wrap(exposure.unexposed(owner._node))


def _whole(owner: Tensor) -> Tensor:
    node = owner._node
    if node.device:
        buffer = exposure.copy_of(node)
    else:
        values = node.buffer.elements(storage_type(node.dtype))
        buffer = backend_for(CPU).store(values[: math.prod(node.shape)])
    return wrap(pending.computed(buffer, node.dtype, node.shape, node.device))


def _part(owner: Tensor, shape: Dims, strides: Dims, offset: int) -> Tensor:
    dtype = owner.dtype
    values = owner._node.buffer.array(storage_type(dtype), shape, strides, offset)
    return wrap(pending.computed(backend_for(CPU).store(values), dtype, shape))


def store_back(owner: Tensor, written: Tensor) -> None:
    exposure.give_back([(written, owner._node)])


def _span(memory: Any) -> tuple[int, int]:
    if isinstance(memory, Pending):
        return memory.buffer.address, memory.buffer.address + memory.nbytes
    return byte_bounds(np.asarray(memory))


def _are_apart(written: list[Pending], read: list[Pending], arrays: list[Any]) -> bool:
    """Whether nothing that may be written to, which arrays may, overlaps the memory of a tensor."""
    spans = [*map(_span, (*read, *written))]
    changed = [*enumerate(spans)][len(read) :] + [(len(spans), _span(x)) for x in arrays]
    return all(map(exposure.is_writable, written)) and not any(
        start < other_end and other < end
        for n, (start, end) in changed
        for other, other_end in spans[:n]
    )


class Taken(NamedTuple):
    register: str  # of the tensor that a replay writes to in its place
    snapshot: Pending


class Exposed:
    def __init__(self, script: Script, sizes: Sizes) -> None:
        self._script, self._sizes = script, sizes
        self._owners: dict[Tensor, tuple[Held, Pending]] = {}  # with the memory of each
        self._wholes: dict[Tensor, Pending] = {}
        self._arrays: list[Held] = []  # that the call can use
        self.snapshots: dict[Pending, tuple[str, str]] = {}  # a register, and how to fill it
        self.taken: dict[Tensor, Taken] = {}

    def add(self, held: Held) -> None:
        self._owners[held.value] = held, held.value._node
        self._require_apart(self.taken)

    def has(self, owner: Tensor) -> bool:
        return owner in self._owners

    def add_array(self, held: Held) -> None:
        self._arrays.append(held)
        self._require_apart(self.taken)

    def _require_apart(self, written: Collection[Tensor]) -> None:
        memory = {owner: node for owner, (_, node) in self._owners.items()}
        arrays = [held.value for held in self._arrays] if memory else []
        with self._sizes.hidden():
            are_apart = _are_apart([*map(memory.pop, written)], [*memory.values()], arrays)
        if not are_apart:
            raise Unreplayable("the memory that it shares is read-only, or is reached in two ways")

    def fetched(self, owner: Tensor, how: Callable[..., Tensor], *operands: Any) -> Pending:
        """The result has the shape that is first among `operands`, or else the owner's."""
        script, numbers = self._script, all_bare(operands)
        with self._sizes.hidden():
            node = how(owner, *numbers)._node
        self._sizes.show(node, shape=operands[0] if operands else owner._shape)
        arguments = self._owners[owner][0].register, *map(script.number, operands)
        self.snapshots[node] = script.register(), script.call(how, *arguments)
        return node

    def whole(self, owner: Tensor) -> Pending:
        if owner not in self._wholes:
            self._wholes[owner] = self.fetched(owner, _whole)
        return self._wholes[owner]

    def part(self, view: View) -> Pending:
        return self.fetched(view.source, _part, view.shape, view.strides, view.offset)

    def take(self, owner: Tensor) -> None:
        if not self.has(owner):
            raise Unreplayable("it writes to an array through a tensor")
        self._require_apart([*self.taken, owner])
        owner._node = snapshot = self.whole(owner)
        self.taken[owner] = Taken(self.snapshots[snapshot][0], snapshot)

    def finish(self) -> None:
        if self.taken or (self._owners and self._arrays):
            nodes = {x: f"{held.register}._node" for x, (held, _) in self._owners.items()}
            written = listed(nodes.pop(owner) for owner in self.taken)
            arrays = listed(held.register for held in self._arrays)
            are_apart = self._script.call(_are_apart, written, listed(nodes.values()), arrays)
            self._script.require(are_apart, "what shares memory")

    def give_back(self) -> None:
        taken, self.taken = self.taken, {}
        exposure.give_back([(owner, self._owners[owner][1]) for owner in taken])
