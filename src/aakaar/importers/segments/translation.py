"""Turn ATen nodes into the IR's, each by its op's lowering.

    t = aten.t(weight)                        %2 = permute %1 ; (1, 0)
    y = aten.addmm(bias, x, t)        ->      %4 = add (matmul %0 %2) %3

Values are logical: strides matter only where a tensor enters or leaves a function.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterable
from typing import Any

import torch
from torch import fx
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes

from aakaar.compiler.settings import Options
from aakaar.importers.aten import Call, Unsupported, lowering
from aakaar.importers.descriptions import (
    OUR_TYPES,
    Descriptions,
    Symbolic,
    TensorMeta,
    memory_order,
    parts,
)
from aakaar.importers.segments import cuda
from aakaar.importers.symbols import Sizes, Values, evaluate
from aakaar.ir import build, ops
from aakaar.ir.dtypes import DType
from aakaar.ir.graph import Node, TensorType
from aakaar.ir.requirements import hints


def rule_for(node: fx.Node) -> Any:
    return lowering.get(node.target.name()) if type(node.target) is torch._ops.OpOverload else None


@functools.cache
def _parameters(op: torch._ops.OpOverload) -> list[tuple[str, Any, bool]]:
    """Each one's name and default, and whether it is a size rather than a value."""
    return [(x.name, x.default_value, "int" in str(x.type)) for x in op._schema.arguments]


class Translation:
    """The nodes that are made so far, for the values that PyTorch's symbols have in one call."""

    def __init__(self, descriptions: Descriptions, values: Values, options: Options) -> None:
        self.descriptions, self.sizes, self.options = descriptions, Sizes(values), options
        self.made: dict[fx.Node, Any] = {}
        self.inputs: list[TensorType] = []
        self.scalars: dict[Symbolic, Node] = {}

    def add_inputs(self, nodes: Iterable[fx.Node]) -> None:
        for node in nodes:
            declared = self.type_of(self.descriptions[node])
            self.made[node] = Node(ops.INPUT, *declared, (), len(self.inputs))
            self.inputs.append(declared)

    def add(self, node: fx.Node) -> None:
        """Raises `Unsupported` if the lowering does."""
        if node.target is operator.getitem:
            self.made[node] = self.made[node.args[0]][node.args[1]]
            return
        arguments = [
            self._argument(
                node.args[n] if n < len(node.args) else node.kwargs.get(name, x), is_size
            )
            for n, (name, x, is_size) in enumerate(_parameters(node.target))
        ]
        described, call = self.descriptions[node], _Call(self, node)
        made = rule_for(node)(call, *arguments)
        if isinstance(described, list):
            pairs = zip(made, call.results, strict=True)
            self.made[node] = [wanted and _conformed(x, wanted) for x, wanted in pairs]
        else:
            self.made[node] = _conformed(made, self.type_of(described))

    def type_of(self, meta: TensorMeta) -> TensorType:
        if meta.dtype is None:
            raise Unsupported("a tensor's type is not one of ours")
        return TensorType(meta.dtype, self.sizes.shape(meta.shape))

    def _scalar(self, number: Symbolic) -> Node:
        fresh = Node(ops.SCALAR, number.dtype, (), (), len(self.scalars))
        return self.scalars.setdefault(number, fresh)

    def _argument(self, given: Any, is_size: bool) -> Any:
        if isinstance(given, list | tuple):
            return [self._argument(part, is_size) for part in given]
        if isinstance(given, torch.dtype):
            return OUR_TYPES.get(given)
        if isinstance(given, complex | torch.Tensor | torch.SymInt | torch.SymFloat):
            raise Unsupported(f"an argument is a {type(given).__name__}")
        if not isinstance(given, fx.Node):
            return given
        if given in self.made:
            return self.made[given]
        number = self.descriptions[given]
        if not isinstance(number, Symbolic):
            return self._argument(number, is_size)
        if not number.expression.free_symbols:
            return evaluate(number.expression, {})
        return self.sizes.index(number.expression) if is_size else self._scalar(number)


def _conformed(x: Node, wanted: TensorType) -> Node:
    """Sizes that are equal may be spelled differently, and the graph's spelling is kept."""
    x = build.cast(x, wanted.dtype)
    if x.shape == wanted.shape or hints(x.shape) == hints(wanted.shape):
        return build.reshape(x, wanted.shape)
    return build.expand(x, wanted.shape)


class _Call(Call):
    def __init__(self, translation: Translation, node: fx.Node) -> None:
        self._translation, self._node = translation, node
        self._metas = [*parts(translation.descriptions[node])]
        self.results = [meta and translation.type_of(meta) for meta in self._metas]

    @property
    def tf32(self) -> bool:
        result = next(filter(None, self._metas))
        return cuda.allows_tf32(self._node, result, self._translation.options)

    def is_used(self, result: int) -> bool:
        return any(
            user.target is not operator.getitem or (user.args[1] == result and user.users)
            for user in self._node.users
        )

    def memory_order(self) -> tuple[int, ...]:
        return memory_order(*self._metas[0].layout(self._translation.sizes.values))

    def reads_plain_memory(self) -> bool:
        x = self._node.args[0]
        if type(x.target) is not torch._ops.OpOverload or x.target.is_view:
            return False
        meta = self._translation.descriptions[x]
        steps = (math.prod(meta.shape[axis + 1 :]) for axis in range(len(meta.shape)))
        axes = zip(meta.shape, meta.strides, steps, strict=True)
        return meta.offset == 0 and all(n == 1 or stride == step for n, stride, step in axes)

    def promoted(self) -> DType:
        pair = [x.meta["val"] if isinstance(x, fx.Node) else x for x in self._node.args[:2]]
        kind = ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT
        return OUR_TYPES[elementwise_dtypes(*pair, type_promotion_kind=kind)[1]]
