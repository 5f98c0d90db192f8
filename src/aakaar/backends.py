"""PyTorch's switches for the libraries that it calls, which scripts set before they start."""

from types import SimpleNamespace

from aakaar.frontend import products
from aakaar.ir.dtypes import float32

__all__ = ["cuda", "cudnn", "mps"]


class _Matmul:
    """`allow_tf32` is the switch that `set_tf32` sets."""

    __slots__ = ()

    @property
    def allow_tf32(self) -> bool:
        return products.allows_tf32(float32)

    @allow_tf32.setter
    def allow_tf32(self, enabled: bool) -> None:
        products.set_tf32(enabled)


def _is_available() -> bool:
    return False


cuda = SimpleNamespace(matmul=_Matmul())
# Neither library is ever used, so these flags govern nothing, as in a PyTorch built without them.
cudnn = SimpleNamespace(
    is_available=_is_available, enabled=True, benchmark=False, deterministic=False, allow_tf32=True
)
mps = SimpleNamespace(is_available=_is_available, is_built=_is_available)


def __dir__() -> list[str]:
    return __all__
