"""A verifier for each IR. Each raises `InvalidIR`, naming the node, term or step at fault."""

from aakaar.ir.requirements import InvalidIR
from aakaar.ir.verify.graph import verify_graph
from aakaar.ir.verify.kernel import verify_kernel
from aakaar.ir.verify.loops import verify_program
from aakaar.ir.verify.plan import verify_plan

__all__ = ["InvalidIR", "verify_graph", "verify_kernel", "verify_plan", "verify_program"]
