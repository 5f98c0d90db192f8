"""Concatenation, padding and rolling."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partial

from aakaar.importers.aten.indexing import taken
from aakaar.importers.aten.registry import (
    Call,
    Operand,
    axis_of,
    fitting,
    gradient_of,
    lowering,
    refuse,
)
from aakaar.importers.aten.views import padded
from aakaar.ir import build, ops
from aakaar.ir.build import extent, like
from aakaar.ir.dtypes import bool_
from aakaar.ir.graph import Node, constant, elementwise
from aakaar.ir.index import Index
from aakaar.ir.sizes import at_least, at_most
from aakaar.rules.arithmetic import CLAMP, REMAINDER
from aakaar.rules.writes import CAT

Fold = Callable[[Node, Node], Node]  # brings positions within 0 and the last one


@lowering("cat")
def _cat(call: Call, pieces: Sequence[Node], dim: int) -> Node:
    pieces = [build.cast(x, call.dtype) for x in pieces if 0 not in x.shape]
    if len(pieces) < 2:
        return pieces[0] if pieces else constant(0, call.dtype)
    axis = axis_of(pieces[0], dim)
    starts = itertools.accumulate((x.shape[axis] for x in pieces[:-1]), initial=0)
    return Node(CAT, call.dtype, call.shape, (*pieces, *map(extent, starts)), axis)


def _sides(x: Node, widths: Sequence[Index]) -> list[tuple[int, Index, Index]]:
    """Each axis that is padded, with its widths before and after. PyTorch lists the last first."""
    return [*zip(range(x.rank)[::-1], widths[::2], widths[1::2], strict=False)]


@lowering("constant_pad_nd")
def _constant_pad(call: Call, x: Node, widths: Sequence[Index], fill: Operand) -> Node:
    fitting(fill, x.dtype)
    for axis, before, after in _sides(x, widths):
        is_cut_away = at_most(before + x.shape[axis], 0) or at_most(after + x.shape[axis], 0)
        refuse(is_cut_away, "it keeps nothing of its input")
        x = padded(x, axis, before, call.shape[axis], fill)
    return x


def _reflected(at: Node, last: Node) -> Node:
    return last - like(ops.ABS, last - like(ops.ABS, at))


def _replicated(at: Node, last: Node) -> Node:
    return elementwise(CLAMP, at, 0, last)


def _pad_from_within(fold: Fold, call: Call, x: Node, widths: Sequence[Index]) -> Node:
    refuse(0 in x.shape or x.dtype is bool_, "its input is empty or boolean")
    for axis, before, after in _sides(x, widths):
        length = x.shape[axis]
        is_beyond = at_least(before - length, 0) or at_least(after - length, 0)
        refuse(fold is _reflected and is_beyond, "it reflects more than there is")
        at = build.iota((before + length + after,)) - extent(before)
        x = taken(x, axis, fold(at, extent(length - 1)))
    return x


def _pad_backward(fold: Fold, call: Call, grad: Node, x: Node, widths: Sequence[Index]) -> Node:
    return gradient_of(lambda y: _pad_from_within(fold, call, y, widths), x, grad)


for _name, _fold in {"reflection": _reflected, "replication": _replicated}.items():
    for _count in (1, 2, 3):
        lowering(f"{_name}_pad{_count}d")(partial(_pad_from_within, _fold))
        lowering(f"{_name}_pad{_count}d_backward")(partial(_pad_backward, _fold))


@lowering("roll")
def _roll(call: Call, x: Node, shifts: Sequence[Index], dims: Sequence[int]) -> Node:
    refuse(0 in x.shape or len(shifts) != len(dims or [0]), "it is empty, or a shift has no dim")
    x = x if dims and x.rank else build.reshape(x, (x.size,))
    for shift, dim in zip(shifts, dims or [0], strict=True):
        axis = axis_of(x, dim)
        length = x.shape[axis]
        at = build.iota((length,)) - elementwise(REMAINDER, extent(shift), extent(length))
        x = taken(x, axis, build.where(at < 0, at + extent(length), at))
    return build.reshape(x, call.shape)
