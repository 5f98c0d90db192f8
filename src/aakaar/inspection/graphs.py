"""`explain` for a PyTorch model: a report of each plan that `torch.compile` runs in one call."""

from __future__ import annotations

import os
import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from aakaar.compiler import settings
from aakaar.compiler.compiled import with_own_symbols
from aakaar.importers import watching
from aakaar.importers.watching import LeftOp
from aakaar.inspection import page
from aakaar.inspection.plans import KernelReport, Report, backend_named
from aakaar.inspection.tables import format_table, place
from aakaar.ir.function import Function
from aakaar.ir.plan import Plan


class Subject(NamedTuple):
    """A function that was compiled, and what to call it."""

    name: str
    function: Function
    device: int
    options: settings.Options

    def report(self, target: str | None) -> tuple[str, Report]:
        return self.name, Report(self.function, target, self.device, self.options)


class GraphRecording:
    """Hands on each plan as it first runs, and lists the ops that PyTorch runs."""

    def __init__(self, add: Callable[[Subject], None]) -> None:
        self.names: dict[watching.Graph, str] = {}
        self._add = add
        self._left = Counter[LeftOp]()
        self._plans: dict[int, Plan] = {}  # by id, which holding the plan keeps unique
        self._counts = Counter[str]()  # of each graph's plans
        self._running: dict[int, str] = {}  # the graph that each thread is in

    @property
    def left_ops(self) -> list[LeftOp]:
        return list(self._left.elements())

    def hear(self, event: watching.Event) -> None:
        match event:
            case watching.GraphRun(graph):
                if graph not in self.names:
                    kind = " (backward)" * graph.is_backward
                    self.names[graph] = f"graph {len(self.names) + 1}{kind}"
                    self._left.update(graph.left_ops())
                self._running[threading.get_ident()] = self.names[graph]
            case watching.PlanRun(plan, device, options, function) if id(plan) not in self._plans:
                self._plans[id(plan)] = plan
                within = self._running.get(threading.get_ident(), "a graph")
                self._counts[within] += 1
                name = f"{within}, plan {self._counts[within]}"
                self._add(Subject(name, with_own_symbols(function())[0], device, options))
            case watching.Fallback(ops):
                self._left |= Counter(ops)


class ModelReport:
    """What `explain` gives for a PyTorch model. It prints, dumps and saves as a `Report` does."""

    def __init__(self, plans: Sequence[tuple[str, Report]], left_ops: Sequence[LeftOp]) -> None:
        self.plans = dict(plans)  # by name, in the order in which they first ran
        self.left_to_pytorch = list(left_ops)

    @property
    def kernels(self) -> list[KernelReport]:
        """The launches of all the plans."""
        return [kernel for report in self.plans.values() for kernel in report.kernels]

    def dump(self, stage: str) -> str:
        """The text of one stage for each plan, under a comment that names it."""
        return "\n\n".join(
            f"{report._comment_in(stage)} {name}\n{report.dump(stage)}"
            for name, report in self.plans.items()
        )

    def save_html(self, path: str | os.PathLike[str]) -> None:
        """Write one page, which needs no network, with a choice of the plans."""
        page.save(path, self._page())

    def _repr_html_(self) -> str:
        return page.framed(self._page())

    def _page(self) -> str:
        return page.render("aakaar", list(self.plans.items()), self.left_to_pytorch)

    def __repr__(self) -> str:
        return as_text(list(self.plans.items()), self.left_to_pytorch)


def as_text(reports: Sequence[tuple[str, Report]], left_ops: Sequence[LeftOp] | None) -> str:
    """`left_ops` is None where PyTorch had no part."""
    parts = [f"# {name}\n{report}" for name, report in reports]
    if left_ops:
        counts = Counter((op.label, place(op.lines[0]), op.reason) for op in left_ops)
        rows = [(name, str(count), line, why) for (name, line, why), count in counts.items()]
        table = format_table([("op", "count", "line", "why"), *rows], right_aligned=(1,))
        parts.append(f"# left to PyTorch\n{table}")
    elif left_ops is not None:
        parts.append("# no op of these graphs is left to PyTorch")
    return "\n\n".join(parts)


def explain_model(
    model: Callable[..., Any],
    inputs: Sequence[Any],
    keywords: Mapping[str, Any],
    target: str | None,
) -> ModelReport:
    from aakaar.importers.rehearsal import rehearse  # which imports torch

    backend_named(target, 0)  # a mistake is found before the model has taken its time
    subjects: list[Subject] = []
    recording = GraphRecording(subjects.append)
    with watching.watched_by(recording.hear):
        rehearse(model, inputs, keywords, lambda: any(x.is_backward for x in recording.names))
    if not recording.names:
        raise ValueError(
            "explain: the call sent no graph to aakaar. It has no op on PyTorch's tensors, or "
            'Dynamo did not capture it, or it was compiled without backend="aakaar"'
        )
    return ModelReport([subject.report(target) for subject in subjects], recording.left_ops)
