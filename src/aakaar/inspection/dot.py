"""The graph in Graphviz's language, with a box round each kernel."""

from __future__ import annotations

from collections.abc import Sequence

from aakaar.inspection.grouping import Cluster, label, type_of
from aakaar.ir.graph import Node


def _quoted(*lines: str) -> str:
    return '"' + "\\n".join(x.replace("\\", "\\\\").replace('"', '\\"') for x in lines) + '"'


def to_dot(names: Sequence[str], clusters: Sequence[Cluster], outputs: Sequence[Node]) -> str:
    lines = ['node [shape=box, style=rounded, fontname="sans-serif"]']
    ids: dict[tuple[int | None, Node], str] = {}  # by kernel; a graph's input has none

    def declare(kernel: int | None, node: Node, style: str = "") -> str:
        ids[kernel, node] = name = f"n{len(ids)}"
        return f"{name} [label={_quoted(label(node), type_of(node))}{style}]"

    for number, (name, cluster) in enumerate(zip(names, clusters, strict=True)):
        for node, maker in cluster.reads.items():
            if maker is None and (None, node) not in ids:
                lines.append(declare(None, node, ", shape=plain"))
        lines += [f"subgraph cluster{number} {{", f"  label={_quoted(name)}"]
        for node in cluster.members:
            lines.append("  " + declare(number, node, ", peripheries=2" * (node in outputs)))
        lines.append("}")
        for node, operands in cluster.members.items():
            sources = (ids[cluster.reads.get(x, number), x] for x in operands)
            lines += [f"{source} -> {ids[number, node]}" for source in sources]
    return "\n".join(["digraph plan {", *(f"  {line}" for line in lines), "}"])
