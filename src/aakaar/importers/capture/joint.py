"""Split AOTAutograd's joint graph into a forward and a backward one.

PyTorch's min-cut chooses between saving and recomputing. What only the backward graph sees may then
leave the forward one in any order, so a convolutional network keeps its channels last throughout.

    forward:    y = aten.convolution(x, w)       backward:    y = aten.contiguous(saved)
                return loss, y                                z = aten.view(y, ...)

`contiguous` is a view, which costs a segment nothing. PyTorch runs it only for a step of its own,
which so finds the strides that it was traced with.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import fx
from torch._functorch import config
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._prims_common import is_contiguous_or_false
from torch.fx.experimental.symbolic_shapes import optimization_hint

from aakaar.importers.capture import draws
from aakaar.importers.capture.editing import inserted
from aakaar.importers.capture.gradients import match_parameters, scatter_into_tied_gradients
from aakaar.importers.descriptions import memory_order
from aakaar.importers.options import BackendOptions

aten = torch.ops.aten

_PRIVATE, _REORDERABLE = "aakaar_private", "aakaar_reorderable"  # marks in a node's `meta`
_LEAST_REORDERED_RANK = 3
_LEAST_BUDGET = 1e-9  # with none at all, the min-cut would not even save a random number


def split_joint(
    options: BackendOptions,
    joint: fx.GraphModule,
    inputs: Any,
    *,
    num_fwd_outputs: int,
    **settings: Any,
) -> tuple[fx.GraphModule, fx.GraphModule]:
    _respell_views(joint.graph)
    budget = config.activation_memory_budget or _LEAST_BUDGET
    if not options.eager_random:
        draws.seed_masks(joint.graph)
    draws.save_draws(joint.graph)
    # A saved view would fix the order of its base.
    with config.patch(recompute_views=True, activation_memory_budget=budget):
        forward, backward = min_cut_rematerialization_partition(
            joint, inputs, num_fwd_outputs=num_fwd_outputs, **settings
        )
    draws.refuse_second_draws(forward.graph, backward.graph)
    draws.describe_replays(backward.graph)
    primals = [x.meta.get("val") for x in joint.graph.find_nodes(op="placeholder")]
    parameters = settings.get("static_lifetime_input_indices") or ()
    match_parameters(backward.graph, ((n, primals[n]) for n in parameters))
    scatter_into_tied_gradients(backward.graph)
    [outputs] = forward.graph.output_node().args
    visible, saved = {*outputs[:num_fwd_outputs]}, outputs[num_fwd_outputs:]
    placeholders = {x.name: x for x in backward.graph.find_nodes(op="placeholder")}
    first_step = [*placeholders.values()][-1].next if placeholders else None
    for node in saved:
        if node not in visible and node.op == "call_function":
            node.meta[_PRIVATE] = True
            if (order := _dense_order(node.meta.get("val"))) and node.name in placeholders:
                node.meta[_REORDERABLE] = True
                _read_as_traced(placeholders[node.name], order, first_step)
    return forward, backward


def is_private(node: fx.Node) -> bool:
    """Whether it leaves the forward graph only for the backward one."""
    return _PRIVATE in node.meta


def is_reorderable(node: fx.Node) -> bool:
    """Whether the backward graph takes it in any order."""
    return _REORDERABLE in node.meta


def _respell_views(graph: fx.Graph) -> None:
    """As those that the min-cut knows to be views."""
    for node in graph.find_nodes(op="call_function", target=aten._unsafe_view.default):
        if all(user.op != "output" for user in node.users):  # a user could tell the difference
            node.target = aten.view.default
    for node in graph.find_nodes(op="call_function", target=aten.detach.default):
        node.target = aten.alias.default
    for node in graph.find_nodes(op="call_function", target=aten.transpose.int):
        x, first, second = node.args
        if order := [*range(x.meta["val"].ndim)]:
            order[first], order[second] = order[second], order[first]
        node.target, node.args = aten.permute.default, (x, order)


def _dense_order(value: Any) -> list[int] | None:
    """That of its axes in memory, if it is worth changing, and leaves no gaps at any size."""
    if not isinstance(value, torch.Tensor) or value.layout is not torch.strided or value.is_nested:
        return None
    if value.ndim < _LEAST_REORDERED_RANK:
        return None
    hints = (tuple(map(optimization_hint, sizes)) for sizes in (value.shape, value.stride()))
    order = [*memory_order(*hints)]
    return order if is_contiguous_or_false(value.permute(order)) else None


def _read_as_traced(saved: fx.Node, order: list[int], first_step: fx.Node) -> None:
    users, graph, value = [*saved.users], saved.graph, saved.meta["val"]
    is_permuted = order != sorted(order)
    stored = inserted(first_step, aten.permute.default, saved, order) if is_permuted else saved
    with graph.inserting_before(first_step):
        view = graph.call_function(aten.contiguous.default, (stored,))
        view.meta["val"] = stored.meta["val"]
        if is_permuted:
            view = graph.call_function(
                aten.permute.default, (view, [*map(order.index, sorted(order))])
            )
            view.meta["val"] = value
    for user in users:
        user.replace_input_with(saved, view)
