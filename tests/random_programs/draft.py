"""A program being written, and the tensors that it holds so far."""

import itertools
import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from aakaar.ir import dtypes
from aakaar.ir import index as ix
from aakaar.ir.dtypes import DType
from aakaar.ir.index import Index
from aakaar.ir.sizes import Shape
from random_programs.estimates import Estimate, epsilon, need, stored, summing

DIFFERENTIABLE = (dtypes.float32, dtypes.float64)
MOST_ELEMENTS = 300_000


@dataclass(eq=False)
class Storage:
    """Shared by all tensors that may alias, so that a write through one widens what all hold."""

    estimate: Estimate
    is_several: bool = False  # to PyTorch, which then copies each alone though they overlap


@dataclass(eq=False)
class Tensor:
    name: str
    dtype: DType
    shape: Shape
    storage: Storage
    expanded: bool = False  # elements may share memory, so PyTorch refuses to write to it
    leaves: frozenset[str] = frozenset()  # those that its gradient reaches
    gain: float = 0.0  # bounds the sum of its elements' derivatives by any element of a leaf
    gain_error: float = 0.0

    def __str__(self) -> str:
        return self.name

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def bound(self) -> float:
        return self.storage.estimate.bound

    @property
    def step(self) -> float:
        return self.storage.estimate.step

    @property
    def error(self) -> float:
        return self.storage.estimate.error


class Use(NamedTuple):
    """An operand. `slope` bounds the row sums of the op's Jacobian, and `slope * fan` its column
    sums; by default `fan` is how many times larger the result is."""

    tensor: Tensor
    slope: float = 1
    fan: float | None = None


def is_float(x: Tensor) -> bool:
    return x.dtype.is_floating_point


def is_number(x: Tensor) -> bool:
    return x.dtype is not dtypes.bool_


def has_axes(x: Tensor) -> bool:
    return x.rank > 0


def may_kink(x: Tensor) -> bool:
    """Whether an op with a discontinuous derivative can take `x`."""
    return is_number(x) and (x.step > 0 or not x.leaves)


class Draft:
    def __init__(self, rng: random.Random, sizes: Sequence[tuple[int, int]]) -> None:
        self.rng = rng
        self.sizes = sizes
        self.leaf_share = rng.choice([0, 0.4, 0.9])  # of the inputs that could require grad
        self.extents: list[Index] = []  # used again and again, so that shapes often match
        self.statements: list[str] = []
        self.tensors: list[Tensor] = []
        self.finished: list[Tensor] = []  # their graphs are freed: they can only be read
        self.arrays: list[Tensor] = []  # NumPy's, which only `sharing` makes and uses
        self.parameters: set[str] = set()
        self.saved: set[Storage] = set()  # a backward pass may need them unchanged
        self.gradients: dict[str, Estimate] = {}  # of each leaf that has one
        self._numbers = itertools.count()

    # Choices

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def pick(self, *conditions: Callable[[Tensor], object]) -> Tensor:
        """Most often a recent tensor, so that chains grow long enough to fuse."""
        fitting = [x for x in self.tensors if all(test(x) for test in conditions)]
        need(fitting)
        return fitting[-1] if self.chance(0.5) else self.rng.choice(fitting)

    def axis(self, rank: int) -> tuple[int, int]:
        """An axis, and one of the two ways to write it."""
        axis = self.rng.randrange(rank)
        return axis, axis - rank * self.chance(0.3)

    def extent(self) -> Index:
        return self.rng.choice(self.extents) if self.chance(0.8) else self.rng.randint(1, 9)

    def broadcastable(self, shape: Shape) -> Shape:
        """A shape that broadcasts to `shape`."""
        if self.chance(0.5):
            return shape
        kept = shape[self.rng.randint(0, len(shape)) :] if self.chance(0.5) else shape
        return tuple(1 if self.chance(0.4) else extent for extent in kept)

    def operand(self, shape: Shape, dtype: DType) -> Tensor:
        """A tensor of this shape and type: one that exists, or a new one."""
        fitting = [x for x in self.tensors if x.shape == shape and x.dtype is dtype]
        if fitting and self.chance(0.75):
            return self.rng.choice(fitting)
        return self.new_input(shape, dtype)

    def data(self, shape: Shape, low: Index, high: Index) -> str:
        need(self.count(shape) <= MOST_ELEMENTS)
        return f"data({self.rng.randrange(1000)}, {shape}, {low}, {high})"

    # Sizes, over all the runs

    def least(self, size: Index) -> int:
        return min(ix.evaluate(size, {"n": n, "m": m}) for n, m in self.sizes)

    def most(self, size: Index) -> int:
        return max(ix.evaluate(size, {"n": n, "m": m}) for n, m in self.sizes)

    def count(self, shape: Shape) -> int:
        return self.most(ix.product(shape))

    def growth(self, before: Shape, after: Shape) -> float:
        runs = ({"n": n, "m": m} for n, m in self.sizes)
        old, new = ix.product(before), ix.product(after)
        return max(ix.evaluate(new, run) / max(ix.evaluate(old, run), 1) for run in runs)

    # Statements

    def bind(self, expression: str, tensor: Tensor) -> Tensor:
        need(self.count(tensor.shape) <= MOST_ELEMENTS and tensor.rank <= 5)
        tensor.name = f"v{next(self._numbers)}"
        self.statements.append(f"{tensor} = {expression}")
        self.tensors.append(tensor)
        return tensor

    def source(self, expression: str, dtype: DType, shape: Shape, estimate: Estimate) -> Tensor:
        return self.bind(expression, Tensor("", dtype, shape, Storage(estimate)))

    def new_input(self, shape: Shape, dtype: DType) -> Tensor:
        if not dtype.is_floating_point:
            high = 1 if dtype is dtypes.bool_ else 9
            values = self.data(shape, -high * dtype.is_signed, high + 1)
            return self.source(
                f"t.tensor({values}, dtype=t.{dtype.name})", dtype, shape, Estimate(high, 1)
            )
        is_leaf = dtype in DIFFERENTIABLE and self.chance(self.leaf_share)
        arguments = f"dtype=t.{dtype.name}" + ", requires_grad=True" * is_leaf
        expression = f"t.tensor({self.data(shape, -8, 9)} / 4, {arguments})"
        x = self.source(expression, dtype, shape, Estimate(2, 0.25))
        if is_leaf:
            x.leaves, x.gain = frozenset({x.name}), 1
        return x

    def view(self, expression: str, x: Tensor, shape: Shape, expands: bool = False) -> Tensor:
        view = replace(x, shape=shape)
        if expands:
            fan = self.growth(x.shape, shape)
            view.expanded, view.gain = True, x.gain * fan
            view.gain_error = fan * (x.gain_error + x.gain * summing(fan) * epsilon(x.dtype))
        return self.bind(expression, view)

    def compute(
        self,
        expression: str,
        dtype: DType,
        shape: Shape,
        uses: Sequence[Use],
        bound: float,
        step: float = 0,
        *,
        roundings: float = 1,
        curvature: float = 0,
        scale: float = 0,
    ) -> Tensor:
        """Bind a result in fresh memory. `curvature` bounds how fast the op's slopes change."""
        carried = math.fsum(use.slope * use.tensor.error for use in uses)
        estimate = stored(Estimate(bound, step, carried), dtype, roundings, scale)
        result = Tensor("", dtype, shape, Storage(estimate))
        if dtype.is_floating_point and any(use.tensor.leaves for use in uses):
            need(dtype in DIFFERENTIABLE)
            doubt = estimate.error + math.fsum(use.tensor.error for use in uses)
            for x, slope, fan in uses:
                fan = self.growth(x.shape, shape) if fan is None else fan
                rounding = (roundings + summing(fan)) * max(epsilon(dtype), epsilon(x.dtype))
                result.leaves |= x.leaves
                result.gain += fan * slope * x.gain
                result.gain_error += fan * slope * (x.gain_error + x.gain * rounding)
                result.gain_error += fan * x.gain * curvature * doubt
            self.saved |= {result.storage, *(use.tensor.storage for use in uses)}
        return self.bind(expression, result)

    def read(self, expression: str, error: float) -> None:
        """Two runs may each be `error` from the true value, on opposite sides."""
        self.statements.append(f'read("{expression}", {expression}, {2 * error:.2g})')
