"""Remember which of the user's lines built each pending node, in the threads that ask.

Capture knows nothing of this, and pays for it only while some thread is tracking.
"""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Iterator
from types import FrameType
from weakref import WeakKeyDictionary

from aakaar.engine.pending import PACKAGE, Pending, observers
from aakaar.ir import ops
from aakaar.ir.graph import Line, Origin
from aakaar.rules.launches import LAUNCH
from aakaar.runtime.signals import scope

DEEPEST_STACK = 6  # of the user's frames, from the innermost


class _PerThread(threading.local):
    is_tracking = False


current = _PerThread()
_lines: WeakKeyDictionary[Pending, tuple[Line, ...]] = WeakKeyDictionary()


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


def _note_lines(node: Pending) -> None:
    if current.is_tracking and node not in _lines:
        _lines[node] = _stack(sys._getframe(1))


@scope
def tracking(is_on: bool = True) -> Iterator[None]:
    before, observer = current.is_tracking, functools.partial(_note_lines)  # one of its own
    try:
        current.is_tracking = is_on
        observers.append(observer)
        yield
    finally:
        current.is_tracking = before
        if observer in observers:
            observers.remove(observer)


def is_tracked(node: Pending) -> bool:
    return node in _lines


def origin_of(node: Pending) -> Origin:
    """The passes hand it on to the nodes that take this one's place."""
    maker = node.operands[0] if node.op is ops.RESULT else node
    routine = maker.attribute.name if maker.op is LAUNCH else ""
    return Origin(maker.op, _lines.get(node, ()), routine=routine)
