"""How a CPU reads attention's bias: by squares that it turns, and not at all where it hides keys.

A mask lies along the keys, while the scores have queries in their lanes. And a causal or a padding
mask that comes as a tensor hides whole blocks, whose products need not be made.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from aakaar.codegen.attention import BIAS, Matrix, ScoreBlock
from aakaar.codegen.builder import constant
from aakaar.codegen.cpu.frame import CpuFrame
from aakaar.codegen.frame import Points
from aakaar.codegen.spans import Span, filled, masked_spans, sweep, transposed
from aakaar.ir import ops
from aakaar.ir.dtypes import bool_
from aakaar.ir.index import Index, ceil_divide, round_up
from aakaar.ir.kernel import Load, loop_name
from aakaar.ir.loops import Value


class CpuMask:
    def __init__(self, frame: CpuFrame, side: int, panel: int, block: int) -> None:
        """`side` is a square's, `panel` counts queries and `block` keys."""
        self.frame, self.b, [self.stage] = frame, frame.b, frame.kernel.stages
        self.side, self.panel, self.block = side, panel, block
        self.length, self.keys, _ = self.stage.extents
        bias = self.stage.terms[self.stage.results[BIAS]]
        offsets = [x.offset for x in (bias, *self.stage.terms_behind(bias)) if isinstance(x, Load)]
        steps = [[self.stage.stride(x, loop_name(axis)) for axis in (0, 1)] for x in offsets]
        self.is_turned = any(down not in (0, 1) and across == 1 for down, across in steps)

    def _bias(self, head: Index, query: Index, keys: Span, fill: float) -> Value:
        bias = Points(self.frame, self.stage, [head, query, keys, 0]).result(BIAS)
        return filled(self.b, bias, keys, self.side, fill)

    def add_to(self, weights: Matrix, head: Index, scores: ScoreBlock) -> None:
        b, side = self.b, self.side
        count = b.least(self.panel, self.length - scores.first_query)
        most = b.named(round_up(scores.keys, side), self.block)
        with b.loop(ceil_divide(count, side)) as across:
            queries = [scores.first_query + across * side + n for n in range(side)]
            if self.length % side != 0:
                queries = [b.least(self.length - 1, query) for query in queries]
            for keys in sweep(b, scores.first_key, self.keys, side, most):
                square = transposed(b, [self._bias(head, query, keys, 0) for query in queries])
                for n, bias in enumerate(square[: keys.lanes]):
                    at = b.index(weights.at(keys.start - scores.first_key + n, across * side))
                    b.store(weights.memory, at, b.add(b.load(weights.memory, at, side), bias))

    def trimmer(
        self, head: Index, first: Index, matrices: Sequence[Matrix]
    ) -> Callable[[Index, Value], Value]:
        """Only finite keys and values may be left out: any other makes NaN even where it is hidden.

        They are looked at once, when a panel first has some to leave out.
        """
        b = self.b
        is_examined, is_finite = (b.accumulator(constant(False, bool_)) for _ in range(2))

        def trimmed(query: Index, seen: Value) -> Value:
            visible = self._visible(head, query, first, seen)
            with b.when(b.and_(b.less(visible, seen), b.not_(b.read(is_examined)))):
                b.assign(is_finite, self._are_finite(matrices))
                b.assign(is_examined, constant(True, bool_))
            return b.select(b.read(is_finite), visible, seen)

        return trimmed

    def _visible(self, head: Index, query: Index, first: Index, seen: Value) -> Value:
        """`seen`, less the squares at its end that the bias hides from all of a panel's queries.

        The first square of all always stays, so that a NaN in a query reaches its result.
        """
        b, side = self.b, self.side
        least = b.select(b.equal(b.index(first), 0), constant(side, seen.dtype), 0)
        left, goes_on = b.accumulator(seen), b.accumulator(b.less(least, seen))
        with b.repeat(goes_on):
            start = (b.as_index(b.read(left), 1, self.block) - 1) // side * side
            highest = b.accumulator(constant(-math.inf, self.stage.dtype, side))
            for keys in masked_spans(b, first + start, self.keys, side):
                with b.loop(b.least(self.panel, self.length - query)) as n:
                    bias = self._bias(head, query + n, keys, -math.inf)
                    b.assign(highest, b.apply(ops.MAXIMUM, b.read(highest), bias))
            is_hidden = b.not_(b.any(b.not_(b.equal(b.read(highest), -math.inf))))
            b.assign(left, b.select(is_hidden, b.index(start), b.read(left)))
            b.assign(goes_on, b.and_(is_hidden, b.less(least, b.index(start))))
        return b.read(left)

    def _are_finite(self, matrices: Sequence[Matrix]) -> Value:
        b, lanes = self.b, 4 * self.side
        zeros = b.accumulator(constant(0, self.stage.dtype, lanes))
        for matrix in matrices:
            with b.loop(self.block * matrix.row_step // lanes) as n:
                numbers = b.load(matrix.memory, b.index(matrix.start + n * lanes), lanes)
                b.assign(zeros, b.fma(numbers, 0, b.read(zeros)))
        return b.not_(b.any(b.not_(b.equal(b.read(zeros), 0))))
