"""The compiled forms of a function: the first for its own sizes, and later ones with symbols."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple, cast

from aakaar.compiler import settings
from aakaar.compiler.backends import backend_for
from aakaar.compiler.bounded import BoundedCache
from aakaar.compiler.compiled import CompiledFunction
from aakaar.compiler.pipeline import to_primitives
from aakaar.engine import builds
from aakaar.engine.templates import Shapes, Template, structure_of
from aakaar.ir import ops
from aakaar.ir.function import Function
from aakaar.runtime.bound import BoundPlan

CACHED_NODES = 200_000  # in each of the engine's caches
ENTRY_WEIGHT = 100  # what an entry costs beyond its nodes
PLANS_PER_STRUCTURE = 16


class Variant(NamedTuple):
    shapes: Shapes  # that it was compiled for
    template: Template
    compiled: CompiledFunction

    def sizes_for(self, shapes: Shapes) -> Mapping[str, int] | None:
        """The values of its symbols, if it serves these shapes."""
        sizes = self.template.match(shapes)
        return sizes if sizes is not None and self.compiled.admits(sizes) else None

    def bound_for(self, shapes: Shapes) -> BoundPlan | None:
        sizes = self.sizes_for(shapes)
        return None if sizes is None else self.compiled.bind(sizes)


_structures: BoundedCache[list[Variant]] = BoundedCache(CACHED_NODES)


def forget_variants() -> None:
    _structures.clear()


def compiled_for(function: Function, device: int) -> tuple[BoundPlan, Variant | None]:
    """For a function with no size symbols. One that returns with other sizes is given some."""
    options = settings.options_for(device)
    if options.interpret and not device:
        from aakaar.runtime.reference import Interpretation

        return Interpretation(to_primitives(function, options)), None
    variant, sizes = variant_for(function, device)
    return variant.compiled.bind(sizes), variant


def variant_for(
    function: Function, device: int, waits: bool = True
) -> tuple[Variant, Mapping[str, int]]:
    """With the sizes to bind it at. Unless this `waits`, its kernels may still be compiling."""
    options, backend = settings.options_for(device), backend_for(device)
    shapes = cast("Shapes", function.shapes)
    key = (function.structure, tuple(map(structure_of, shapes)), options, backend)
    variants = _structures.get(key) or []
    for variant in variants:
        if (sizes := variant.sizes_for(shapes)) is not None:
            return variant, sizes
    build = builds.begin(function, device, options)
    if options.check_nan:  # a rehearsal must overwrite nothing
        function = function.donating(())
    equations = enumerate(function.equations)
    reshapes = [(n, operands[0]) for n, (node, operands) in equations if node.op is ops.RESHAPE]
    template = Template([*(variant.shapes for variant in variants), shapes], reshapes)
    general = function.reshaped(template.shapes) if variants else function
    variant = Variant(shapes, template, CompiledFunction(general, backend, options, waits))
    _structures.put(key, [*variants, variant][-PLANS_PER_STRUCTURE:], len(shapes) + ENTRY_WEIGHT)
    builds.finish(build)
    sizes = variant.sizes_for(shapes)
    assert sizes is not None
    return variant, sizes


class Resizable:
    """The plans of a function that has no size symbols, for its own shapes or for others."""

    def __init__(self, function: Function, device: int) -> None:
        self._function, self._device = function, device
        self._variants: list[Variant] = []

    def plan_for(self, shapes: Shapes) -> BoundPlan:
        for variant in self._variants:
            if plan := variant.bound_for(shapes):
                return plan
        is_own = shapes == self._function.shapes
        function = self._function if is_own else self._function.reshaped(shapes)
        plan, found = compiled_for(function, self._device)
        self._variants = [found, *self._variants][:PLANS_PER_STRUCTURE] if found else []
        return plan
