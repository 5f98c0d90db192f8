"""PyTorch's strides, which decide whether a reshape aliases and how a result is laid out."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from aakaar.frontend.core.jit_hooks import size_observers
from aakaar.frontend.core.traced_scalar import any_traced
from aakaar.ir import sizes
from aakaar.ir.sizes import Dims as Dims

F = TypeVar("F", bound=Callable[..., object])


def remembered(function: F) -> F:
    """Keep a function's answers: a program asks about the same few shapes in every step.

    Not for sizes that `jit` is tracing, since it must see the comparisons that an answer rests on.
    """
    cached = functools.lru_cache(maxsize=4096)(function)

    def answer(*args: Any) -> object:
        return function(*args) if size_observers and any_traced(args) else cached(*args)

    return cast(F, answer)


dense_strides = remembered(sizes.dense_strides.__wrapped__)


@remembered
def is_dense(shape: Dims, strides: Dims) -> bool:
    return 0 in shape or _agree(shape, strides, dense_strides(shape))


@remembered
def is_expanded(shape: Dims, strides: Dims) -> bool:
    return any(extent > 1 and not stride for extent, stride in zip(shape, strides, strict=True))


@remembered
def overlaps(shape: Dims, strides: Dims) -> bool:
    """Whether several elements share one location, as those of an expansion or of windows may."""
    if is_expanded(shape, strides):
        return True
    axes = sorted((abs(s), n) for n, s in zip(shape, strides, strict=True) if n > 1)
    reach = tangled = 0  # beyond the first `tangled` axes, each steps over all before it
    for number, (stride, extent) in enumerate(axes, 1):
        tangled = number if stride <= reach else tangled
        reach += stride * (extent - 1)
    if not tangled or 0 in shape:
        return False
    locations = np.zeros(1, np.int64)
    for stride, extent in axes[:tangled]:
        if len(locations) * extent > locations[-1] + stride * (extent - 1) + 1:
            return True  # there are more elements than locations
        locations = np.add.outer(locations, stride * np.arange(extent)).ravel()
    return len(np.unique(locations)) < len(locations)


def reshaped_strides(shape: Dims, strides: Dims, new: Dims) -> Dims | None:
    """The strides with which `new` covers the same elements in order, if there are any."""
    if 0 in shape:
        return dense_strides(new)
    runs: list[tuple[int, int]] = []  # evenly spaced stretches, as (count, stride)
    for extent, stride in zip(shape, strides, strict=True):
        if extent == 1:
            continue
        if runs and runs[-1][1] == extent * stride:
            extent *= runs.pop()[0]
        runs.append((extent, stride))
    result = []
    left, stride = runs.pop() if runs else (1, 1)
    for extent in reversed(new):
        if left == 1 and extent != 1:
            left, stride = runs.pop()
        if left % extent:
            return None
        result.append(stride)
        left, stride = left // extent, stride * extent
    return tuple(result[::-1])


@remembered
def broadcast_strides(shape: Dims, strides: Dims, to: Dims) -> Dims:
    extra = len(to) - len(shape)
    kept = (s if n == m else 0 for n, m, s in zip(shape, to[extra:], strides, strict=True))
    return (0,) * extra + tuple(kept)


@remembered
def order_of(strides: Dims) -> Dims:
    """The axes from slowest to fastest."""
    return tuple(sorted(range(len(strides)), key=lambda axis: -abs(strides[axis])))


def _strides_in(shape: Dims, order: Dims) -> Dims:
    """Without gaps, for the axes in `order` from slowest to fastest."""
    strides = dense_strides(tuple(shape[axis] for axis in order))
    return tuple(strides[place] for place in inverse(order))


def _agree(shape: Dims, a: Dims, b: Dims) -> bool:
    return all(extent == 1 or p == q for extent, p, q in zip(shape, a, b, strict=True))


@remembered
def is_packed(shape: Dims, strides: Dims) -> bool:
    """Whether the elements fill one stretch of memory, in any order of the axes."""
    return _agree(shape, strides, _strides_in(shape, order_of(strides)))


@remembered
def channels_last_strides(shape: Dims) -> Dims:
    return _strides_in(shape, (0, *range(2, len(shape)), 1))


def is_packed_channels_last(shape: Dims, strides: Dims) -> bool:
    return len(shape) in (4, 5) and _agree(shape, strides, channels_last_strides(shape))


@remembered
def is_channels_last(shape: Dims, strides: Dims) -> bool:
    """Whether PyTorch takes it for a batch of images or volumes with the channels last.

    Gaps do not matter, but the strides of axes of 1 do: one channel can be first or last.
    """
    if len(shape) not in (4, 5) or 0 in shape or not strides[1]:
        return False
    reach = abs(strides[1])
    for axis in (1, *range(len(shape) - 1, 1, -1)):
        if abs(strides[axis]) < reach:
            return False
        reach = abs(strides[axis]) * shape[axis]
    return abs(strides[0]) >= reach != abs(strides[1])


@remembered
def is_permuted(shape: Dims, strides: Dims) -> bool:
    """Whether the strides could make an op's result anything but row-major."""
    counts_ones = is_expanded(shape, strides)  # they can carry an expanded axis past another
    steps = [abs(s) for n, s in zip(shape, strides, strict=True) if s and (n != 1 or counts_ones)]
    return any(a <= b for a, b in itertools.pairwise(steps)) or is_channels_last(shape, strides)


def _unless_row_major(shape: Dims, strides: Dims) -> Dims | None:
    return None if is_dense(shape, strides) and not is_channels_last(shape, strides) else strides


@remembered
def result_order(shape: Dims, operands: tuple[Dims, ...]) -> Dims | None:
    """A result's axes from slowest to fastest, or None if it is row-major.

    For each pair of axes, the first operand that is broadcast along neither decides.
    """

    def is_slower(a: int, b: int) -> bool | None:
        for strides in operands:
            first, second = abs(strides[a]), abs(strides[b])
            if first and second and (first != second or shape[a] > shape[b]):
                return first >= second
        return None

    order = list(reversed(range(len(shape))))
    for moving in range(1, len(order)):
        for place in reversed(range(moving)):
            verdict = is_slower(order[place], order[moving])
            if verdict:
                order[place], order[moving] = order[moving], order[place]
                moving = place
            elif verdict is not None:
                break
    found = tuple(reversed(order))
    return _unless_row_major(shape, _strides_in(shape, found)) and found


def following(shape: Dims, operands: tuple[Dims, ...]) -> Dims | None:
    """A result's strides, in the order of its operands', or None if they are row-major."""
    order = result_order(shape, operands)
    return order and _strides_in(shape, order)


@remembered
def kept_strides(shape: Dims, strides: Dims) -> Dims | None:
    """A clone's strides, or None if they are row-major."""
    if is_packed(shape, strides := tuple(map(abs, strides))):
        return _unless_row_major(shape, strides)
    return following(shape, (strides,))


@remembered
def elementwise_strides(shape: Dims, operands: tuple[tuple[Dims, Dims], ...]) -> Dims | None:
    """A result's strides, from each operand's shape and strides, or None if they are row-major."""
    if all(own == shape for own, _ in operands):  # these cases settle the strides of axes of 1
        first, *others = layouts = [strides for _, strides in operands]
        if all(is_dense(shape, strides) for strides in layouts):
            return None
        if len(shape) == 4 and all(is_packed_channels_last(shape, x) for x in layouts):
            return channels_last_strides(shape)
        if all(x == first for x in others) and is_packed(shape, first):
            return first
    return following(shape, tuple(broadcast_strides(*operand, shape) for operand in operands))


@remembered
def inverse(order: Dims) -> Dims:
    return tuple(order.index(axis) for axis in range(len(order)))
