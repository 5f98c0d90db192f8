"""Concatenation and padding."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partial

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
from aakaar.ir import build
from aakaar.ir.build import extent
from aakaar.ir.dtypes import bool_
from aakaar.ir.graph import Node, constant
from aakaar.ir.index import Index
from aakaar.ir.sizes import at_least, at_most
from aakaar.rules.writes import CAT

Margin = Callable[[Node, int, Index, bool], Node]  # of an axis, so wide, and whether at its end


def _joined(pieces: Sequence[Node], axis: int) -> Node:
    *starts, length = itertools.accumulate((x.shape[axis] for x in pieces), initial=0)
    shape = build.replace_axis(pieces[0].shape, axis, length)
    return Node(CAT, pieces[0].dtype, shape, (*pieces, *map(extent, starts)), axis)


@lowering("cat")
def _cat(call: Call, pieces: Sequence[Node], dim: int) -> Node:
    pieces = [build.cast(x, call.dtype) for x in pieces if 0 not in x.shape]
    if len(pieces) < 2:
        return pieces[0] if pieces else constant(0, call.dtype)
    return _joined(pieces, axis_of(pieces[0], dim))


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


def _reflected(x: Node, axis: int, width: Index, is_at_end: bool) -> Node:
    refuse(at_least(width - x.shape[axis], 0), "it reflects more than there is")
    return build.narrow(x, axis, extent(x.shape[axis] - 2 if is_at_end else width), width, -1)


def _replicated(x: Node, axis: int, width: Index, is_at_end: bool) -> Node:
    edge = build.narrow(x, axis, extent(x.shape[axis] - 1 if is_at_end else 0), 1)
    return build.expand(edge, build.replace_axis(x.shape, axis, width))


def _pad_from_within(margin: Margin, call: Call, x: Node, widths: Sequence[Index]) -> Node:
    refuse(0 in x.shape or any(at_most(n, -1) for n in widths), "it is empty, or crops")
    refuse(x.dtype is bool_, "it pads booleans")
    for axis, before, after in _sides(x, widths):
        first = [margin(x, axis, before, False)] if before != 0 else []
        last = [margin(x, axis, after, True)] if after != 0 else []
        x = _joined([*first, x, *last], axis) if first or last else x
    return x


def _pad_backward(margin: Margin, call: Call, grad: Node, x: Node, widths: Sequence[Index]) -> Node:
    return gradient_of(lambda y: _pad_from_within(margin, call, y, widths), x, grad)


for _name, _margin in {"reflection": _reflected, "replication": _replicated}.items():
    for _count in (1, 2, 3):
        lowering(f"{_name}_pad{_count}d")(partial(_pad_from_within, _margin))
        lowering(f"{_name}_pad{_count}d_backward")(partial(_pad_backward, _margin))
