"""Submodules that few programs use, and so `import aakaar` leaves until they are named."""

import importlib
from collections.abc import Callable


def submodules(package: str, *names: str, **lenders: tuple[str, ...]) -> Callable[[str], object]:
    """A `__getattr__` for the package. A lender is a submodule that gives it some names too."""
    owners = {name: lender for lender, lent in lenders.items() for name in lent}

    def find(name: str) -> object:
        if name in owners:
            return getattr(find(owners[name]), name)
        if name not in names and name not in lenders:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return importlib.import_module(f"{package}.{name}")

    return find
