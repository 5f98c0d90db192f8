"""Where prepared weights are kept between runs: with the buffers that they were made from.

So they are freed with those, and any plan that prepares them in the same way finds them. Whoever
writes to a buffer sets its `prepared` to None.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

from aakaar.ir.plan import Prepared
from aakaar.runtime.buffers import Buffer

Label = tuple[Any, ...]  # a result's key, and a weak reference to each further source's shelf


class Shelf:
    """What is kept with one buffer. It stands for the buffer's contents, and goes when they do."""

    __slots__ = ("__weakref__", "kept")

    def __init__(self) -> None:
        self.kept: dict[Label, Buffer] = {}


def _label(each: Prepared, inputs: Sequence[Buffer]) -> Label:
    return (each.key, *[(x := inputs[n].prepared) and weakref.ref(x) for n in each.others])


def find(wanted: Sequence[Prepared], inputs: Sequence[Buffer]) -> list[Buffer] | None:
    """The results that earlier runs have left, if all are there and still right."""
    found = []
    for each in wanted:
        shelf = inputs[each.source].prepared
        if shelf is None or (result := shelf.kept.get(_label(each, inputs))) is None:
            return None
        found.append(result)
    return found


def discard(wanted: Sequence[Prepared], inputs: Sequence[Buffer]) -> None:
    """Give up what is stale or about to be made again, so that its memory serves for that."""
    for each in wanted:
        if shelf := inputs[each.source].prepared:
            shelf.kept.pop(_label(each, inputs), None)
            for label in [x for x in shelf.kept if not all(other() for other in x[1:])]:
                del shelf.kept[label]


def keep(wanted: Sequence[Prepared], inputs: Sequence[Buffer], results: Sequence[Buffer]) -> None:
    for each, result in zip(wanted, results, strict=True):
        for position in each.others:
            inputs[position].prepared = inputs[position].prepared or Shelf()
        shelf = inputs[each.source].prepared = inputs[each.source].prepared or Shelf()
        shelf.kept[_label(each, inputs)] = result
