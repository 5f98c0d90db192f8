"""Say in a few words what a kernel does."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable

from aakaar.ir.index import Index
from aakaar.ir.kernel import REDUCTIONS, Action, Apply, Kernel


def op_names(kernel: Kernel) -> list[str]:
    names = []
    for stage in kernel.stages:
        names += [term.op.label for term in stage.terms if isinstance(term, Apply)]
        if stage.action in REDUCTIONS and stage.combiner:
            names.append(stage.combiner.name)
        elif stage.call is not None:
            names.append(stage.call.convention.name or stage.call.op.label)
        elif stage.action is not Action.MAP:
            names.append("matmul" if stage.action is Action.CONTRACT else stage.action.value)
    return names or ["copy"]


def counted(names: Iterable[str]) -> str:
    """Such as `exp mul*2`."""
    return " ".join(name if n == 1 else f"{name}*{n}" for name, n in Counter(names).items())


def domain(kernel: Kernel, size_of: Callable[[Index], int]) -> str:
    """The loops of its largest stage, such as `64x128x32`."""
    if not kernel.stages:
        return ""
    stage = max(kernel.stages, key=lambda stage: size_of(stage.points))
    extents = [size_of(extent) for extent in (stage.rows, *stage.extents)]
    return "x".join(str(extent) for extent in extents if extent != 1) or "1"


def title(kernel: Kernel) -> str:
    """Such as `rows: max sub exp sum div mul`."""
    return f"{kernel.form.value}: {counted(op_names(kernel))}"
