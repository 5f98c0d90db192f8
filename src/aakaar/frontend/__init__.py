"""Tensors: the handle, its views and writes, gradient bookkeeping, and the ops by topic.

Each op is a plain function, which `handle.Tensor` also binds as a method. Those modules need the
class only when called, so `handle` must be the first to be imported.
"""

from aakaar.frontend import handle as handle
