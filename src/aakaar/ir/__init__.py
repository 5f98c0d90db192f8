"""The intermediate representations: data, printers and verifiers, with no policy."""

from aakaar.ir.function import Function
from aakaar.ir.graph import Node, TensorType
from aakaar.ir.inference import apply
from aakaar.ir.plan import CheckFailed
from aakaar.ir.requirements import InvalidIR
from aakaar.ir.sizes import symbol

__all__ = ["CheckFailed", "Function", "InvalidIR", "Node", "TensorType", "apply", "symbol"]
