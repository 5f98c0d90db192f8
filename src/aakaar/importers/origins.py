"""Which of the user's lines, and which call on it, an ATen node came from.

Dynamo notes both on each node, and AOTAutograd hands them on from an op to its gradient.
"""

from __future__ import annotations

import os
import re
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import fx

from aakaar.importers import watching
from aakaar.importers.capture.seeded import is_seed
from aakaar.importers.watching import LeftOp
from aakaar.ir.graph import Line, Node, Origin, hand_on

_FRAME = re.compile(r'^  File "(.*)", line (\d+), in (.*)$', re.MULTILINE)
_PACKAGES = (
    os.path.dirname(torch.__file__) + os.sep,
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    "<eval_with_key>",  # the code that FX writes
)


def lines_of(node: fx.Node) -> tuple[Line, ...]:
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    return _of_the_user([Line(file, int(number), function) for file, number, function in frames])


def _of_the_user(stack: list[Line]) -> tuple[Line, ...]:
    """From the innermost. A model that is wholly PyTorch's has only the line that is calling it."""
    lines = tuple(line for line in reversed(stack) if not line.file.startswith(_PACKAGES))
    return lines or (calling_line(),)


def calling_line() -> Line:
    """The user's innermost line. Autograd's threads have none, and the main one waits for them."""
    tops, main = [sys._getframe(1)], threading.main_thread()
    # On that thread it would be this very frame: a cycle, which would hold every caller's tensors.
    if threading.current_thread() is not main:
        tops += filter(None, [sys._current_frames().get(main.ident or 0)])
    frames = (found for top in tops for found in traceback.walk_stack(top))
    lines = [Line(x.f_code.co_filename, number, x.f_code.co_name) for x, number in frames]
    return next((line for line in lines if not line.file.startswith(_PACKAGES)), lines[0])


def is_gradient(node: fx.Node) -> bool:
    """An op that the backward graph only computes again is not."""
    return bool(node.meta.get("partitioner_tag") == "is_backward")


def call_name(node: fx.Node) -> str:
    """What the user called, such as `linear` for an `addmm` or for the `mm` of its gradient."""
    if calls := node.meta.get("fwd_source_fn_stack" if is_gradient(node) else "source_fn_stack"):
        return re.sub(r"_\d+$", "", calls[-1][0])
    return op_name(node).removeprefix("aten.")


def op_name(node: fx.Node) -> str:
    op = getattr(node.target, "overloadpacket", None)
    return str(op or getattr(node.target, "__name__", node.target))


def mark(translated: Mapping[fx.Node, Any], nodes: Iterable[fx.Node]) -> None:
    """Give an origin to each node of the IR that these, which are in order, have become."""
    for node in nodes:
        made = translated[node]
        if parts := [x for x in (made if isinstance(made, list) else [made]) if type(x) is Node]:
            hand_on(Origin(parts[0].op, lines_of(node), is_gradient(node), call_name(node)), parts)


def left_ops(reasons: Mapping[fx.Node, str]) -> list[LeftOp]:
    return [
        LeftOp(op_name(node), reason, lines_of(node), is_gradient(node))
        for node, reason in reasons.items()
        if _is_work(node)
    ]


def _is_work(node: fx.Node) -> bool:
    """Numbers, seeds, views and the last write to an input are PyTorch's in every graph."""
    if isinstance(node.target, torch._ops.HigherOrderOperator):
        return True
    if not isinstance(node.target, torch._ops.OpOverload) or node.target.is_view or is_seed(node):
        return False
    if node.target is torch.ops.aten.copy_.default or op_name(node).startswith("aten.sym_"):
        return False
    return _has_tensor(x.meta.get("val") for x in (node, *node.all_input_nodes))


def _has_tensor(values: Iterable[object]) -> bool:
    return any(
        _has_tensor(x) if isinstance(x, list | tuple) else isinstance(x, torch.Tensor)
        for x in values
    )


def with_graph_break(module: fx.GraphModule, compiled: Callable[..., Any]) -> Callable[..., Any]:
    """If Dynamo's graph ends at what it could not capture, watchers hear of that after a call."""
    ending = getattr(module, "compile_subgraph_reason", None)
    if ending is None or not ending.graph_break:
        return compiled
    stack = [Line(frame.filename, frame.lineno or 0, frame.name) for frame in ending.user_stack]
    left = LeftOp("a graph break", ending.reason.partition("\n")[0], _of_the_user(stack))

    def run(*arguments: Any) -> Any:
        results = compiled(*arguments)
        if watching.watchers:
            watching.announce(watching.Fallback([left]))
        return results

    return run


class Outline:
    """What watchers may ask of a graph. `announce` is the first step of each of its calls."""

    def __init__(self, reasons: Mapping[fx.Node, str], is_backward: bool) -> None:
        self._reasons, self.is_backward = reasons, is_backward

    def announce(self) -> None:
        if watching.watchers:
            watching.announce(watching.GraphRun(self))

    def left_ops(self) -> list[LeftOp]:
        return left_ops(self._reasons)
