"""A function's plan with its machine code, which is all that ever runs."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from aakaar.compiler import arguments, layouts, settings
from aakaar.compiler.backend import Backend
from aakaar.compiler.backends import present_backend
from aakaar.compiler.bounded import BoundedCache
from aakaar.compiler.layouts import Strided
from aakaar.compiler.linking import link_soon
from aakaar.compiler.pipeline import build_plan
from aakaar.ir.arrays import Array
from aakaar.ir.dtypes import Number
from aakaar.ir.function import Function
from aakaar.ir.graph import exact
from aakaar.ir.index import Symbol, evaluate, of
from aakaar.ir.sizes import Dims, dense_strides
from aakaar.runtime.bound import BoundPlan, Signature
from aakaar.runtime.counters import counters
from aakaar.runtime.cpu.team import Team
from aakaar.runtime.turns import confirm, lock

REMEMBERED_CALLS = 256  # sets of shapes and strides, for each function


class _Call(NamedTuple):
    plan: BoundPlan
    shapes: list[tuple[int, ...]]  # of the outputs
    spans: list[int]  # of the inputs, in bytes


def compile(function: Function, target: str = "cpu") -> CompiledFunction:
    """Compile a function for "cpu", "cuda" or "cuda:1", with the thread's `aakaar.options`."""
    from aakaar.ir.verify import verify_graph

    if not isinstance(function, Function):
        raise TypeError(f"compile: expected an ir.Function, not {type(function).__name__}")
    if (backend := present_backend(str(target))) is None:
        raise ValueError(f"compile: no target is called {target!r}; choose cpu, cuda or cuda:N")
    verify_graph(function)
    arguments.require_typical_hints(function)
    with lock:
        return CompiledFunction(function, backend, settings.options_for(backend.device))


def with_own_symbols(function: Function) -> tuple[Function, dict[str, str]]:
    """Symbols' names reach generated code, so a caller's are replaced. With it, each new name."""
    names = {x.text: f"s{n}" for n, x in enumerate(function.symbols)}
    if any(old != new for old, new in names.items()):
        renamed = {x.text: of(Symbol(names[x.text], x.hint)) for x in function.symbols}
        function = function.substituted(renamed)
    return function, names


class CompiledFunction:
    """Call it on NumPy arrays, or `run` it on buffers. Any thread may do either.

    One plan serves all the sizes that its guards admit. For others, and for inputs that are not
    dense and row-major, a call first compiles a variant, which is kept.
    """

    def __init__(
        self, function: Function, backend: Backend, options: settings.Options, waits: bool = True
    ) -> None:
        """Unless it `waits`, its kernels go on compiling until it is first bound."""
        self.function, self.backend, self.options = function, backend, options
        function, self._names = with_own_symbols(function)
        backend.prepare()
        self.plan = build_plan(function, backend.target, options).plan
        counters.plans_built += 1
        if os.environ.get("AAKAAR_DEBUG", "0") not in ("", "0"):
            print(f"aakaar: plan {counters.plans_built}\n{self.plan}\n", file=sys.stderr)
        self._linked = link_soon(self.plan, backend, options)
        if waits:
            self._linked()
        self._bound: dict[Team, BoundPlan] = {}
        self._calls: BoundedCache[_Call] = BoundedCache(REMEMBERED_CALLS)
        self._frozen: dict[int, tuple[object, Strided]] = {}  # the last array at each position

    def _renamed(self, sizes: Mapping[str, int]) -> dict[str, int]:
        return {new: sizes[old] for old, new in self._names.items()}

    def admits(self, sizes: Mapping[str, int]) -> bool:
        """Whether these values of its symbols pass the plan's guards."""
        sizes = self._renamed(sizes)
        return all(evaluate(guard, sizes) >= 0 for guard in self.plan.guards)

    def bind(self, sizes: Mapping[str, int], team: Team | None = None) -> BoundPlan:
        """The plan, ready to execute on dense buffers at sizes that it admits. Hold the lock."""
        sizes, team = self._renamed(sizes), team or Team(settings.get_num_threads())
        if (bound := self._bound.get(team)) is None:
            floats = [dtype.is_floating_point for dtype in self.function.scalars]
            signature = Signature(sizes, len(self.function.inputs), floats)
            bound = self.backend.bind(self.plan, self._linked(), signature, team)
            self._bound[team] = bound
        return bound if bound.sizes == sizes else bound.resized(sizes)

    def run(
        self, inputs: Sequence[Strided], scalars: Sequence[Number] = (), /, **sizes: int
    ) -> list[Strided]:
        """The outputs, which are dense. `sizes` has the symbols that no input's shape gives.

        A donated input may be overwritten. A failed check raises CheckFailed, and changes nothing.
        """
        with lock:
            return self._run(inputs, scalars, sizes)

    def _run(
        self, inputs: Sequence[Strided], scalars: Sequence[Number], sizes: Mapping[str, int]
    ) -> list[Strided]:
        """Hold the lock, and only once, or it is not let go of while the kernels run."""
        arguments.require_counts(self.function, len(inputs), len(scalars))
        numbers = [*map(exact, scalars, self.function.scalars)]
        donated = arguments.safely_donated(self.function, inputs)
        buffers = [x.buffer for x in inputs]
        key = (tuple([x[1:] for x in inputs]), *sizes.items(), donated, settings.get_num_threads())
        confirm(self.backend.device)
        plan, shapes, spans = self._calls.get(key) or self._calls.put(
            key, self._fit(inputs, sizes, donated)
        )
        arguments.require_room(buffers, spans)
        outputs = plan.output_buffers(buffers)
        plan.execute(buffers + outputs, numbers)
        return [Strided(x, s, dense_strides(s)) for x, s in zip(outputs, shapes, strict=True)]

    def run_on(
        self,
        stream: int,
        inputs: Sequence[Strided],
        scalars: Sequence[Number] = (),
        /,
        **sizes: int,
    ) -> list[Strided]:
        """`run`, ordered as if it were queued on a CUDA stream, such as PyTorch's current one.

        That stream may use the outputs at once, and may still be using them when they are dropped.
        """
        with lock:
            return self.backend.run_on(stream, lambda: self._run(inputs, scalars, sizes))

    def __call__(self, /, *given: Array | Number, **sizes: int) -> list[Array]:
        """Run on an array for each input and then a number for each scalar.

        A CPU reads the arrays where they lie. A GPU gets copies, and its results are copied back.
        """
        function, count = self.function, len(self.function.inputs)
        arguments.require_counts(function, min(len(given), count), max(len(given) - count, 0))
        scalars: Any = given[count:]
        with lock:
            inputs = [self._input(position, given[position]) for position in range(count)]
            outputs = self._run(inputs, scalars, sizes)
            return [
                arguments.as_array(x, output.dtype, self.backend)
                for x, output in zip(outputs, function.outputs, strict=True)
            ]

    def _input(self, position: int, given: object) -> Strided:
        """A frozen input keeps its buffer for as long as each call gives the same array."""
        if (last := self._frozen.get(position)) and last[0] is given:
            return last[1]
        array = arguments.checked(position, given, self.function.inputs[position])
        made = (
            arguments.stored(array, self.backend) if self.backend.device else arguments.lent(array)
        )
        if position in self.function.frozen:
            self._frozen[position] = given, made
        return made

    def _fit(
        self, inputs: Sequence[Strided], given: Mapping[str, int], donated: frozenset[int]
    ) -> _Call:
        """Bind this plan or a variant, for what a call's key says."""
        from aakaar.ir.verify import verify_graph

        sizes = arguments.sizes_of(self.function, [x.shape for x in inputs], given)
        fixed = arguments.degenerate(self.function, sizes)
        # Sizes that fitted each other at their hints may not now.
        verify_graph(arguments.specialized(self.function, sizes, fixed))
        team = Team(settings.get_num_threads())
        plan = self._variants.bind([x[1:] for x in inputs], sizes, donated, team)
        shapes = [tuple(evaluate(n, sizes) for n in x.shape) for x in self.function.outputs]
        return _Call(plan, shapes, arguments.byte_spans(self.function, inputs))

    @functools.cached_property
    def _variants(self) -> Variants:
        return Variants(self.function, self.backend, self.options, plain=self)


class Variants:
    """A function's compilations for other layouts and sizes. Each is made when it is first due."""

    def __init__(
        self,
        function: Function,
        backend: Backend,
        options: settings.Options,
        plain: CompiledFunction | None = None,
    ) -> None:
        self.function, self.backend, self.options, self._plain = function, backend, options, plain
        self._compiled: BoundedCache[list[CompiledFunction]] = BoundedCache(REMEMBERED_CALLS)

    def bind(
        self,
        inputs: Sequence[tuple[Dims, Dims]],
        sizes: Mapping[str, int],
        donated: frozenset[int],
        team: Team,
    ) -> BoundPlan:
        """For inputs of these shapes and strides, at sizes that suit it. Hold the lock."""
        fixed = arguments.degenerate(self.function, sizes)
        found = [layouts.layout_of(shape, strides) for shape, strides in inputs]
        every = dict(sizes)
        for position, (_, values) in enumerate(found):
            if values:
                every |= {layouts.symbol_name(position, n): x for n, x in enumerate(values)}
        key = (*fixed.items(), *(layout for layout, _ in found), donated)
        if (variants := self._compiled.get(key)) is None:
            is_plain = not (fixed or any(x for x, _ in found)) and donated == self.function.donated
            variants = self._compiled.put(key, [self._plain] if is_plain and self._plain else [])
        if (variant := next((x for x in variants if x.admits(every)), None)) is None:
            function = self.function_for(inputs, sizes, donated)
            variants.append(variant := CompiledFunction(function, self.backend, self.options))
        return variant.bind(every, team)

    def function_for(
        self, inputs: Sequence[tuple[Dims, Dims]], sizes: Mapping[str, int], donated: frozenset[int]
    ) -> Function:
        """What `bind` compiles, if no variant serves."""
        function = self.function.donating(donated)
        if function.symbols:
            function = arguments.specialized(function, sizes, arguments.degenerate(function, sizes))
        return layouts.with_layouts(function, [layouts.layout_of(*x) for x in inputs])
