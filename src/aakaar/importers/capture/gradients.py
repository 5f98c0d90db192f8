"""Spare a backward graph some passes over its parameters' gradients.

A table that is also a product's weight has its rows added to that product's gradient:

    rows = aten.embedding_dense_backward(grad, tokens)
    total = aten.add(dense, rows)       ->      total = aten.index_put(dense, [tokens], grad, True)

And each gradient is made in its parameter's layout, or else autograd would copy it.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch
from torch import fx
from torch._prims_common import is_contiguous_or_false, is_non_overlapping_and_dense_or_false
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from aakaar.importers.capture.editing import inserted

aten = torch.ops.aten


def _are_alike(a: Any, b: Any) -> bool:
    if not (isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor)):
        return False
    has_strides = all(x.layout is torch.strided and not x.is_nested for x in (a, b))
    return has_strides and a.dtype == b.dtype and statically_known_true(sym_eq(a.shape, b.shape))


def scatter_into_tied_gradients(graph: fx.Graph) -> None:
    for rows in graph.find_nodes(op="call_function", target=aten.embedding_dense_backward.default):
        grad, tokens, _, padding, is_scaled = rows.args
        total, *more = rows.users
        if more or total.target is not aten.add.Tensor or total.kwargs or is_scaled:
            continue
        others = [x for x in total.all_input_nodes if x is not rows]
        if not others or not _are_alike(others[0].meta["val"], rows.meta["val"]):
            continue
        if not is_contiguous_or_false(others[0].meta["val"]):
            continue
        if padding != -1:
            column = inserted(total, aten.unsqueeze.default, tokens, -1)
            is_padding = inserted(total, aten.eq.Scalar, column, padding)
            grad = inserted(total, aten.masked_fill.Scalar, grad, is_padding, 0)
        total.target, total.args = aten.index_put.default, (others[0], [tokens], grad, True)
        graph.erase_node(rows)


def match_parameters(graph: fx.Graph, parameters: Iterable[tuple[int, Any]]) -> None:
    """`parameters` has fake values, each with the position of its gradient among the outputs."""
    output = graph.output_node()
    gradients = list(output.args[0])
    for position, parameter in parameters:
        gradient = gradients[position] if position < len(gradients) else None
        made = gradient.meta.get("val") if isinstance(gradient, fx.Node) else None
        if _are_alike(made, parameter) and _needs_a_copy(made, parameter):
            with graph.inserting_before(output):
                gradients[position] = graph.call_function(aten.clone.default, (gradient,))
            gradients[position].meta["val"] = parameter
    output.args = (tuple(gradients),)


def _needs_a_copy(gradient: torch.Tensor, parameter: torch.Tensor) -> bool:
    axes = zip(parameter.shape, parameter.stride(), gradient.stride(), strict=True)
    differs = any(statically_known_true((n > 1) & (a != b)) for n, a, b in axes)
    return differs and bool(is_non_overlapping_and_dense_or_false(parameter))
