"""Guard the many ordinary tensors of a model by loops over tables, and not by lines of script.

A line takes as long to compile as to run a thousand times, and a parameter with its gradient and
its optimizer's state would have fifty of them.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from aakaar.frontend.core import exposure
from aakaar.frontend.core.layout import Dims
from aakaar.ir.dtypes import DType
from aakaar.replay.script import Difference, Held, Script

FEW_TENSORS = 64  # the first that are found keep their lines, which run a little more quickly


class _Owner(NamedTuple):
    """A tensor that owns its memory, and has no history and no attributes."""

    shape: Dims
    dtype: DType
    device: int
    where: Difference


class _Alias(NamedTuple):
    """A detached alias of all of a tensor, with no attributes, as a parameter is."""

    shape: Dims
    strides: Dims
    where: Difference


def _differing(what: str, where: Difference) -> Difference:
    return where._replace(path=what.format(where.path))


def _owners_differ(rows: list[tuple[Any, ...]], tensors: Sequence[Any]) -> Difference | None:
    for tensor, (shape, dtype, device, where) in zip(tensors, rows, strict=False):
        if tensor._view is not None:
            return _differing("the layout of {}", where)
        node = tensor._node
        if node.shape is not shape and node.shape != shape:
            return _differing("the shape of {}", where)
        is_exposed = node.exposure is not None and exposure.is_exposed(tensor)
        if node.dtype is not dtype or node.device != device or is_exposed:
            return _differing("the type, device or sharing of {}", where)
        if tensor._history is not None:
            return _differing("whether {} requires grad", where)
        if tensor.__dict__:
            return _differing("the attributes of {}", where)
    return None


def _aliases_differ(rows: list[tuple[Any, ...]], tensors: Sequence[Any]) -> Difference | None:
    for tensor, (shape, strides, where) in zip(tensors, rows, strict=False):
        view = tensor._view
        if view.shape != shape:
            return _differing("the shape of {}", where)
        if not view.is_detached or view.steps or view.path or view.strides != strides:
            return _differing("the layout of {}", where)
        if tensor.__dict__:
            return _differing("the attributes of {}", where)
    return None


class Tables:
    def __init__(self, script: Script) -> None:
        self._script = script
        self._owners: dict[str, _Owner] = {}  # by register
        self._aliases: dict[str, _Alias] = {}

    def add_owner(self, held: Held) -> None:
        node = held.value._node
        self._owners[held.register] = _Owner(node.shape, node.dtype, node.device, self._where(held))
        self._script.take_as_met(f"{held.register}._history is None")

    def add_alias(self, held: Held) -> None:
        view = held.value._view
        self._aliases[held.register] = _Alias(view.shape, view.strides, self._where(held))

    def _where(self, held: Held) -> Difference:
        self._script.take_as_met(f"not {held.register}.__dict__")
        return Difference(held.path, self._script.line)

    def finish(self) -> None:
        for differ, rows in ((_aliases_differ, self._aliases), (_owners_differ, self._owners)):
            if rows:  # as plain tuples, which are quicker to unpack
                guard = functools.partial(differ, [*map(tuple, rows.values())])
                self._script.require_no(self._script.call(guard, f"({', '.join(rows)},)"))
