"""Attention and its gradients, as kernels that never store the scores: flash attention.

    weights = exp(scores - peak) * share          scores = query @ key.T * scale + bias
    result  = (weights * keep) @ value            share  = 1 / sum(exp(scores - peak))

The peak and the share of each query are its statistics, from which the backward pass makes the
weights again. `bias` is the mask and `keep` the dropout. Both are expressions that the kernel
evaluates where it needs them. One query, as in decoding, needs no tiles and gets the formula.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np

from aakaar.ir import build
from aakaar.ir.arrays import Array
from aakaar.ir.build import cast, expand, permute, reshape, transpose, where
from aakaar.ir.dtypes import DType, bool_, computed_as
from aakaar.ir.graph import Node, TensorType, broadcast_shape, constant
from aakaar.ir.index import Index
from aakaar.ir.inference import apply
from aakaar.ir.ops import FLOATS, Kind, Op
from aakaar.ir.primitives import reference, result_types, shape_rule
from aakaar.ir.requirements import (
    joint_shape,
    require,
    require_alike,
    require_broadcast,
    require_shape,
    sizes_of,
)
from aakaar.ir.sizes import Shape, at_most
from aakaar.rules.batch import Batch, batching
from aakaar.rules.creation import kept
from aakaar.rules.normalization import SOFTMAX
from aakaar.rules.products import matmul
from aakaar.rules.reductions import AMAX, SUM, reduce
from aakaar.rules.registry import Gradients, derivative, expansion, formula

FEW_QUERIES = 64  # that one warpgroup of a GPU takes
_SWAP_HEADS = (0, 2, 1, 3)


class Attention(NamedTuple):
    """The optional operands are: a mask; p, counter and key for dropout; the statistics."""

    causal: bool
    masked: bool
    drops: bool
    grouped: bool  # consecutive query heads share a key head
    interleaved: bool  # the result is (batch, length, heads, features)
    in_halves: bool = False  # which the rules cannot tell, as they get their operands widened
    is_natural: bool = False  # others read its peaks, so no target may count them in powers of two


class Tiling(NamedTuple):
    """Forward, the results are the output and the statistics. Backward, they are the gradients of
    query, key and value.

    With `parts`, further operands are a scale, a unit, and each later part of each matrix. Then

        weights = 2 ** ((query @ key.T * scale + bias - peak) * unit) * share
    """

    causal: bool
    interleaved: bool  # the last axis of the batch comes after the length in each matrix
    parts: int = 0  # on tensor cores, each matrix is the sum of this many, of a half type
    dtypes: tuple[DType, ...] = ()  # of the results, if they are not the query's


# query, key, value, scale, *optional. The second makes the statistics, for the first's gradient
_fused = functools.partial(
    Op,
    kind=Kind.COMPOSITE,
    attribute=Attention,
    domain=FLOATS,
    is_product=True,
    shown_as="attention",
)
ATTENTION, ATTENTION_STATISTICS = (
    _fused("attention"),
    _fused("attention_statistics", stops_gradient=True),
)
ATTENTION_GRADIENTS = _fused("attention_gradients")  # the gradient, the mean, and then the same
ATTEND = Op("attend", Kind.ANCHOR, Tiling)  # query, key, value, bias, keep
ATTEND_BACKWARD = Op("attend_backward", Kind.ANCHOR, Tiling)  # the same, gradient, statistics, mean
ATTENDS = frozenset({ATTEND, ATTEND_BACKWARD})


@shape_rule(ATTENTION, ATTENTION_STATISTICS)
def _attention_shape(
    node: Node, query: Node, key: Node, value: Node, scale: Node, *optional: Node
) -> Shape:
    how, matrices = node.attribute, (query, key, value)
    require_alike(query, key, value, scale)
    spare = len(optional) - how.masked - 3 * how.drops
    require(spare in (0, 1), f"has {len(node.operands)} operands, for {how}")
    q, k, v = map(sizes_of, matrices)
    fits = min(map(len, (q, k, v))) >= 2 + how.grouped and (q[-1], k[-2]) == (k[-1], v[-2])
    fits = fits and not (how.grouped and any(x[-3] and q[-3] % x[-3] for x in (k, v)))
    require(fits, f"a query of {q} does not suit a key of {k} and a value of {v}")
    batches = ((*x.shape[:-3], query.shape[-3]) if how.grouped else x.shape[:-2] for x in matrices)
    rows = (*joint_shape(*batches), query.shape[-2])
    require_broadcast((*rows, key.shape[-2]), *(x.shape for x in optional[: how.masked]))
    for statistics in optional[len(optional) - spare :]:
        require_shape("the statistics", statistics, (2, *rows))
    if node.op is ATTENTION_STATISTICS:
        return (2, *rows)
    return (*rows[:-2], *rows[-2:][:: -1 if how.interleaved else 1], value.shape[-1])


def with_heads(x: Node, heads: Index) -> Node:
    """Repeat each head for the query heads that share it."""
    *batch, own, length, features = x.shape
    if own == heads:
        return x
    apart = reshape(x, (*batch, own, 1, length, features))
    repeated = expand(apart, (*batch, own, heads // own, length, features))
    return reshape(repeated, (*batch, heads, length, features))


def _summed_over_groups(grad: Node, x: Node) -> Node:
    *batch, heads, length, features = grad.shape
    own = x.shape[-3]
    apart = reshape(grad, (*batch, own, heads // own, length, features))
    return reshape(reduce(SUM, apart, [apart.rank - 3]), (*batch, own, length, features))


def resized(x: Node, features: Index) -> Node:
    """Zeros added to the features change no score, and can be cut from a result."""
    return build.shifted(x, x.rank - 1, 0, features)


class Operands:
    """Those of one attention, broadcast to the same heads, and the formulas on them."""

    def __init__(self, how: Attention, query: Node, key: Node, value: Node, *rest: Node) -> None:
        self.how = how
        self.scale, *extras = rest
        if how.grouped:
            key, value = (with_heads(x, query.shape[-3]) for x in (key, value))
        self.batch = broadcast_shape(*(x.shape[:-2] for x in (query, key, value)))
        self.query, self.key, self.value = (
            expand(x, self.batch + x.shape[-2:]) for x in (query * self.scale, key, value)
        )
        self.pairs = (*self.batch, query.shape[-2], key.shape[-2])
        self.bias, self.keep = constant(0, query.dtype), constant(1, query.dtype)
        if how.masked:
            mask = extras.pop(0)
            is_bool = mask.dtype is bool_
            self.bias = where(mask, self.bias, -math.inf) if is_bool else cast(mask, query.dtype)
        if how.drops:
            p, counter, stream, *extras = extras
            self.keep = where(kept(self.pairs, p, counter, stream), 1 / (1 - p), 0)
        self.statistics = extras[0] if extras else None
        sizes = (query.shape[-1], value.shape[-1])
        self.is_tiled = all(size not in (0, 1) for size in (*self.pairs[-2:], *sizes))
        self.features = sizes[1] if at_most(sizes[0] - sizes[1], 0) else sizes[0]

    def scores(self) -> Node:
        scores = matmul(self.query, transpose(self.key))
        if self.how.masked:
            scores = scores + self.bias
        if self.how.causal:
            queries, keys = (build.positions(self.pairs, scores.rank - n) for n in (2, 1))
            scores = where(keys <= queries, scores, -math.inf)
        return scores

    def peak_and_share(self, scores: Node) -> tuple[Node, Node]:
        peak = reduce(AMAX, scores, [scores.rank - 1])
        peak = where(peak.equals(-math.inf), 0, peak)
        total = reduce(SUM, build.exp(scores - peak), [scores.rank - 1])
        return peak, where(total.equals(0), 0, 1 / total)

    def weights(self) -> Node:
        scores = self.scores()
        peak, share = self.peak_and_share(scores)
        return build.exp(scores - peak) * share

    def formula(self) -> Node:
        """The result, in ops that have derivatives of every order, even where no key is seen."""
        scores = self.scores()
        is_blind = reduce(AMAX, scores, [scores.rank - 1]).equals(-math.inf)
        weights = build.like(SOFTMAX, where(is_blind, 0, scores), attribute=scores.rank - 1)
        return self.stored(matmul(where(is_blind, 0, weights) * self.keep, self.value))

    def tiled(self, op: Op, *more: Node) -> tuple[Node, ...]:
        matrices = (resized(x, self.features) for x in (self.query, self.key, self.value))
        operands = (*matrices, expand(self.bias, self.pairs), expand(self.keep, self.pairs), *more)
        tiling = Tiling(self.how.causal, self.how.interleaved)
        return build.results(build.several(op, *operands, attribute=tiling))

    def stored(self, x: Node) -> Node:
        """From the order of the axes here to the order in memory, or back."""
        return build.permute(x, _SWAP_HEADS) if self.how.interleaved else x


@formula(ATTENTION)
def _untiled(node: Node) -> Node:
    """Attention with its scores stored, for the transforms that cannot go through its kernels."""
    return cast(Operands(node.attribute, *map(build.widen, node.operands)).formula(), node.dtype)


@expansion(ATTENTION)
def _attention(node: Node, *operands: Node) -> Node:
    a = Operands(node.attribute, *operands)
    if not a.is_tiled:
        return a.stored(matmul(a.weights() * a.keep, a.value))
    return resized(a.tiled(ATTEND)[0], node.shape[-1])


@expansion(ATTENTION_STATISTICS)
def _statistics(node: Node, *operands: Node) -> Node:
    """The kernel is the one that makes the result, and CSE merges the two."""
    a = Operands(node.attribute, *operands)
    if not a.is_tiled:
        return build.zeros_like(node)  # the formula's gradient does not read them
    return reshape(a.tiled(ATTEND)[1], node.shape)


@derivative(ATTENTION)
def _attention_vjp(grad: Node, out: Node, how: Attention, *operands: Node) -> Gradients:
    a = Operands(how, *operands)
    grad, weights = a.stored(grad), a.weights()
    mean = reduce(SUM, grad * a.stored(out), [grad.rank - 1])  # of the weights' gradients
    of_scores = weights * (matmul(grad, transpose(a.value)) * a.keep - mean)
    if a.is_tiled:  # then only a mask that needs a gradient uses `of_scores`
        request = build.several(ATTENTION_GRADIENTS, grad, mean, *operands, attribute=how)
        of_query, of_key, of_value = build.results(request)
    else:
        of_query = matmul(of_scores, a.key) * a.scale
        of_key = matmul(transpose(of_scores), a.query)
        of_value = matmul(transpose(weights * a.keep), grad)
    if how.grouped:
        of_key = _summed_over_groups(of_key, operands[1])
        of_value = _summed_over_groups(of_value, operands[2])
    return of_query, of_key, of_value, None, of_scores


@result_types(ATTENTION_GRADIENTS)
def _gradient_types(node: Node) -> list[TensorType]:
    """Each query head has its own gradients of key and value."""
    grad, _, *matrices = node.operands[:5]
    return [TensorType(grad.dtype, grad.shape[:-2] + x.shape[-2:]) for x in matrices]


@shape_rule(ATTENTION_GRADIENTS)
def _check_gradients(node: Node, grad: Node, mean: Node, *operands: Node) -> None:
    require_alike(grad, mean, *operands[:4])
    require_shape("the mean", mean, (*grad.shape[:-1], 1))


@expansion(ATTENTION_GRADIENTS)
def _gradients(node: Node, grad: Node, mean: Node, *operands: Node) -> Node:
    a = Operands(node.attribute, *operands)
    assert a.statistics is not None
    results = a.tiled(ATTEND_BACKWARD, resized(grad, a.features), a.statistics, mean)
    of_query, of_key, of_value = (
        resized(a.stored(result), x.shape[-1])
        for result, x in zip(results, (a.query, a.key, a.value), strict=True)
    )
    return build.tuple_of((of_query * a.scale, of_key, of_value))


@batching(ATTENTION, ATTENTION_STATISTICS)
def _attention_batched(batch: Batch, node: Node, *operands: Node) -> Node:
    """The batch is one more leading axis. Dropout's draws have an order, so it gets the formula."""
    how, is_result = node.attribute, node.op is ATTENTION
    if how.drops:
        return batch.through(_untiled(node) if is_result else build.zeros_like(node), node)
    query, *others = operands[: 4 + how.masked]
    rank = max(x.rank for x in operands[:3])
    query = reshape(batch.whole(query), (batch.size, *[1] * (rank - query.rank), *query.shape))
    inputs = (query, *(batch.aligned(x, rank) for x in others))
    plain = how._replace(interleaved=False)
    statistics = apply(ATTENTION_STATISTICS, *inputs, attribute=plain, dtype=inputs[3].dtype)
    if not is_result:
        return permute(statistics, (1, 0, *range(2, statistics.rank)))
    if len(operands) > len(inputs):  # `simplify` merges the kernel that makes them with this one
        inputs += (statistics,)
    result = apply(ATTENTION, *inputs, attribute=plain)
    return permute(result, (0, 1, 3, 2, 4) if how.interleaved else range(rank + 1))


@result_types(*ATTENDS)
def _attend_types(node: Node) -> list[TensorType]:
    query, shapes = node.operands[0], [x.shape for x in node.operands[:3]]
    if node.attribute.interleaved:
        shapes = [(*x[:-3], x[-2], x[-3], x[-1]) for x in shapes]
    if node.op is ATTEND:
        shapes[1:] = [(2, *query.shape[:-1])]
    return list(map(TensorType, node.attribute.dtypes or [query.dtype] * len(shapes), shapes))


@shape_rule(*ATTENDS)
def _check_attend(node: Node, query: Node, *rest: Node) -> None:
    *batch, length, features = sizes_of(query)
    keys, parts, wide = sizes_of(rest[0])[-2], node.attribute.parts, computed_as(query.dtype)
    matrices = [(query.dtype, (*batch, n, features)) for n in (length, keys, keys)]
    types = [*matrices, *[(wide, (*batch, length, keys))] * 2]
    if node.op is ATTEND_BACKWARD:
        matrices.append(matrices[0])
        types += [matrices[0], (wide, (2, *batch, length)), (wide, (*batch, length, 1))]
    if parts:
        types += [(wide, ()), (wide, ()), *matrices * (parts - 1)]
    require(len(node.operands) == len(types), f"has {len(node.operands)} operands")
    for operand, (dtype, shape) in zip(node.operands, types, strict=True):
        require_shape("an operand", operand, shape, dtype)


@reference(*ATTENDS)
def _attend_in_numpy(
    node: Node, query: Array, key: Array, value: Array, bias: Array, keep: Array, *rest: Array
) -> list[Array]:
    def stored(*matrices: Array) -> list[Array]:
        return [x.swapaxes(-2, -3) if node.attribute.interleaved else x for x in matrices]

    backward, scale, rate = rest[: 3 * (node.op is ATTEND_BACKWARD)], np.ones(()), np.ones(())
    matrices = [query, key, value, *backward[:1]]
    if node.attribute.parts:
        scale, unit, *later = rest[len(backward) :]
        rate = unit * math.log(2)
        matrices = [sum(later[n :: len(matrices)], x) for n, x in enumerate(matrices)]
    query, key, value, *grads = matrices
    scores = query @ key.swapaxes(-1, -2) * scale + bias
    if node.attribute.causal:
        scores = np.where(np.tri(*scores.shape[-2:]) == 1, scores, -np.inf)
    peak = scores.max(-1, keepdims=True)
    peak[peak == -np.inf] = 0
    total = np.exp((scores - peak) * rate).sum(-1, keepdims=True)
    share = np.where(total == 0, 0, 1 / total)
    weights = np.exp((scores - peak) * rate) * share
    if not backward:
        return [*stored(weights * keep @ value), np.stack([peak, share])[..., 0]]
    [grad], mean = grads, backward[-1]
    slopes = weights * (grad @ value.swapaxes(-1, -2) * keep - mean) * scale * rate
    of_key, of_value = slopes.swapaxes(-1, -2) @ query, (weights * keep).swapaxes(-1, -2) @ grad
    return stored(slopes @ key, of_key, of_value)
