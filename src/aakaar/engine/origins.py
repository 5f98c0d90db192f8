"""Remember which of the user's lines built each pending node, in the threads that ask.

Capture knows nothing of this. While a thread is tracking, the constructor of `Pending` is swapped
for one that also looks at the stack, so at other times it costs nothing.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary

from aakaar.engine.pending import PACKAGE, Pending
from aakaar.ir import ops
from aakaar.ir.graph import Line, Origin
from aakaar.rules.launches import LAUNCH
from aakaar.runtime.signals import Lock, scope

DEEPEST_STACK = 6  # of the user's frames, from the innermost


class _PerThread(threading.local):
    is_tracking = False


current = _PerThread()
_lines: WeakKeyDictionary[Pending, tuple[Line, ...]] = WeakKeyDictionary()
_plain_constructor = Pending.__init__
_open_blocks: set[object] = set()
_swapping = Lock()


def _stack(frame: FrameType | None) -> tuple[Line, ...]:
    lines: list[Line] = []
    while frame is not None and len(lines) < DEEPEST_STACK:
        code = frame.f_code
        if not code.co_filename.startswith(PACKAGE):
            lines.append(Line(code.co_filename, frame.f_lineno, code.co_name))
            if code.co_name == "<module>":  # beyond it is whatever ran the script or the cell
                break
        frame = frame.f_back
    return tuple(lines)


def _tracking_constructor(node: Pending, *arguments: Any, **named: Any) -> None:
    _plain_constructor(node, *arguments, **named)
    if current.is_tracking:
        _lines[node] = _stack(sys._getframe(1))


@scope
def tracking(is_on: bool = True) -> Iterator[None]:
    before, block = current.is_tracking, object()
    try:
        current.is_tracking = is_on
        with _swapping:
            _open_blocks.add(block)
            Pending.__init__ = _tracking_constructor  # type: ignore[method-assign, assignment]
        yield
    finally:
        current.is_tracking = before
        with _swapping:
            _open_blocks.discard(block)
            if not _open_blocks:
                Pending.__init__ = _plain_constructor  # type: ignore[method-assign]


def is_tracked(node: Pending) -> bool:
    return node in _lines


def origin_of(node: Pending) -> Origin:
    """The passes hand it on to the nodes that take this one's place."""
    maker = node.operands[0] if node.op is ops.RESULT else node
    routine = maker.attribute.name if maker.op is LAUNCH else ""
    return Origin(maker.op, _lines.get(node, ()), routine=routine)
