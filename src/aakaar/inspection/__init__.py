"""See what the compiler does with a program."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from aakaar.inspection.profiling import Profile


def profile() -> Profile:
    """Time every kernel that runs, and every plan that is built, inside the `with` block.

    It sees all threads and devices, and changes neither what runs nor when.
    """
    from aakaar.inspection.profiling import Profile  # `import aakaar` need not wait for it

    return Profile()
