"""Write a program from templates, by trying each statement on PyTorch.

A statement stays if PyTorch takes it at every size. Its twin runs too, for `facts`.
"""

import itertools
import random
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from types import SimpleNamespace

import aakaar
from aakaar.ir import dtypes
from random_programs.catalog import NO_GRADIENT_AT_NAN, Template
from random_programs.estimates import Unsuitable, need
from random_programs.facts import TWINS, Facts, Measured, Rounds, derived
from random_programs.program import Program

MOST_ELEMENTS, LARGEST = 600_000, 4096
FLOATS = ["float32"] * 10 + ["float64", "float16", "bfloat16"] * 2
TWIN_CASTS = {"float": "double", "half": "double", "bfloat16": "double", "double": "float"}


def names_in(text: str) -> list[str]:
    """The variables whose values it uses."""
    return re.findall(r"\bv\d+\b(?!\.(?:shape|dtype|ndim))", text)


def _draws(statement: str) -> bool:
    return "drawn(" in statement or "dropped(" in statement


class Trial:
    def __init__(self, torch, rng: random.Random, sizes: list[tuple[int, int]]) -> None:
        self.torch, self.rng, self.sizes = torch, rng, sizes
        self.statements: list[str] = []
        self.facts: dict[str, Facts] = {}
        self.results: list[str] = []
        self.leaf_share = rng.choice([0, 0.7, 1, 1, 1])
        self.special_share = 0.0  # of the float inputs. Without any, all results are finite
        self.float_share = 0.0  # of the inputs, besides those that are floats by chance
        self.shown_share = 0.15  # of the results that others are computed from
        self.names = (f"v{number}" for number in itertools.count())
        twin = SimpleNamespace(**vars(torch) | {a: getattr(torch, b) for a, b in TWINS.items()})
        helpers = Program((), ()).namespace() | {"F": torch.nn.functional}
        self.runs = [[helpers | {"t": t, "n": n, "m": m} for t in (torch, twin)] for n, m in sizes]

    def first(self, name: str):
        return self.runs[0][0][name]

    def dtype_of(self, name: str) -> str:
        return str(self.first(name).dtype).removeprefix("torch.")

    def execute(self, statement: str) -> None:
        twin = re.sub(r"(?<=\.)(\w+)(?=\(\))", lambda m: TWIN_CASTS.get(m[1], m[1]), statement)
        self.torch.set_warn_always(True)  # or what is deprecated would pass the second time
        try:
            with warnings.catch_warnings(action="error"):
                warnings.filterwarnings("ignore", ".*(performance drop|jit.script|create_graph)")
                for pair in self.runs:
                    for text, names in zip((statement, twin), pair, strict=True):
                        if _draws(text):  # bring the stream to where the program will have it
                            aakaar.manual_seed(0)
                            exec("\n".join(filter(_draws, self.statements)), dict(names))
                        exec(text, names)
        except Exception as error:
            raise Unsuitable from error
        finally:
            self.torch.set_warn_always(False)
        self.statements.append(statement)

    def measure(self, expression: str) -> Measured:
        largest, distance, is_short = 0.0, 0.0, True
        for pair in self.runs:
            x, twin = (eval(expression, names) for names in pair)
            need(x is not None and x.shape == twin.shape)
            need(x.numel() <= MOST_ELEMENTS and x.ndim <= 5)
            x, twin = x.detach().double(), twin.detach().double()
            if not (x + twin).isfinite().all():
                need(self.special_share and ((x == twin) | (x.isnan() == twin.isnan())).all())
                need(x.isinf().equal(twin.isinf()))
                x, twin = x[x.isfinite()], twin[x.isfinite()]
            if x.numel():
                largest = max(largest, x.abs().max().item())
                distance = max(distance, (x - twin).abs().max().item())
                is_short &= bool((x * 256).frac().eq(0).all())
        return Measured(largest, distance, is_short)

    def bind(self, statement: str, rounds: Rounds = Rounds.BY_IEEE) -> str:
        """`statement` is an expression, or else it assigns to `{v}`."""
        name, operands = next(self.names), names_in(statement)
        self.execute((statement if "{v}" in statement else "{v} = " + statement).format(v=name))
        measured, x = self.measure(name), self.first(name)
        need(measured.largest <= LARGEST)
        epsilon = self.torch.finfo(x.dtype).eps if x.is_floating_point() else 0.0
        tensors = [names[each] for names, _ in self.runs for each in operands]
        terms = max([each.numel() for each in tensors if not callable(each)], default=0)
        facts = derived(rounds, [self.facts[each] for each in operands], epsilon, measured, terms)
        need(facts.is_equal or x.is_floating_point())
        self.facts[name] = facts
        return name

    def new_input(self, shape: str, dtype: str, is_finite: bool = False) -> str:
        seed = self.rng.randrange(1000)
        self.execute(f"elements = t.Size({shape}).numel()")
        self.statements.pop()  # no part of the program: a vast input is refused before it is made
        need(all(names["elements"] <= MOST_ELEMENTS for names, _ in self.runs))
        if dtype in FLOATS:
            values = f"data({seed}, {shape}, -8, 9) / 4"
            if self.rng.random() < self.special_share and not is_finite:
                values = f"special({seed}, {values})"
        else:
            low, high = {"bool": (0, 2), "uint8": (0, 9)}.get(dtype, (-8, 9))
            values = f"data({seed}, {shape}, {low}, {high})"
        leaf = ", requires_grad=True" * (dtype in FLOATS and self.rng.random() < self.leaf_share)
        return self.bind(f"t.tensor({values}, dtype=t.{dtype}{leaf})")

    def like(self, x: str) -> str:
        return self.new_input(f"tuple({x}.shape)", self.dtype_of(x))

    def weights(self, x: str) -> str:
        """Unequal ones, since the plain sum of a softmax or a norm has no gradient to get wrong."""
        return self.bind(f"t.tensor(data(1, tuple({x}.shape), -4, 5) / 4, dtype={x}.dtype)")

    def any_dtype(self) -> str:
        others = [] if self.rng.random() < self.float_share else dtypes.ALL
        return self.rng.choice(FLOATS + [dtype.name for dtype in others])

    def fill(self, template: str, x: str, **words: str) -> str:
        rng, rank, seed = self.rng, self.first(x).ndim, self.rng.randrange(1000)
        axes = [axis - rank * (rng.random() < 0.3) for axis in rng.sample(range(rank), rank)]
        d, e = [*axes, 0, 0][:2]
        n, shape, dtype = f"{x}.shape[{d}]", f"tuple({x}.shape)", self.dtype_of(x)
        words |= {"x": x, "d": d, "e": e, "k": rng.randint(1, 3), "n": n, "v": "{v}"}
        makers = {
            "dtype": lambda: dtype,
            "y": lambda: self.partner(x),
            "z": lambda: self.partner(x),
            "w": lambda: self.new_input(f"{shape}[{rng.randint(0, rank)}:]", self.any_dtype()),
            "b": lambda: self.new_input(shape, "bool"),
            "i": lambda: self.bind(f"t.tensor(data({seed}, {shape}, 0, {n}))"),
            "j": lambda: self.bind(f"t.tensor(data({seed}, {rng.randint(1, 20)}, 0, {n}))"),
            "p": lambda: self.bind(f"t.tensor(distinct({seed}, {rng.randint(1, 9)}, {n}))"),
        }
        missing = [key for key in makers if f"{{{key}}}" in template and key not in words]
        words |= {key: makers[key]() for key in missing}
        return self.with_inputs(template.format(**words), dtype)

    def with_inputs(self, text: str, dtype: str, special: int = 0) -> str:
        """Make each `$[...]`. Only the first `special` of them may hold special values."""
        numbers = itertools.count()

        def made(match: re.Match) -> str:
            return self.new_input(f"[{match[1]}]", dtype, next(numbers) >= special)

        return re.sub(r"\$\[((?:[^][]|\[[^][]*\])*)\]", made, text)

    def partner(self, x: str) -> str:
        def kind(name: str) -> list:
            return [(names[name].shape, names[name].dtype) for names, _ in self.runs]

        alike = [name for name in self.results if name != x and kind(name) == kind(x)]
        return self.rng.choice(alike) if alike and self.rng.random() < 0.6 else self.like(x)

    def apply(self, template: Template, x: str) -> str:
        statement = self.fill(template.text, x)
        for facts in map(self.facts.get, names_in(statement)):
            is_sure = facts.is_equal if template.rounds is Rounds.BY_IEEE else facts.is_exact
            need(is_sure or not template.jumps)
            need(facts.has_signs or not template.reads_signs)
        result = self.bind(statement, template.rounds)
        if self.special_share and NO_GRADIENT_AT_NAN.search(statement):
            tests = [f"{result}.isinf()", *(f"{x}.isnan()" for x in [result, *names_in(statement)])]
            if any(eval(test, names).any() for test in tests for names, _ in self.runs):
                return self.bind(f"{result}.detach()")
        return result

    def attempt(self, add: Callable[[], str]) -> bool:
        count, results = len(self.statements), list(self.results)
        try:
            result = add()
            self.results.append(result)
        except Unsuitable:
            del self.statements[count:]
            self.results = results
        return len(self.statements) > count

    def add_input(self) -> str:
        rank = self.rng.choice([0, 1, 1, 2, 2, 2, 3, 3, 4, 4])
        extents = ["n", "m", *self.rng.choices(["1", "2", "3", "4", "6", "12"], k=3)]
        return self.new_input(f"[{', '.join(self.rng.sample(extents, rank))}]", self.any_dtype())

    def on_any_tensor(self, add: Callable[[str], str]) -> bool:
        """What does not suit the latest tensor gets others, so that rare ops are not lost."""
        older = self.rng.sample(self.results, min(len(self.results), 2))
        candidates = [*self.results[-1:], *older, *[None] * 4]
        return any(self.attempt(lambda x=x: add(x or self.add_input())) for x in candidates)

    def add_op(self, template: Template) -> bool:
        return self.on_any_tensor(lambda x: self.apply(template, x))

    def read(self, expression: str, facts: Facts) -> str:
        return f'read("{expression}", {expression}, {facts.tolerance(self.measure(expression))})'

    def backward(self, ends: list[str]) -> list[str]:
        """One backward pass from all the ends. Returns the reads."""
        ends = [x for x in ends if self.first(x).requires_grad]
        need(ends)
        terms = [f"({x} * {self.weights(x)}).sum()" for x in ends]
        text, form = "\n".join(self.statements), "{}.grad"
        if re.search(r"create_graph|func\.[^f]", text):  # a constant derivative may lack history
            form = "gradient(t, {})"
            terms.append("t.zeros((), requires_grad=True)")
        self.execute(f"({' + '.join(terms)}).backward()")
        sources, reads = [self.facts[x] for x in ends], []
        for name in re.findall(r"^(v\d+)(?: = t.tensor\(.*True\)|.retain_grad\(\))$", text, re.M):
            with suppress(Unsuitable):
                measured, epsilon = self.measure(form.format(name)), self.facts[name].epsilon
                facts = derived(Rounds.OFTEN, sources, epsilon, measured, 0)
                reads.append(self.read(form.format(name), facts))
        return reads

    def finish(self) -> Program:
        used = names_in("\n".join(line.split(";")[0].partition("=")[2] for line in self.statements))
        results = list(dict.fromkeys(self.results))
        ends = [x for x in results if x not in used]
        shown = [x for x in results if x in ends or self.rng.random() < self.shown_share]
        reads = [self.read(x, self.facts[x]) for x in shown]
        with suppress(Unsuitable):
            reads += self.backward(ends)
        self.rng.shuffle(reads)
        hidden = [f"del {x}" for x in results if x not in names_in("".join(reads))]
        return Program((*self.statements, *hidden, *reads), tuple(self.sizes))
