"""What the verifiers and the ops' shape rules are written in.

Sizes are compared by their hints, since the two sides of a reshape may use unrelated symbols.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from aakaar.ir import ops
from aakaar.ir.dtypes import DType, bool_, computed_as, int64
from aakaar.ir.graph import Node, broadcast_shape
from aakaar.ir.index import Index
from aakaar.ir.sizes import Shape, hint


class InvalidIR(Exception):
    """IR that breaks its grammar: a mistake in a graph built by hand, or a bug in the compiler."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise InvalidIR(problem)


@contextmanager
def within(part: str) -> Iterator[None]:
    """Put the name of `part` in front of any problem found inside it."""
    try:
        yield
    except InvalidIR as error:
        raise InvalidIR(f"{part}: {error}") from None


def require_count(found: Sequence[object], wanted: int, what: str = "operands") -> None:
    require(len(found) == wanted, f"has {len(found)} {what}, not {wanted}")


def require_type(what: str, found: DType, wanted: DType) -> None:
    require(found is wanted, f"{what} is {found.name}, not {wanted.name}")


def require_well_formed(dtype: object, shape: object) -> None:
    if not isinstance(dtype, DType):
        raise InvalidIR(f"{dtype!r} is none of the types in aakaar.ir.dtypes")
    if not isinstance(shape, tuple) or not all(isinstance(n, Index) for n in shape):
        raise InvalidIR(
            f"the shape {shape!r} is no tuple of Python ints and expressions in symbols"
        )


def require_computed_alike(what: str, found: DType, wanted: DType) -> None:
    """Like `require_type`, but half types and float32 may stand in for each other."""
    if computed_as(found) is not computed_as(wanted):
        require_type(what, found, wanted)


def require_domain(op: ops.Op, dtype: DType) -> None:
    is_defined = dtype is int64 if op is ops.PHILOX else dtype.category in op.domain
    require(is_defined, f"{op.label} is not defined on {dtype.name}")


def require_elementwise(op: ops.Op, result: DType, operands: Sequence[DType]) -> None:
    """The types of an elementwise op, which every IR has."""
    require(op.kind is ops.Kind.ELEMENTWISE, f"{op.label} is not elementwise")
    require_count(operands, op.arity)
    if op is ops.WHERE:
        require_type("the condition", operands[0], bool_)
    if op.gives:
        require_type("the result", result, op.gives)
    dtype = operands[0] if op.gives or op is ops.CAST else result
    for operand in operands[op is ops.WHERE :]:
        require_computed_alike("an operand", operand, dtype)
    require_domain(op, dtype)


def hints(shape: Shape) -> tuple[int, ...]:
    return tuple(map(hint, shape))


def sizes_of(node: Node) -> tuple[int, ...]:
    return hints(node.shape)


def require_shape(what: str, node: Node, wanted: Shape, dtype: DType | None = None) -> None:
    """And the type too, if one is given."""
    if dtype:
        require_type(what, node.dtype, dtype)
    if node.shape != wanted and sizes_of(node) != hints(wanted):
        raise InvalidIR(f"{what} has the shape {sizes_of(node)}, not {hints(wanted)}")


def known_start(start: Node) -> int | None:
    """Where a slice or a piece starts, or None if only a run can tell."""
    require_shape("the start", start, (), int64)
    return hint(start.attribute) if start.op in (ops.CONSTANT, ops.EXTENT) else None


def require_broadcast(target: Shape, *sources: Shape) -> Shape:
    """`target`, to which each of the sources must broadcast."""
    for source in (hints(x) for x in sources if x and x != target):
        pairs = zip(reversed(source), reversed(hints(target)), strict=False)
        if len(source) > len(target) or any(a not in (1, b) for a, b in pairs):
            raise InvalidIR(f"{source} does not broadcast to {hints(target)}")
    return target


def joint_shape(*shapes: Shape) -> Shape:
    return require_broadcast(broadcast_shape(*shapes), *shapes)


def require_alike(x: Node, *others: Node) -> None:
    for other in others:
        require_computed_alike("an operand", other.dtype, x.dtype)
