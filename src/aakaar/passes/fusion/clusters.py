"""A cluster is a kernel in the making. These are the rules for which stages may join it.

Each rule returns its reason for refusing, or None once it has made room for the stage. `inside`
holds the stage's loads of what the cluster itself makes.
"""

from __future__ import annotations

from aakaar.ir import index as ix
from aakaar.ir.index import Index
from aakaar.ir.kernel import PLAIN_STORES, ROW, Action, Form, Load, Stage, loop_name
from aakaar.ir.sizes import hint, is_below
from aakaar.ir.target import FusionLimits
from aakaar.passes.fusion import regrid

_FORMS = {
    Action.REDUCE_ROW: Form.ROWS,
    Action.REDUCE_COLUMN: Form.COLUMNS,
    Action.CONTRACT: Form.CONTRACT,
    Action.SCAN: Form.SCAN,
    Action.CUSTOM: Form.CUSTOM,
    Action.ATTEND: Form.ATTENTION,
    Action.ATTEND_BACKWARD: Form.ATTENTION,
}
_PRODUCT_LOOPS = {  # how many there are after the batch
    Action.CONTRACT: 3,
    Action.ATTEND: 3,
    Action.ATTEND_BACKWARD: 3,
}
_LONERS = {
    Action.CHECK: "a check runs before all that relies on it",
    Action.UPDATE: "a write to part of a tensor runs alone",
    Action.PIECE: "a piece of a concatenation joins only a product or a convolution",
    Action.SCATTER: "a write through indices runs alone",
    Action.SCAN: "a scan runs alone",
    Action.CUSTOM: "a custom kernel runs alone",
    Action.ATTEND: "attention runs alone",
    Action.ATTEND_BACKWARD: "attention runs alone",
}


def _size(stage: Stage) -> Index:
    """How many elements a map, a reduction or a contraction makes."""
    if stage.call:
        return ix.product(stage.call.result_shapes[0])
    return ix.product(stage.free_extents)


def _common_width(a: Index, b: Index) -> Index | None:
    if ix.exact_quotient(a, b) is not None:
        return b
    return a if ix.exact_quotient(b, a) is not None else None


class Cluster:
    def __init__(self, first: Stage, limits: FusionLimits) -> None:
        self._limits = limits
        self.form = _FORMS.get(first.action, Form.MAP)
        self.stages = [first]
        self._sizes = dict.fromkeys(first.outputs, _size(first))
        self._rows = regrid.row_counts(first)  # those that suit every stage
        self._is_product = first.action in _PRODUCT_LOOPS or first.has_epilogue
        if first.call and first.has_epilogue:
            self._width = first.call.result_shapes[0][-1]
        elif self._is_product:
            self._width = first.extents[-2]
        else:
            self._width = regrid.run_length(first)

    @property
    def points(self) -> Index:
        return max((stage.points for stage in self.stages), key=hint)

    def join(self, stage: Stage) -> str | None:
        """Take `stage` in, or say why not."""
        first = self.stages[0]
        if stage.action in _LONERS and not (stage.action is Action.PIECE and self._is_product):
            return _LONERS[stage.action]
        if first.action in _LONERS and not first.has_epilogue:
            return _LONERS[first.action]
        if stage.action in _PRODUCT_LOOPS:
            return "a matrix product needs its operands whole"
        if sum(other.cost for other in self.stages) + stage.cost > self._limits.largest_kernel:
            return "the kernel is full"
        inside = [load for load in stage.loads() if load.buffer in self._sizes]
        if stage.action is Action.REDUCE_COLUMN:
            refusal = self._join_columns(stage, inside)
        else:
            refusal = self._join_pointwise(stage, inside)
            if refusal and self.form in (Form.MAP, Form.ROWS):
                refusal = self._join_rows(stage, inside)
        if refusal is None:
            self.stages.append(stage)
            self._sizes |= dict.fromkeys(stage.outputs, _size(stage))
        return refusal

    def _join_pointwise(self, stage: Stage, inside: list[Load]) -> str | None:
        """Run in the same loop as the maps, or as an epilogue."""
        if stage.action not in PLAIN_STORES or self.form is Form.ROWS:
            return "a reduction needs whole rows"
        own = stage.offset
        if stage.action is Action.PIECE:
            own = stage.flat_position
            if not inside or stage.stride(stage.offset, loop_name(len(stage.extents) - 1)) != 1:
                return "it does not write the kernel's results in order"
        moved = any(load.offset != own or load.guard is not None for load in inside)
        if moved or _size(stage) != _size(self.stages[0]):
            return "it reads results at other positions than its own"
        return self._share_loop(stage)

    def _join_columns(self, stage: Stage, inside: list[Load]) -> str | None:
        first = self.stages[0]
        if inside or self.form is not Form.COLUMNS:
            return "a column reduction needs whole columns"
        sums = (other for other in (*self.stages, stage) if other.action is Action.REDUCE_COLUMN)
        if sum(len(other.outputs) for other in sums) > self._limits.most_column_sums:
            return "the kernel is full"
        if (stage.extents, stage.limit) != (first.extents, first.limit):
            return "their loops differ"
        return self._share_loop(stage)

    def _share_loop(self, stage: Stage) -> str | None:
        width = _common_width(regrid.run_length(stage), self._width)
        if width is None or (width != self._width and self._is_product):
            return "their loops differ"
        self._width = width
        self._rows = [rows for rows in self._rows if rows in regrid.row_counts(stage)]
        return None

    def _join_rows(self, stage: Stage, inside: list[Load]) -> str | None:
        own = regrid.row_counts(stage)
        options = [n for n in self._rows if n in own and self._stays_in_row(stage, n, inside)]
        rows = options[-1]  # a single row always suits
        sizes = [*self._sizes.values(), _size(stage)]
        if is_below(rows, self._limits.enough_rows) and self._costs_threads(stage, rows):
            return "it reads across rows, which threads share out"
        longest = self._limits.longest_scratch
        if not any(other.has_axis for other in (*self.stages, stage)):
            longest = self._limits.longest_map_row or longest
        if any(hint(size) > longest * hint(rows) for size in sizes):
            return "a row is too long to stay in cache"
        only_maps = stage.action is Action.MAP and self.form is Form.MAP
        length = max(self.points, stage.points, key=hint) // rows
        if only_maps and rows != 1 and is_below(length, self._limits.shortest_row):
            return "its rows are too short"
        self.form, self._rows = Form.ROWS, options
        return None

    def _costs_threads(self, stage: Stage, rows: Index) -> bool:
        """Whether much work, of the cluster or of the stage, could have had more rows alone.

        A map over the same points as a reduction is worth it, since the two share a pass.
        """
        is_map, is_beside = stage.action is Action.MAP, self.points == stage.points
        sides = [
            (self._rows[-1], self.points, self.form is Form.MAP and not is_map),
            (regrid.row_counts(stage)[-1], stage.points, self.form is Form.ROWS and is_map),
        ]
        return any(
            rows != rows_alone
            and not is_below(points, self._limits.few_points)
            and not (is_beside and is_the_map)
            for rows_alone, points, is_the_map in sides
        )

    def _stays_in_row(self, stage: Stage, rows: Index, inside: list[Load]) -> bool:
        if rows == 1 or not inside:
            return True
        row = ix.counter(ROW, rows)
        for load in regrid.as_rows(stage, rows).loads():
            if load.buffer in self._sizes:
                length = self._sizes[load.buffer] // rows
                within = load.offset - row * length
                if ROW in ix.variables(within) or not ix.provably_within(within, length):
                    return False
        return True

    def regridded(self) -> list[Stage]:
        """The stages, in the loops that the kernel's form prescribes."""
        if self.form is Form.CUSTOM:
            return [self.stages[0], *(regrid.as_runs(x, self._width) for x in self.stages[1:])]
        if self.form is Form.ROWS:
            return [regrid.as_rows(stage, self._rows[-1]) for stage in self.stages]
        return [
            regrid.as_rows(stage, ix.product(stage.extents[: -_PRODUCT_LOOPS[stage.action]]))
            if stage.action in _PRODUCT_LOOPS
            else regrid.as_runs(stage, self._width)
            for stage in self.stages
        ]
