"""Verify the kernel IR: terms, buffers and the fit of the stages to the kernel's form."""

from __future__ import annotations

from aakaar.ir.dtypes import Category, bool_
from aakaar.ir.index import Index, variables
from aakaar.ir.kernel import (
    PARTIAL_WRITES,
    PLAIN_STORES,
    REDUCTIONS,
    ROW,
    Action,
    Apply,
    Form,
    Kernel,
    Load,
    Operand,
    Position,
    Role,
    Scalar,
    Stage,
    Term,
    loop_name,
    term_name,
)
from aakaar.ir.requirements import (
    require,
    require_computed_alike,
    require_count,
    require_elementwise,
    require_type,
    within,
)
from aakaar.ir.sizes import hint

_POINTWISE = PARTIAL_WRITES | {Action.CHECK, *PLAIN_STORES}
_ACTIONS = {
    Form.MAP: _POINTWISE,
    Form.ROWS: _POINTWISE | REDUCTIONS,
    Form.COLUMNS: {Action.REDUCE_COLUMN, Action.MAP},
    Form.CONTRACT: {Action.CONTRACT, *PLAIN_STORES},
    Form.SCAN: {Action.SCAN},
    Form.CUSTOM: {Action.CUSTOM, *PLAIN_STORES},
    Form.ATTENTION: {Action.ATTEND, Action.ATTEND_BACKWARD},
}
_RESULTS = {Action.CONTRACT: 2, Action.CHECK: 2, Action.ATTEND: 5, Action.ATTEND_BACKWARD: 9}
_RESULTS |= {Action.CUSTOM: 0}
_FIRST_ACTIONS = {
    Form.COLUMNS: Action.REDUCE_COLUMN,
    Form.CONTRACT: Action.CONTRACT,
    Form.CUSTOM: Action.CUSTOM,
}


def verify_kernel(kernel: Kernel) -> None:
    require(kernel.stages, "the kernel has no stages")
    if kernel.form is Form.HORIZONTAL:
        for number, member in enumerate(kernel.members):
            with within(f"member {number}"):
                verify_kernel(member)
        return
    filled = {n for n, buffer in enumerate(kernel.buffers) if buffer.role is Role.INPUT}
    for number, stage in enumerate(kernel.stages):
        with within(f"stage {number} ({stage.action.value})"):
            if stage.action in PARTIAL_WRITES and _buffer(kernel, stage.buffer).role is Role.OUTPUT:
                filled.add(stage.buffer)  # the plan has put the base there
            if stage.action is Action.CUSTOM:  # it may read what its results start as
                filled.update(stage.outputs)
            _verify_form(kernel, number, stage)
            _verify_stage(kernel, stage, filled)
            filled.update(stage.outputs)
    for number, buffer in enumerate(kernel.buffers):
        require(number in filled, f"{buffer.role.value} b{number} is never written")


def _buffer(kernel: Kernel, number: int) -> Operand:
    require(0 <= number < len(kernel.buffers), f"there is no buffer b{number}")
    return kernel.buffers[number]


def _verify_form(kernel: Kernel, number: int, stage: Stage) -> None:
    form, first = kernel.form, kernel.stages[0]
    misplaced = f"does not belong here in a {form.value} kernel"
    require(stage.action in _ACTIONS[form], misplaced)
    if number == 0:
        require(stage.action is _FIRST_ACTIONS.get(form, stage.action), misplaced)
    else:
        require(stage.action not in (Action.CONTRACT, Action.SCAN), misplaced)
    require(stage.extents or not stage.has_axis, "has no loop for its axis")
    if form not in (Form.CONTRACT, Form.CUSTOM):
        same = hint(stage.rows) == hint(first.rows)
        require(same, f"has {stage.rows} rows, and stage 0 has {first.rows}")
    if form in (Form.MAP, Form.COLUMNS, Form.SCAN):
        require_count(stage.free_extents, 1, "free loops")
        same = hint(stage.extents[0]) == hint(first.extents[0])
        require(same, f"has i0 < {stage.extents[0]}, and stage 0 has i0 < {first.extents[0]}")


def _verify_stage(kernel: Kernel, stage: Stage, filled: set[int]) -> None:
    names = {ROW, *map(loop_name, range(len(stage.extents)))}
    for number, term in enumerate(stage.terms):
        with within(term_name(number)):
            _verify_term(kernel, term, stage.terms[:number], names, filled)
        if term.dtype.category is Category.INTEGER:
            names.add(term_name(number))

    targets = [_buffer(kernel, buffer) for buffer in stage.outputs]
    for buffer, target in zip(stage.outputs, targets, strict=True):
        require(target.role is not Role.INPUT, f"writes b{buffer}, an input")
    require_type(f"b{stage.buffer}", targets[0].dtype, stage.dtype)
    _verify_index(stage.offset, names)
    if stage.limit is not None:
        _verify_index(stage.limit, names)
    if stage.action in PARTIAL_WRITES:
        require(stage.buffer in filled, f"updates b{stage.buffer}, which holds no base")
    wanted = [stage.dtype] * _RESULTS.get(stage.action, 1)
    if stage.parts:
        matrices = 3 if stage.action is Action.ATTEND else 4
        wanted += [stage.dtype] * (2 + matrices * (stage.parts - 1))
    if stage.action in REDUCTIONS or stage.action is Action.SCAN:
        require(stage.combiner is not None, "cannot reduce by None")
        wanted = [target.dtype for target in targets]

    require_count(stage.results, len(wanted), "results")
    results = [_earlier(stage.terms, number) for number in stage.results]
    if stage.action is Action.CHECK:
        require_type("the condition", results.pop().dtype, bool_)
    for result, dtype in zip(results, wanted, strict=False):
        require_computed_alike("a result", result.dtype, dtype)


def _earlier(terms: tuple[Term, ...], number: int) -> Term:
    require(0 <= number < len(terms), f"{term_name(number)} is not an earlier term")
    return terms[number]


def _verify_index(index: Index, names: set[str]) -> None:
    unknown = ", ".join(sorted(variables(index) - names))
    require(not unknown, f"{unknown} in [{index}] is not a loop or an earlier integer term")


def _verify_term(
    kernel: Kernel, term: Term, earlier: tuple[Term, ...], names: set[str], filled: set[int]
) -> None:
    match term:
        case Load(dtype, buffer, offset, guard):
            require_type(f"b{buffer}", _buffer(kernel, buffer).dtype, dtype)
            require(buffer in filled, f"reads b{buffer} before it is written")
            _verify_index(offset, names)
            if guard is not None:
                require_type("the guard", _earlier(earlier, guard).dtype, bool_)
        case Scalar(dtype, slot):
            require(0 <= slot < len(kernel.scalars), f"there is no scalar a{slot}")
            require_type(f"a{slot}", kernel.scalars[slot], dtype)
        case Position(_, offset):
            _verify_index(offset, names)
        case Apply(dtype, op, operands):
            require_elementwise(op, dtype, [_earlier(earlier, n).dtype for n in operands])
