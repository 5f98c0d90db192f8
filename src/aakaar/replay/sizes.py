"""Trace the sizes and integers that have varied between recordings, so that one serves them all.

    recording 1:  x is [32, 64]     guard:  shape == (32, 64)
    recording 2:  x is [48, 64]     guards: n, m = shape;  m == 64;  n != 1;  ...

Each is a `TracedScalar` while the call runs, in its variable or in its tensor's shape. So all the
code that uses it, the program's and the ops', writes its arithmetic into the script, and each
branch that it takes becomes a guard. Code that needs a real int, such as `range`, makes the guard
that the size is the same. Nothing is inferred from what recordings have in common.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

from aakaar.frontend.core.layout import Dims
from aakaar.frontend.core.traced_scalar import any_traced, bare
from aakaar.replay.script import Held, Script, Unreplayable
from aakaar.replay.stand_ins import Inventory, Overlay
from aakaar.runtime.signals import scope

MOST_REMEMBERED = 100_000  # shapes and integers, of one function


class Variation:
    """What a function's recordings have found at each path. A size that has varied is None."""

    def __init__(self) -> None:
        self.found: dict[tuple[str, int], tuple[int | None, ...]] = {}
        self.needs_ints = False  # as the last recording did, so the next one traces no sizes


class Sizes:
    def __init__(self, script: Script, variation: Variation) -> None:
        self._script, self._variation = script, variation
        self._may_trace, variation.needs_ints = not variation.needs_ints, False
        self._counts: Counter[str] = Counter()  # of each path, which several values may have
        self._overlay, self.inventory = Overlay(), Inventory(script)
        self.were_traced = False
        if len(variation.found) > MOST_REMEMBERED:
            variation.found.clear()

    def varying(self, dims: Dims, path: str) -> list[int]:
        """Which of these sizes to trace. Ask once in a recording."""
        self._counts[path] += 1
        key, found = (path, self._counts[path]), self._variation.found
        if (before := found.setdefault(key, dims)) == dims:
            return []
        before = before if len(before) == len(dims) else dims
        found[key] = tuple([n if n == m else None for n, m in zip(before, dims, strict=True)])
        axes = [axis for axis, extent in enumerate(found[key]) if extent is None]
        return axes if axes and self._begin() else []

    def is_steady(self, dims: Dims, path: str) -> bool:
        """Whether `varying` would find none. If so, this asks in its place."""
        if self._script.traces_sizes and any_traced(dims):
            return False
        is_steady = self._variation.found.get((path, self._counts[path] + 1), dims) == dims
        return is_steady and not self.varying(dims, path)

    def _begin(self) -> bool:
        if self._may_trace and not self._script.traces_sizes:
            self._script.traces_sizes = self.were_traced = True
            self._overlay.set_shown(True)
            self.inventory.start()
        return self._script.traces_sizes

    def traced(self, held: Held) -> Any:
        kind = self._script.constant(type(held.value))
        self._script.require(f"type({held.register}) is {kind}", held.path)
        return self._script.traced(held)

    def dims(self, given: Dims, expression: str, path: str) -> Dims:
        """Guard a shape or strides. Returns them as the call is to see them."""
        script, dims = self._script, tuple(map(bare, given))
        if not (axes := self.varying(dims, path)):
            own = script.constant(dims if any_traced(given) else given)
            script.require(f"(dims := {expression}) is {own} or dims == {own}", path)
            return dims
        whole, seen = script.load(expression), list[Any](dims)
        script.require(f"len({whole}) == {len(dims)}", path)
        for axis, register in enumerate(script.unpack(whole, len(dims))):
            if axis in axes:
                seen[axis] = script.traced(Held(dims[axis], register, path))
            else:
                script.require(f"{register} == {script.constant(dims[axis])}", path)
        return tuple(seen)

    def show(self, holder: object, **fields: Any) -> None:
        """Give a node, a view or a leaf other fields, which only the recorded call sees."""
        if self._script.traces_sizes and any_traced(tuple(fields.values())):
            self._overlay.add(holder, fields)

    @scope
    def hidden(self) -> Iterator[None]:
        """For work that is done in the middle of the call, on the real sizes."""
        was_shown = self._overlay.set_shown(False)
        try:
            yield
        finally:
            self._overlay.set_shown(was_shown)

    def require_ints(self, reason: str) -> None:
        """The call is about to run code that could tell a traced size from an int."""
        self.keep_ints()
        if self._script.traces_sizes:
            raise Unreplayable(reason, may_pass=True)

    def keep_ints(self) -> None:
        """Begin no tracing in this recording or the next."""
        self._may_trace, self._variation.needs_ints = False, True

    def close(self) -> None:
        self._script.traces_sizes = False
        self._overlay.remove()
        self.inventory.give_ints()
