"""Prepare attention for a GPU's tensor cores, which take halves.

    %3 = attention %0 %1 %2 ...      ->      %3 = attend %0 %1 %2 ... ; parts=1       in halves
                                             %3 = attend (parts of %0) ... ; parts=3   in float32

A float32 is the exact sum of three bfloat16, and six products of those keep its precision. They
cost what three in TF32 would, and unlike those can be read transposed.

A few queries against many keys would leave most of a GPU idle. So the heads that share keys become
the queries of one head, the keys are split among several, and the results are merged in a fixed
order (flash decoding).
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from aakaar.ir import build, ops
from aakaar.ir.build import cast, expand, reshape, where, widen
from aakaar.ir.combiner import Combiner
from aakaar.ir.dtypes import DType, bfloat16, bool_, float32
from aakaar.ir.function import Function
from aakaar.ir.graph import Node, constant, elementwise
from aakaar.ir.index import Index, ceil_divide, of, product, round_up
from aakaar.ir.sizes import at_most, fixed, hint, symbols
from aakaar.ir.target import Target
from aakaar.passes.products import ALIGNMENT, OFTEN_READ, before_widening, stored
from aakaar.rules.attention import (
    ATTEND,
    ATTEND_BACKWARD,
    ATTENTION,
    ATTENTION_GRADIENTS,
    ATTENTION_STATISTICS,
    FEW_QUERIES,
    Attention,
    Operands,
    Tiling,
    resized,
    with_heads,
)
from aakaar.rules.reduction_order import reduce_axes

FLOAT32_PARTS = 3
UNSPLIT_KEYS, LONG_KEYS = 512, 8192
MOST_SPLITS = 32  # and four times as many of long keys
SPLIT_UNIT = 64  # each split has a multiple of this many keys
_LARGEST_BFLOAT16 = (2 - 2.0**-7) * 2.0**127
_LEAST_SHARE = 2.0**-100  # keeps the total of a split that sees no key finite, until it fades to 0
_COMPOSITES = (ATTENTION, ATTENTION_STATISTICS, ATTENTION_GRADIENTS)


def prepare_attention(function: Function, target: Target) -> Function:
    if not target.has_tensor_cores or all(node.op not in _COMPOSITES for node in function.nodes):
        return function
    # A head's size decides the tiles and the alignment of rows, so a plan serves only one.
    matrices = (x for node in function.nodes if node.op in _COMPOSITES for x in _operands(node)[:3])
    if sizes := {size.text: fixed(of(size)) for x in matrices for size in symbols(x.shape[-1])}:
        function = function.substituted(sizes)

    def rule(node: Node) -> Node:
        if node.op not in _COMPOSITES:
            return build.untupled(node)
        a = _InHalves(node.attribute, target, *map(widen, _operands(node)))
        if not a.is_served:
            return node
        if node.op is ATTENTION_GRADIENTS:
            return build.tuple_of(a.gradients(*node.operands[:2]))
        result, statistics = a.forward()
        result = resized(result, node.shape[-1]) if node.op is ATTENTION else statistics
        return cast(result, node.dtype)

    return function.rewrite(rule)


def _operands(node: Node) -> tuple[Node, ...]:
    return node.operands[2:] if node.op is ATTENTION_GRADIENTS else node.operands


def _in_parts(x: Node) -> list[Node]:
    """Largest first. An infinity goes in the last, which meets only the first of another number."""
    is_finite = build.like(ops.ABS, x) < math.inf
    left = where(is_finite, x, 0)
    bounded = elementwise(ops.MINIMUM, left, _LARGEST_BFLOAT16)
    first = cast(elementwise(ops.MAXIMUM, bounded, -_LARGEST_BFLOAT16), bfloat16)
    left = left - widen(first)
    second = cast(left, bfloat16)
    last = cast(where(is_finite, left - widen(second), x), bfloat16)
    return [build.dense(part) for part in (first, second, last)]


@functools.cache
def _merging(unit: float) -> Combiner:
    """Of a peak, and the sums of weights and of weighted values that count from it."""

    def join(*both: Node) -> list[Node]:
        peak = elementwise(ops.MAXIMUM, both[0], both[3])
        shift = where(peak.equals(-math.inf), 0, peak)
        fades = [build.exp((x - shift) * (unit * math.log(2))) for x in both[::3]]
        return [peak, *(both[n] * fades[0] + both[3 + n] * fades[1] for n in (1, 2))]

    return Combiner("softmax", join, (float32, -math.inf), (float32, 0), (float32, 0))


class _Inputs(NamedTuple):
    """What a kernel reads, with a matrix for each head. The first three are lists of parts."""

    query: list[Node]
    key: list[Node]
    value: list[Node]
    bias: Node
    keep: Node

    def by_queries(self, change: Callable[[Node], Node]) -> _Inputs:
        query = list(map(change, self.query))
        return self._replace(query=query, bias=change(self.bias), keep=change(self.keep))


class _InHalves(Operands):
    def __init__(self, how: Attention, target: Target, *operands: Node) -> None:
        super().__init__(how, *operands)
        self.target, self.given = target, operands[:3]
        types = {(before_widening(x) or x).dtype for x in self.given}
        self.dtype = types.pop() if how.in_halves and len(types) == 1 else float32
        self.parts = 1 if self.dtype.is_half else FLOAT32_PARTS
        self.features = round_up(self.features, ALIGNMENT // 2)
        self.length, self.keys = self.pairs[-2:]
        # Scores are counted in powers of two, unless a float mask might overflow by that.
        is_natural = how.is_natural or (how.masked and operands[4].dtype is not bool_)
        self.unit = math.log2(math.e) if is_natural else 1.0
        self.factor = self.scale if is_natural else self.scale * math.log2(math.e)

    @property
    def is_served(self) -> bool:
        sizes = (self.keys, self.query.shape[-1], self.value.shape[-1])
        if self.query.dtype is not float32 or 0 in (*self.pairs, *sizes) or 1 in sizes:
            return False
        # To split a whole cache into parts would take longer than one query's formula does.
        if self.length == 1 and (self.how.causal or self.parts > 1):
            return False
        return self.target.attends_in_halves(hint(self.features), self.parts)

    def matrix(self, x: Node, batch: Sequence[Index]) -> list[Node]:
        """Its parts, which lie in memory in aligned rows, for each head of `batch`."""
        if self.parts > 1:
            parts = _in_parts(resized(x, self.features))
        else:
            half = before_widening(x)
            half = half if half and half.dtype is self.dtype else cast(x, self.dtype)
            padded = resized(half, self.features)
            parts = [stored(half, OFTEN_READ) if padded is half else build.dense(padded)]
        parts = [with_heads(part, batch[-1]) if self.how.grouped else part for part in parts]
        return [expand(part, (*batch, *part.shape[-2:])) for part in parts]

    def inputs(self) -> _Inputs:
        query, key, value = (self.matrix(x, self.batch) for x in self.given)
        bias, keep = (expand(x, self.pairs) for x in (self.bias, self.keep))
        return _Inputs(query, key, value, bias, keep)

    def attend(self, inputs: _Inputs, dtype: DType, interleaved: bool = False) -> tuple[Node, ...]:
        at_most(inputs.bias.shape[-2], FEW_QUERIES)  # the schedule chooses its blocks by this
        tiling = Tiling(self.how.causal, interleaved, self.parts, (dtype, float32))
        return self.call(ATTEND, tiling, inputs, [])

    def call(
        self, op: ops.Op, tiling: Tiling, inputs: _Inputs, grad: list[Node], *more: Node
    ) -> tuple[Node, ...]:
        first, *later = zip(*inputs[:3], *[grad] * bool(grad), strict=True)
        operands = [*first[:3], inputs.bias, inputs.keep, *first[3:], *more]
        operands += [self.factor, constant(self.unit, float32), *(x for xs in later for x in xs)]
        return build.results(build.several(op, *operands, attribute=tiling))

    def gradients(self, grad: Node, mean: Node) -> list[Node]:
        """One that is yet to be summed over heads is not rounded."""
        assert self.statistics is not None
        dtypes = tuple(self.dtype if x.shape[:-2] == self.batch else float32 for x in self.given)
        tiling = Tiling(self.how.causal, self.how.interleaved, self.parts, dtypes)
        parts = self.matrix(grad, self.batch)
        results = self.call(ATTEND_BACKWARD, tiling, self.inputs(), parts, self.statistics, mean)
        pairs = zip(results, self.given, strict=True)
        return [widen(resized(self.stored(result), x.shape[-1])) for result, x in pairs]

    def forward(self) -> tuple[Node, ...]:
        """The result, and the statistics."""
        inputs, batch, rows, splits = self.inputs(), self.batch, self.length, 1
        if not self.how.causal and at_most(self.length, FEW_QUERIES):
            shared = {x.shape[-3] if x.rank > 2 else 1 for x in self.given[1:]}
            if batch and len(shared) == 1 and (heads := shared.pop()) != batch[-1]:
                batch, rows = (*batch[:-1], heads), batch[-1] // heads * rows
                key, value = (self.matrix(x, batch) for x in self.given[1:])
                inputs = inputs._replace(key=key, value=value)
            splits = self.splits(product(batch) * ceil_divide(rows, FEW_QUERIES))
        if batch == self.batch and rows != 1 and splits == 1:
            return self.attend(inputs, self.dtype, self.how.interleaved)

        taken = 2 if rows == 1 else rows  # a kernel needs a loop over them
        inputs = inputs.by_queries(
            lambda x: expand(reshape(x, (*batch, rows, x.shape[-1])), (*batch, taken, x.shape[-1]))
        )
        inputs, dtype = (
            (self.split(inputs, splits), float32) if splits > 1 else (inputs, self.dtype)
        )
        result, statistics = self.attend(inputs, dtype)
        result = build.narrow(result, result.rank - 2, build.extent(0), rows)
        statistics = build.narrow(statistics, statistics.rank - 1, build.extent(0), rows)
        if splits > 1:
            result, statistics = self.merged(result, statistics)
        result = self.stored(reshape(result, (*self.pairs[:-1], self.features)))
        return cast(result, self.dtype), reshape(statistics, (2, *self.pairs[:-1]))

    def splits(self, tasks: Index) -> int:
        """The most that leave a multiprocessor two tasks. Guards keep it apart from any hint."""
        if at_most(self.keys, UNSPLIT_KEYS):
            return 1
        splits = MOST_SPLITS if at_most(self.keys, LONG_KEYS) else 4 * MOST_SPLITS
        while splits > 1 and not at_most(tasks * splits, 2 * self.target.multiprocessors):
            splits //= 2
        return splits

    def split(self, inputs: _Inputs, splits: int) -> _Inputs:
        """The splits become the last axis of the batch."""
        *batch, rows, _ = inputs.bias.shape
        each, axis = ceil_divide(self.keys, splits * SPLIT_UNIT) * SPLIT_UNIT, len(batch)

        def in_splits(x: Node, along: int) -> Node:
            x = build.pad(x, along, build.extent(0), each * splits)
            x = reshape(x, (*x.shape[:along], splits, each, *x.shape[along + 1 :]))
            rest = (n for n in range(axis, x.rank) if n != along)
            return build.permute(x, (*range(axis), along, *rest))

        def by_pairs(x: Node, is_given: bool, neutral: float) -> Node:
            shape = (*batch, splits, rows, each)
            return in_splits(x, axis + 1) if is_given else constant(neutral, float32, shape)

        query = [reshape(x, (*batch, 1, *x.shape[-2:])) for x in inputs.query]
        query = [expand(x, (*batch, splits, *x.shape[-2:])) for x in query]
        key, value = ([in_splits(x, axis) for x in parts] for parts in (inputs.key, inputs.value))
        bias = by_pairs(inputs.bias, self.how.masked, 0)
        if each * splits != self.keys:
            bias = where(build.iota((splits, 1, each)) < build.extent(self.keys), bias, -math.inf)
        return _Inputs(query, key, value, bias, by_pairs(inputs.keep, self.how.drops, 1))

    def merged(self, results: Node, statistics: Node) -> tuple[Node, Node]:
        *batch, splits, rows, features = results.shape
        peaks, shares = (
            reshape(build.narrow(statistics, 0, build.extent(n), 1), (*batch, splits, rows, 1))
            for n in range(2)
        )
        peaks = where(shares.equals(0), -math.inf, peaks)
        totals = 1 / expand(elementwise(ops.MAXIMUM, shares, _LEAST_SHARE), results.shape)
        spread = (expand(peaks, results.shape), totals, results * totals)
        peak, total, result = reduce_axes(_merging(self.unit), [len(batch)], *spread)
        share = where(total.equals(0), 0, 1 / total)
        both = (where(peak.equals(-math.inf), 0, peak), share)
        each = (
            reshape(build.narrow(x, x.rank - 1, build.extent(0), 1), (1, *batch, rows))
            for x in both
        )
        is_first = build.positions((2, *batch, rows), 0).equals(0)
        return reshape(result * share, (*batch, rows, features)), where(is_first, *each)
