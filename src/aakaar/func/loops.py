"""`scan`: a loop that is captured once, and stays a loop when it is compiled."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from aakaar.frontend.core import arguments
from aakaar.frontend.ops import creation
from aakaar.frontend.tensor_class import Tensor
from aakaar.frontend.transforms.looping import ScanTrace, record_loop
from aakaar.func import trees
from aakaar.func.differentiation import require_callable


def _tensors(what: str, tree: Any) -> list[Tensor]:
    return trees.tensors("scan", what, [x for x in trees.leaves(tree) if x is not None])


def _filled(tree: Any, tensors: list[Tensor]) -> Any:
    remaining = iter(tensors)
    return trees.mapped(lambda leaf: leaf if leaf is None else next(remaining), tree)


def _length(xs: list[Tensor], length: int | None) -> int:
    if not all(x.ndim for x in xs):
        raise ValueError("scan: a tensor in xs has no dimension to scan; close over it instead")
    lengths = [x.shape[0] for x in xs]
    lengths += [] if length is None else [arguments.integer("scan", length)]
    if not lengths:
        raise ValueError("scan: expected tensors in xs, or a length")
    if lengths[0] < 0 or any(other != lengths[0] for other in lengths):
        raise ValueError(f"scan: expected one length of 0 or more, not {lengths}")
    return lengths[0]


def _kind(leaf: Any) -> str:
    if not isinstance(leaf, Tensor):
        return type(leaf).__name__
    return f"{leaf.dtype.name} of {leaf.shape} on {leaf.device}"


def _next_carries(returned: Any, init: Any) -> list[Tensor]:
    """In the order of `init`, which a dict's need not be."""
    leaves = trees.matched("scan: the next carry does not fit init", returned, init)
    for number, (leaf, start) in enumerate(zip(leaves, trees.leaves(init), strict=True)):
        if _kind(leaf) != _kind(start):
            raise TypeError(
                f"scan: carry {number} starts as {_kind(start)}, but the function makes it "
                f"{_kind(leaf)}; it must keep its type and shape"
            )
    return _tensors("the carry", leaves)


def scan(
    func: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Run `carry, y = func(carry, x)` for each row of `xs`. Gives the last carry and every `y`.

    The carry starts as `init`. It, `xs` and `y` may be tensors, None, or tuples, lists and dicts
    of those. Without `xs`, give a `length`. With `reverse` the last row goes first, and each `y`
    keeps the place of its row. `func` is called once, and one plan serves every length.
    """
    require_callable("scan", func)
    scanned = _tensors("xs", xs)
    trace = ScanTrace(_length(scanned, length))
    device = next((x.device for x in trees.leaves([xs, init]) if isinstance(x, Tensor)), None)
    init = trees.mapped(
        lambda x: creation.tensor(x, device=device) if isinstance(x, int | float) else x, init
    )
    carry = _filled(init, [*map(trace.carry, _tensors("init", init))])
    x = _filled(xs, [*map(trace.example, scanned)])
    with trace.entered():
        returned = func(carry, x)
    if not (isinstance(returned, tuple | list) and len(returned) == 2):
        raise TypeError("scan: the function must return a pair, (carry, y); y may be None")
    carries, y = _next_carries(returned[0], init), returned[1]
    results = [*carries, *_tensors("y", y)]
    made = record_loop(trace, results, bool(reverse)) if results else []
    return _filled(init, made), _filled(y, made[len(carries) :])
