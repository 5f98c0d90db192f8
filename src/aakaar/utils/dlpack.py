"""DLPack under the names that PyTorch gives it."""

from typing import Any

from aakaar.frontend import arguments
from aakaar.frontend.exchange import from_dlpack
from aakaar.frontend.handle import Tensor

__all__ = ["from_dlpack", "to_dlpack"]


def to_dlpack(tensor: Tensor, **options: Any) -> Any:
    """A capsule over the tensor's memory, even if it requires grad. `options` are DLPack's."""
    return arguments.tensor_argument("to_dlpack", tensor).detach().__dlpack__(**options)
