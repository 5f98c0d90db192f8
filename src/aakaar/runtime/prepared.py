"""Where prepared weights are kept between runs: with the buffers that they were made from.

So they are freed with those, and any plan that prepares them in the same way finds them. Whoever
writes to a buffer sets its `prepared` to None.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from aakaar.ir.plan import Prepared
from aakaar.runtime.buffers import Buffer


class _Kept(NamedTuple):
    result: Buffer
    stamps: list[object]  # of its further sources


class Shelf:
    """What is kept with one buffer. The stamp stands for its contents, and holds no memory."""

    __slots__ = ("kept", "stamp")

    def __init__(self) -> None:
        self.kept: dict[str, _Kept] = {}
        self.stamp = object()


def find(wanted: Sequence[Prepared], inputs: Sequence[Buffer]) -> list[Buffer] | None:
    """The results that earlier runs have left, if all are there and still right."""
    found = []
    for source, others, key, _ in wanted:
        if (shelf := inputs[source].prepared) is None or (kept := shelf.kept.get(key)) is None:
            return None
        if others and kept.stamps != [(x := inputs[n].prepared) and x.stamp for n in others]:
            return None
        found.append(kept.result)
    return found


def discard(wanted: Sequence[Prepared], inputs: Sequence[Buffer]) -> None:
    """Give up what is about to be made again, so that its memory serves for that."""
    for each in wanted:
        if shelf := inputs[each.source].prepared:
            shelf.kept.pop(each.key, None)


def keep(wanted: Sequence[Prepared], inputs: Sequence[Buffer], results: Sequence[Buffer]) -> None:
    def shelf_of(position: int) -> Shelf:
        shelf = inputs[position].prepared = inputs[position].prepared or Shelf()
        return shelf

    for (source, others, key, _), result in zip(wanted, results, strict=True):
        shelf_of(source).kept[key] = _Kept(result, [shelf_of(n).stamp for n in others])
