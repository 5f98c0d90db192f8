"""Merge nodes into kernels.

    %1 = reduce %0 ; maximum axis=1         kernel over rows:
    %2 = exp (%0 - %1)                ->      stage 1: %1
    %3 = reduce %2 ; add axis=1               stage 2: %2 (local), %3
    %4 = %2 / %3                              stage 3: %4 (output)

One greedy pass offers each stage to the kernels that make its inputs, and then to those that read
the same input. A stage that nobody takes starts a kernel, which keeps the reason.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from aakaar.ir import ops
from aakaar.ir.function import Function
from aakaar.ir.graph import Node
from aakaar.ir.kernel import (
    PARTIAL_WRITES,
    Action,
    Form,
    Kernel,
    Load,
    Operand,
    Role,
    Scalar,
    Stage,
    Term,
)
from aakaar.ir.sizes import hint
from aakaar.ir.target import FusionLimits
from aakaar.passes.copies import is_snapshot
from aakaar.passes.fusion.bodies import write_bodies
from aakaar.passes.fusion.calls import base_of, maker_of
from aakaar.passes.fusion.clusters import Cluster
from aakaar.passes.fusion.ordering import Demands, order_kernels
from aakaar.passes.fusion.stages import Stages

SIBLINGS_TRIED = 4  # keeps the pass linear when many kernels read one input
RIVALS_HEEDED = 64  # likewise


class Group(NamedTuple):
    """A kernel and the graph nodes that its buffers and scalars stand for."""

    kernel: Kernel
    buffers: tuple[Node, ...]
    scalars: tuple[Node, ...]
    bases: dict[Node, Node]  # for an output that is written in part, what it must hold before
    reason: str  # why it is not part of an earlier kernel
    members: tuple[Group, ...] = ()  # of a horizontal kernel

    @property
    def call(self) -> Node | None:
        """The custom call that it runs, if it is one."""
        stage = self.kernel.stages[0]
        return maker_of(self.buffers[stage.buffer]) if stage.call else None

    def nodes(self, role: Role) -> list[Node]:
        pairs = zip(self.buffers, self.kernel.buffers, strict=True)
        return [node for node, operand in pairs if operand.role is role]


def fuse(
    function: Function, limits: FusionLimits, merge: bool = True, once: Collection[Node] = ()
) -> list[Group]:
    """The function's kernels, in the order to run them. Without `merge`, each op gets its own.

    The nodes in `once` prepare weights, and share no kernel with the work of every run.
    """
    bodies = write_bodies(function, Stages(function, merge, limits))
    nodes = {node.serial: node for node in (*function.nodes, *bodies)}
    fuser = _Fuser(nodes, function.outputs, limits, once)
    for node, stage in bodies.items():
        if stage.buffer == node.serial:  # and not a further result of the same stage
            fuser.place(stage, merge)
    return [fuser.finish(cluster) for cluster in fuser.schedule()]


class _Fuser:
    def __init__(
        self,
        nodes: dict[int, Node],
        outputs: tuple[Node, ...],
        limits: FusionLimits,
        once: Collection[Node],
    ) -> None:
        self.limits = limits
        self.nodes = nodes
        self.once = {serial for serial, node in nodes.items() if maker_of(node) in once}
        self.outputs = {node.serial for node in outputs}
        self.makers: dict[int, Cluster] = {}
        self.readers: dict[int, list[Cluster]] = defaultdict(list)
        self.followers: dict[Cluster, set[Cluster]] = {}
        self.reasons: dict[Cluster, str] = {}
        self.times: dict[Cluster, int] = {}  # a cluster's time is later than its producers'
        self.clock = itertools.count()

    def bases(self, *stages: Stage) -> dict[Node, Node]:
        results = (self.nodes[buffer] for stage in stages for buffer in stage.outputs)
        return {result: base for result in results if (base := base_of(result))}

    def place(self, stage: Stage, merge: bool) -> None:
        reads = dict.fromkeys(load.buffer for load in stage.loads())
        for base in self.bases(stage).values():
            reads[base.serial] = None
        producers = list(dict.fromkeys(self.makers[b] for b in reads if b in self.makers))
        producers.sort(key=lambda cluster: -hint(cluster.points))  # the most traffic saved first
        siblings = [
            cluster
            for buffer in reads
            if self.reads_whole(stage, buffer)
            for cluster in self.readers[buffer][-SIBLINGS_TRIED:]
            if cluster not in producers
        ]
        home, reason = None, "fusion is off"
        if merge:
            home, reason = self.offer(stage, producers, siblings)
        if home is None:
            home = Cluster(stage, self.limits)
            self.reasons[home], self.followers[home] = reason, set()
        if not self.followers[home]:
            self.times[home] = next(self.clock)
        self.makers.update(dict.fromkeys(stage.outputs, home))
        for buffer in reads:
            self.readers[buffer].append(home)
        for producer in producers:
            if producer is not home:
                self.followers[producer].add(home)

    def reads_whole(self, stage: Stage, buffer: int) -> bool:
        size = self.nodes[buffer].size
        if stage.limit is not None:  # its last block is ragged
            return hint(size) <= hint(stage.points) < 2 * hint(size)
        return size == stage.points

    def offer(
        self, stage: Stage, producers: list[Cluster], siblings: list[Cluster]
    ) -> tuple[Cluster | None, str]:
        """The cluster that takes the stage in, or else None and the reason."""
        latest = max((self.times[cluster] for cluster in producers), default=-1)
        refusals = []
        for cluster in producers + siblings:
            if self.followers[cluster] and self.times[cluster] < latest:
                refusals.append("it also needs a later kernel's result")
            elif any(is_snapshot(self.nodes[s.buffer]) for s in (stage, cluster.stages[0])):
                refusals.append("a view is copied out before its tensor is written")
            elif (stage.buffer in self.once) != (cluster.stages[0].buffer in self.once):
                refusals.append("weights are prepared once, and not in every run")
            elif self.meets_a_piece(stage, cluster):
                refusals.append("it uses a concatenation that is being written")
            elif refusal := cluster.join(stage):
                refusals.append(refusal)
            else:
                return cluster, ""
        return None, refusals[0] if producers else "it needs no other kernel's result"

    def meets_a_piece(self, stage: Stage, cluster: Cluster) -> bool:
        """Whether, if it joined, one stage would use the memory to which another writes a piece."""
        stages = (*cluster.stages, stage)
        pieces = [x for x in stages if x.action is Action.PIECE]
        if not pieces:
            return False
        wholes = [*(x.buffer for x in pieces), *(x.serial for x in self.bases(*pieces).values())]
        read = {load.buffer for x in stages for load in x.loads()}
        return len(set(wholes)) < len(wholes) or not read.isdisjoint(wholes)

    def schedule(self) -> list[Cluster]:
        clusters = sorted(self.times, key=self.times.__getitem__)
        numbers = {cluster: number for number, cluster in enumerate(clusters)}
        following = set(itertools.chain.from_iterable(self.followers.values()))

        def demands(cluster: Cluster) -> Demands:
            first, followers = cluster.stages[0], [numbers[c] for c in self.followers[cluster]]
            is_urgent = first.is_check or is_snapshot(self.nodes[first.buffer])
            # An optimizer's count of steps is read by its updates, and must not hold them up.
            is_counter = cluster.points == 1 and cluster not in following
            is_write = is_counter or first.action in PARTIAL_WRITES
            is_write |= any(x.action is Action.PIECE and self.bases(x) for x in cluster.stages)
            if followers and not is_write:
                return Demands(followers, is_urgent, None)
            readers = (
                self.readers[buffer][-RIVALS_HEEDED:] for buffer in self.overwritable(cluster)
            )
            rivals = {numbers[other] for each in readers for other in each if other is not cluster}
            can_wait = is_counter and not is_urgent and self.maps_single_numbers(cluster)
            return Demands(followers, is_urgent, rivals, can_wait)

        return [clusters[number] for number in order_kernels(list(map(demands, clusters)))]

    def maps_single_numbers(self, cluster: Cluster) -> bool:
        read = (self.nodes[load.buffer] for stage in cluster.stages for load in stage.loads())
        return cluster.stages[0].action is Action.MAP and all(node.size == 1 for node in read)

    def overwritable(self, cluster: Cluster) -> set[int]:
        """The buffers whose memory the cluster's results might take over."""
        found = {base.serial for base in self.bases(*cluster.stages).values()}
        for stage in cluster.stages:
            alike = (load.buffer for load in stage.loads() if load.offset == stage.offset)
            found.update(buffer for buffer in alike if self.nodes[buffer].op is ops.INPUT)
        return found

    def role(self, buffer: int, cluster: Cluster) -> Role:
        if self.makers.get(buffer) is not cluster:
            return Role.INPUT
        escapes = buffer in self.outputs or any(r is not cluster for r in self.readers[buffer])
        needs_memory = cluster.form is Form.CUSTOM and not cluster.stages[0].has_epilogue
        return Role.OUTPUT if escapes or needs_memory else Role.LOCAL

    def finish(self, cluster: Cluster) -> Group:
        """Number buffers and scalars by first use, so that equal work gives an equal kernel."""
        buffers: dict[int, int] = {}
        scalars: dict[int, int] = {}

        def renumber(term: Term) -> Term:
            if isinstance(term, Load):
                return term._replace(buffer=buffers.setdefault(term.buffer, len(buffers)))
            if isinstance(term, Scalar):
                return term._replace(slot=scalars.setdefault(term.slot, len(scalars)))
            return term

        stages = []
        for stage in cluster.regridded():
            terms = tuple(map(renumber, stage.terms))
            first, *further = (buffers.setdefault(x, len(buffers)) for x in stage.outputs)
            stages.append(stage._replace(terms=terms, buffer=first, further=tuple(further)))
        buffer_nodes = tuple(self.nodes[serial] for serial in buffers)
        scalar_nodes = tuple(self.nodes[serial] for serial in scalars)
        kernel = Kernel(
            cluster.form,
            tuple(Operand(self.role(n.serial, cluster), n.dtype, n.size) for n in buffer_nodes),
            tuple(node.dtype for node in scalar_nodes),
            tuple(stages),
        )
        bases = self.bases(*cluster.stages)
        return Group(kernel, buffer_nodes, scalar_nodes, bases, self.reasons[cluster])
