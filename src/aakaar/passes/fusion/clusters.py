"""A cluster is a kernel in the making. These are the rules for which stages may join it.

Each rule returns its reason for refusing, or None once it has made room for the stage. `inside`
has the size of each of its body's buffers that the cluster itself makes.
"""

from __future__ import annotations

from aakaar.ir import index as ix
from aakaar.ir.graph import Node
from aakaar.ir.index import Index
from aakaar.ir.kernel import PLAIN_STORES, Action, Form, Stage, loop_name
from aakaar.ir.sizes import hint, is_below
from aakaar.ir.target import FusionLimits
from aakaar.passes.fusion import regrid
from aakaar.passes.fusion.calls import bases_of
from aakaar.passes.fusion.instances import Body, Instance

MOST_DIVISIONS = 48  # in a kernel's offsets. Each takes as long to compile as ten other ops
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


Inside = dict[int, Index]


def _common_width(a: Index, b: Index) -> Index | None:
    if ix.exact_quotient(a, b) is not None:
        return b
    return a if ix.exact_quotient(b, a) is not None else None


class Cluster:
    def __init__(self, instance: Instance, limits: FusionLimits) -> None:
        self.first, self._limits = instance.body, limits
        self.form = _FORMS.get(self.first.action, Form.MAP)
        self.instances: list[Instance] = []
        self.sizes: dict[Node, Index] = {}  # of its results
        self.bases: dict[Node, Node] = {}
        self.points, self._cost, self._divisions = self.first.points, 0, 0
        self._rows = self.first.row_counts  # those that suit every stage
        stage = self.first.stage
        self._is_product = stage.action in _PRODUCT_LOOPS or stage.has_epilogue
        if stage.call and stage.has_epilogue:
            self._width = stage.call.result_shapes[0][-1]
        else:
            self._width = stage.extents[-2] if self._is_product else self.first.run_length
        self._add(instance)

    def _add(self, instance: Instance) -> None:
        body, results = instance.body, instance.results
        self.instances.append(instance)
        self.sizes |= dict.fromkeys(results, body.size)
        self.bases |= bases_of(results)
        self._cost += body.cost
        self._divisions += body.divisions
        if hint(body.points) > hint(self.points):
            self.points = body.points

    def join(self, instance: Instance) -> str | None:
        """Take a stage in, or say why not."""
        first, body, buffers = self.first, instance.body, instance.buffers
        if body.action in _LONERS and not (body.action is Action.PIECE and self._is_product):
            return _LONERS[body.action]
        if first.action in _LONERS and not first.stage.has_epilogue:
            return _LONERS[first.action]
        if body.action in _PRODUCT_LOOPS:
            return "a matrix product needs its operands whole"
        is_tangled = body.divisions and self._divisions + body.divisions > MOST_DIVISIONS
        if is_tangled or self._cost + body.cost > self._limits.largest_kernel:
            return "the kernel is full"
        inside = {n: self.sizes[buffers[n]] for n in body.read if buffers[n] in self.sizes}
        if body.action is Action.REDUCE_COLUMN:
            refusal = self._join_columns(body, inside)
        else:
            refusal = self._join_pointwise(body, inside)
            if refusal and self.form in (Form.MAP, Form.ROWS):
                refusal = self._join_rows(body, inside)
        if refusal is None:
            self._add(instance)
        return refusal

    def _stages_with(self, body: Body) -> list[Stage]:
        return [*(x.body.stage for x in self.instances), body.stage]

    def _join_pointwise(self, body: Body, inside: Inside) -> str | None:
        """Run in the same loop as the maps, or as an epilogue."""
        if body.action not in PLAIN_STORES or self.form is Form.ROWS:
            return "a reduction needs whole rows"
        stage, own = body.stage, body.stage.offset
        if stage.action is Action.PIECE:
            own = stage.flat_position
            if not inside or stage.stride(stage.offset, loop_name(len(stage.extents) - 1)) != 1:
                return "it does not write the kernel's results in order"
        loads = [load for load in body.loads if load.buffer in inside]
        moved = any(load.offset != own or load.guard is not None for load in loads)
        if moved or body.size != self.first.size:
            return "it reads results at other positions than its own"
        return self._share_loop(body)

    def _join_columns(self, body: Body, inside: Inside) -> str | None:
        first, stage = self.first.stage, body.stage
        if inside or self.form is not Form.COLUMNS:
            return "a column reduction needs whole columns"
        sums = (other for other in self._stages_with(body) if other.action is Action.REDUCE_COLUMN)
        if sum(len(other.outputs) for other in sums) > self._limits.most_column_sums:
            return "the kernel is full"
        if (stage.extents, stage.limit) != (first.extents, first.limit):
            return "their loops differ"
        return self._share_loop(body)

    def _share_loop(self, body: Body) -> str | None:
        width = _common_width(body.run_length, self._width)
        if width is None or (width != self._width and self._is_product):
            return "their loops differ"
        self._width = width
        self._rows = [rows for rows in self._rows if rows in body.row_counts]
        return None

    def _join_rows(self, body: Body, inside: Inside) -> str | None:
        shared = (rows for rows in self._rows if rows in body.row_counts)
        options = [
            rows
            for rows in shared
            if rows == 1 or all(body.stays_in_row(n, size, rows) for n, size in inside.items())
        ]
        rows = options[-1]  # a single row always suits
        if is_below(rows, self._limits.enough_rows) and self._costs_threads(body, rows):
            return "it reads across rows, which threads share out"
        longest = self._limits.longest_scratch
        if not any(other.has_axis for other in self._stages_with(body)):
            longest = self._limits.longest_map_row or longest
        if max(map(hint, {*self.sizes.values(), body.size})) > longest * hint(rows):
            return "a row is too long to stay in cache"
        only_maps = body.action is Action.MAP and self.form is Form.MAP
        length = max(self.points, body.points, key=hint) // rows
        if only_maps and rows != 1 and is_below(length, self._limits.shortest_row):
            return "its rows are too short"
        self.form, self._rows = Form.ROWS, options
        return None

    def _costs_threads(self, body: Body, rows: Index) -> bool:
        """Whether much work, of the cluster or of the stage, could have had more rows alone.

        A map over the same points as a reduction is worth it, since the two share a pass.
        """
        is_map, is_beside = body.action is Action.MAP, self.points == body.points
        sides = [
            (self._rows[-1], self.points, self.form is Form.MAP and not is_map),
            (body.row_counts[-1], body.points, self.form is Form.ROWS and is_map),
        ]
        return any(
            rows != rows_alone
            and not is_below(points, self._limits.few_points)
            and not (is_beside and is_the_map)
            for rows_alone, points, is_the_map in sides
        )

    @property
    def grid(self) -> tuple[Form, Index]:
        """All that decides the loops of its stages."""
        return self.form, self._rows[-1] if self.form is Form.ROWS else self._width

    def regridded(self, body: Body) -> Stage:
        """One of its stages, in the loops that the kernel's form prescribes."""
        if body.action is Action.CUSTOM:
            return body.stage
        if self.form is Form.ROWS:
            return body.as_rows(self._rows[-1])
        if body.action in _PRODUCT_LOOPS:
            return body.as_rows(ix.product(body.stage.extents[: -_PRODUCT_LOOPS[body.action]]))
        return regrid.as_runs(body.stage, self._width)
