"""Decide whether a graph that has no plan is compiled now, or runs op by op until it proves hot.

A graph is compiled at once, unless it is huge, or a Python loop has unrolled it, or it belongs to
a series of graphs that keep changing. One that waits is compiled when it has come back often
enough for its series, or when running it op by op has cost as much as compiling it would.

Everything is counted and nothing is timed, so a program makes the same choices in every run.
"""

from __future__ import annotations

import sys
import weakref
from collections import Counter
from types import FrameType

from aakaar.compiler import settings
from aakaar.compiler.bounded import BoundedCache
from aakaar.engine.pending import PACKAGE
from aakaar.engine.trace import Trace
from aakaar.ir import ops
from aakaar.rules.writes import CAT
from aakaar.runtime.bound import BoundPlan

# Rough costs, in microseconds.
COMPILE_PLAN, COMPILE_OP = 30_000, 600
LINK_OP, RUN_KERNEL, MOVE_BYTE = 6, 0.1, 0.00005  # what a run loses by not being fused

FREE_GRAPHS = 3  # that a series compiles at once: a first step, the later ones, and a last batch
ALLOWANCE = 400_000  # what it may spend on compiling, if that is more
FREE_STRANGERS = 64  # graphs from one place that share no memory with any before them
FEW_VARYING = 5  # sizes of a graph's inputs
MOST_DOUBLINGS = 32  # of the returns that make a graph hot, one for each graph beyond the free
STREAK = 8  # runs of one graph in a row, which show that a series has stopped changing
HUGE = 10_000  # ops
UNROLLED_OPS, UNROLLED_USES = 200, 8  # in a graph, and of one weight by its products
MANY_PIECES, OPS_A_PIECE = 8, 16  # in a concatenation that is most of its graph
REMEMBERED_SITES, REMEMBERED_FRAMES = 1024, 16


class _Series:
    """Graphs that one place in the program asks for, with some of the same tensors: a model's."""

    def __init__(self, free: int) -> None:
        self.excess = -free  # how many different ones there have been, beyond the free
        self.spent = 0  # on compiling them
        self.last, self.streak = 0, 0  # the id of the plan that last ran op by op, and how often

    @property
    def keeps_changing(self) -> bool:
        return self.excess > 0 and self.spent > ALLOWANCE


class _Site:
    """A line that asks for work, and the functions that have led to it."""

    def __init__(self) -> None:
        self._readers: weakref.WeakKeyDictionary[object, _Series] = weakref.WeakKeyDictionary()
        self.strangers = _Series(FREE_STRANGERS)

    def series_of(self, trace: Trace) -> _Series | None:
        """None for a graph that begins one."""
        buffers = [trace.nodes[number].buffer for number in trace.numbers(ops.INPUT)]
        found = next(filter(None, map(self._readers.get, buffers)), None)
        if not (found and found.keeps_changing):
            self._readers.update(dict.fromkeys(buffers, found or _Series(FREE_GRAPHS)))
        return found


_sites: BoundedCache[_Site] = BoundedCache(REMEMBERED_SITES)
forget_sites = _sites.clear


def _series_for(trace: Trace) -> list[_Series]:
    """Those that a new graph belongs to, from the widest."""
    frame: FrameType | None = sys._getframe()
    stack: list[tuple[str, int]] = []
    while frame and len(stack) < REMEMBERED_FRAMES:
        if not frame.f_code.co_filename.startswith(PACKAGE):
            code = frame.f_code  # a warm-up and a timed loop may call one step from two lines
            stack.append((code.co_filename, code.co_firstlineno if stack else frame.f_lineno))
        frame = frame.f_back
    site = _sites.get(key := tuple(stack)) or _sites.put(key, _Site())
    if known := site.series_of(trace):
        return [known]
    return [site.strangers, *filter(None, [site.series_of(trace)])]


def _is_unrolled(trace: Trace) -> bool:
    """Whether one weight, as it is or through views, is a factor of many products."""
    nodes = trace.nodes
    products = {node: node.operands for node in nodes if node.op.is_product}
    for request in (nodes[number] for number in trace.numbers(ops.BACKWARD)):
        for op, _, positions, _ in request.attribute:
            if op.is_product:  # which may have been computed since
                result, *factors = (request.operands[n] for n in positions)
                products[result] = tuple(factors)
    uses: Counter[object] = Counter()
    for side, x in (pair for operands in products.values() for pair in enumerate(operands[:2])):
        while x.op in (ops.PERMUTE, ops.RESHAPE, ops.CAST):
            x = x.operands[0]
        uses[x] += side or x.op is ops.INPUT  # a computed left factor is no weight
    return max(uses.values(), default=0) >= UNROLLED_USES


def _most_pieces(trace: Trace) -> int:
    """In a concatenation that it makes, or whose gradient it takes."""
    nodes = trace.nodes
    counts = [len(nodes[number].operands) for number in trace.numbers(CAT)]
    for number in trace.numbers(ops.BACKWARD):
        counts += [len(parents) for op, _, _, parents in nodes[number].attribute if op is CAT]
    return max(counts, default=0) // 2


class Heat:
    """What is known of one graph, whatever its sizes, while some of those have no plan."""

    def __init__(self, trace: Trace) -> None:
        nodes, self._series = trace.nodes, _series_for(trace)
        self._ops = len(nodes) + sum(len(nodes[n].attribute) for n in trace.numbers(ops.BACKWARD))
        self._compile_cost = COMPILE_PLAN + COMPILE_OP * self._ops
        self._runs, self._lost, self._plans, self._plan = 0, 0.0, 0, 0
        self._inputs, self._is_ragged = trace.numbers(ops.INPUT), False
        self._shapes = [trace.shapes[number] for number in self._inputs]
        self._buffers = [weakref.ref(nodes[number].buffer) for number in self._inputs]
        options = settings.options_for(nodes[0].device)
        # On a GPU, fusion may change the order of a sum.
        may_wait = not (options.check_nan or options.interpret or options.deterministic)
        self._forced = options.op_by_op if may_wait else False
        self._is_costly = not self._series[-1].keeps_changing and (
            self._ops > HUGE or (self._ops > UNROLLED_OPS and _is_unrolled(trace))
        )
        self._is_join = _most_pieces(trace) > max(MANY_PIECES, self._ops // OPS_A_PIECE)
        self._count(graphs=1 + self._is_costly, spent=self._compile_cost * self._is_costly)

    def _count(self, graphs: int, spent: int) -> None:
        for series in self._series:
            series.excess += graphs
            series.spent += spent

    def note_sizes(self, trace: Trace) -> None:
        """Where many sizes vary on their own, some will often be 0, 1 or equal to another, and each
        such case would be one more graph. Other sizes of other tensors are just another model."""
        buffers = (trace.nodes[number].buffer for number in self._inputs)
        if self._is_ragged or not any(
            old() is x for old, x in zip(self._buffers, buffers, strict=True)
        ):
            return
        pairs = zip(self._shapes, map(trace.shapes.__getitem__, self._inputs), strict=True)
        changes = {x for old, new in pairs if old != new for x in zip(old, new, strict=True)}
        if sum(old != new for old, new in changes) > FEW_VARYING:
            self._is_ragged = True
            self._count(graphs=MOST_DOUBLINGS, spent=ALLOWANCE)

    def is_cold(self) -> bool:
        if self._forced is not None:
            return self._forced
        if self._series[-1].streak >= STREAK and self._series[-1].last == self._plan:
            return False
        if self._is_join:  # fusion saves it little
            return self._lost < self._compile_cost
        excesses = [series.excess for series in self._series if series.keeps_changing]
        if not (self._is_costly or excesses):
            return False
        returns = 1 << min(max(excesses, default=0), MOST_DOUBLINGS)
        return self._runs < returns and self._lost < self._compile_cost

    def note_run(self, plan: BoundPlan, was_linked: bool) -> None:
        series, self._plan = self._series[-1], id(plan)
        is_repeat = series.last == self._plan and not was_linked
        series.last, series.streak = self._plan, series.streak * is_repeat + 1
        self._runs += 1
        self._lost += RUN_KERNEL * plan.kernel_count + MOVE_BYTE * plan.bytes_moved
        self._lost += LINK_OP * self._ops * was_linked

    def note_compiled(self) -> None:
        """The second plan is the one with symbols. Each after that counts as another graph."""
        self._plans, self._plan = self._plans + 1, 0
        self._count(graphs=self._plans > 2, spent=self._compile_cost)
        if self._plans > 1:
            self._runs, self._lost, self._is_costly = 0, 0.0, False
