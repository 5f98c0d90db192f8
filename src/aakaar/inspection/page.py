"""Reports as one HTML page that needs no network.

The page gets its data as JSON, and its scripts (in assets/) put text into it only as text, so no
name or line from the user's code is ever read as markup.
"""

from __future__ import annotations

import html
import json
import linecache
import os
import re
from collections import Counter
from collections.abc import Sequence
from importlib import resources
from typing import TYPE_CHECKING, Any

from aakaar.inspection.grouping import Cluster, label, type_of
from aakaar.inspection.tables import place, with_unit
from aakaar.ir.graph import Line, Node, Origin
from aakaar.ir.ops import Kind
from aakaar.ir.sizes import hint
from aakaar.ir.summaries import counted, domain
from aakaar.runtime.cuda.errors import CudaError

if TYPE_CHECKING:
    from aakaar.importers.watching import LeftOp
    from aakaar.inspection.plans import KernelReport, Report

Json = dict[str, Any]
NOTEBOOK_HEIGHT = 640  # pixels


def _asset(name: str) -> str:
    return (resources.files(__package__) / "assets" / name).read_text(encoding="utf-8")


def render(
    title: str, reports: Sequence[tuple[str, Report]], left_ops: Sequence[LeftOp] | None = None
) -> str:
    """A page with a choice of named reports. `left_ops` is None where PyTorch had no part."""
    codes: dict[tuple[str, str], tuple[int, Json]] = {}  # plans share many kernels
    plans = [_plan(name, report, codes) for name, report in reports]
    left = None if left_ops is None else _left(left_ops)
    data = {"plans": plans, "codes": [code for _, code in codes.values()], "left": left}
    layout = re.sub(r"//# sourceMappingURL=.*", "", _asset("vendor/dagre-3.1.5.min.js"))
    parts = {
        "title": html.escape(title),
        "style": _asset("page.css"),
        "data": json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
        "layout": f"/* dagre\n{_asset('vendor/dagre.LICENSE')}*/\n{layout}",
        "script": _asset("drawing.js") + _asset("page.js"),
    }
    return re.sub(r"\{\{(\w+)\}\}", lambda blank: parts[blank[1]], _asset("page.html"))


def save(path: str | os.PathLike[str], page: str) -> None:
    with open(path, "w", encoding="utf-8", errors="replace") as file:
        file.write(page)


def framed(page: str) -> str:
    """For a notebook: in a frame, the page and the notebook cannot touch each other."""
    style = f"width:100%;height:{NOTEBOOK_HEIGHT}px;border:1px solid #8884;border-radius:6px"
    return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(page)}"></iframe>'


def _plan(name: str, report: Report, codes: dict[tuple[str, str], tuple[int, Json]]) -> Json:
    outputs = {node: n for n, node in enumerate(report._compilation.optimized.outputs)}
    folds: dict[object, int] = {}
    kernels = []
    for number, (kernel, cluster) in enumerate(zip(report.kernels, report._clusters, strict=True)):
        key = report.target, str(kernel._kernel)
        if key not in codes:
            codes[key] = len(codes), _code(kernel)
        # Equal code from equal lines is a repeated layer; from other lines, a coincidence.
        likeness = kernel.name, frozenset((x.label, x.lines[:1]) for x in cluster.origins)
        kernels.append(
            {
                "name": kernel.name,
                "form": kernel._kernel.form.value,
                "domain": domain(kernel._kernel, hint),
                "ops": counted(kernel.ops),
                "bytes": kernel.bytes_moved,
                "flops": kernel.flops,
                "cost": f"{with_unit(kernel.bytes_moved)} bytes, {with_unit(kernel.flops)} FLOPs",
                "reason": kernel.reason,
                "once": kernel.runs_once,
                "code": codes[key][0],
                "fold": folds.setdefault(likeness, number),
                "producers": sorted({n for n in cluster.reads.values() if n is not None}),
                "results": [f"output{outputs[x]}" for x in cluster.writes if x in outputs],
                "captured": list(dict.fromkeys(map(_short, cluster.origins))),
                "lines": _lines(cluster.origins),
                "nodes": _nodes(cluster, report),
            }
        )
    moved = with_unit(report._compilation.plan.bytes_moved(hint))
    flops = with_unit(sum(kernel.flops for kernel in report.kernels))
    return {
        "name": name,
        "target": report.target,
        "cost": f"{moved} bytes, {flops} FLOPs",
        "stages": {stage: report.dump(stage) for stage in ("graph", "optimized", "plan")},
        "kernels": kernels,
    }


def _code(kernel: KernelReport) -> Json:
    try:
        asm = kernel.asm
    except CudaError as error:  # all else can be shown without NVRTC
        asm, note = f"There is no PTX: {error}", ""
    else:
        registers, spilled = kernel.registers, kernel.spill_bytes
        note = "" if registers is None else f"{registers} registers, {spilled} bytes spilled"
    texts = {"fused": str(kernel._kernel), "loops": kernel.loops, "source": kernel.source}
    return {"texts": {**texts, "asm": asm}, "note": note}


def _short(origin: Origin) -> str:
    return "\N{NABLA}" * origin.is_gradient + origin.name


def _lines(origins: Sequence[Origin]) -> list[Json]:
    by_line: dict[Line, list[Origin]] = {}
    for origin in origins:
        if origin.lines:
            by_line.setdefault(origin.lines[0], []).append(origin)
    return [
        _quoted(made[0].lines, list(dict.fromkeys(map(_short, made))))
        for _, made in sorted(by_line.items())
    ]


def _quoted(stack: Sequence[Line], ops: list[str]) -> Json:
    line, *callers = stack
    return {
        "place": place(line),
        "function": line.function,
        "text": linecache.getline(line.file, line.number).strip(),
        "ops": ops,
        "callers": [place(caller) for caller in callers],
    }


def _left(ops: Sequence[LeftOp]) -> list[Json]:
    return [
        {"count": count, "reason": op.reason, **_quoted(op.lines, [op.label])}
        for op, count in Counter(ops).items()
    ]


def _nodes(cluster: Cluster, report: Report) -> list[Json]:
    numbers = {node: n for n, node in enumerate([*cluster.reads, *cluster.members])}

    def drawn(node: Node, name: str, role: str, operands: Sequence[Node] = ()) -> Json:
        origin = node.origin if node in cluster.members else None
        notes = [type_of(node)]
        if origin:
            notes += [f"part of {origin.label}", *map(place, origin.lines[:1])]
        shape = "\N{MULTIPLICATION SIGN}".join(map(str, node.shape))
        return {
            "label": name,
            "shape": shape if role in ("read", "write") else "",
            "role": role,
            "note": "\n".join(notes),
            "operands": [numbers[x] for x in operands],
        }

    nodes = [
        drawn(node, label(node) if maker is None else report.kernels[maker].name, "read")
        for node, maker in cluster.reads.items()
    ]
    for node, operands in cluster.members.items():
        role = "write" if node in cluster.writes else "view" if node.op.kind is Kind.VIEW else "op"
        nodes.append(drawn(node, label(node), role, operands))
    return nodes
