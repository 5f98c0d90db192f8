"""The report on one plan: compile without running, and show every stage."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from aakaar.codegen.cpu.target import NAMED
from aakaar.compiler import settings
from aakaar.compiler.backend import Backend
from aakaar.compiler.backends import backend_for, cross_backend
from aakaar.compiler.linking import compile_kernel
from aakaar.compiler.pipeline import Compilation, build_plan
from aakaar.engine.plans import retained_function
from aakaar.engine.retention import retain
from aakaar.engine.trace import Trace
from aakaar.frontend.core import devices, nesting, realization
from aakaar.inspection.tables import format_table, places, with_unit
from aakaar.ir import ops
from aakaar.ir.function import Function
from aakaar.ir.graph import Line, Node
from aakaar.ir.plan import Launch, launches_in
from aakaar.ir.sizes import hint
from aakaar.ir.summaries import counted, op_names
from aakaar.runtime.turns import lock

if TYPE_CHECKING:
    from aakaar.frontend.tensor_class import Tensor
    from aakaar.inspection.grouping import Cluster
    from aakaar.passes.fusion.fuse import Group

STAGES = ("graph", "optimized", "fused", "loops", "plan", "source", "asm", "dot")


class KernelReport:
    """One launch of the plan. Launches that share a name share their code."""

    def __init__(
        self, launch: Launch, turns: int, reason: str, runs_once: bool, backend: Backend
    ) -> None:
        self.name, kernel = launch.name, launch.kernel
        self.ops = op_names(kernel)
        self.turns = turns  # of the loops around it. Its bytes and FLOPs count them all
        self.bytes_moved = turns * kernel.bytes_moved(hint)
        self.flops = turns * hint(kernel.flops)
        self.reason = reason  # why it is not part of an earlier kernel
        self.runs_once = runs_once  # it prepacks weights, and is skipped until they change
        self.lines: list[Line] = []  # the user's that it came from, where those are known
        self._kernel, self._backend = kernel, backend

    @functools.cached_property
    def _texts(self) -> tuple[str, str]:
        program, source = compile_kernel(self._kernel, self._backend, settings.current.options)
        return str(program), source

    @property
    def loops(self) -> str:
        """The kernel in the loop IR, as text."""
        return self._texts[0]

    @property
    def source(self) -> str:
        """LLVM IR or CUDA C."""
        return self._texts[1]

    @functools.cached_property
    def _assembled(self) -> tuple[str, Mapping[str, int]]:
        with lock:
            return self._backend.assemble(self.source)

    @property
    def asm(self) -> str:
        """Assembly, or PTX, which needs NVRTC."""
        return self._assembled[0]

    @property
    def registers(self) -> int | None:
        """For a GPU, the registers that a thread takes. It needs NVRTC."""
        return self._assembled[1].get("registers")

    @property
    def spill_bytes(self) -> int | None:
        """For a GPU, the bytes stored and loaded because registers ran out. It needs NVRTC."""
        return self._assembled[1].get("spill_bytes")

    def __repr__(self) -> str:
        return f"<kernel {self.name}: {' '.join(self.ops)}>"


def _launched(compilation: Compilation) -> Iterator[tuple[Function, Group]]:
    """The group of each launch, and the function that it is a part of."""
    for group in compilation.groups:
        turn = group.call and compilation.turns.get(group.call)
        yield from _launched(turn) if turn else [(compilation.optimized, group)]


class Report:
    """Print it for a table of kernels, `dump` a stage, or `save_html` for a page to explore."""

    def __init__(
        self, function: Function, target: str | None, device: int, options: settings.Options
    ) -> None:
        backend = backend_named(target, device)
        self.target = target or str(devices.named(device))
        self._graph, self._backend = function, backend
        self._compilation = build_plan(function, backend.target, options)
        plan, self._launched = self._compilation.plan, list(_launched(self._compilation))
        self.kernels: list[KernelReport] = []
        prepacking = plan.prepacking_launches
        for number, (launch, turns) in enumerate(launches_in(plan.steps)):
            reason = self._launched[number][1].reason if number else "it is the first"
            once = number < prepacking
            self.kernels.append(KernelReport(launch, hint(turns), reason, once, backend))
        if any(node.origin and node.origin.lines for node in function.nodes):
            for kernel, cluster in zip(self.kernels, self._clusters, strict=True):
                kernel.lines = sorted({x.lines[0] for x in cluster.origins if x.lines})

    @functools.cached_property
    def _names(self) -> dict[Node, str]:
        """Each node's name in the text of its own function."""
        functions = {id(x): x for x, _ in self._launched}.values()
        return {node: name for x in functions for node, name in x.names().items()}

    @functools.cached_property
    def _clusters(self) -> list[Cluster]:
        from aakaar.inspection.grouping import clusters

        return clusters(self._names, [group for _, group in self._launched])

    def save_html(self, path: str | os.PathLike[str]) -> None:
        """Write one page, which needs no network, that draws the kernels and shows their code."""
        from aakaar.inspection import page

        page.save(path, page.render("aakaar", [("", self)]))

    def _repr_html_(self) -> str:
        from aakaar.inspection import page

        return page.framed(page.render("aakaar", [("", self)]))

    def _comment_in(self, stage: str) -> str:
        return self._backend.comment if stage == "source" else "#"

    def dump(self, stage: str) -> str:
        """The text of one stage: graph, optimized, fused, loops, plan, source, asm or dot."""
        optimized, plan = self._compilation.optimized, self._compilation.plan
        distinct = {kernel.name: kernel for kernel in self.kernels}
        match stage:
            case "graph" | "optimized" | "plan":
                return str({"graph": self._graph, "optimized": optimized, "plan": plan}[stage])
            case "fused":
                names, parts = self._names, []
                for kernel, (_, group) in zip(self.kernels, self._launched, strict=True):
                    buffers = [f"b{n}={names.get(x, 'copy')}" for n, x in enumerate(group.buffers)]
                    scalars = [f"a{n}={names[x]}" for n, x in enumerate(group.scalars)]
                    parts.append(f"# {kernel.name}: {' '.join(buffers + scalars)}\n{group.kernel}")
                return "\n\n".join(parts)
            case "loops" | "source" | "asm":
                mark = self._comment_in(stage)
                return "\n\n".join(f"{mark} {n}\n{getattr(k, stage)}" for n, k in distinct.items())
            case "dot":
                from aakaar.inspection.dot import to_dot

                return to_dot([k.name for k in self.kernels], self._clusters, optimized.outputs)
        raise ValueError(f"dump: no stage is called {stage!r}; choose from {', '.join(STAGES)}")

    def __repr__(self) -> str:
        if not self.kernels:
            return "no kernels: nothing is left to compute"
        rows: list[tuple[str, ...]] = [("kernel", "ops", "bytes", "FLOPs", "why it starts here")]
        for kernel in self.kernels:
            name = kernel.name + " (once)" * kernel.runs_once
            name += f" ({kernel.turns} turns)" * (kernel.turns > 1)
            sizes = with_unit(kernel.bytes_moved), with_unit(kernel.flops)
            rows.append((name, counted(kernel.ops), *sizes, kernel.reason))
        moved = self._compilation.plan.bytes_moved(hint)
        flops = sum(kernel.flops for kernel in self.kernels)
        rows.append((f"{len(self.kernels)} in all", "", with_unit(moved), with_unit(flops), ""))
        if any(kernel.lines for kernel in self.kernels):
            cells = ["lines", *(places(kernel.lines) for kernel in self.kernels), ""]
            rows = [(*row[:4], cell, row[4]) for row, cell in zip(rows, cells, strict=True)]
        if not self._backend.reports_resources():
            return format_table(rows, right_aligned=(2, 3))
        first = {kernel.name: kernel for kernel in reversed(self.kernels)}
        used = [
            (str(first[k.name].registers), str(first[k.name].spill_bytes)) for k in self.kernels
        ]
        extra = [("registers", "spills"), *used, ("", "")]
        wider = [(*row[:4], *more, *row[4:]) for row, more in zip(rows, extra, strict=True)]
        return format_table(wider, right_aligned=(2, 3, 4, 5))


def backend_named(target: str | None, device: int) -> Backend:
    if target is None:
        return backend_for(device)
    if backend := cross_backend(target):
        return backend
    if re.fullmatch(r"cpu|(cuda|gpu)(:\d+)?", target):
        return backend_for(devices.resolve(target))
    choices = ", ".join(["cpu", *(f"cpu:{name}" for name in NAMED), "cuda", "cuda:sm_90"])
    raise ValueError(f"explain: no target is called {target!r}; choose from {choices} and the like")


def explain_tensors(tensors: tuple[Tensor, ...], target: str | None) -> Report:
    """Hold the lock."""
    nodes = realization.roots("explain", tensors)
    for tensor in tensors:
        nesting.refuse_example(tensor)
    if others := [node.device for node in nodes if node.device != nodes[0].device]:
        raise devices.mismatch("explain", nodes[0].device, others[0])
    function, device = Function((), (), ()), nodes[0].device
    if roots := [node for node in nodes if node.op is not ops.INPUT]:
        trace = Trace(roots)
        function = retained_function(trace, retain(trace), with_origins=True)[0]
    return Report(function, target, device, settings.options_for(on_gpu=True))
