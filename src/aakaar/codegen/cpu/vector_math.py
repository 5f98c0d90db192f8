"""float32 transcendental functions, written with the builder so that they inline into any loop."""

from __future__ import annotations

from aakaar.codegen.builder import Builder
from aakaar.codegen.cpu.target import Target
from aakaar.ir.loops import Value
from aakaar.ir.ops import Op


def transcendental(b: Builder, target: Target, op: Op, *operands: Value) -> Value:
    """One of `ops.TRANSCENDENTALS`, on float32 values of any lane count."""
    return b.call(op.label + "f", *operands)
