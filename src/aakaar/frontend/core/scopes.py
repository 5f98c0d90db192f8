"""`options`: change how one thread captures and computes, for the length of a block."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from weakref import WeakSet

from aakaar.compiler import settings
from aakaar.engine import cells, origins
from aakaar.engine.execution import compute
from aakaar.frontend.core import jit_hooks
from aakaar.runtime.signals import scope


def options(
    *, fuse: bool | None = None, check_nan: bool | None = None, source_lines: bool | None = None
) -> AbstractContextManager[None]:
    """Govern what this thread realizes or explains inside the `with` block.

    With `fuse=False` every primitive op is a kernel of its own. On a CPU the bits are the same.

    With `check_nan=True`, a result that holds a NaN raises FloatingPointError, naming the op and
    the line where that NaN began. What the block leaves pending is computed at its end.

    With `source_lines=True`, ops remember the lines that built them, for `explain` to show.
    """
    given = {"fuse": fuse, "check_nan": check_nan, "source_lines": source_lines}
    for name, value in given.items():
        if value is not None and not isinstance(value, bool):
            raise TypeError(f"options: {name} must be True or False, not {value!r}")
    return _scope({name: value for name, value in given.items() if value is not None})


@scope
def _scope(changes: dict[str, bool]) -> Iterator[None]:
    checks = changes.get("check_nan", False)
    tracks = changes.pop("source_lines", None)
    with (
        settings.overridden(**changes),
        origins.tracking(bool(tracks) or settings.current.options.check_nan)
        if checks or tracks is not None
        else nullcontext(),
        _computed_within() if checks else nullcontext(),
    ):
        yield


@scope
def _computed_within() -> Iterator[None]:
    """Let none of the block's work escape it, by laziness or by `jit`."""
    jit_hooks.cannot_be_replayed("it uses check_nan")
    earlier = WeakSet(cells.all_pending())
    yield
    compute([x for x in cells.all_pending() if origins.is_tracked(x) and x not in earlier])
