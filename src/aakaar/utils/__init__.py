"""Utilities. Each is imported when it is first used."""

import typing

from aakaar.frontend import deferred_imports

if typing.TYPE_CHECKING:
    from aakaar.utils import data as data
    from aakaar.utils import dlpack as dlpack
else:
    __getattr__ = deferred_imports.submodules(__name__, "data", "dlpack")


def __dir__() -> list[str]:
    return ["data", "dlpack"]
