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
from collections.abc import Collection, Hashable, Iterator
from typing import NamedTuple

from aakaar.ir import ops
from aakaar.ir.function import Function
from aakaar.ir.graph import Node
from aakaar.ir.kernel import PARTIAL_WRITES, Action, Form, Kernel, Operand, Role
from aakaar.ir.sizes import hint
from aakaar.ir.target import FusionLimits
from aakaar.passes.copies import is_snapshot
from aakaar.passes.fusion.bodies import write_bodies
from aakaar.passes.fusion.calls import bases_of, maker_of
from aakaar.passes.fusion.clusters import Cluster
from aakaar.passes.fusion.instances import Instance
from aakaar.passes.fusion.ordering import Demands, order_kernels
from aakaar.passes.fusion.stages import Stages
from aakaar.rules.writes import PIECE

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
        return [self.buffers[number] for number in self.kernel.numbers[role]]


def fuse(
    function: Function, limits: FusionLimits, merge: bool = True, once: Collection[Node] = ()
) -> list[Group]:
    """The function's kernels, in the order to run them. Without `merge`, each op gets its own.

    The nodes in `once` prepare weights, and share no kernel with the work of every run.
    """
    fuser = _Fuser(function.outputs, limits, once)
    for instance in write_bodies(function, Stages(function, merge, limits)):
        fuser.place(instance, merge)
    return [fuser.finish(cluster) for cluster in fuser.schedule()]


class _Fuser:
    def __init__(
        self, outputs: tuple[Node, ...], limits: FusionLimits, once: Collection[Node]
    ) -> None:
        self.outputs, self.limits, self.once = set(outputs), limits, once
        self.makers: dict[Node, Cluster] = {}
        self.readers: dict[Node, list[Cluster]] = defaultdict(list)
        self.escaping: set[Node] = set()  # read by another cluster than the one that makes them
        self.followers: dict[Cluster, set[Cluster]] = {}
        self.reasons: dict[Cluster, str] = {}
        self.times: dict[Cluster, int] = {}  # a cluster's time is later than its producers'
        self.clock = itertools.count()
        self.kernels: dict[Hashable, Kernel] = {}

    def place(self, instance: Instance, merge: bool) -> None:
        results = instance.results
        reads = dict.fromkeys([*instance.reads, *bases_of(results).values()])
        producers = list({self.makers[x]: None for x in reads if x in self.makers})
        producers.sort(key=lambda cluster: -hint(cluster.points))  # the most traffic saved first
        home, reason = None, "fusion is off"
        if merge:
            home, reason = self.offer(instance, producers, reads)
        if home is None:
            home = Cluster(instance, self.limits)
            self.reasons[home], self.followers[home] = reason, set()
        if not self.followers[home]:
            self.times[home] = next(self.clock)
        self.makers.update(dict.fromkeys(results, home))
        for node in reads:
            self.readers[node].append(home)
            if (producer := self.makers.get(node, home)) is not home:
                self.followers[producer].add(home)
                self.escaping.add(node)

    def siblings(self, instance: Instance, reads: Collection[Node]) -> Iterator[Cluster]:
        """The last few to read each buffer that the stage reads whole."""
        points, is_ragged = instance.body.points, instance.body.stage.limit is not None
        for node in filter(self.readers.__contains__, reads):
            size = node.size
            if hint(size) <= hint(points) < 2 * hint(size) if is_ragged else size == points:
                yield from self.readers[node][-SIBLINGS_TRIED:]

    def offer(
        self, instance: Instance, producers: list[Cluster], reads: Collection[Node]
    ) -> tuple[Cluster | None, str]:
        """The cluster that takes the stage in, or else None and the reason."""
        latest = max([self.times[cluster] for cluster in producers], default=-1)
        own, refusals = instance.results[0], dict[Cluster, str]()
        for cluster in itertools.chain(producers, self.siblings(instance, reads)):
            if cluster in refusals:
                continue
            first = next(iter(cluster.sizes))
            if self.followers[cluster] and self.times[cluster] < latest:
                refusals[cluster] = "it also needs a later kernel's result"
            elif is_snapshot(own) or is_snapshot(first):
                refusals[cluster] = "a view is copied out before its tensor is written"
            elif self.once and (maker_of(own) in self.once) != (maker_of(first) in self.once):
                refusals[cluster] = "weights are prepared once, and not in every run"
            elif self.meets_a_piece(instance, cluster):
                refusals[cluster] = "it uses a concatenation that is being written"
            elif refusal := cluster.join(instance):
                refusals[cluster] = refusal
            else:
                return cluster, ""
        return None, refusals[producers[0]] if producers else "it needs no other kernel's result"

    def meets_a_piece(self, instance: Instance, cluster: Cluster) -> bool:
        """Whether, if it joined, one stage would use the memory to which another writes a piece."""
        stages = (*cluster.instances, instance)
        pieces = [x.results for x in stages if x.body.action is Action.PIECE]
        if not pieces:
            return False
        wholes = [x for results in pieces for x in (*results, *bases_of(results).values())]
        read = {node for x in stages for node in x.reads}
        return len(set(wholes)) < len(wholes) or not read.isdisjoint(wholes)

    def schedule(self) -> list[Cluster]:
        clusters = sorted(self.times, key=self.times.__getitem__)
        numbers = {cluster: number for number, cluster in enumerate(clusters)}
        following = set(itertools.chain.from_iterable(self.followers.values()))

        def demands(cluster: Cluster) -> Demands:
            first, followers = cluster.first.stage, [numbers[c] for c in self.followers[cluster]]
            is_urgent = first.is_check or is_snapshot(next(iter(cluster.sizes)))
            # An optimizer's count of steps is read by its updates, and must not hold them up.
            is_counter = cluster.points == 1 and cluster not in following
            is_write = is_counter or first.action in PARTIAL_WRITES
            is_write |= any(result.op is PIECE for result in cluster.bases)
            if followers and not is_write:
                return Demands(followers, is_urgent, None)
            readers = (self.readers[node][-RIVALS_HEEDED:] for node in _overwritable(cluster))
            rivals = {numbers[other] for each in readers for other in each if other is not cluster}
            can_wait = is_counter and not is_urgent and _maps_single_numbers(cluster)
            return Demands(followers, is_urgent, rivals, can_wait)

        return [clusters[number] for number in order_kernels(list(map(demands, clusters)))]

    def role(self, node: Node, cluster: Cluster) -> Role:
        if node not in cluster.sizes:
            return Role.INPUT
        escapes = node in self.escaping or node in self.outputs
        needs_memory = cluster.form is Form.CUSTOM and not cluster.first.stage.has_epilogue
        return Role.OUTPUT if escapes or needs_memory else Role.LOCAL

    def finish(self, cluster: Cluster) -> Group:
        """Number buffers and scalars by first use, so that equal work gives the same kernel."""
        buffers: dict[Node, int] = {}
        scalars: dict[Node, int] = {}
        wiring = [
            (x.body, _numbered(x.buffers, buffers), _numbered(x.scalars, scalars))
            for x in cluster.instances
        ]
        roles = [self.role(node, cluster) for node in buffers]
        if (kernel := self.kernels.get(key := (*cluster.grid, *wiring, *roles))) is None:
            kernel = self.kernels[key] = Kernel(
                cluster.form,
                tuple(Operand(r, x.dtype, x.size) for x, r in zip(buffers, roles, strict=True)),
                tuple(node.dtype for node in scalars),
                tuple(cluster.regridded(body).renumbered(*numbers) for body, *numbers in wiring),
            )
        return Group(kernel, tuple(buffers), tuple(scalars), cluster.bases, self.reasons[cluster])


def _numbered(nodes: list[Node], numbers: dict[Node, int]) -> tuple[int, ...]:
    return tuple([numbers.setdefault(node, len(numbers)) for node in nodes])


def _maps_single_numbers(cluster: Cluster) -> bool:
    read = (node for instance in cluster.instances for node in instance.reads)
    return cluster.first.action is Action.MAP and all(node.size == 1 for node in read)


def _overwritable(cluster: Cluster) -> set[Node]:
    """The buffers whose memory the cluster's results might take over."""
    alike = (x.buffers[n] for x in cluster.instances for n in x.body.read_where_written)
    return {*cluster.bases.values(), *(node for node in alike if node.op is ops.INPUT)}
