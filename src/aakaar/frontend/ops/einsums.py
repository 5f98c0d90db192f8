"""Einstein's summation: a chain of batched matrix products, from left to right."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from aakaar.frontend.core import arguments
from aakaar.frontend.ops import products
from aakaar.ir.dtypes import DType

if TYPE_CHECKING:
    from aakaar.frontend.tensor_class import Tensor

__all__ = ["einsum"]

# A dimension is named by its letter, or if `...` covers it, by its distance from the last such.
Label = str | int


class _Term(NamedTuple):
    tensor: Tensor
    labels: list[Label]

    def arranged(self, labels: Sequence[Label]) -> Tensor:
        """With its dimensions in this order, and a size of 1 for each that it lacks."""
        order = [self.labels.index(label) for label in labels if label in self.labels]
        tensor = self.tensor if order == sorted(order) else self.tensor.permute(order)
        return tensor[tuple(slice(None) if label in self.labels else None for label in labels)]

    def summed_to(self, needed: Sequence[Label], dtype: DType | None) -> _Term:
        axes = [axis for axis, label in enumerate(self.labels) if label not in needed]
        kept = [label for label in self.labels if label in needed]
        return _Term(self.tensor.sum(axes, dtype=dtype), kept) if axes else self


def _labels(text: str, covered: int) -> list[Label]:
    before, dots, after = text.partition("...")
    if not all(letter.isascii() and letter.isalpha() for letter in before + after):
        raise RuntimeError(f"einsum: {text!r} is not letters with at most one '...'")
    return [*before, *range(covered if dots else 0, 0, -1), *after]


def _term(text: str, tensor: Tensor) -> _Term:
    """An operand, with the diagonal taken wherever a letter repeats."""
    labels = _labels(text, tensor.ndim - len(text.replace("...", "")))
    if len(labels) != tensor.ndim:
        raise RuntimeError(f"einsum: {text!r} does not name the dimensions of {tensor.shape}")
    while repeated := [label for label in labels if labels.count(label) > 1]:
        a, b, *_ = (axis for axis, label in enumerate(labels) if label == repeated[0])
        if tensor.shape[a] != tensor.shape[b]:
            raise RuntimeError(f"einsum: {repeated[0]!r} has two sizes in {tensor.shape}")
        tensor = tensor.diagonal(0, a, b)
        labels = [*(label for axis, label in enumerate(labels) if axis not in (a, b)), repeated[0]]
    return _Term(tensor, labels)


def _without_broadcasts(terms: list[_Term]) -> list[_Term]:
    """Drop each dimension of 1 whose label has another size elsewhere."""
    sizes: dict[Label, int] = {}
    for tensor, labels in terms:
        for label, extent in zip(labels, tensor.shape, strict=True):
            if extent != 1 and sizes.setdefault(label, extent) != extent:
                name = label if isinstance(label, str) else "..."
                raise RuntimeError(f"einsum: {name!r} has the sizes {sizes[label]} and {extent}")
    result = []
    for tensor, labels in terms:
        axes = [n for n, label in enumerate(labels) if tensor.shape[n] == 1 and label in sizes]
        result.append(
            _Term(tensor.squeeze(axes), [x for n, x in enumerate(labels) if n not in axes])
        )
    return result


def _ready_for(term: _Term, other: _Term, needed: Sequence[Label]) -> _Term:
    """Sum what only `term` has. That widens integers, unless a matrix product is to follow."""
    sizes = zip(term.labels, term.tensor.shape, strict=True)
    single = [label for label, extent in sizes if extent == 1 and label not in needed]
    if single:
        axes = [term.labels.index(label) for label in single]
        term = _Term(term.tensor.squeeze(axes), [x for x in term.labels if x not in single])
    has_inner = any(label in other.labels and label not in needed for label in term.labels)
    return term.summed_to([*needed, *other.labels], term.tensor.dtype if has_inner else None)


def _product(a: _Term, b: _Term, needed: Sequence[Label]) -> _Term:
    """Its dimensions lie in memory as PyTorch's would, which decides what `view` can do next."""
    a, b = _ready_for(a, b, needed), _ready_for(b, a, needed)
    kept = [label for label in dict.fromkeys(needed) if label in a.labels or label in b.labels]
    inner = [label for label in a.labels if label not in needed]
    if not inner:
        return _Term(a.arranged(kept) * b.arranged(kept), kept)
    batch = [label for label in kept if label in a.labels and label in b.labels]
    rows = [label for label in kept if label not in b.labels]
    columns = [label for label in kept if label not in a.labels]
    if rows and columns and kept.index(columns[-1]) < kept.index(rows[0]):
        a, b, rows, columns = b, a, columns, rows
    labels = batch + rows + columns
    sizes = dict(zip(a.labels + b.labels, a.tensor.shape + b.tensor.shape, strict=True))
    m, k, n = (math.prod(sizes[label] for label in group) for group in (rows, inner, columns))
    leading = [sizes[label] for label in batch]
    left = a.arranged(batch + rows + inner).reshape(*leading, m, k)
    right = b.arranged(batch + inner + columns).reshape(*leading, k, n)
    return _Term(
        products.contracted(left, right).reshape([sizes[label] for label in labels]), labels
    )


def einsum(equation: str, *operands: Tensor | Sequence[Tensor]) -> Tensor:
    """Multiply the operands, and sum over the letters that the output lacks, as in "ij,jk->ik".

    Products go from left to right. The sublist format is refused.
    """
    if not isinstance(equation, str):
        raise NotImplementedError("einsum: the sublist format is not supported; give an equation")
    given = (
        operands[0] if len(operands) == 1 and isinstance(operands[0], list | tuple) else operands
    )
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    if inputs.count(",") + 1 != len(given):
        raise RuntimeError(f"einsum: {equation!r} does not name {len(given)} operands")
    pairs = zip(inputs.split(","), given, strict=True)
    terms = _without_broadcasts(
        [_term(s, arguments.tensor_argument("einsum", x)) for s, x in pairs]
    )
    known = {label for term in terms for label in term.labels}
    if not arrow:
        output = "..." + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))
    wanted = _labels(output, sum(isinstance(label, int) for label in known))
    if len(set(wanted)) != len(wanted) or not known.issuperset(wanted):
        raise RuntimeError(f"einsum: the output {output!r} repeats a letter or has a new one")
    result, *rest = terms
    while rest:
        term, *rest = rest
        result = _product(result, term, [*wanted, *(x for later in rest for x in later.labels)])
    labels = [*wanted, *(label for label in result.labels if label not in wanted)]
    if len(labels) > len(wanted) and [x for x in result.labels if x in wanted] != wanted:
        result = _Term(result.arranged(labels), labels)  # so that the sum is row-major
    return result.summed_to(wanted, None).arranged(wanted)
