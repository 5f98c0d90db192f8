"""The table of lowerings, and what they all use.

A lowering takes a `Call` and then every argument of the op's schema, in order, with the defaults
filled in. A tensor is a node, a size is an `Index`, and any other number is a Python number, or a
node with no axes if it varies between calls. It returns a node, or one for each result, which is
then cast and broadcast to the type that PyTorch has inferred.

Only if its op takes sizes must it check for what eager refuses. `miniatures.py` does for the rest.
It may ask about sizes through `ir/sizes.py`, whose guards decide which calls the function serves.
"""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from aakaar.ir import build, dtypes, ops
from aakaar.ir.dtypes import DType, Number
from aakaar.ir.graph import Node, TensorType, constant
from aakaar.ir.index import Index
from aakaar.ir.sizes import Shape, at_least, at_most, fixed
from aakaar.passes.autodiff import gradients_of

Rule = TypeVar("Rule", bound=Callable[..., Any])
Operand = Node | Number

_LARGEST = {
    dtypes.float16: (2 - 2**-10) * 2**15,
    dtypes.bfloat16: (2 - 2**-7) * 2**127,
    dtypes.float32: (2 - 2**-23) * 2**127,
    dtypes.float64: sys.float_info.max,
}


class Unsupported(Exception):
    """PyTorch is to run this use of an op. The message says why."""


class Call(ABC):
    """One use of an op."""

    results: list[TensorType]  # or None, for a result that is not asked for

    @property
    def dtype(self) -> DType:
        return self.results[0].dtype

    @property
    def shape(self) -> Shape:
        return self.results[0].shape

    def operand(self, x: Operand) -> Node:
        """`x` as pointwise arithmetic takes it: promoted, and then widened if it is a half."""
        if isinstance(x, Node) and x.rank:
            return build.widen(build.cast(x, self.dtype))
        return as_node(x, dtypes.computed_as(self.dtype))

    def rounded_operand(self, x: Operand) -> Node:
        """As `operand`, for an op in which even a number is first rounded to a half."""
        return build.widen(as_node(x, self.dtype))

    @property
    @abstractmethod
    def tf32(self) -> bool:
        """Whether a product may round its factors."""

    @abstractmethod
    def is_used(self, result: int) -> bool:
        """Whether the graph reads this one of several results."""

    @abstractmethod
    def memory_order(self) -> tuple[int, ...]:
        """The first result's axes, from the outermost in eager's memory."""

    @abstractmethod
    def reads_plain_memory(self) -> bool:
        """Whether the first argument is row-major in eager, in memory that its op allocated."""

    @abstractmethod
    def promoted(self) -> DType:
        """The common type of the first two arguments."""


class Lowerings(dict[str, Callable[..., Any]]):
    """By an overload's qualified name. Called with names, it decorates their lowering."""

    def __call__(self, *names: str) -> Callable[[Rule], Rule]:
        def register(rule: Rule) -> Rule:
            for name in (name if "::" in name else f"aten::{name}" for name in names):
                assert name not in self, f"{name} has two lowerings"
                self[name] = rule
            return rule

        return register


lowering = Lowerings()


def refuse(condition: object, reason: str) -> None:
    if condition:
        raise Unsupported(reason)


def as_node(x: Operand, dtype: DType) -> Node:
    return build.cast(x, dtype) if isinstance(x, Node) else constant(x, dtype)


def fitting(x: Operand, dtype: DType) -> Node:
    """As `as_node`, where PyTorch raises an error for a number that the type cannot hold."""
    if not isinstance(x, Node) and dtype is not dtypes.bool_:
        low, high = dtypes.limits(dtype)
        if dtype.is_floating_point:
            is_too_large = _LARGEST[dtype] < abs(x) < high
        else:  # a negative integer wraps round an unsigned type
            is_too_large = not (low if dtype.is_signed or type(x) is float else -high) <= x <= high
        refuse(is_too_large, "a number does not fit its type")
    return as_node(x, dtype)


def axis_of(x: Node, dim: Index) -> int:
    return fixed(dim) % max(x.rank, 1)


def axes_of(x: Node, dims: Sequence[Index] | Index | None) -> tuple[int, ...]:
    """No dims means all of them."""
    listed = dims if isinstance(dims, Sequence) else [] if dims is None else [dims]
    return tuple(
        sorted({axis_of(x, dim) for dim in listed}) if listed and x.rank else range(x.rank)
    )


def per_axis(values: Sequence[Index] | Index, count: int) -> tuple[int, ...]:
    """A stride or the like, of which one may stand for all."""
    found = tuple(map(fixed, values if isinstance(values, Sequence) else [values]))
    return found * count if len(found) == 1 else found


def are_equal(first: Shape, second: Shape) -> bool:
    """Under guards: equal sizes may be spelled differently, and tracing may not compare them."""
    gaps = (a - b for a, b in zip(first, second, strict=True))
    return len(first) == len(second) and all(at_most(n, 0) and at_least(n, 0) for n in gaps)


def broadcasts(shape: Shape, target: Shape) -> bool:
    pairs = zip(shape[::-1], target[::-1], strict=False)
    return len(shape) <= len(target) and all(a == 1 or are_equal((a,), (b,)) for a, b in pairs)


def gradient_of(forward: Callable[[Node], Node], x: Node, grad: Node) -> Node:
    """The backward op of a linear `forward`. Only the type and shape of `x` matter."""
    zeros = build.zeros_like(build.widen(x))
    return gradients_of([zeros], {forward(zeros): build.widen(grad)})[0] or zeros


def checked(value: Node, ok: Node) -> Node:
    """Where `ok` fails, PyTorch runs the segment again, and raises its own error."""
    return build.like(ops.CHECK, value, ok, attribute=0)
