"""Write random kernels that have no races, and run them as plain Python, one generator a thread."""

import math
import random
from types import SimpleNamespace

SLOTS = 4  # of the output, for each thread
COUNTERS = 5


class Author:
    """Integers stay small and floats are doubles, so Python's answers are exact."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.has_barriers = self.random.random() < 0.4
        self.integers, self.floats, self.functions = ["a", "b"], ["u", "v"], []
        self.names = 0

    def pick(self, *choices):
        choice = self.random.choice(choices)
        return choice() if callable(choice) else choice

    def integer(self, depth=2):
        if depth == 0:
            return self.pick(*self.integers, "i", "t", "n", str(self.random.randint(-9, 9)))
        a, b = self.integer(depth - 1), self.integer(self.random.randrange(depth))
        return self.pick(
            lambda: self.integer(0),
            f"({a} {self.pick('+', '-', '*', '&', '|', '^')} {b})",
            f"({a} {self.pick('//', '%')} ({b} or {self.pick('4', '-3')}))",
            f"({a} {self.pick('//', '%')} {self.pick('1', '8', '7', '-2', '-1')})",
            f"({a} {self.pick('<<', '>>')} ({b} & 7))",
            f"{self.pick('min', 'max')}({a}, {b}, 50)",
            f"{self.pick('abs', '-', '~', '+')}({a})",
            f"(({a} % 5) ** ({b} % 4))",
            f"w[({a}) % len(w)]",
            f"(w[i + {b} % 3] if i + 2 < len(w) else {a})",
            lambda: f"({a} if {self.flag(depth - 1)} else {b})",
            lambda: f"({self.flag(depth - 1)} + {a})",
            lambda: (
                f"{self.pick('int', 'round', 'math.floor', 'math.ceil')}({self.real(depth - 1)})"
            ),
            *(f"{name}({a}, {b}, i, t, n, w, x)" for name in self.functions),
        )

    def real(self, depth=2):
        if depth == 0:
            return self.pick(*self.floats, "gain", repr(self.random.randint(-20, 20) / 8), "x[i]")
        a, b = (
            self.real(depth - 1),
            self.pick(self.real, self.integer) if depth > 2 else self.real(0),
        )
        return self.pick(
            f"({a} {self.pick('+', '-', '*')} {b})",
            f"({a} {self.pick('/', '//', '%')} (abs({b}) + 0.75))",
            f"({a} % -1.5)",
            f"math.sqrt(abs({a}))",
            f"max({a}, {b})",
            lambda: f"({self.integer(depth - 1)} / 4 + {a})",
            lambda: f"x[{self.integer(depth - 1)} % len(x)]",
            lambda: f"({a} if {self.flag(depth - 1)} else {self.integer(0)})",
        )

    def flag(self, depth=1):
        side = self.pick(lambda: self.integer, lambda: self.integer, lambda: self.real)
        plain = f"({side(depth)} {self.pick('<', '<=', '>', '>=', '==', '!=')} {side(0)})"
        if depth == 0:
            return plain
        return self.pick(
            plain,
            f"(not {plain})",
            f"(-5 < {self.integer(1)} <= {self.integer(0)})",
            f"({plain} {self.pick('and', 'or')} {self.flag(depth - 1)})",
        )

    def block(self, depth, exits, is_together):
        """With `is_together`, all threads that have not returned run it: it may have barriers."""
        known, lines = list(self.integers), []
        for _ in range(self.random.randint(1, 3) + (depth == 3)):
            lines += self.statement(depth, exits, is_together)
        self.integers = known
        return ["    " + line for line in lines]

    def statement(self, depth, exits, is_together):
        kinds = ["integer", "float", "new", "swap", "exit", "exit"]
        kinds += ["store", "count"] if "return" in exits else []
        kinds += ["if", "if", "for", "for", "while"] * (depth > 0)
        kinds += ["exchange", "exchange", *["rounds", "blocks"] * (depth > 0)] * is_together
        self.names += 1
        name, target = f"k{self.names}", self.pick(*(x for x in self.integers if x[0] != "k"))
        leaves = [exits[0], "break", "continue"]
        match self.pick(*kinds):
            case "integer":
                return [f"{target} = {self.integer()} % 199 - 99"]
            case "float":
                return [f"{self.pick(*self.floats)} = {self.real()} % 64"]
            case "new":
                line = f"m{self.names} = {self.pick('i + n', 't - a', 'n * 2', 'i')}"
                self.integers.append(f"m{self.names}")
                return [line]
            case "swap":
                return [self.pick("a, b = b, a", "u, v = v, u", "a += 1", "u -= b")]
            case "exit":
                return [f"if {self.flag()} and {self.flag(0)}:", "    " + self.pick(*exits)]
            case "store":
                at = self.pick("i", f"i + {self.random.randrange(1, SLOTS - 1)} * len(x)")
                return [f"out[{at}] {self.pick('=', '+=')} {self.pick(self.real, self.integer)}"]
            case "count":
                return [f"ol.atomic_add({self.integer(1)}, counts, {self.integer(1)} % {COUNTERS})"]
            case "if":
                lines = [f"if {self.flag()}:", *self.block(depth - 1, exits, False)]
                more = self.pick("", "else:", lambda: f"elif {self.flag()}:")
                return lines + ([more, *self.block(depth - 1, exits, False)] if more else [])
            case "for":
                a, b = self.integer(1), self.integer(0)
                span = self.pick(
                    "3", f"{a} % 5", f"i, i + {a} % 9, 2", f"4, {a} % 6 - 3, {b} % 2 - 2"
                )
                self.integers.append(name)
                lines = [f"for {name} in range({span}):", *self.block(depth - 1, leaves, False)]
                self.integers.remove(name)
                return lines
            case "while":
                head = [f"{name} = {self.integer(1)} % 4", f"while {name} < 5 and {self.flag(0)}:"]
                self.integers.append(name)
                return [*head, f"    {name} += 1", *self.block(depth - 1, leaves, False)]
            case "exchange":
                other = f"ring[(t + {self.integer(1)}) % ol.get_bdim_x()]"
                return [f"ring[t] = {target}", "ol.barrier()", f"b = {other}", "ol.barrier()"]
            case "rounds":
                head = f"for {name} in range({self.pick('2', 'ol.get_bid_x()', 'n % 3')}):"
                return [head, *self.block(depth - 1, exits[:1], True)]
        lines = ["if ol.get_bid_x() % 2:", *self.block(depth - 1, exits[:1], True)]
        return [*lines, "else:", *self.block(depth - 1, exits[:1], True)]

    def source(self):
        lines = ["import math"]
        if self.random.random() < 0.3:
            lines += ["def helper(a, b, i, t, n, w, x, gain=0.5):", "    u, v = 1.5, a % 7"]
            lines += ["    a, b = a % 50, b % 50", *self.block(1, ["return a - 1"], False)]
            lines += ["    return b + int(u)"]
            self.functions.append("helper")
        pointers = ", ".join(f"{name}: ol.ptr" for name in ("x", "w", "out", "counts"))
        return "\n".join(
            [
                *lines,
                f"def drawn({pointers}, n: int, gain: float):",
                "    ring = ol.shared(ol.get_bdim_x(), ol.int64)",
                "    i, t = ol.get_global_id(), ol.get_tid_x()",
                "    a, b, u, v = w[i], n, x[i], 0",
                *self.block(3, ["return"], self.has_barriers),
                f"    out[i + {SLOTS - 1} * len(x)] = a + 256 * b + u / 3 - v",
            ]
        )


def run_in_python(source, x, w, out, counts, block, **scalars):
    """Threads take turns to run as far as their next barrier."""
    at = SimpleNamespace()

    def atomic_add(value, array, index):
        array[index] += value

    ol = SimpleNamespace(
        ptr=list,
        int64=int,
        atomic_add=atomic_add,
        shared=lambda size, dtype: at.ring,
        get_tid_x=lambda: at.thread,
        get_bid_x=lambda: at.block,
        get_bdim_x=lambda: block,
        get_global_id=lambda: at.block * block + at.thread,
    )
    names = {"ol": ol, "math": math}
    exec(source.replace("ol.barrier()", "yield") + "\n    yield", names)
    for at.block, first in enumerate(range(0, len(x), block)):
        at.ring, size = [0] * block, min(block, len(x) - first)
        threads = {n: names["drawn"](x, w, out, counts, **scalars) for n in range(size)}
        while threads:
            for at.thread in list(threads):
                if next(threads[at.thread], "done"):
                    del threads[at.thread]
