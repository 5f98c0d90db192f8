"""Whatever Python state a function reads or changes, a replay is never stale."""

import _ctypes
import argparse
import collections
import contextvars
import ctypes
import dataclasses
import functools
import io
import itertools
import os
import queue
import random
import threading
import types
import weakref

import numpy as np
import pytest
from replay.twin_runs import compare, given, runs

import aakaar
from aakaar import nn
from support.reference import create

pytestmark = pytest.mark.cpu_only  # guards on Python are the same for every device

KEPT_ALIVE = []
SCALE = 2
TABLE = {"scales": [2]}


def helper(x):
    return x * SCALE * TABLE["scales"][-1]


@dataclasses.dataclass(slots=True)
class Slotted:
    scale: int = 2


class Plain:
    def __init__(self):
        self.scale = 2

    @property
    def derived(self):
        return self.scale + 1


def _class_attribute():
    class Base:
        scale = 2

    class Config(Base):
        pass

    config = Config()
    return lambda: config.scale, lambda n: setattr({3: Base, 4: Config, 5: config}[n], "scale", n)


def _made_class():
    kind = dataclasses.make_dataclass("Made", [])
    config, kind.scale = kind(), 2
    return lambda: config.scale, lambda n: setattr(kind, "scale", n)


def _chain():
    nested = 2
    for _ in range(2000):
        nested = [nested]
    return lambda: len(nested)


def _attribute(config, read=lambda config: config.scale):
    config.scale = 2
    return lambda: read(config), lambda n: setattr(config, "scale", n)


def _missing_attribute(config):
    return lambda: getattr(config, "extra", 1), lambda n: setattr(config, "extra", n)


def _cell():
    scale = 2

    def change(n):
        nonlocal scale
        scale = n

    return lambda: scale, change


def _collection(collection, add):
    return lambda: sum(collection), getattr(collection, add)


def _default():
    def read(scale=2):
        return scale

    return read, lambda n: setattr(read, "__defaults__", (n,))


def _method():
    class Model:
        def scale(self):
            return 2

    model = Model()
    return lambda: model.scale(), lambda n: setattr(Model, "scale", lambda self: n)


def _through(wrap):
    read, change = _cell()
    return wrap(read), change


def _bound_builtin():
    table = {"scale": 2}
    return functools.partial(table.get, "scale"), lambda n: table.update(scale=n)


def _weak_reference():
    config = Plain()
    reference = weakref.ref(config)
    return lambda: reference().scale, lambda n: setattr(config, "scale", n)


def _context_variable():
    variable = contextvars.ContextVar("scale", default=2)
    return lambda: variable.get(), variable.set


def _order():
    table = collections.OrderedDict({2: 0, 3: 0, 4: 0, 5: 0})
    return lambda: next(iter(table)), lambda n: table.move_to_end(n, last=False)


def _array_of_objects():
    objects = np.array([Plain()])
    return lambda: objects[0].scale, lambda n: setattr(objects[0], "scale", n)


def _mask():
    values = np.ma.array(np.arange(6.0), mask=False)
    return lambda: float(values.sum()), lambda n: values.__setitem__(n, np.ma.masked)


def _c_value():
    number = ctypes.c_int(2)
    return lambda: number.value, lambda n: setattr(number, "value", n)


def _exception():
    error = ValueError(2)
    return lambda: error.args[0], lambda n: setattr(error, "args", (n,))


STATE = {
    "array_of_objects": _array_of_objects,
    "mask": _mask,
    "c_value": _c_value,
    "exception": _exception,
    "format": lambda: _attribute(Plain(), lambda c: int("{0.scale}".format(c))),  # noqa: UP030, UP032
    "cell": _cell,
    "attribute": lambda: _attribute(Plain()),
    "property": lambda: _attribute(Plain(), lambda config: config.derived),
    "slot": lambda: _attribute(Slotted()),
    "namespace": lambda: _attribute(types.SimpleNamespace()),
    "module": lambda: _attribute(types.ModuleType("settings_of_a_user")),
    "thread_local": lambda: _attribute(threading.local()),
    "layer": lambda: _attribute(nn.Identity()),
    "of_a_tensor": lambda: _attribute(given(1)),
    "of_a_function": lambda: _attribute(lambda: None),
    "computed_name": lambda: _attribute(Plain(), lambda c: getattr(c, "".join(["sc", "ale"]))),
    "vars": lambda: _attribute(Plain(), lambda config: sum(vars(config).values())),
    "astuple": lambda: _attribute(Slotted(), lambda config: dataclasses.astuple(config)[0]),
    "made_class": _made_class,
    "class_attribute": _class_attribute,
    "missing_attribute": lambda: _missing_attribute(Plain()),
    "missing_from_a_tensor": lambda: _missing_attribute(given(1)),
    "list": lambda: _collection([2], "append"),
    "set": lambda: _collection({2}, "add"),
    "deque": lambda: _collection(collections.deque([2], maxlen=1), "append"),
    "user_list": lambda: _collection(collections.UserList([2]), "append"),
    "default": _default,
    "method": _method,
    "decorated": lambda: _through(aakaar.no_grad()),
    "nested_jit": lambda: _through(aakaar.jit),
    "bound_builtin": _bound_builtin,
    "weak_reference": _weak_reference,
    "context_variable": _context_variable,
    "order": _order,
}


@pytest.mark.parametrize("kind", STATE)
def test_a_change_of_state_is_seen(kind):
    def scenario(jit):
        read, change = STATE[kind]()
        f = jit(lambda x: x * read())
        for n in (3, 4, 5):
            yield from (f(given(4)), f(given(4, seed=n)))
            change(n)
        yield f(given(4))

    assert compare(scenario) == 4


def test_the_globals_of_a_helper(monkeypatch):
    def scenario(jit):
        monkeypatch.setitem(globals(), "SCALE", 2)
        monkeypatch.setitem(TABLE, "scales", [2])
        f = jit(lambda x: helper(x) + abs(-1))
        yield from (f(given(4)), f(given(4)))
        globals()["SCALE"] = 3
        yield f(given(4))
        TABLE["scales"][0] = 5
        yield f(given(4))
        with monkeypatch.context() as patch:
            patch.setitem(globals(), "abs", lambda n: 9)
            yield f(given(4))
        yield f(given(4))

    assert compare(scenario) == 4


@runs(1)
def test_state_that_is_not_read_may_change(jit):
    trainer = types.SimpleNamespace(layer=create(nn.Linear, 4, 2), sum=0, history=[])
    f = jit(lambda x: trainer.layer(x).sum())
    for n in range(3):
        trainer.sum += 1
        trainer.history.append(n)
        setattr(trainer, f"new{n}", n)
        yield f(given(4))


@runs(1)
def test_tensors_are_read_from_where_they_are_now(jit):
    bias, table = given(4), {"w": [given(4)]}
    f = jit(lambda x: x * table["w"][0] + bias)
    for n in range(4):
        yield f(given(4))
        bias = given(4, seed=n + 1) * 2
        table["w"][0].add_(1) if n % 2 else table.update(w=[given(4, seed=n + 9)])


@runs(3)
def test_assignments_are_repeated(jit):
    state, total, losses = types.SimpleNamespace(hidden=None, steps=0), given(4), []

    @jit
    def f(x, rate):
        nonlocal total
        state.hidden = (x, x) if state.hidden is None else (x + state.hidden[1], x * 2)
        state.steps += 1
        state.rate = rate * 2
        total = total + x
        losses.append((x.sum(), rate))

    state.rate = 1.0
    for n in range(5):
        f(given(4, seed=n).clone(), 0.5)
        yield vars(state), total, losses


@runs(4)
def test_a_counter_that_is_read_is_never_stale(jit):
    state = types.SimpleNamespace(steps=0)

    def scaled(x):
        return x * state.steps

    @jit
    def f(x):
        state.steps += 1
        return scaled(x)

    yield from (f(given(4)) for _ in range(4))


@runs(4, warns="both reads and adds to")
def test_a_list_that_is_read_after_it_grows(jit):
    log = []
    state = types.SimpleNamespace(entries=log)

    def scaled(x):
        return x * len(state.entries)

    @jit
    def f(x):
        log.append(1)
        return scaled(x)

    yield from (f(given(4)) for _ in range(4))


@runs(2)
def test_a_cache_that_fills_on_the_first_call(jit):
    cache = {}

    @jit
    def f(x):
        if x.shape not in cache:
            cache[x.shape] = aakaar.ones_like(x).cumsum(0)
        return x * cache[x.shape]

    for n in range(6):
        yield f(given(4, seed=n)), cache
        if n % 2:
            cache.clear()


@runs(1)
def test_a_function_that_is_made_for_each_call(jit):
    f = jit(lambda x, function: function(x))
    for n in range(3):
        yield f(given(4), (lambda w: lambda x: x * w)(given(4, seed=n)))


@pytest.mark.parametrize("size", [None, 4])
def test_tensors_in_an_lru_cache(size):
    def scenario(jit):
        noise = functools.lru_cache(size)(lambda count: create(aakaar.randn, count))
        f = jit(lambda x: x * noise(len(x)))
        for n in range(4):
            yield f(given(4, seed=n))
            noise(4).add_(1)

    assert compare(scenario) == 2


def _behind_an_address():
    KEPT_ALIVE.append(tensor := given(4))
    address = id(tensor)
    return lambda: _ctypes.PyObj_FromPtr(address)


def _through_a_queue():
    line = queue.SimpleQueue()
    return lambda: line.put(2) or line.get()


def _lines():
    file = io.StringIO("1\n2\n3\n4\n5\n")
    return lambda: int(file.readline())


def _shared_count():
    count = ctypes.c_int()

    def add():
        count.value += 1
        return 2

    return add


def _sets_a_variable():
    variable = contextvars.ContextVar("scale")
    return lambda: variable.set([]) and 2


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (lambda: random.seed(1) or (lambda: random.random()), "the module random"),
        (lambda: random.Random(1).random, "a Random"),
        (lambda: np.random.seed(1) or (lambda: np.random.rand()), "the module numpy.random"),
        (lambda: np.random.default_rng(1).random, "a Generator"),
        (lambda: itertools.count().__next__, "a count"),
        (lambda: functools.partial(next, (n for n in range(9))), "a generator"),
        (lambda: lambda: aakaar.manual_seed(3) and 2, "manual_seed"),
        (_chain, "RecursionError"),
        (_behind_an_address, "out of reach"),
        (_through_a_queue, "a SimpleQueue"),
        (_lines, "StringIO.readline()"),
        (lambda: lambda: len(os.urandom(2)), "urandom()"),
        (_shared_count, "changes the array count"),
        (_sets_a_variable, "sets the context variable"),
        (lambda: (lambda a: lambda: np.add(a, 1, out=a).item())(np.zeros(1)), "changes the array"),
    ],
)
def test_what_cannot_be_replayed_runs_plainly_and_says_why(source, reason):
    def scenario(jit):
        draw = source()
        draw()
        f = jit(lambda x: x * draw())
        yield from (f(given(4)) for _ in range(4))

    assert compare(scenario, warns=reason) == 4


@runs(20, warns="n keeps changing")
def test_state_that_never_repeats_is_named(jit):
    f = jit(lambda x: x * n)
    for n in range(20):  # noqa: B007
        yield f(given(4))


@pytest.mark.parametrize("count", [2, 8])
@pytest.mark.parametrize("make", [list, dict, Plain, lambda: [given(1)], lambda: given(1)])
def test_objects_that_become_one_are_noticed(make, count):
    def scenario(jit):
        f, objects = jit(lambda x, a: x * (a[0] is a[-1])), [make() for _ in range(count)]
        yield from (f(given(2), objects), f(given(2), objects))
        yield f(given(2), [*objects[:-1], objects[0]])

    assert compare(scenario) == 2


def test_the_environment(monkeypatch):
    def scenario(jit):
        f = jit(lambda x: x * int(os.getenv("SCALE_OF_A_TEST")))
        for scale in "2233":
            monkeypatch.setenv("SCALE_OF_A_TEST", scale)
            yield f(given(4))

    assert compare(scenario) == 2


@runs(2)
def test_a_float_argument_is_exactly_a_float(jit):
    f = jit(lambda x, scale: x * (scale if type(scale) is float else 0))
    yield from (f(given(4), scale) for scale in (2.0, 2.0, 3.0))


@runs(3)
def test_a_list_of_the_latest_results(jit):
    latest = collections.deque(maxlen=2)
    f = jit(lambda x: latest.append(x * 2))
    for n in range(6):
        yield f(given(4, seed=n)), list(latest)


def _bump(tally):
    def add():
        tally["n"] += 1

    return add


TALLIES = {
    "dict": (lambda: _bump({"n": 0}), "tally"),
    "counter": (lambda: _bump(collections.Counter()), "tally"),
    "list": (lambda: (lambda log: lambda: log.append(1))([]), "log"),
    "list_of_tensors": (lambda: (lambda log: lambda: log.append("a"))([given(1)]), "log"),
    "queue": (lambda: (lambda line: lambda: line.put(1))(queue.Queue()), "line.queue"),
}


@pytest.mark.parametrize("kind", TALLIES)
def test_a_tally_that_a_replay_leaves_out_is_named_once(kind, recwarn):
    make, path = TALLIES[kind]
    add = make()
    f = aakaar.jit(lambda x: add() or x + 1)
    f(given(4))
    assert not recwarn
    f(given(4)), f(given(4))
    [warning] = recwarn
    assert f"does not add to {path}," in str(warning.message)
    assert warning.filename == __file__


CALLS = 0


@runs(1)
def test_counters_in_variables_keep_counting(jit):
    start, left = CALLS, 9

    @jit
    def f(x):
        global CALLS
        nonlocal left
        CALLS += 2
        left -= 1
        return x + 1

    for _ in range(3):
        yield f(given(4)), CALLS - start, left


@runs(2)
def test_an_option_that_is_looked_for_in_parsed_arguments(jit):
    options = argparse.Namespace(rate=1)
    function = jit(lambda x: x * (2 if "doubled" in options else 1))
    for n in range(4):
        if n == 2:
            options.doubled = True
        yield function(given(3))
