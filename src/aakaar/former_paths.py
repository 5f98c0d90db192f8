"""Keep the paths working under which earlier releases pickled public classes and functions.

A pickle names a class by the module that defines it. So when a public name moves to another file,
add its former path here.
"""

import importlib
import sys
from types import ModuleType

# Each module that is gone, and the public ones that have its names.
_REMOVED = {
    "aakaar.frontend.summation": ("aakaar",),
    "aakaar.nn.basic": ("aakaar.nn", "aakaar.nn.functional"),
    "aakaar.nn.channels": ("aakaar.nn", "aakaar.nn.functional"),
    "aakaar.nn.criteria": ("aakaar.nn",),
    "aakaar.utils.data.datasets": ("aakaar.utils.data",),
    "aakaar.utils.data.loader": ("aakaar.utils.data",),
    "aakaar.utils.data.samplers": ("aakaar.utils.data",),
}
# Each name that has left a module that remains, and the one that has it.
_MOVED = {
    "aakaar.frontend.handle._restore": "aakaar.frontend.copying",
    "aakaar.frontend.queries.get_default_dtype": "aakaar",
    "aakaar.nn.pooling.interpolate": "aakaar.nn.functional",
    "aakaar.nn.pooling_layers.Upsample": "aakaar.nn",
}
# Each helper of a removed module that objects held on to, and its public name.
_RENAMED = {"_converted": "default_convert"}


class _Removed(ModuleType):
    """It imports nothing until one of its names is wanted."""

    def __getattr__(self, name: str) -> object:
        name = _RENAMED.get(name, name)
        if not name.startswith("_"):  # tools ask every loaded module for such as `__file__`
            for home in map(importlib.import_module, _REMOVED[self.__name__]):
                if name in home.__all__:
                    return getattr(home, name)
        raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")


def restore() -> None:
    for path in _REMOVED:
        sys.modules[path] = _Removed(path)
    for path, home in _MOVED.items():
        module, _, name = path.rpartition(".")
        setattr(sys.modules[module], name, getattr(sys.modules[home], name))
