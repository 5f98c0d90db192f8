"""Seeded programs whose function reads and changes Python's state, by every route that we know.

A variable is an int that is kept somewhere, with its ways to be read and written. The function uses
a few; between its calls, the program writes to them from outside.
"""

import random
from typing import NamedTuple

PRELUDE = """
import abc, collections, contextvars, copy, ctypes, dataclasses, enum, functools, inspect, io
import itertools, json, logging, math, operator, os, pathlib, re, string, sys, threading, types
import weakref
import numpy as np
import aakaar
from aakaar import nn

class Plain:
    shared = 1
    def __init__(self): self.value = 1
    @property
    def derived(self): return self.value
    def method(self): return self.value
    def __len__(self): return self.value
    def __format__(self, spec): return str(self.value)
class Derived(Plain):
    def method(self): return super().method()
class Slotted:
    __slots__ = ("value",)
    def __init__(self): self.value = 1
class Proxy:
    def __init__(self): self.inner = Plain()
    def __getattr__(self, name): return getattr(self.inner, name)
@dataclasses.dataclass
class Record:
    value: int = 1
class Net(nn.Module):
    def __init__(self): self.value = 1
    def forward(self): return self.value
def closure():
    value = 1
    def read(): return value
    def write(new):
        nonlocal value
        value = new
    return read, write
def with_value(thing):
    thing.value = 1
    return thing
def constant(value):
    return lambda *_: value
def defined(source):
    exec(source, variables := {})
    return variables["f"]
fetch, store, show, kind_of, template = getattr, setattr, repr, type, "{0.value}"
logger = logging.Logger("state")
logger.addHandler(logging.StreamHandler(sys.stdout))
"""


class Variable(NamedTuple):
    """In each piece of code, $ stands for its name and # for the value to write."""

    setup: str
    reads: list[str]
    writes: list[str]


ATTRIBUTE_READS = [
    "$.value",
    "getattr($, 'value')",
    "getattr($, 'val' + 'ue'[:n + 9])",
    "fetch($, 'value')",
    "operator.attrgetter('value')($)",
    "int(template.format($))",
    "int('{0.value}'.format($))",
    "int(str.format(template, $))",
    "[x.value for x in [$]][0]",
    "next(map(lambda x: x.value, [$]))",
    "functools.partial(getattr, $)('value')",
    "($ if n >= 0 else None).value",
]
DICT_READS = ["vars($)['value']", "$.__dict__['value']", "inspect.getattr_static($, 'value')"]
ATTRIBUTE_WRITES = ["$.value = #", "$.value += 1", "setattr($, 'value', #)", "store($, 'value', #)"]


def _attribute(setup, *reads):
    return Variable(f"$ = {setup}", [*ATTRIBUTE_READS, *reads, *reads], ATTRIBUTE_WRITES)


def _item(setup, key, *reads):
    return Variable(f"$ = {setup}", [f"int($[{key}])", *reads], [f"$[{key}] = #", f"$[{key}] += 1"])


VARIABLES = [
    Variable("$ = 1", ["$", "$", "globals()['$']", "eval('$')"], ["$ = #", "$ += 1"]),
    _attribute("Plain()", *DICT_READS, "$.derived", "$.method()", "len($)", "int(f'{$}')"),
    _attribute("Derived()", "$.method()", "copy.copy($).value", "Plain.method($)"),
    _attribute("Slotted()", "Slotted.value.__get__($)"),
    _attribute("Record()", "dataclasses.astuple($)[0]", "int($ == Record())", "len(show($))"),
    _attribute("Net()", *DICT_READS, "$()"),
    _attribute("types.SimpleNamespace(value=1)", "len(repr($))", "int($ == with_value(type($)()))"),
    _attribute("with_value(types.ModuleType('settings'))", *DICT_READS),
    _attribute("with_value(threading.local())"),
    _attribute("with_value(aakaar.zeros(1))"),
    _attribute("with_value(lambda: 0)"),
    _attribute("with_value(type('Made', (), {}))", "$().value"),
    _attribute("ctypes.c_int(1)"),
    Variable("$ = Proxy()", ["$.value", "$.method()"], ["$.inner.value = #", "$.value = #"]),
    Variable(
        "$ = type('Own', (Plain,), {})()",
        ["$.shared", "type($).shared", "$.__class__.shared"],
        ["$.shared = #", "type($).shared = #", "Plain.shared = #", "vars($).pop('shared', 0)"],
    ),
    Variable(
        "$ = type('Own', (Plain,), {})()",
        ["$.method()", "len($)", "int(bool($))"],
        [
            "type($).method = constant(#)",
            "$.method = constant(#)",
            "type($).__len__ = constant(#)",
            "type($).__bool__ = constant(# % 2 == 0)",
            "$.__class__ = type('Other', (Plain,), {'method': constant(#)})",
        ],
    ),
    Variable(
        "$ = Plain()",
        ["getattr($, 'extra', 1)", "int(hasattr($, 'extra'))", "len(vars($))", "len(dir($))"],
        ["$.extra = #", "vars($).pop('extra', 0)"],
    ),
    Variable("$ = Plain(); $_ = weakref.ref($)", ["$_().value"], ["$.value = #"]),
    Variable("$, $_ = closure()", ["$()", "$.__closure__[0].cell_contents"], ["$_(#)"]),
    Variable(
        "$ = defined('def f(a=1, *, b=0): return a + b')",
        ["$()", "$.__defaults__[0]", "len($.__name__)"],
        [
            "$.__defaults__ = (#,)",
            "$.__kwdefaults__['b'] = #",
            "$.__name__ = 'f' * #",
            "$.__code__ = defined(f'def f(a, *, b): return {#}').__code__",
        ],
    ),
    Variable(
        "$ = enum.Enum('Choice', 'ONE').ONE; $.weight = 1", ["$.weight + $.value"], ["$.weight = #"]
    ),
    _item("{'key': 1}", "'key'", "$.get('key')", "sum($.values())", "len(json.dumps($))"),
    _item("[1, 2]", 0, "sum($)", "max($)", "int('%d' % $[0])", "sorted($)[0]"),
    _item("collections.Counter()", "'key'", "$.total()"),
    _item("collections.defaultdict(int)", "'key'", "len($)"),
    _item("collections.UserDict(key=1)", "'key'", "$.get('key')"),
    _item("collections.deque([1], maxlen=2)", 0),
    _item("np.ones(2, int)", 0, "int($.sum())", "int(np.sum($))", "aakaar.tensor($)[0]"),
    _item("bytearray(1)", 0, "sum($)"),
    Variable("$ = np.ones(2, int); $_ = $[1:]", ["int($_.base[0])"], ["$[0] = #"]),
    Variable("$ = np.ones(1, 'i4,i4'); $_ = $[0]", ["int($_['f0'])"], ["$['f0'] = #"]),
    Variable(
        "$ = np.ones(4, 'f4'); $_ = aakaar.from_numpy($)",
        ["$_[0]", "$_.sum()", "int($[0])", "$_[aakaar.tensor([n % 4])]"],
        ["$[0] = #", "$_.add_(1)", "$_[0] = #"],
    ),
    Variable(
        "$ = aakaar.ones(())", ["$", "$.item()", "(2 if $ > 2 else 3)"], ["$.fill_(#)", "$ = $ + 1"]
    ),
    Variable("$ = []", ["len($)", "sum($[-1:])"], ["$.append(#)", "$.append(#)", "$.clear()"]),
    Variable("$ = set()", ["len($)", "int(2 in $)"], ["$.add(#)", "$.discard(#)"]),
    Variable("$ = itertools.count()", ["next($)"], ["next($)"]),
    Variable("$ = contextvars.ContextVar('v', default=1)", ["$.get()"], ["$.set(#)"]),
    Variable(
        "$ = Plain(); $_ = functools.cache(lambda: $.value)",
        ["$_()", "$_.cache_info().hits"],
        ["$.value = #; $_.cache_clear()"],
    ),
    Variable("$ = io.StringIO()", ["len($.getvalue())"], ["$.write('x')", "print(#, file=$)"]),
    Variable(
        "$ = os.path.join(FOLDER, '$')",
        ["int(os.path.exists($))", "len(os.listdir(FOLDER))", "int(pathlib.Path($).exists())"],
        ["pathlib.Path($).write_text('x' * #)", "pathlib.Path($).unlink(missing_ok=True)"],
    ),
    Variable(
        "os.environ['STATE_$'] = '1'",
        ["int(os.environ['STATE_$'])", "int(os.getenv('STATE_$'))"],
        ["os.environ['STATE_$'] = str(#)"],
    ),
    Variable(
        "",
        ["int(logger.isEnabledFor(20))", "logger.level", "logger.getEffectiveLevel()"],
        ["logger.setLevel(# * 10); logger._cache.clear()"],
    ),
    Variable("", ["int(math.tau)", "int(__import__('math').tau)"], ["math.tau = #"]),
    Variable("", ["len(string.octdigits)"], ["string.octdigits = 'x' * #"]),
    Variable("", ["int(np.euler_gamma)"], ["np.euler_gamma = #"]),
    Variable("", ["aakaar.get_num_threads()"], ["aakaar.set_num_threads(# % 2 + 1)"]),
    Variable("$ = nn.Softplus()", ["$(aakaar.ones(()))"], ["nn.Softplus.forward = constant(#)"]),
    Variable(
        "$ = nn.LeakyReLU(1)", ["$(-aakaar.ones(()))", "len(repr($))"], ["$.negative_slope = #"]
    ),
    Variable("", ["nn.functional.mish(aakaar.ones(()))"], ["nn.functional.mish = constant(#)"]),
    Variable("", ["aakaar.ones(()).erfc()"], ["aakaar.Tensor.erfc = constant(#)"]),
    Variable("", ["+aakaar.ones(())"], ["aakaar.Tensor.__pos__ = constant(#)"]),
    Variable("$ = abc.ABCMeta('Abstract', (), {})", ["int(isinstance(n, $))"], ["$.register(int)"]),
]

# `f` is a float argument, and `n` an int. They are in a list too.
OTHER_STATEMENTS = [
    "t = t * f",
    "t = t + (1 if type(given[0]) is float else 2)",
    "t = t + (1 if kind_of(f) is float else 2)",
    "t = t * len(json.dumps(given))",
    "t = t.tanh() + aakaar.rand_like(t)",
    "print('at', n, f)",
    "logger.info('at %s', f)",
    "sys.stdout.write(f'{f}')",
]


class Program(NamedTuple):
    setup: str  # which defines `body`
    calls: list[tuple[str, float, int]]  # what to do before each, and its arguments
    state: str  # an expression for all that the variables hold


def generate(seed):
    rng = random.Random(seed)
    variables = {f"v{n}": kind for n, kind in enumerate(rng.sample(VARIABLES, rng.randint(1, 3)))}

    def code(table, value=""):
        name = rng.choice(list(variables))
        return rng.choice(getattr(variables[name], table)).replace("$", name).replace("#", value)

    def statement():
        [kind] = rng.choices(["read", "write", "other"], [6, 2, 1])
        if kind == "other":
            return rng.choice(OTHER_STATEMENTS)
        if kind == "write":
            return code("writes", rng.choice(["2", "(n + 1)"]))
        return f"t = t * 0.5 + {code('reads')}"

    lines = [f"global {', '.join(variables)}", "f, n = given"]
    for _ in range(rng.randint(1, 4)):
        is_conditional = rng.random() < 0.25
        lines += ["if n == 1:", f"    {statement()}"] if is_conditional else [statement()]
    setups = [kind.setup.replace("$", name) for name, kind in variables.items()]
    setup = "\n".join(
        [*setups, "def body(t, given):", *(f"    {x}" for x in lines), "    return t"]
    )
    calls = [
        (
            code("writes", str(rng.randint(1, 4))) if rng.random() < 0.35 else "",
            rng.choice([0.5, 0.5, 1.5]),
            int(rng.random() < 0.2),
        )
        for _ in range(14)
    ]
    reads = [kind.reads[0].replace("$", name) for name, kind in variables.items()]
    return Program(setup, calls, f"[{', '.join(reads)}]")
