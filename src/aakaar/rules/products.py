"""Matrix products. The attribute of each says whether its factors may be rounded to TF32."""

from __future__ import annotations

from aakaar.ir import build, ops
from aakaar.ir.arrays import Array
from aakaar.ir.build import reshape, transpose
from aakaar.ir.graph import Node, broadcast_shape
from aakaar.ir.index import ceil_divide
from aakaar.ir.kernel import PANEL
from aakaar.ir.ops import NUMBERS, Kind, Op
from aakaar.ir.primitives import reference, shape_rule
from aakaar.ir.requirements import joint_shape, require, require_alike, require_broadcast, sizes_of
from aakaar.ir.sizes import Shape
from aakaar.rules.batch import Batch, batching, on_trailing_axes, pointwise
from aakaar.rules.reductions import SUM, reduce
from aakaar.rules.registry import Gradients, derivative, expansion

# (..., m, k), (..., k, n). The batches of a contraction are equal, and those of a matmul broadcast
CONTRACT = Op("contract", Kind.ANCHOR, bool, domain=NUMBERS)
MATMUL = Op("matmul", Kind.COMPOSITE, bool, domain=NUMBERS, is_product=True)
LINEAR = Op("linear", Kind.COMPOSITE, bool, domain=NUMBERS, is_product=True)  # x, weight, [bias]


@shape_rule(CONTRACT, MATMUL)
def _product_shape(node: Node, a: Node, b: Node) -> Shape:
    left, right = sizes_of(a), sizes_of(b)
    require_alike(a, b)
    fits = min(a.rank, b.rank) >= 2 and left[-1] == right[-2]
    fits = fits and (node.op is MATMUL or left[:-2] == right[:-2])
    require(fits, f"cannot contract {left} with {right}")
    return (*joint_shape(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])


@reference(CONTRACT)
def _contract_in_numpy(node: Node, a: Array, b: Array) -> list[Array]:
    return [a @ b]


def matmul(a: Node, b: Node, tf32: bool = False) -> Node:
    batch = broadcast_shape(a.shape[:-2], b.shape[:-2])
    return Node(MATMUL, a.dtype, (*batch, a.shape[-2], b.shape[-1]), (a, b), tf32)


def in_panels(matrix: Node) -> Node:
    """The same matrix, read from a prepared copy that holds each panel of columns in one piece."""
    depth, columns = matrix.shape
    panels = ceil_divide(columns, PANEL)
    packed = reshape(build.shifted(matrix, 1, 0, panels * PANEL), (depth, panels, PANEL))
    packed = build.prepared(build.permute(packed, (1, 0, 2)))
    whole = reshape(build.permute(packed, (1, 0, 2)), (depth, panels * PANEL))
    return build.shifted(whole, 1, 0, columns)


def is_transposed(x: Node) -> bool:
    """Whether the matrix's columns, and not its rows, are likely to be dense in memory."""
    while x.op in (ops.CAST, ops.COPY, ops.EXPAND) and x.operands[0].rank >= 2:
        x = x.operands[0]
    if x.op is not ops.PERMUTE:
        return False
    return bool(x.attribute[-1] < x.attribute[-2]) != is_transposed(x.operands[0])


@expansion(MATMUL)
def _matmul(node: Node, a: Node, b: Node) -> Node:
    if b.rank == 2 and a.rank > 2:
        return reshape(matmul(build.as_matrix(a), b, node.attribute), node.shape)
    (rows, depth), columns = a.shape[-2:], b.shape[-1]
    if depth == 1:
        return a * b
    if rows == 1 or columns == 1:  # one pass over the matrix, in the order that it is stored
        along_rows = is_transposed(b) if rows == 1 else not is_transposed(a)
        products = a * transpose(b) if along_rows else transpose(a) * b
        axis = products.rank - (1 if along_rows else 2)
        return reshape(reduce(SUM, products, [axis]), node.shape)
    operands = tuple(build.expand(x, node.shape[:-2] + x.shape[-2:]) for x in (a, b))
    return Node(CONTRACT, a.dtype, node.shape, operands, node.attribute)


def _product_like(a: Node, b: Node, model: Node, tf32: bool) -> Node:
    """`a @ b`, computed in the layout of `model`, so that no transposing copy follows."""
    if is_transposed(model):
        return transpose(matmul(transpose(b), transpose(a), tf32))
    return matmul(a, b, tf32)


@derivative(MATMUL)
def _matmul_vjp(grad: Node, out: Node, tf32: bool, a: Node, b: Node) -> Gradients:
    """A matrix shared by a batch gets one long product, and not many and then their sum."""
    left, right = grad, transpose(b)
    if a.rank == 2 and b.rank > 2:
        left, right = transpose(build.as_matrix(transpose(grad))), build.as_matrix(right)
    of_a = _product_like(left, right, a, tf32)
    if b.rank == 2:
        a, grad = build.as_matrix(a), build.as_matrix(grad)
    return of_a, _product_like(transpose(a), grad, b, tf32)


@batching(MATMUL)
def _matmul_batched(batch: Batch, node: Node, a: Node, b: Node) -> Node:
    """A shared matrix times a vector for each example is one product, with the vectors as rows."""
    if batch.are_shared(a) and a.rank == 2 and b.shape[-1] == 1:
        return transpose(matmul(transpose(batch.forms[b]), transpose(a), node.attribute))
    return pointwise(batch, node, a, b)


@shape_rule(LINEAR)
def _linear_shape(node: Node, x: Node, weight: Node, *bias: Node) -> Shape:
    require_alike(x, weight, *bias)
    fits = weight.rank == 2 and sizes_of(x)[-1:] == sizes_of(weight)[1:]
    require(fits, f"cannot apply a weight of {weight.shape} to {x.shape}")
    return require_broadcast((*x.shape[:-1], weight.shape[0]), *(y.shape for y in bias))


@expansion(LINEAR)
def _linear(node: Node, x: Node, weight: Node, bias: Node | None = None) -> Node:
    product = reshape(matmul(build.as_matrix(x), transpose(weight), node.attribute), node.shape)
    return product if bias is None else product + bias


batching(LINEAR)(on_trailing_axes)
