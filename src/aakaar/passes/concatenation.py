"""Concatenate in place: each piece is written straight to its part of the whole.

    %3 = cat %0 %1                     %3 = piece %0 ; at 0         the rest holds nothing yet
    %4 = f %3                 ->       %4 = piece %1 %3             in the memory of %3
    %5 = cat %0 %1 %4                  %5 = f (slice %4)
                                       %6 = piece %5 %4

A piece can be the epilogue of the kernel that makes it. A concatenation that another one begins
with, as in a DenseNet, is a slice of that one, so each piece is written once.
"""

from __future__ import annotations

from typing import NamedTuple

from aakaar.ir import build, ops
from aakaar.ir.build import extent
from aakaar.ir.function import Function
from aakaar.ir.graph import Node, hand_on
from aakaar.ir.sizes import Shape
from aakaar.ir.target import Target
from aakaar.rules.writes import CAT, PIECE, pieces_of

START = "start"  # why a number is stored


class _Run(NamedTuple):
    """Some pieces in a row. Each has one instance, so that runs that begin alike are found."""

    longer: dict[Node, _Run]  # by the next piece
    cats: list[Node]  # that consist of just these


class _Written(NamedTuple):
    """The whole once a concatenation's pieces are in it, and where they end."""

    whole: Node
    end: Node


def concatenate_in_place(function: Function, target: Target) -> Function:
    cats = [x for x in function.nodes if x.op is CAT and 0 not in x.shape]
    if not (cats and target.writes_pieces):
        return function
    extended = _extensions(cats)
    longest: dict[Node, Node] = {}
    for cat in reversed(cats):
        longest[cat] = longest[extended[cat][0]] if cat in extended else cat
    begun = {later: (count, cat) for cat, (later, count) in extended.items()}
    made: dict[Node, Node] = {}
    written: dict[Node, _Written] = {}
    for node in function.nodes:
        made[node] = own = node.with_operands(made[x] for x in node.operands)
        if node in longest:
            count, before = begun.get(node, (0, node))
            written[node] = _write(own, count, written.get(before), longest[node].shape)
            length = node.shape[node.attribute]
            made[node] = build.narrow(written[node].whole, node.attribute, extent(0), length)
            if node.origin is not None:
                hand_on(node.origin, [made[node]])
    return function.returning(made[output] for output in function.outputs)


def _write(cat: Node, count: int, before: _Written | None, shape: Shape) -> _Written:
    """Write the pieces after the first `count`, which are there from `before`."""
    axis, pieces = cat.attribute, pieces_of(cat.operands)[count:]
    whole, end = before.whole if before else None, extent(cat.shape[axis])
    if before and len(pieces) == 1:  # its start is read from memory, so layers share a kernel
        [(piece, _)] = pieces
        start = build.like(ops.COPY, before.end, attribute=START)
        pieces, end = [(piece, start)], start + extent(piece.shape[axis])
    for piece, start in sorted(pieces, key=lambda pair: pair[0].serial):  # as they are made
        if 0 not in piece.shape:
            operands = (build.cast(piece, cat.dtype), start, *([whole] if whole else []))
            whole = Node(PIECE, cat.dtype, shape, operands, axis)
    assert whole is not None
    return _Written(whole, end)


def _extensions(cats: list[Node]) -> dict[Node, tuple[Node, int]]:
    """For a concatenation, the one that goes on from it, and how many of its pieces that covers."""
    roots: dict[object, _Run] = {}
    extended: dict[Node, tuple[Node, int]] = {}
    known = set(cats)
    for cat in cats:
        pieces = [piece for piece, _ in pieces_of(cat.operands)]
        first, kind = pieces[0], (cat.attribute, cat.dtype)
        starts = [(first, 1)] if first in known and (first.attribute, first.dtype) == kind else []
        run = roots.setdefault(kind, _Run({}, []))
        for count, piece in enumerate(pieces, 1):
            run = run.longer.setdefault(piece, _Run({}, []))
            starts += [(other, count) for other in run.cats[:1] if count < len(pieces)]
        run.cats.append(cat)
        if starts and starts[-1][0] not in extended:
            extended[starts[-1][0]] = cat, starts[-1][1]
    return extended
