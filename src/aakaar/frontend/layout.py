"""PyTorch's strides, which decide whether a reshape aliases and how a result is laid out."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TypeVar, cast

import numpy as np

from aakaar.frontend.capture import Dims

F = TypeVar("F", bound=Callable[..., object])


def remembered(function: F) -> F:
    """Keep a function's answers: a program asks about the same few shapes in every step."""
    return cast(F, functools.lru_cache(maxsize=4096)(function))


@remembered
def dense_strides(shape: Dims) -> Dims:
    strides, step = [], 1
    for extent in reversed(shape):
        strides.append(step)
        step *= extent or 1
    return tuple(strides[::-1])


@remembered
def is_dense(shape: Dims, strides: Dims) -> bool:
    pairs = zip(shape, strides, dense_strides(shape), strict=True)
    return 0 in shape or all(extent == 1 or have == want for extent, have, want in pairs)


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
def result_order(shape: Dims, operands: tuple[Dims, ...]) -> Dims | None:
    """An elementwise result's axes from slowest to fastest, or None if that is the usual order.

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
    real = [axis for axis in reversed(order) if shape[axis] != 1]
    return None if real == sorted(real) or 0 in shape else tuple(reversed(order))


@remembered
def inverse(order: Dims) -> Dims:
    return tuple(order.index(axis) for axis in range(len(order)))
