"""Read an input where it lies, whatever its strides.

A function's inputs are dense and row-major. For one that is not, the function is given the whole
stretch of memory as a dense input, and views that pick the elements from it:

    x[:, :3].T, of 8 columns     ->     %0: [n, pitch] = input
                                        %1: [n, 3] = slice %0
                                        %2: [3, n] = permute %1

A pitch is a size symbol, so one compilation serves all strides that are laid out alike.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from aakaar.ir import build
from aakaar.ir.dtypes import int64
from aakaar.ir.function import Function
from aakaar.ir.graph import Node, TensorType, constant
from aakaar.ir.index import Index, Symbol, of, product
from aakaar.ir.sizes import Dims, Shape, dense_strides


class Strided(NamedTuple):
    """A tensor in a buffer of ours or a borrowed one, which starts at its lowest address."""

    buffer: Any
    shape: Dims
    strides: Dims  # in elements


def span(shape: Dims, strides: Dims) -> int:
    """How many elements lie from the lowest address to the highest."""
    reach = sum(abs(stride) * (n - 1) for n, stride in zip(shape, strides, strict=True))
    return 0 if 0 in shape else reach + 1


class Layout(NamedTuple):
    """All that a compilation knows of an input's strides. Axes not in `order` are broadcast."""

    order: Dims  # of the axes in memory, from the outermost
    flipped: Dims
    gaps: Dims  # places in `order` after whose elements some are skipped
    is_regular: bool  # each stride is a multiple of the next, and holds all of that axis


@functools.lru_cache(maxsize=4096)
def layout_of(shape: Dims, strides: Dims) -> tuple[Layout | None, list[int]]:
    """None for a dense, row-major tensor. With it come the values of the layout's symbols."""
    axes, dense = [axis for axis, n in enumerate(shape) if n > 1], dense_strides(shape)
    if 0 in shape or all(strides[axis] == dense[axis] for axis in axes):
        return None, []
    order = tuple(sorted((a for a in axes if strides[a]), key=lambda a: -abs(strides[a])))
    flipped = tuple(axis for axis in order if strides[axis] < 0)
    steps = [*(abs(strides[axis]) for axis in order), 1]
    inner = [*(shape[axis] for axis in order[1:]), 1]
    pitches = [divmod(outer, step) for outer, step in itertools.pairwise(steps)]
    if any(rest or pitch < n for (pitch, rest), n in zip(pitches, inner, strict=False)):
        return Layout(order, flipped, (), False), [span(shape, strides), *steps[:-1]]
    gaps = tuple(place for place, (pitch, _) in enumerate(pitches) if pitch > inner[place])
    return Layout(order, flipped, gaps, True), [pitches[place][0] for place in gaps]


def symbol_name(position: int, number: int) -> str:
    return f"pitch {position}.{number}"  # which no caller's symbol can be


def _stored_shape(shape: Shape, layout: Layout, pitches: Sequence[Index]) -> Shape:
    if not layout.is_regular:
        return (pitches[0],)
    stored = [*(shape[axis] for axis in layout.order), 1]
    for place, pitch in zip(layout.gaps, pitches, strict=True):
        stored[place + 1] = pitch
    return tuple(stored)


def _viewed(x: Node, shape: Shape, layout: Layout, pitches: Sequence[Index]) -> Node:
    ordered = tuple(shape[axis] for axis in layout.order)
    if not layout.is_regular:
        offsets = (build.positions(ordered, n) * build.extent(s) for n, s in enumerate(pitches[1:]))
        x = build.gather(x, 0, build.reshape(sum(offsets, constant(0, int64)), (product(ordered),)))
    for place in layout.gaps:
        x = build.narrow(x, place + 1, build.extent(0), (*ordered, 1)[place + 1])
    moving = iter(layout.order)  # the others keep their places, as a batch of one image does
    order = [next(moving) if axis in layout.order else axis for axis in range(len(shape))]
    x = build.reshape(x, tuple(shape[axis] if axis in layout.order else 1 for axis in order))
    x = build.permute(x, [order.index(axis) for axis in range(len(shape))])
    for axis in layout.flipped:
        x = build.flip(x, axis)
    return build.expand(x, shape)


def with_layouts(
    function: Function, layouts: Sequence[tuple[Layout | None, list[int]]]
) -> Function:
    """The function of each input's memory. Only those that are dense can stay donated."""
    if not any(layout for layout, _ in layouts):
        return function
    types, views = list(function.inputs), {}
    for position, (layout, values) in enumerate(layouts):
        if layout is not None:
            dtype, shape = types[position]
            pitches = [of(Symbol(symbol_name(position, n), x)) for n, x in enumerate(values)]
            types[position] = TensorType(dtype, _stored_shape(shape, layout, pitches))
            views[position] = shape, layout, pitches

    def body(*given: Node) -> tuple[Node, ...]:
        return function.inline(
            *(_viewed(x, *views[n]) if n in views else x for n, x in enumerate(given))
        )

    donated = function.donated - views.keys()
    return Function.trace(body, types, function.scalars, donated, function.frozen)
