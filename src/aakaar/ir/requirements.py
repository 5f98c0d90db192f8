"""What the verifiers and the ops' type checks are written in.

Sizes are compared by their hints, since the two sides of a reshape may use unrelated symbols.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from aakaar.ir.dtypes import DType, computed_as
from aakaar.ir.graph import Node
from aakaar.ir.sizes import hint

Sizes = tuple[int, ...]


class InvalidIR(Exception):
    """A pass made IR that breaks its grammar: a bug in the compiler, not in the user's program."""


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


def require_computed_alike(what: str, found: DType, wanted: DType) -> None:
    """Like `require_type`, but half types and float32 may stand in for each other."""
    if computed_as(found) is not computed_as(wanted):
        require_type(what, found, wanted)


def sizes_of(node: Node) -> Sizes:
    return tuple(map(hint, node.shape))


def require_shape(what: str, node: Node, wanted: Sizes) -> None:
    require(sizes_of(node) == wanted, f"{what} has the shape {sizes_of(node)}, not {wanted}")


def require_broadcast(source: Sizes, target: Sizes) -> None:
    pairs = zip(reversed(source), reversed(target), strict=False)
    fits = len(source) <= len(target) and all(a in (1, b) for a, b in pairs)
    require(fits, f"{source} does not broadcast to {target}")


def require_axis(x: Node, axis: int) -> None:
    require(0 <= axis < x.rank, f"axis {axis} is out of range for rank {x.rank}")


def require_resized(node: Node, axis: int, extent: int) -> None:
    """`node` has the shape of its first operand, but for `extent` along `axis`."""
    sizes = sizes_of(node.operands[0])
    require_shape("the result", node, (*sizes[:axis], extent, *sizes[axis + 1 :]))
