"""The launch of a user's own kernel: a custom call with a result for each array it writes."""

from __future__ import annotations

from typing import TYPE_CHECKING, NoReturn

from aakaar.ir.graph import Node, TensorType
from aakaar.ir.ops import Kind, Label, Op
from aakaar.ir.primitives import Convention, convention, reference, result_types, shape_rule
from aakaar.ir.requirements import require, require_count, require_type

if TYPE_CHECKING:
    from aakaar.ir.routine import Routine

# Its attribute is a Routine, whose module only programs with custom kernels need import.
LAUNCH = Op("launch", Kind.ANCHOR, object, is_custom_call=True)  # *arrays, *scalars, grid
GRID = Op("grid", Kind.SOURCE, Label)  # has no values: its shape counts a launch's threads


@result_types(LAUNCH)
def _written_arrays(launch: Node) -> list[TensorType]:
    return [launch.operands[number].type for number in launch.attribute.written]


@convention(LAUNCH)
def _launch_convention(launch: Node) -> Convention:
    routine: Routine = launch.attribute
    grid, last = launch.operands[-1], len(launch.operands) - 1
    return Convention(
        aliases={array: result for result, array in enumerate(routine.written)},
        unread={*routine.filled, last},
        scalars=range(len(routine.passed), last),
        points=grid.size * (1 if grid.rank == 1 else routine.threads),
        cost=routine.cost,
        is_check=True,
        name=routine.name,
    )


@shape_rule(LAUNCH)
def _check_launch(launch: Node, *operands: Node) -> None:
    parameters = (*launch.attribute.passed, *launch.attribute.scalars)
    require_count(operands, len(parameters) + 1)
    for operand, parameter in zip(operands, parameters, strict=False):
        require_type(parameter.name, operand.dtype, parameter.dtype)
    require(operands[-1].op is GRID, "has no grid")


@reference(LAUNCH)
def _refuse(*_: object) -> NoReturn:
    raise ValueError("interpret: a custom kernel runs only as generated code")
