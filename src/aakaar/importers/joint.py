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
from torch._functorch.partitioners import min_cut_rematerialization_partition, must_recompute
from torch._prims_common import is_contiguous_or_false
from torch.fx.experimental.symbolic_shapes import optimization_hint
from torch.utils.checkpoint import CheckpointPolicy

from aakaar.importers import seeded
from aakaar.importers.descriptions import memory_order
from aakaar.importers.gradients import inserted, match_parameters, scatter_into_tied_gradients
from aakaar.importers.options import BackendOptions

aten = torch.ops.aten

_PRIVATE, _REORDERABLE = "aakaar_private", "aakaar_reorderable"  # marks in a node's `meta`
_LEAST_REORDERED_RANK = 3


def split_joint(
    options: BackendOptions,
    joint: fx.GraphModule,
    inputs: Any,
    *,
    num_fwd_outputs: int,
    **settings: Any,
) -> tuple[fx.GraphModule, fx.GraphModule]:
    _respell_views(joint.graph)
    if not options.eager_random:
        _seed_repeated_dropout(joint.graph)
    _save_draws(joint.graph)
    with config.patch(recompute_views=True):  # a saved view would fix the order of its base
        forward, backward = min_cut_rematerialization_partition(
            joint, inputs, num_fwd_outputs=num_fwd_outputs, **settings
        )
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


def _seed_repeated_dropout(graph: fx.Graph) -> None:
    """Under a checkpoint, or else PyTorch would have to run it, to replay its own generator."""
    for node in graph.find_nodes(op="call_function", target=aten.native_dropout.default):
        x, p, is_training = node.args
        is_repeated = must_recompute(node) or seeded.WANTS_SEED in node.meta.get("custom", ())
        if is_repeated and is_training is not False:
            draw = aten.randint.default, seeded.SEED_LIMIT, seeded.SEED_SHAPE
            seed = inserted(node, *draw, device=x.meta["val"].device)
            node.target, node.args = seeded.DROPOUT, (x, p, seed)


def _save_draws(graph: fx.Graph) -> None:
    """A checkpoint would draw a seed again, and a budget for memory would draw anything again."""
    has_budget = config.activation_memory_budget < 1
    for node in graph.nodes:
        is_seed = node.target is aten.randint.default and any(
            user.target in (seeded.DROPOUT, seeded.ATTENTION) for user in node.users
        )
        is_draw = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        if is_seed or (is_draw and has_budget and not must_recompute(node)):
            node.meta["recompute"] = CheckpointPolicy.MUST_SAVE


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
