"""`explain`: compile without running, and show every stage."""

from __future__ import annotations

import functools
from collections import Counter
from typing import TYPE_CHECKING

from aakaar.codegen.cpu.target import NAMED, Target
from aakaar.engine import settings
from aakaar.engine.execution import lock
from aakaar.engine.pipeline import compile_graph, compile_kernel
from aakaar.engine.plans import host_target
from aakaar.engine.retention import retain
from aakaar.engine.trace import Trace
from aakaar.frontend import devices, realization
from aakaar.inspection.tables import format_table, with_unit
from aakaar.ir.graph import Graph
from aakaar.ir.kernel import Action, Apply, Kernel
from aakaar.ir.ops import Op
from aakaar.ir.sizes import hint
from aakaar.runtime.cpu import toolchain

if TYPE_CHECKING:
    from aakaar.frontend.handle import Tensor

STAGES = ("graph", "optimized", "fused", "loops", "plan", "source", "asm")
_REDUCTIONS = {Op.ADD: "sum", Op.MAXIMUM: "max", Op.MINIMUM: "min"}


def _op_names(kernel: Kernel) -> list[str]:
    names = []
    for stage in kernel.stages:
        names += [term.op.label for term in stage.terms if isinstance(term, Apply)]
        if stage.action in (Action.REDUCE_ROW, Action.REDUCE_COLUMN) and stage.combine:
            names.append(_REDUCTIONS[stage.combine])
        elif stage.action is not Action.MAP:
            names.append("matmul" if stage.action is Action.CONTRACT else stage.action.value)
    return names or ["copy"]


class KernelReport:
    """One launch of the plan. Launches that share a name share their code."""

    def __init__(self, name: str, kernel: Kernel, reason: str, target: Target) -> None:
        self.name = name
        self.ops = _op_names(kernel)
        self.bytes_moved = kernel.bytes_moved(hint)
        self.flops = hint(kernel.flops)
        self.reason = reason  # why it is not part of an earlier kernel
        self._kernel, self._target = kernel, target

    @functools.cached_property
    def _texts(self) -> tuple[str, str]:
        program, source = compile_kernel(self._kernel, self._target, settings.current.options)
        return str(program), source

    @property
    def loops(self) -> str:
        return self._texts[0]

    @property
    def source(self) -> str:
        """LLVM IR."""
        return self._texts[1]

    @functools.cached_property
    def asm(self) -> str:
        machine = toolchain.Machine(self._target.triple, self._target.cpu, self._target.features)
        with lock:
            return toolchain.assembly(self.source, machine)

    def __repr__(self) -> str:
        return f"<kernel {self.name}: {' '.join(self.ops)}>"


class Report:
    """Print it for a table of kernels, or `dump` a stage."""

    def __init__(self, graph: Graph, spare_inputs: frozenset[int], target: Target) -> None:
        self._graph = graph
        self._compilation = compile_graph(graph, spare_inputs, (), settings.current.options)
        pairs = zip(self._compilation.plan.launches, self._compilation.groups, strict=True)
        self.kernels = [KernelReport(run.name, run.kernel, g.reason, target) for run, g in pairs]

    def dump(self, stage: str) -> str:
        """The text of one stage: graph, optimized, fused, loops, plan, source or asm."""
        optimized, groups, plan = self._compilation
        distinct = {kernel.name: kernel for kernel in self.kernels}
        match stage:
            case "graph" | "optimized" | "plan":
                return str({"graph": self._graph, "optimized": optimized, "plan": plan}[stage])
            case "fused":
                names, parts = optimized.names(), []
                for kernel, group in zip(self.kernels, groups, strict=True):
                    buffers = [f"b{n}={names.get(x, 'copy')}" for n, x in enumerate(group.buffers)]
                    scalars = [f"a{n}={names[x]}" for n, x in enumerate(group.scalars)]
                    parts.append(f"# {kernel.name}: {' '.join(buffers + scalars)}\n{group.kernel}")
                return "\n\n".join(parts)
            case "loops" | "source" | "asm":
                mark = ";" if stage == "source" else "#"
                return "\n\n".join(f"{mark} {n}\n{getattr(k, stage)}" for n, k in distinct.items())
        raise ValueError(f"dump: no stage is called {stage!r}; choose from {', '.join(STAGES)}")

    def __repr__(self) -> str:
        if not self.kernels:
            return "no kernels: nothing is left to compute"
        rows = [("kernel", "ops", "bytes", "FLOPs", "why it starts here")]
        for number, kernel in enumerate(self.kernels):
            ops = " ".join(op if n == 1 else f"{op}*{n}" for op, n in Counter(kernel.ops).items())
            sizes = with_unit(kernel.bytes_moved), with_unit(kernel.flops)
            rows.append((kernel.name, ops, *sizes, kernel.reason if number else "it is the first"))
        moved = self._compilation.plan.bytes_moved(hint)
        flops = sum(kernel.flops for kernel in self.kernels)
        rows.append((f"{len(self.kernels)} in all", "", with_unit(moved), with_unit(flops), ""))
        return format_table(rows, right_aligned=(2, 3))


def _target(name: str | None) -> Target:
    kind, _, variant = (name or "cpu").partition(":")
    if kind in ("cuda", "gpu"):
        devices.require("explain", kind)
    if kind != "cpu" or (variant and variant not in NAMED):
        choices = ", ".join(["cpu", *(f"cpu:{variant}" for variant in NAMED)])
        raise ValueError(f"explain: no target is called {name!r}; choose from {choices}")
    return NAMED[variant] if variant else host_target()


def explain(*tensors: Tensor, target: str | None = None) -> Report:
    """Compile what `realize(*tensors)` would run, without running it.

    `target` is this machine by default, or one such as "cpu:avx512" or "cpu:neon".
    """
    if not tensors:
        raise TypeError("explain: expected at least one tensor")
    with lock:
        roots = [node for node in realization.roots("explain", tensors) if node.op is not Op.INPUT]
        if not roots:
            return Report(Graph(()), frozenset(), _target(target))
        trace = Trace(roots)
        retention = retain(trace)
        return Report(trace.graph(retention.outputs), retention.spare_inputs, _target(target))
