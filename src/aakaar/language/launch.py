"""Launch a custom kernel: check its arguments, and record it in the lazy graph.

A launch is pure, like every node. It takes the tensors' present values and gives new values for
those that it stores to, which are then written back as any write would be.
"""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from aakaar.engine import pending
from aakaar.engine.execution import compute
from aakaar.engine.pending import Pending, user_line
from aakaar.frontend.core import arguments, devices, handle, jit_hooks, layout, nesting, writes
from aakaar.frontend.core.capture import current, scalar
from aakaar.frontend.core.handle import View, wrap
from aakaar.frontend.core.history import mode, no_grad
from aakaar.frontend.core.views import detach
from aakaar.frontend.interop import overlap
from aakaar.frontend.tensor_class import Tensor
from aakaar.ir import dtypes
from aakaar.ir.routine import Access, Routine, split_failure
from aakaar.language.scopes import Definition
from aakaar.language.translation import Slot, check, translate
from aakaar.language.writer import Site, Type
from aakaar.rules.launches import GRID, LAUNCH

DEFAULT_BLOCK, MOST_THREADS, MOST_BLOCKS = 256, 1024, 1 << 40
MOST_PARAMETERS = 500  # of 8 bytes each; a GPU takes 4,096 bytes
CACHED_TRANSLATIONS = 64  # for each kernel

Extents = int | Sequence[int] | None  # of a grid or a block: x, (x, y) or (x, y, z)


class _Failures(NamedTuple):
    """What a launch raises, as a DeferredError does for a check."""

    name: str
    sites: list[Site]
    lengths: Mapping[str, int]
    origin: str

    def exception(self, code: dtypes.Number) -> Exception:
        number, culprit = split_failure(int(code))
        error, template, location = self.sites[number]
        message = template.format(culprit=culprit, lengths=self.lengths)
        return error(f"{self.name}: {message} (launched at {self.origin})\n{location}")


class Kernel:
    """A custom kernel. Call it with its arguments, and with `grid` and `block` if it needs them."""

    def __init__(self, definition: Definition) -> None:
        self.__name__ = self.__qualname__ = definition.node.name
        self._definition, self._interface = definition, check(definition)
        self._translate = functools.lru_cache(CACHED_TRANSLATIONS)(
            functools.partial(translate, definition, self._interface)
        )

    def __repr__(self) -> str:
        return f"<kernel {self.__name__}>"

    def __reduce__(self) -> str:
        """Like a function, it is pickled by name and never copied."""
        return self.__qualname__

    def __call__(
        self, /, *args: Any, grid: Extents = None, block: Extents = None, **named: Any
    ) -> None:
        name, interface = self.__name__, self._interface
        tensors, numbers = self._bind(args, named)
        device = tensors[0]._device
        for number, tensor in enumerate(tensors):
            if tensor._device != device:
                raise devices.mismatch(name, device, tensor._device)
            if number in interface.written:
                _require_writable(name, interface.pointers[number], tensor)
        shape, domain = self._geometry(grid, block, tensors[0].numel())
        tensors = overlap.as_aliases(name, tensors, interface.written)
        arrays, slots, sizes = _arrange(tensors, interface.written, domain)
        routine, sites, stored = self._translate(slots, shape)
        if len(arrays) + len(routine.scalars) > MOST_PARAMETERS:
            raise TypeError(f"{name}: it has too many parameters for a GPU's 4,096 bytes")
        if 0 in domain:
            return
        lengths = {p: x.numel() for p, x in zip(interface.pointers, tensors, strict=True)}
        failures = _Failures(name, sites, lengths, user_line())
        threads = pending.placeholder(GRID, dtypes.int64, domain, device)
        threads.error = failures
        _require_no_derivative(routine.name, arrays)
        with no_grad():
            _record(routine, arrays, stored, (*map(scalar, sizes), *numbers), threads)

    def _bind(
        self, args: Sequence[Any], named: dict[str, Any]
    ) -> tuple[list[Tensor], list[Pending]]:
        """By position, tensors go to the pointers in order, and numbers to the scalars."""
        name, (pointers, scalars, defaults, *_) = self.__name__, self._interface
        given, free_pointers, free_scalars = {}, iter(pointers), iter(scalars)
        for value in args:
            parameter = next(free_pointers if isinstance(value, Tensor) else free_scalars, None)
            if parameter is None or not isinstance(value, Tensor | int | float | np.generic):
                found = ", ".join(type(x).__name__ for x in args)
                raise TypeError(f"{name}: it takes {self._parameters()}, and was given ({found})")
            given[parameter] = value
        for key in named:
            if key in given:
                raise TypeError(f"{name}: {key} is given twice")
            if key not in pointers and key not in scalars:
                raise TypeError(f"{name}: it has no parameter {key}; it takes {self._parameters()}")
        given = defaults | given | named
        if missing := [key for key in (*pointers, *scalars) if key not in given]:
            raise TypeError(f"{name}: {missing[0]} is missing; it takes {self._parameters()}")
        tensors = [arguments.tensor_argument(f"{name}: {key}", given[key]) for key in pointers]
        return tensors, [_cast(f"{name}: {key}", given[key], scalars[key]) for key in scalars]

    def _parameters(self) -> str:
        scalars = (f"{key}: {type.name.lower()}" for key, type in self._interface.scalars.items())
        return f"({', '.join([*(f'{key}: ptr' for key in self._interface.pointers), *scalars])})"

    def _geometry(
        self, grid: Extents, block: Extents, elements: int
    ) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The block's shape as (x, y, z), and the routine's domain."""
        name = self.__name__
        shape = _dims(f"{name}: block", DEFAULT_BLOCK if block is None else block)
        if not 1 <= math.prod(shape) <= MOST_THREADS:
            raise ValueError(f"{name}: a block has 1 to {MOST_THREADS} threads, not {shape}")
        if grid is not None:
            blocks = _dims(f"{name}: grid", grid)
            if math.prod(blocks) > MOST_BLOCKS:
                raise ValueError(f"{name}: a grid has at most 2**40 blocks, not {blocks}")
            return shape, blocks[::-1]
        if shape[1:] != (1, 1):
            raise ValueError(f"{name}: a block of several dimensions needs a grid")
        if self._interface.has_barrier:  # only whole blocks can meet
            return shape, (1, 1, -(-elements // shape[0]))
        return shape, (elements,)


def _record(
    routine: Routine,
    arrays: list[Tensor],
    stored: frozenset[int],
    scalars: tuple[Pending, ...],
    grid: Pending,
) -> None:
    values = [_operand(x, array.access) for x, array in zip(arrays, routine.passed, strict=True)]
    launch = pending.apply(LAUNCH, dtypes.bool_, (), (*values, *scalars, grid), routine)
    results = {
        n: pending.result(launch, k, values[n].dtype, values[n].shape)
        for k, n in enumerate(routine.written)
    }
    targets = {number: arrays[number] for number in sorted(stored) if arrays[number].numel()}
    for number, tensor in targets.items():
        writes.write(routine.name, tensor, wrap(results[number]))
        if tensor._view is None:  # computed with the rest, it needs no copy later
            launch.results.append(weakref.ref(tensor._node))
    if not targets:
        jit_hooks.cannot_be_replayed("it launches a kernel that stores only to empty tensors")
        compute(list(results.values()))  # nothing will wait for it, but it may have to raise


def _operand(tensor: Tensor, access: Access) -> Pending:
    """No pass keeps an empty tensor, so one element stands in. Its length is still given as 0."""
    if access is not Access.FILL and tensor.numel():
        return current(tensor)[0]
    shape = tuple(tensor.shape) if tensor.numel() else (1,)
    zero = dtypes.coerce(0, tensor.dtype)
    return pending.constant(zero, tensor.dtype, shape, tensor._device)


def _dims(name: str, value: Extents) -> tuple[int, ...]:
    sizes = arguments.integers(name, (value,))
    if not 1 <= len(sizes) <= 3 or min(sizes) < 0:
        raise ValueError(f"{name}: expected one to three sizes, none negative, not {value}")
    return (*sizes, 1, 1)[:3]


def _cast(name: str, value: object, type: Type) -> Pending:
    if isinstance(value, Tensor):
        raise TypeError(f"{name}: expected a number, not a tensor; make the parameter an ol.ptr")
    number = arguments.number(name, value)
    if type is Type.FLOAT:
        return scalar(number, dtypes.float64)
    if type is Type.INT and not -(2**63) <= number < 2**63:
        raise ValueError(f"{name}: {number} does not fit in a 64-bit integer")
    return scalar(bool(number) if type is Type.BOOL else number)


def _require_no_derivative(name: str, arrays: list[Tensor]) -> None:
    if nesting.current.transforms and mode.enabled and any(x.requires_grad for x in arrays):
        raise RuntimeError(
            f"{name}: a launch has no derivative, and one is being taken through it; launch it in "
            "the forward or the once_differentiable backward of an autograd.Function, or detach()"
        )


def _require_writable(name: str, parameter: str, tensor: Tensor) -> None:
    if mode.enabled and tensor.requires_grad:
        raise RuntimeError(
            f"{name}: it stores to {parameter}, which requires grad, and a launch has no gradient; "
            "launch it in an aakaar.autograd.Function, or under no_grad()"
        )
    view = handle.view_of(tensor)
    if layout.overlaps(view.shape, view.strides):
        raise RuntimeError(
            f"{name}: it stores to {parameter}, several of whose elements share one location; "
            "clone() it first"
        )


def _may_meet(a: View, b: View) -> bool:
    if a.source is not b.source or 0 in a.shape or 0 in b.shape:
        return False
    ends = []
    for view in (a, b):
        reaches = [(n - 1) * stride for n, stride in zip(view.shape, view.strides, strict=True)]
        ends.append([view.offset + sum(pick(x, 0) for x in reaches) for pick in (min, max)])
    return ends[0][0] <= ends[1][1] and ends[1][0] <= ends[0][1]


def _arrange(
    tensors: list[Tensor], written: frozenset[int], domain: tuple[int, ...]
) -> tuple[list[Tensor], tuple[Slot, ...], list[int]]:
    """The arrays to pass, how each pointer reaches its own, and the slots' scalars.

    Arguments that overlap a written one must see its stores, so they share one array: the tensor
    itself if they are all alike, and otherwise the one that owns their memory.
    """
    rooted = [handle.rooted(tensor) for tensor in tensors]
    entangled = {
        id(rooted[n].source)
        for n in written
        for m, view in enumerate(rooted)
        if m != n and _may_meet(rooted[n], view)
    }
    arrays: dict[object, Tensor] = {}
    slots, sizes = [], []
    for number, (tensor, view) in enumerate(zip(tensors, rooted, strict=True)):
        owner, count, rank = view.source, tensor.numel(), 0
        key: object = number
        sizes.append(count)
        if id(owner) in entangled and count:
            key = "owner", id(owner)
            if len({(v.shape, v.strides, v.offset) for v in rooted if v.source is owner}) > 1:
                is_dense = view.strides == layout.dense_strides(view.shape)
                axes = [(count, 1)] if is_dense else zip(view.shape, view.strides, strict=True)
                steps = [size for axis in axes for size in axis]
                sizes += [owner.numel(), view.offset, *steps]
                tensor, rank = detach(owner), len(steps) // 2
        arrays.setdefault(key, tensor)
        has_thread_each = not rank and domain == (count,)
        slots.append(Slot(list(arrays).index(key), tensor.dtype, rank, has_thread_each))
    return list(arrays.values()), tuple(slots), sizes
