"""Load the pickles of release 0.1.0, which name a class or a function by the file that defined it.

Later ones name only public modules (see `frontend/namespaces.py`), so this table never grows,
unless a file that 0.1.0 had goes or loses a public name.
"""

import contextlib
import operator
import sys
from types import ModuleType
from typing import Any

from aakaar.frontend.ops import copying, creation
from aakaar.frontend.tensor_class import Tensor

_FRONTEND = """
    arithmetic backpropagation constructors contractions conversion copying creation default_type
    determinism devices einstein exchange formulas functions gradients handle history indexing
    joining limits linalg logic masks patterns placing products queries randomness realization
    reductions requests sampling scans scopes sizes sorting splitting statistics views writes
"""
_GONE = ["engine.counters", "engine.settings", *(f"frontend.{name}" for name in _FRONTEND.split())]
# A name of such a module is the first that these have, unless `_PUBLIC_NAMES` says otherwise.
_SEARCHED = ("", "Tensor.", "nn.functional.")
_PUBLIC_NAMES = {
    "frontend.constructors.to_type": "Tensor.type",
    "frontend.conversion.cuda": "Tensor.cuda",
    "frontend.exchange.to_dlpack": "utils.dlpack.to_dlpack",
    "frontend.indexing.getitem": "Tensor.__getitem__",
    "frontend.indexing.setitem": "Tensor.__setitem__",
    "frontend.linalg.norm": "linalg.norm",
    "frontend.linalg.vector_norm": "linalg.vector_norm",
    "frontend.requests.backward": "autograd.backward",
    "frontend.requests.grad": "autograd.grad",
    "frontend.splitting.split_method": "Tensor.split",
    # What the pickles of objects call.
    "engine.counters.Stats": "_Stats",
    "frontend.copying.unpickled": "_rebuild_tensor",
    "frontend.handle.Extremes": "_Extremes",
    "frontend.handle._restore": "_former_paths._restore",
    "frontend.sorting.Selection": "_Selection",
    "frontend.statistics.Range": "_Range",
}


def _restore(
    kind: type[Tensor], values: Any, dtype: Any, device: str, requires_grad: bool, grad: Any
) -> Tensor:
    data = creation.tensor(values, dtype=dtype, device=device)
    tensor = copying.as_kind(kind, data, requires_grad)
    tensor.grad = grad
    return tensor


class _Gone(ModuleType):
    """It imports nothing until one of its names is wanted."""

    def __getattr__(self, name: str) -> object:
        known = _PUBLIC_NAMES.get(f"{self.__name__}.{name}".removeprefix("aakaar."))
        if known or not name.startswith("_"):  # tools ask every module for such as `__file__`
            for path in [known] if known else [prefix + name for prefix in _SEARCHED]:
                with contextlib.suppress(AttributeError):
                    return operator.attrgetter(path)(sys.modules["aakaar"])
        raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")


def restore() -> None:
    sys.modules.update({f"aakaar.{path}": _Gone(f"aakaar.{path}") for path in _GONE})
