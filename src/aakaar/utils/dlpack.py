"""DLPack under the names that PyTorch gives it."""

from aakaar.frontend.exchange import from_dlpack, to_dlpack

__all__ = ["from_dlpack", "to_dlpack"]
