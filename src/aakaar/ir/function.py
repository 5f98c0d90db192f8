"""A function: the unit that is compiled, and the region that a node may hold.

    function = input*, scalar*, node*, return node*, donated input*, frozen input*

It is a pure value in SSA form. Its nodes read nothing but its parameters, and two functions that
compute alike are equal, so one can serve as a key or as a node's attribute.
"""

from __future__ import annotations

import functools
import textwrap
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from aakaar.ir import ops, sizes
from aakaar.ir.dtypes import DType
from aakaar.ir.graph import Node, TensorType, ancestors, hand_on
from aakaar.ir.index import Index, Symbol, substitute
from aakaar.ir.primitives import types_of
from aakaar.ir.requirements import require, require_well_formed


class Equation(NamedTuple):
    node: Node
    operands: tuple[int, ...]  # positions among the function's nodes


class Function:
    """An INPUT or SCALAR node stands for the parameter at the position in its attribute.

    An input is a dense, row-major tensor. A scalar is a number that is given at run time. The
    caller gives up each `donated` input, so that an output may take its memory. A `frozen` input
    stays the same for as long as it is the same buffer, so what is made from it may be kept.
    """

    def __init__(
        self,
        inputs: Iterable[TensorType],
        scalars: Iterable[DType],
        outputs: Iterable[Node],
        donated: Iterable[int] = (),
        frozen: Iterable[int] = (),
    ) -> None:
        self.inputs, self.scalars, self.outputs = tuple(inputs), tuple(scalars), tuple(outputs)
        self.donated, self.frozen = frozenset(donated), frozenset(frozen)
        self.nodes = ancestors(self.outputs)

    @classmethod
    def trace(
        cls,
        body: Callable[..., Node | Iterable[Node]],
        inputs: Sequence[TensorType],
        scalars: Sequence[DType] = (),
        donated: Iterable[int] = (),
        frozen: Iterable[int] = (),
    ) -> Function:
        """What `body` builds from a node for each input, and then one for each scalar."""
        types = [TensorType(dtype, tuple(shape)) for dtype, shape in inputs]
        for dtype, shape in (*types, *((dtype, ()) for dtype in scalars)):
            require_well_formed(dtype, shape)
        given = [Node(ops.INPUT, *type, (), n) for n, type in enumerate(types)]
        given += [Node(ops.SCALAR, dtype, (), (), n) for n, dtype in enumerate(scalars)]
        results = body(*given)
        outputs = [*results] if isinstance(results, Iterable) else [results]
        require(all(isinstance(x, Node) for x in outputs), "the body must return only nodes")
        function = cls(types, scalars, outputs, donated, frozen)
        # Another function's parameter would pass for the one of ours that has its position.
        older = (x for x in function.nodes if given and x.serial < given[0].serial)
        is_closed = not any(x.op in (ops.INPUT, ops.SCALAR, ops.EXAMPLE) for x in older)
        require(is_closed, "the body reads a value that it was not given as an operand")
        return function

    def returning(self, outputs: Iterable[Node]) -> Function:
        """A function of the same parameters, with other outputs."""
        return Function(self.inputs, self.scalars, outputs, self.donated, self.frozen)

    def donating(self, donated: Iterable[int]) -> Function:
        """The same function, with other inputs donated."""
        return self._with(donated=frozenset(donated))

    def freezing(self, frozen: Iterable[int]) -> Function:
        """The same function, with other inputs frozen."""
        return self._with(frozen=frozenset(frozen))

    def _with(self, **positions: frozenset[int]) -> Function:
        other = object.__new__(Function)
        vars(other).update(vars(self), **positions)
        vars(other).pop("structure", None)
        return other

    def rewrite(self, rule: Callable[[Node], Node]) -> Function:
        """Replace each node by `rule(node)`, whose operands have been replaced already."""
        replaced: dict[Node, Node] = {}
        replacement = replaced.__getitem__
        for node in self.nodes:
            replaced[node] = new = rule(node.with_operands(map(replacement, node.operands)))
            if node.origin is not None:
                hand_on(node.origin, (new, *new.operands))
        return self.returning(replaced[output] for output in self.outputs)

    def inline(self, *arguments: Node) -> tuple[Node, ...]:
        """The outputs, built on other nodes: one for each input, and then one for each scalar."""
        given = {ops.INPUT: arguments, ops.SCALAR: arguments[len(self.inputs) :]}
        made: dict[Node, Node] = {}
        for x in self.nodes:
            is_given = x.op in given
            operands = (made[operand] for operand in x.operands)
            made[x] = given[x.op][x.attribute] if is_given else x.with_operands(operands)
        return tuple(made[output] for output in self.outputs)

    @functools.cached_property
    def extents(self) -> list[Index]:
        """Its sizes that are not constant."""
        found = [extent for shape in self.shapes for extent in shape]
        found += [node.attribute for node in self.nodes if node.op is ops.EXTENT]
        found += [x for region in self.regions for x in region.extents]
        return [extent for extent in dict.fromkeys(found) if not isinstance(extent, int)]

    @property
    def regions(self) -> list[Function]:
        """The functions that its nodes hold as their attributes, or in named fields of those."""
        held = (x.attribute for x in self.nodes if x.attribute is not None)
        fields = (y for x in held for y in (x if hasattr(x, "_fields") else (x,)))
        return [field for field in fields if isinstance(field, Function)]

    @functools.cached_property
    def symbols(self) -> list[Symbol]:
        """Those that its sizes are written in."""
        return list(dict.fromkeys(x for extent in self.extents for x in sizes.symbols(extent)))

    def substituted(self, values: Mapping[str, Index]) -> Function:
        """With other sizes in place of the symbols that `values` names."""
        shapes = [tuple(substitute(extent, values) for extent in shape) for shape in self.shapes]
        function = self.reshaped(shapes)

        def within(held: Any) -> Any:
            if hasattr(held, "_fields"):
                return held._make(x.substituted(values) if type(x) is Function else x for x in held)
            return held.substituted(values) if isinstance(held, Function) else held

        for node in function.nodes:  # which are new, and so still ours to change
            old = node.attribute
            node.attribute = substitute(old, values) if node.op is ops.EXTENT else within(old)
        return function

    @functools.cached_property
    def _positions(self) -> dict[Node, int]:
        return {node: number for number, node in enumerate(self.nodes)}

    @property
    def output_positions(self) -> tuple[int, ...]:
        """Where its outputs are among its nodes."""
        return tuple([self._positions[output] for output in self.outputs])

    @functools.cached_property
    def equations(self) -> list[Equation]:
        """The nodes, each with its operands by position."""
        numbers = self._positions
        return [Equation(x, tuple([numbers[y] for y in x.operands])) for x in self.nodes]

    @functools.cached_property
    def structure(self) -> Hashable:
        """All that makes it this function, but for its sizes."""
        return (
            tuple([(x.op, x.dtype, x.attribute_key, operands) for x, operands in self.equations]),
            tuple([x.dtype for x in self.inputs]),
            self.scalars,
            self.output_positions,
            self.donated,
            self.frozen,
        )

    @functools.cached_property
    def shapes(self) -> tuple[sizes.Shape, ...]:
        """Of each node, and then of each input."""
        return (*(x.shape for x in self.nodes), *(x.shape for x in self.inputs))

    def reshaped(self, shapes: Sequence[sizes.Shape]) -> Function:
        """The same structure, with `shapes` in place of its own."""
        made: list[Node] = []
        for (node, operands), shape in zip(self.equations, shapes, strict=False):
            made.append(node.with_operands([made[n] for n in operands], shape))
        inputs = map(TensorType, (x.dtype for x in self.inputs), shapes[len(made) :])
        outputs = (made[n] for n in self.output_positions)
        return Function(inputs, self.scalars, outputs, self.donated, self.frozen)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Function):
            return NotImplemented
        return (self.structure, self.shapes) == (other.structure, other.shapes)

    def __hash__(self) -> int:
        return hash((self.structure, self.shapes))

    def names(self) -> dict[Node, str]:
        """What each node is called in the function's text."""
        return {node: f"%{number}" for number, node in enumerate(self.nodes)}

    def __str__(self) -> str:
        names = self.names()
        lines = []
        for node in self.nodes:
            line = f"{names[node]}: {', '.join(map(str, types_of(node)))} = "
            line += " ".join([node.op.label, *(names[x] for x in node.operands)])
            if node.op is ops.BACKWARD:
                line += " ; tape of " + ", ".join(entry[0].label for entry in node.attribute)
            elif node.attribute is not None:
                line += f" ; {node.attribute}"
            lines.append(line)
        return "\n".join([*lines, "return " + " ".join(names[x] for x in self.outputs)])

    def __repr__(self) -> str:
        return "{\n" + textwrap.indent(str(self), "  ") + "\n}"
