"""The intermediate representations: data, printers and verifiers, with no policy."""

from aakaar.ir.function import Function
from aakaar.ir.graph import Node, TensorType
from aakaar.ir.plan import CheckFailed
from aakaar.ir.sizes import symbol

__all__ = ["CheckFailed", "Function", "Node", "TensorType", "symbol"]
