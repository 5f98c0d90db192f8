"""Utilities. Each is imported when it is first used."""

import importlib
import typing

if typing.TYPE_CHECKING:
    from aakaar.utils import data as data
    from aakaar.utils import dlpack as dlpack
else:

    def __getattr__(name):
        if name in ("data", "dlpack"):
            return importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
