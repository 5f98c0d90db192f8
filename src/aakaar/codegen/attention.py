"""The schedule for flash attention, which both targets share.

    for each task: one head, and a chunk of its queries
        for each block of keys
            for each panel of queries that sees any of them
                scores = keys @ queries.T                 a key in each row, a query in each lane
                turn the scores into weights              raising each query's peak as it goes
                result.T = result.T * fade + values.T @ weights

With queries in the lanes, a softmax needs no work across lanes. The backward pass takes a whole
head as its task, so that no two tasks add to one gradient. With fewer heads than threads, a task
owns the gradients of some keys and some queries, and most scores are computed twice. Every matrix
lies in scratch, padded so that a product has no ragged edge, and a `Team` says how its threads
share each step.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple, Protocol

from aakaar.codegen.builder import Builder, constant
from aakaar.codegen.frame import Frame, Points
from aakaar.codegen.microkernel import Factors, Tile, multiply
from aakaar.codegen.spans import WIDEST_SQUARE, Span, transposed
from aakaar.ir import ops
from aakaar.ir.dtypes import int32
from aakaar.ir.index import Index, ceil_divide, round_up
from aakaar.ir.kernel import Action, Literal, Stage, loop_name
from aakaar.ir.loops import Memory, Value

QUERY, KEY, VALUE, BIAS, KEEP, GRADIENT, PEAK, SHARE, MEAN = range(9)  # the stage's results

Sizes = tuple[Index, Index, Index]  # of a product: its rows, depth and columns


class Mask(Protocol):
    is_turned: bool  # so that it is added by `add_to`

    def add_to(self, weights: Matrix, head: Index, scores: ScoreBlock) -> None: ...

    def trimmer(
        self, head: Index, first: Index, matrices: Sequence[Matrix]
    ) -> Callable[[Index, Value], Value]:
        """For a block's keys and values: what takes a panel's first query and a count of the keys,
        and leaves out those at the end that it cannot see."""


class Team(Protocol):
    """The threads that work on one task. Each loop ends only when all of them have done it."""

    tile: Tile  # of one thread's sums in a product
    keys: int  # in a block; a multiple of the tile's rows
    panel: int  # queries; a multiple of the tile's columns
    chunk: int  # queries; a multiple of the panel
    cuts: Index  # of a chunk going forward, and of a head going backward. They change no bit
    mask: Mask | None  # if there is a bias, and the team has a quicker way than score by score

    def exp(self, x: Value) -> Value:
        """Of a number that is not above zero, but for rounding."""

    def memory(self, name: str, size: Index) -> Memory: ...

    def grid(self, rows: Index, columns: Index) -> AbstractContextManager[tuple[Index, Index]]: ...

    def runs(
        self, rows: Index, start: Index, end: Index, most: int | None = None
    ) -> Iterator[tuple[Index, Span]]:
        """Cover each row from `start` to `end`, or for `most` columns if that is less."""


class Matrix(NamedTuple):
    memory: Memory
    start: Index
    row_step: Index
    column_step: Index = 1

    def at(self, row: Index, column: Index) -> Index:
        return self.start + row * self.row_step + column * self.column_step

    def below(self, row: Index) -> Matrix:
        return self._replace(start=self.at(row, 0))

    @property
    def T(self) -> Matrix:
        return self._replace(row_step=self.column_step, column_step=self.row_step)


def is_given(stage: Stage, which: int, neutral: float) -> bool:
    term = stage.terms[stage.results[which]]
    return not (isinstance(term, Literal) and term.value == neutral)


def zero_if(b: Builder, x: Value, special: float, otherwise: Value) -> Value:
    return b.select(b.equal(x, special), 0, otherwise)


def schedule_attention(frame: Frame, team: Team) -> None:
    (_Forward if frame.kernel.stages[0].action is Action.ATTEND else _Backward)(frame, team).run()


class _Pass:
    """What the forward and the backward pass share."""

    def __init__(self, frame: Frame, team: Team) -> None:
        self.team, self.frame, self.b = team, frame, frame.b
        self.tile, [self.stage] = team.tile, self.frame.kernel.stages
        self.length, self.keys, self.features = self.stage.extents
        # The features are the rows of some products, and going backward the columns of others.
        # A masked tail, which any symbolic number of them has, is also stored as a whole span.
        is_tight = self.stage.action is Action.ATTEND and isinstance(self.features, int)
        unit = self.tile.lanes if is_tight else self.tile.columns
        self.pitch = round_up(round_up(self.features, self.tile.rows), unit)
        self.padded: list[tuple[Matrix, Index]] = []
        self.weights = self.matrix("weights", team.keys, team.panel, is_padded=False)
        self.key, self.value = (self.matrix(n, team.keys, self.pitch) for n in ("key", "value"))

    def matrix(self, name: str, rows: Index, columns: Index, is_padded: bool = True) -> Matrix:
        """One that is padded starts as zeros. Any other is read only where it has been written."""
        matrix = Matrix(self.team.memory(name, rows * columns), 0, columns)
        self.padded += [(matrix, rows)] * is_padded
        return matrix

    def load(self, matrix: Matrix, row: Index, span: Span) -> Value:
        return self.b.load(matrix.memory, self.b.index(matrix.at(row, span.start)), span.lanes)

    def store(self, matrix: Matrix, row: Index, span: Span, value: Value) -> None:
        at = self.b.index(matrix.at(row, span.start))
        self.b.store(matrix.memory, at, self.b.splat(value, span.lanes))

    def fill(self, matrix: Matrix, rows: Index, value: float = 0) -> None:
        lanes = self.tile.lanes
        with self.team.grid(1, rows * matrix.row_step // lanes) as (_, n):
            self.store(matrix, 0, Span(n * lanes, lanes), constant(value, self.stage.dtype))

    def clear_all(self) -> None:
        for matrix, rows in self.padded:
            self.fill(matrix, rows)

    def fetch(self, which: int, head: Index, first: Index, count: Index, into: Matrix) -> None:
        for row, span in self.team.runs(count, 0, self.features):
            place = (0, first + row) if which in (KEY, VALUE) else (first + row, 0)
            value = Points(self.frame, self.stage, [head, *place, span]).result(which)
            self.store(into, row, span, value)

    def deliver(self, source: Matrix, which: int, head: Index, first: Index, count: Index) -> None:
        """Store some rows of a head's part of a result, unless nothing reads that result."""
        memory = self.frame.memories.get(self.stage.outputs[which])
        if memory is None:
            return
        step = self.stage.stride(self.stage.offset, loop_name(0))
        assert step is not None
        heads = step // self.features  # that take turns in memory
        length = self.length if which == QUERY else self.keys
        start = head // heads * length * step + head % heads * self.features
        into = Matrix(memory, start, step).below(first)
        for row, span in self.team.runs(count, 0, self.features):
            at, value = into.at(row, span.start), self.load(source, row, span)
            self.frame.store_run(memory, at, value, span.mask)

    def transpose(self, source: Matrix, rows: Index, columns: Index, into: Matrix) -> None:
        lanes = min(self.tile.lanes, WIDEST_SQUARE)
        with self.team.grid(ceil_divide(rows, lanes), ceil_divide(columns, lanes)) as (i, j):
            square = [
                self.load(source, i * lanes + n, Span(j * lanes, lanes)) for n in range(lanes)
            ]
            for n, value in enumerate(transposed(self.b, square)):
                self.store(into, j * lanes + n, Span(i * lanes, lanes), value)

    def multiply(
        self,
        left: Matrix,
        right: Matrix,
        sizes: Sizes,
        into: Matrix,
        adds: bool = False,
        fade: Matrix | None = None,  # a row of factors for what `into` held
    ) -> None:
        b, tile, (rows, depth, columns) = self.b, self.tile, sizes
        grid = ceil_divide(rows, tile.rows), ceil_divide(columns, tile.columns)
        with self.team.grid(*grid) as (down, across):
            lines = [down * tile.rows + n for n in range(tile.rows)]
            starts = range(0, tile.columns, tile.lanes)
            spans = [Span(across * tile.columns + start, tile.lanes) for start in starts]

            def factors(k: Index) -> Factors:
                vectors = [self.load(right, k, span) for span in spans]
                return [self.load(left, line, Span(k)) for line in lines], vectors

            for (i, j), total in multiply(b, tile, self.stage.dtype, depth, factors).items():
                line, span = lines[i], spans[j]
                value = b.read(total)
                if fade is not None:
                    value = b.fma(self.load(into, line, span), self.load(fade, 0, span), value)
                elif adds:
                    value = b.add(self.load(into, line, span), value)
                self.store(into, line, span, value)

    def blocks(
        self, head: Index, start: Index, count: Index, first: Index, keys: Index
    ) -> Iterator[ScoreBlock]:
        """Loop over the panels of `count` queries that see some of a block's keys."""
        b, panel = self.b, self.team.panel
        trimmed = self.team.mask and self.team.mask.trimmer(head, first, (self.key, self.value))
        with b.loop(ceil_divide(count, panel)) as number:
            query, seen = start + number * panel, b.index(keys)
            if not (self.stage.causal or trimmed):
                yield ScoreBlock(number, query, first, keys)
                return
            if self.stage.causal:
                seen = b.apply(ops.MINIMUM, seen, b.index(query + panel - first))
            seen = trimmed(query, seen) if trimmed else seen
            with b.when(b.less(0, seen)):
                yield ScoreBlock(number, query, first, b.as_index(seen, 1, self.team.keys))

    def at_pair(self, which: int, head: Index, queries: Span, key: Index) -> Value:
        return Points(self.frame, self.stage, [head, queries, key, 0]).result(which)

    def score(self, head: Index, scores: ScoreBlock, queries: Matrix) -> None:
        """Put a block's scores in `weights`, with the bias if that has to be turned."""
        sizes, mask = (scores.keys, self.features, self.team.panel), self.team.mask
        self.multiply(self.key, queries, sizes, self.weights)
        if mask and mask.is_turned:
            mask.add_to(self.weights, head, scores)

    def masked(self, score: Value, head: Index, queries: Span, key: Index) -> Value:
        b, mask = self.b, self.team.mask
        if is_given(self.stage, BIAS, 0) and not (mask and mask.is_turned):
            score = b.add(score, self.at_pair(BIAS, head, queries, key))
        if self.stage.causal:
            ahead = b.cast(b.index(key - queries.start), int32)
            lanes = b.lane_numbers(queries.lanes, int32)
            score = b.select(b.less(lanes, ahead), -math.inf, score)
        return score

    def kept(self, value: Value, head: Index, queries: Span, key: Index) -> Value:
        if not is_given(self.stage, KEEP, 1):
            return value
        return self.b.mul(value, self.at_pair(KEEP, head, queries, key))


class ScoreBlock(NamedTuple):
    """A part of the score matrix: a panel of queries, by the keys of a block that it sees."""

    panel: Index
    first_query: Index
    first_key: Index
    keys: Index


class _Forward(_Pass):
    def __init__(self, frame: Frame, team: Team) -> None:
        super().__init__(frame, team)
        panels = team.chunk // team.panel
        self.peaks, self.totals, self.fades = (
            self.matrix(name, panels, team.panel) for name in ("peaks", "totals", "fades")
        )
        self.queries = self.matrix("queries", panels * self.pitch, team.panel, is_padded=False)
        self.results = self.matrix("results", panels * self.pitch, team.panel)
        self.rows = self.matrix("rows", team.panel, self.pitch)  # a panel on its way in or out

    def run(self) -> None:
        b, team = self.b, self.team
        size = ceil_divide(team.chunk // team.panel, team.cuts) * team.panel
        chunks = ceil_divide(self.length, size)
        with self.frame.tasks(self.stage.rows * chunks) as task:
            head, chunk = b.unravel(task, (self.stage.rows, chunks))
            start = chunk * size
            count = b.least(team.chunk, b.least(size, self.length - start))
            self.clear_all()
            self.fill(self.peaks, team.chunk // team.panel, -math.inf)
            with b.loop(ceil_divide(count, team.panel)) as panel:
                first = start + panel * team.panel
                self.fetch(QUERY, head, first, b.least(team.panel, self.length - first), self.rows)
                queries = self.queries.below(panel * self.pitch)
                self.transpose(self.rows, team.panel, self.features, queries)

            end = b.least(self.keys, start + count) if self.stage.causal else self.keys
            with b.loop(ceil_divide(end, team.keys)) as block:
                first = block * team.keys
                keys = b.least(team.keys, end - first)
                self.fetch(KEY, head, first, keys, self.key)
                self.fetch(VALUE, head, first, keys, self.value)
                for scores in self.blocks(head, start, count, first, keys):
                    self.attend(head, scores)

            with b.loop(ceil_divide(count, team.panel)) as panel:
                self.finish(head, panel, start + panel * team.panel)

    def attend(self, head: Index, scores: ScoreBlock) -> None:
        panel, line = self.team.panel, scores.panel * self.pitch
        self.score(head, scores, self.queries.below(line))
        for _, queries in self.team.runs(1, scores.first_query, self.length, panel):
            self.weigh(head, scores, queries)
        sizes = (self.features, scores.keys, panel)
        self.multiply(self.value.T, self.weights, sizes, self.results.below(line), fade=self.fades)

    def weigh(self, head: Index, scores: ScoreBlock, queries: Span) -> None:
        """One step of the online softmax. A NaN misses the peak, but reaches the total."""
        b, span = self.b, Span(queries.start - scores.first_query, queries.lanes)
        before = self.load(self.peaks, scores.panel, span)
        highest = b.accumulator(before)
        with b.loop(scores.keys) as j:
            raw = self.load(self.weights, j, span)
            score = self.masked(raw, head, queries, scores.first_key + j)
            if score is not raw:
                self.store(self.weights, j, span, score)
            so_far = b.read(highest)
            b.assign(highest, b.select(b.less(so_far, score), score, so_far))
        peak = b.read(highest)
        shift = zero_if(b, peak, -math.inf, peak)
        total = b.accumulator(constant(0, self.stage.dtype, span.lanes))
        with b.loop(scores.keys) as j:
            weight = self.team.exp(b.sub(self.load(self.weights, j, span), shift))
            b.assign(total, b.add(b.read(total), weight))
            kept = self.kept(weight, head, queries, scores.first_key + j)
            self.store(self.weights, j, span, kept)
        fade = self.team.exp(b.sub(before, shift))
        earlier = self.load(self.totals, scores.panel, span)
        self.store(self.totals, scores.panel, span, b.fma(earlier, fade, b.read(total)))
        self.store(self.peaks, scores.panel, span, peak)
        self.store(self.fades, 0, span, fade)

    def finish(self, head: Index, panel: Index, first: Index) -> None:
        b, team, results = self.b, self.team, self.results.below(panel * self.pitch)
        all_queries = self.stage.rows * self.length
        for _, queries in team.runs(1, first, self.length, team.panel):
            span = Span(queries.start - first, queries.lanes)
            peak, total = (self.load(matrix, panel, span) for matrix in (self.peaks, self.totals))
            share = zero_if(b, total, 0, b.apply(ops.DIV, 1, total))
            with b.loop(self.features) as row:
                self.store(results, row, span, b.mul(self.load(results, row, span), share))
            if memory := self.frame.memories.get(self.stage.outputs[1]):
                for n, statistic in enumerate((zero_if(b, peak, -math.inf, peak), share)):
                    at = n * all_queries + head * self.length + queries.start
                    self.frame.store_run(memory, at, statistic, queries.mask)
        self.transpose(results, self.features, team.panel, self.rows)
        self.deliver(self.rows, QUERY, head, first, b.least(team.panel, self.length - first))


class _Backward(_Pass):
    def __init__(self, frame: Frame, team: Team) -> None:
        super().__init__(frame, team)
        self.slopes = self.matrix("slopes", team.keys, team.panel)  # the gradient of the scores
        self.of_key, self.of_value = (
            self.matrix(name, team.keys, self.pitch) for name in ("of_key", "of_value")
        )
        self.panels = ceil_divide(self.length, team.panel)
        self.query_rows, self.gradient_rows = (
            self.matrix(name, self.panels * team.panel, self.pitch)
            for name in ("query_rows", "gradient_rows")
        )
        self.queries, self.gradients = (
            self.matrix(name, self.panels * self.pitch, team.panel, is_padded=False)
            for name in ("queries", "gradients")
        )
        self.of_queries = self.matrix("of_queries", self.panels * self.pitch, team.panel)

    def run(self) -> None:
        b, team = self.b, self.team
        blocks = ceil_divide(self.keys, team.keys)
        with self.frame.tasks(self.stage.rows * team.cuts) as task:
            head, self.part = b.unravel(task, (self.stage.rows, team.cuts))
            self.clear_all()
            for which, rows, columns in (
                (QUERY, self.query_rows, self.queries),
                (GRADIENT, self.gradient_rows, self.gradients),
            ):
                self.fetch(which, head, 0, self.length, rows)
                with b.loop(self.panels) as panel:
                    into = columns.below(panel * self.pitch)
                    self.transpose(rows.below(panel * team.panel), team.panel, self.features, into)

            with b.loop(blocks) as block:
                first = block * team.keys
                keys = b.least(team.keys, self.keys - first)
                self.fetch(KEY, head, first, keys, self.key)
                self.fetch(VALUE, head, first, keys, self.value)
                for scores in self.blocks(head, 0, self.length, first, keys):
                    with self.when_owned(block, scores.panel):
                        self.pull_back(head, block, scores)
                with self.when_owned(block):
                    for which, gradient in ((KEY, self.of_key), (VALUE, self.of_value)):
                        self.deliver(gradient, which, head, first, keys)
                        self.fill(gradient, team.keys)

            with b.loop(self.panels) as panel, self.when_owned(panel):
                source, first = self.of_queries.below(panel * self.pitch), panel * team.panel
                self.transpose(source, self.features, team.panel, self.query_rows)
                count = b.least(team.panel, self.length - first)
                self.deliver(self.query_rows, QUERY, head, first, count)

    def when_owned(self, *numbers: Index) -> AbstractContextManager[None]:
        """If any of these blocks of keys or panels of queries is the task's. Tasks take turns."""
        b, cuts = self.b, self.team.cuts
        if cuts == 1:
            return nullcontext()
        tests = (b.equal(b.index(number % cuts), b.index(self.part)) for number in numbers)
        return b.when(functools.reduce(functools.partial(b.apply, ops.OR), tests))

    def pull_back(self, head: Index, block: Index, scores: ScoreBlock) -> None:
        b, team, first, line = self.b, self.team, scores.first_query, scores.panel * self.pitch
        sizes: Sizes = (scores.keys, self.features, team.panel)
        self.score(head, scores, self.queries.below(line))
        self.multiply(self.value, self.gradients.below(line), sizes, self.slopes)

        for j, queries in team.runs(scores.keys, first, self.length, team.panel):
            span, key = Span(queries.start - first, queries.lanes), scores.first_key + j
            peak, share, mean = (self.at_pair(n, head, queries, 0) for n in (PEAK, SHARE, MEAN))
            score = self.masked(self.load(self.weights, j, span), head, queries, key)
            weight = b.mul(self.team.exp(b.sub(score, peak)), share)
            slope = self.kept(self.load(self.slopes, j, span), head, queries, key)
            self.store(self.slopes, j, span, b.mul(weight, b.sub(slope, mean)))
            self.store(self.weights, j, span, self.kept(weight, head, queries, key))
        # A tile of the next products may reach past the keys that were seen, to raw scores.
        spare = b.named(round_up(scores.keys, self.tile.rows) - scores.keys, self.tile.rows - 1)
        for j, span in team.runs(spare, 0, team.panel):
            for matrix in (self.weights, self.slopes):
                self.store(matrix, scores.keys + j, span, constant(0, self.stage.dtype))

        sizes = (scores.keys, b.least(team.panel, self.length - first), self.features)
        with self.when_owned(block):
            self.multiply(self.weights, self.gradient_rows.below(first), sizes, self.of_value, True)
            self.multiply(self.slopes, self.query_rows.below(first), sizes, self.of_key, True)
        sizes = (self.features, scores.keys, team.panel)
        with self.when_owned(scores.panel):
            self.multiply(self.key.T, self.slopes, sizes, self.of_queries.below(line), True)
