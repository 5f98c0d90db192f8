"""Keep the garbage collector out of a compilation.

Each pass makes a graph that the next one drops, and reference counts free it. The collector would
walk every such graph several times, and all the program's other objects with it, to find nothing.
"""

from __future__ import annotations

import gc
from collections.abc import Iterator

from aakaar.runtime.signals import scope


@scope
def collector_paused() -> Iterator[None]:
    was_enabled = gc.isenabled()
    try:
        if was_enabled:  # or else another thread's pause may have ended since
            gc.disable()
        yield
    finally:
        if was_enabled:
            gc.enable()
