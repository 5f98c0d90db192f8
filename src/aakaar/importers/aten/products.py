"""Matrix products."""

from __future__ import annotations

from aakaar.importers.aten.pointwise import scaled
from aakaar.importers.aten.registry import Call, Operand, lowering, refuse
from aakaar.ir.build import widen
from aakaar.ir.dtypes import bool_
from aakaar.ir.graph import Node
from aakaar.rules.products import matmul


@lowering("mm", "bmm")
def _product(call: Call, a: Node, b: Node) -> Node:
    refuse(a.dtype is not b.dtype or a.dtype is bool_, "its factors' types differ, or are boolean")
    return matmul(a, b, call.tf32)


@lowering("addmm", "baddbmm")
def _biased(call: Call, bias: Node, a: Node, b: Node, beta: Operand, alpha: Operand) -> Node:
    refuse(len({x.dtype for x in (bias, a, b)}) > 1, "its operands' types differ")
    refuse(isinstance(beta, Node), "a beta that varies may be 0, which must hide a NaN")
    product = scaled(_product(call, widen(a), widen(b)), alpha)
    return product if beta == 0 else product + scaled(widen(bias), beta)
