"""Write a program from templates, by trying each statement on PyTorch.

A statement stays if PyTorch takes it at every size. It also runs with float64 standing in for every
float type, which shows whether its result is exact, and if not, how much it loses to rounding.
"""

import random
import re
import warnings
from contextlib import suppress
from dataclasses import dataclass
from types import SimpleNamespace

from aakaar.ir import dtypes
from random_programs import catalog
from random_programs.estimates import Unsuitable, need
from random_programs.layers import LAYERS, reduction, transposing
from random_programs.program import Program

MOST_ELEMENTS, LARGEST = 600_000, 4096
FLOATS = ["float32"] * 12 + ["float64", "float64", "float16", "bfloat16"]
TEMPLATES = [
    (template, needs_exact, may_be_exact)
    for templates, needs_exact, may_be_exact in [
        (catalog.EXACT, False, True),
        (catalog.ROUGH, True, True),
        (catalog.ROUGH_AND_ROUNDED, True, False),
        (catalog.SMOOTH, False, False),
    ]
    for template in templates
]


@dataclass
class Facts:
    """Of a tensor, over all the runs."""

    is_exact: bool
    epsilon: float  # of the narrowest float type that it comes from
    scale: float  # the largest magnitude that it, or an operand, holds


class Trial:
    def __init__(self, torch, rng: random.Random, sizes: list[tuple[int, int]]) -> None:
        self.torch, self.rng, self.sizes = torch, rng, sizes
        self.statements: list[str] = []
        self.facts: dict[str, Facts] = {}
        self.results: list[str] = []
        self.leaf_share = rng.choice([0, 0.7, 1, 1, 1])
        wide = SimpleNamespace(**vars(torch) | dict.fromkeys(FLOATS, torch.float64))
        helpers = Program((), ()).namespace() | {"F": torch.nn.functional}
        self.runs = [[helpers | {"t": t, "n": n, "m": m} for t in (torch, wide)] for n, m in sizes]

    def first(self, name: str):
        return self.runs[0][0][name]

    def execute(self, statement: str) -> None:
        wide = re.sub(r"\.(float|half|bfloat16)\(\)", ".double()", statement)
        self.torch.set_warn_always(True)  # or what is deprecated would pass the second time
        try:
            with warnings.catch_warnings(action="error"):
                for narrow_names, wide_names in self.runs:
                    exec(statement, narrow_names)
                    exec(wide, wide_names)
        except Exception as error:
            raise Unsuitable from error
        finally:
            self.torch.set_warn_always(False)
        self.statements.append(statement)

    def measure(self, expression: str) -> tuple[float, float, bool]:
        """The largest magnitude, the largest error, and whether all values are short."""
        largest, error, is_short = 0.0, 0.0, True
        for pair in self.runs:
            narrow, wide = (eval(expression, names) for names in pair)
            need(narrow is not None and narrow.shape == wide.shape)
            need(narrow.numel() <= MOST_ELEMENTS and narrow.ndim <= 5)
            if narrow.numel():
                narrow, wide = narrow.detach().double(), wide.detach().double()
                need(narrow.isfinite().all() and wide.isfinite().all())
                largest = max(largest, wide.abs().max().item())
                error = max(error, (narrow - wide).abs().max().item())
                is_short &= bool((wide * 256).frac().eq(0).all())
        return largest, error, is_short

    def bind(self, statement: str, may_be_exact: bool = True, is_input: bool = False) -> str:
        """`statement` is an expression, or else it assigns to `{v}`."""
        name = f"v{len(self.statements)}"
        operands = [self.facts[x] for x in re.findall(r"\bv\d+\b", statement) if not is_input]
        self.execute((statement if "{v}" in statement else "{v} = " + statement).format(v=name))
        largest, error, is_short = self.measure(name)
        need(largest <= LARGEST)
        x = self.first(name)
        epsilons = [self.torch.finfo(x.dtype).eps if x.is_floating_point() else 0.0]
        epsilon = max(epsilons + [each.epsilon for each in operands])
        is_exact = may_be_exact and is_short and not error and all(x.is_exact for x in operands)
        # Partial results can be longer than the final one, and a half type would round them.
        is_exact &= max(largest, 1) * epsilon <= 1 / 256 or is_input or not x.is_floating_point()
        need(is_exact or x.is_floating_point())
        scale = max([largest, 1, *(each.scale for each in operands)])
        self.facts[name] = Facts(is_exact, epsilon, scale)
        return name

    def new_input(self, shape: str, dtype: str) -> str:
        seed = self.rng.randrange(1000)
        if dtype in FLOATS:
            values = f"data({seed}, {shape}, -8, 9) / 4"
        else:
            low, high = {"bool": (0, 2), "uint8": (0, 9)}.get(dtype, (-8, 9))
            values = f"data({seed}, {shape}, {low}, {high})"
        leaf = ", requires_grad=True" * (dtype in FLOATS and self.rng.random() < self.leaf_share)
        return self.bind(f"t.tensor({values}, dtype=t.{dtype}{leaf})", is_input=True)

    def any_dtype(self) -> str:
        return self.rng.choice(FLOATS + [dtype.name for dtype in dtypes.ALL])

    def fill(self, template: str, x: str) -> str:
        rng, rank, seed = self.rng, self.first(x).ndim, self.rng.randrange(1000)
        dtype = str(self.first(x).dtype).removeprefix("torch.")
        axes = [axis - rank * (rng.random() < 0.3) for axis in rng.sample(range(rank), rank)]
        d, e = [*axes, 0, 0][:2]
        n, shape = f"{x}.shape[{d}]", f"tuple({x}.shape)"
        words = {"x": x, "d": d, "e": e, "k": rng.randint(1, 3), "n": n, "v": "{v}"}
        makers = {
            "y": lambda: self.partner(x, dtype),
            "z": lambda: self.partner(x, dtype),
            "w": lambda: self.new_input(f"{shape}[{rng.randint(0, rank)}:]", self.any_dtype()),
            "b": lambda: self.new_input(shape, "bool"),
            "i": lambda: self.positions(f"data({seed}, {shape}, 0, {n})"),
            "j": lambda: self.positions(f"data({seed}, {rng.randint(1, 20)}, 0, {n})"),
            "p": lambda: self.positions(f"distinct({seed}, {rng.randint(1, 9)}, {n})"),
        }
        words |= {key: make() for key, make in makers.items() if f"{{{key}}}" in template}
        return self.with_inputs(template.format(**words), dtype)

    def with_inputs(self, text: str, dtype: str) -> str:
        def made(match: re.Match) -> str:
            return self.new_input(f"[{match[1]}]", dtype)

        return re.sub(r"\$\[((?:[^][]|\[[^][]*\])*)\]", made, text)

    def positions(self, values: str) -> str:
        return self.bind(f"t.tensor({values})", is_input=True)

    def partner(self, x: str, dtype: str) -> str:
        def kind(name: str) -> list:
            return [(names[name].shape, names[name].dtype) for names, _ in self.runs]

        alike = [name for name in self.results if name != x and kind(name) == kind(x)]
        if alike and self.rng.random() < 0.6:
            return self.rng.choice(alike)
        return self.new_input(f"tuple({x}.shape)", dtype)

    def attempt(self, add) -> bool:
        count, facts = len(self.statements), dict(self.facts)
        try:
            self.results.append(add())
        except Unsuitable:
            del self.statements[count:]
            self.facts = facts
        return len(self.statements) > count

    def add_input(self) -> str:
        rank = self.rng.choice([0, 1, 1, 2, 2, 2, 3, 3, 4, 4])
        extents = ["n", "m", *self.rng.choices(["1", "2", "3", "4", "6", "12"], k=3)]
        return self.new_input(f"[{', '.join(self.rng.sample(extents, rank))}]", self.any_dtype())

    def add_op(self, template: str, needs_exact: bool, may_be_exact: bool) -> bool:
        """A template that does not suit the latest tensor gets others, so rare ops are not lost."""

        def add(x: str) -> str:
            statement = self.fill(template, x)
            operands = re.findall(r"\bv\d+\b", statement)
            need(not needs_exact or all(self.facts[name].is_exact for name in operands))
            return self.bind(statement, may_be_exact)

        older = self.rng.sample(self.results, min(len(self.results), 2))
        candidates = [*self.results[-1:], *older, *[None] * 4]
        return any(self.attempt(lambda x=x: add(x or self.add_input())) for x in candidates)

    def add_layer(self) -> str:
        layer = self.rng.choice(LAYERS)
        dtype = self.any_dtype() if layer in (transposing, reduction) else self.rng.choice(FLOATS)
        statement = self.with_inputs(layer(self.rng), dtype)
        return self.bind(statement, not re.search("attention|mean|var|softmax|exp", statement))

    def read(self, expression: str, facts: Facts) -> str:
        largest, error, _ = self.measure(expression)
        roundings = 4 if facts.epsilon > 1e-6 else 16
        floor = roundings * facts.epsilon * max(facts.scale, largest)
        tolerance = 0 if facts.is_exact else 8 * error + floor
        return f'read("{expression}", {expression}, {tolerance:.2g})'

    def backward(self, ends: list[str]) -> list[str]:
        """One backward pass from all the ends, with unequal weights. Returns the reads."""
        ends = [x for x in ends if self.first(x).requires_grad]
        need(ends)
        weights = "t.tensor(data(1, tuple({0}.shape), -4, 5) / 4, dtype={0}.dtype)"
        terms = [f"({x} * {weights.format(x)}).sum()" for x in ends]
        self.execute(f"({' + '.join(terms)}).backward()")
        sources = [self.facts[x] for x in ends]
        facts = Facts(False, max(x.epsilon for x in sources), max(x.scale for x in sources))
        reads = []
        for name in re.findall(r"^(v\d+) = t.tensor\(", "\n".join(self.statements), re.M):
            with suppress(Unsuitable):
                reads.append(self.read(f"{name}.grad", facts))
        return reads

    def finish(self) -> Program:
        text = "\n".join(line.partition(";")[0].partition("=")[2] for line in self.statements)
        ends = [x for x in self.results if not re.search(rf"\b{x}\b(?!\.shape)", text)]
        shown = [x for x in self.results if x in ends or self.rng.random() < 0.15]
        reads = [self.read(x, self.facts[x]) for x in shown]
        with suppress(Unsuitable):
            reads += self.backward(ends)
        self.rng.shuffle(reads)
        hidden = [f"del {x}" for x in self.results if f'"{x}' not in "".join(reads)]
        return Program((*self.statements, *hidden, *reads), tuple(self.sizes))


def from_templates(torch, seed: int, varying: bool = False, layer: bool = False) -> Program:
    """A few ops of the catalog, after one of `layers` if `layer` is set."""
    rng = random.Random(seed)

    def size() -> int:
        return rng.randint(1, 9) if rng.random() < 0.4 else rng.randint(2, 50)

    width = size()
    sizes = [(size(), width if rng.random() < 0.4 else size()) for _ in range(4 if varying else 1)]
    trial = Trial(torch, rng, sizes)
    while not trial.attempt(trial.add_layer if layer else trial.add_input):
        pass
    for _ in range(rng.choice([0, 0, 1, 2]) if layer else rng.randint(2, 7)):
        trial.add_op(*rng.choice(TEMPLATES))
    return trial.finish()
