"""`aakaar explain`: run a script, and make a report of each plan that it needs."""

from __future__ import annotations

import os
import runpy
import sys
from collections.abc import Iterator, Sequence
from weakref import WeakSet

from aakaar.compiler import settings
from aakaar.engine import builds, cells, origins
from aakaar.engine.pending import Pending
from aakaar.engine.plans import retained_function
from aakaar.engine.retention import retain
from aakaar.engine.trace import Trace
from aakaar.importers import watching
from aakaar.inspection.graphs import GraphRecording, Subject
from aakaar.inspection.plans import Report
from aakaar.runtime.signals import scope
from aakaar.runtime.turns import lock

MOST_PLANS = 40  # those with the most nodes are kept


class Recording:
    """The functions that plans were built for. A plan that is used again is recorded once."""

    def __init__(self) -> None:
        self.left_out = 0
        self._earlier = WeakSet(cells.all_pending())
        self._subjects: list[Subject] = []
        self._graphs = GraphRecording(self._add)

    @property
    def left_ops(self) -> list[watching.LeftOp] | None:
        """Those that PyTorch ran, or None if the script did not use `torch.compile`."""
        return self._graphs.left_ops if self._graphs.names else None

    def _add(self, subject: Subject) -> None:
        subjects = self._subjects
        subjects.append(subject)
        if len(subjects) > MOST_PLANS:
            subjects.remove(min(reversed(subjects), key=lambda x: len(x.function.nodes)))
            self.left_out += 1

    def _add_miss(self, miss: builds.Miss) -> None:
        self._add(Subject(os.path.basename(miss.place), miss.function, miss.device, miss.options))

    @scope
    def watching(self) -> Iterator[None]:
        builds.watchers.append(self._add_miss)
        try:
            with origins.tracking(), watching.watched_by(self._graphs.hear):
                yield
        finally:
            builds.watchers.remove(self._add_miss)

    def _pending(self) -> list[Pending]:
        return [node for node in cells.all_pending() if node not in self._earlier]

    def add_pending(self) -> None:
        """Add what is still held and was never computed, as it would be by `synchronize`."""
        with lock:
            for device in sorted({node.device for node in self._pending()}):
                trace = Trace(node for node in self._pending() if node.device == device)
                function = retained_function(trace, retain(trace), with_origins=True)[0]
                options = settings.options_for(device)
                self._add(Subject("left pending", function, device, options))

    def reports(self, target: str | None) -> list[tuple[str, Report]]:
        """Each report, and where in the script its plan was needed."""
        return [subject.report(target) for subject in self._subjects]


def run_script(path: str, arguments: Sequence[str], recording: Recording) -> None:
    """Run it as `python path arguments` would. Whatever it raises is passed on."""
    before = sys.argv, sys.path[:]
    sys.argv = [path, *arguments]
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    try:
        with recording.watching():
            variables = runpy.run_path(path, run_name="__main__")
    except SystemExit:
        recording.add_pending()  # the traceback keeps the script's tensors alive
        raise
    else:
        recording.add_pending()
        del variables  # they were kept for the same reason
    finally:
        sys.argv, sys.path[:] = before
