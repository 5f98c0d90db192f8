"""From an `ir.Function` to machine code that can be called. Nothing here knows of tensors.

- compiled: `compile`, and the `CompiledFunction` that it gives
- pipeline, linking: the passes as a list, and then each kernel's machine code
- arguments, layouts: what a call is given, and inputs that are not dense
- backend, cpu_backend, cuda_backend, backends: each code generator, joined to its runtime
- settings, bounded: the options, and the caches' bound
"""

from aakaar.compiler.compiled import CompiledFunction, compile
from aakaar.compiler.layouts import Strided

__all__ = ["CompiledFunction", "Strided", "compile"]
