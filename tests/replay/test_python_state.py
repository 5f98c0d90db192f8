"""Whatever Python state a function reads or changes, a replay is never stale."""

import _ctypes
import argparse
import builtins
import collections
import contextlib
import contextvars
import ctypes
import dataclasses
import enum
import functools
import inspect
import io
import itertools
import json
import logging
import math
import os
import queue
import random
import sys
import threading
import types
import typing
import warnings
import weakref
from unittest import mock

import numpy as np
import pytest
from replay.twin_runs import compare, given, runs

import aakaar
from aakaar import nn
from aakaar.replay import versions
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


def _limits():
    kinds, config = {3: np.int16, 4: np.int32, 5: np.uint8}, Plain()
    config.limits = np.iinfo(np.int8)
    return lambda: config.limits.max, lambda n: setattr(config, "limits", np.iinfo(kinds[n]))


def _lazy_module():
    module = types.ModuleType("settings_of_a_user")
    module.__getattr__ = lambda name: 2
    return lambda: module.scale, lambda n: setattr(module, "scale", n)


STATE = {
    "aliased_getattr": lambda: _attribute(Plain(), lambda c, fetch=getattr: fetch(c, "scale")),
    "format_of_a_variable": lambda: _attribute(Plain(), lambda c, t="{0.scale}": int(t.format(c))),
    "equality_in_c": lambda: _attribute(
        types.SimpleNamespace(), lambda c: sum(c == types.SimpleNamespace(scale=n) for n in (2, 4))
    ),
    "limits_of_a_type": _limits,
    "lazy_module": _lazy_module,
    "enum_member": lambda: _attribute(enum.Enum("Choice", "ONE").ONE),
    "format": lambda: _attribute(Plain(), lambda c: int("{0.scale}".format(c))),  # noqa: UP030, UP032
    "cell": _cell,
    "attribute": lambda: _attribute(Plain()),
    "property": lambda: _attribute(Plain(), lambda config: config.derived),
    "slot": lambda: _attribute(Slotted()),
    "namespace": lambda: _attribute(types.SimpleNamespace()),
    "module": lambda: _attribute(types.ModuleType("settings_of_a_user")),
    "layer": lambda: _attribute(nn.Identity()),
    "of_a_tensor": lambda: _attribute(given(1)),
    "of_a_function": lambda: _attribute(lambda: None),
    "computed_name": lambda: _attribute(Plain(), lambda c: getattr(c, "".join(["sc", "ale"]))),
    "vars": lambda: _attribute(Plain(), lambda config: sum(vars(config).values())),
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
    "order": _order,
}


def _record_of_a_table():
    table = np.array([(2, 0.5)], "i4,f4")
    record = table[0]
    return lambda: int(record["f0"]), lambda n: table.__setitem__("f0", n)


def _foreign_tensor():
    gain = pytest.importorskip("torch").tensor(2.0)
    return lambda: gain.item(), gain.fill_


HIDDEN_STATE = {
    "array_of_objects": _array_of_objects,
    "mask": _mask,
    "c_value": _c_value,
    "exception": _exception,
    "thread_local": lambda: _attribute(threading.local()),
    "astuple": lambda: _attribute(Slotted(), lambda config: dataclasses.astuple(config)[0]),
    "getattr_static": lambda: _attribute(Plain(), lambda c: inspect.getattr_static(c, "scale")),
    "context_variable": _context_variable,
    "record_of_a_table": _record_of_a_table,
    "foreign_tensor": _foreign_tensor,
}
# One for each of the four values, but for these, where the int comes to be traced.
RECORDINGS = dict.fromkeys(("cell", "attribute", "property", "slot", "namespace", "module"), 2)
RECORDINGS |= dict.fromkeys(("layer", "of_a_tensor", "of_a_function", "computed_name", "vars"), 2)
RECORDINGS |= dict.fromkeys(("aliased_getattr", "enum_member", "decorated", "nested_jit"), 2)
RECORDINGS |= {"bound_builtin": 2, "weak_reference": 2, "equality_in_c": 3, "lazy_module": 3}
RECORDINGS |= {"missing_attribute": 3, "missing_from_a_tensor": 3}


@pytest.mark.parametrize("kind", STATE | HIDDEN_STATE)
def test_a_change_of_state_is_seen(kind):
    def scenario(jit):
        read, change = (STATE | HIDDEN_STATE)[kind]()
        f = jit(lambda x: x * read())
        for n in (3, 4, 5):
            yield from (f(given(4)), f(given(4, seed=n)))
            change(n)
        yield f(given(4))

    if kind in STATE:
        assert compare(scenario) == RECORDINGS.get(kind, 4)
    else:
        assert compare(scenario, warns="as if it were undecorated") == 7


PATCHES = {
    "layer": (nn.ReLU, "forward", lambda self, x: x.abs()),
    "base_class": (nn.Module, "__call__", lambda self, x: x.abs()),
    "function": (nn.functional, "tanh", lambda x: x * 10),
    "method": (aakaar.Tensor, "sin", lambda x: x * 10),
    "operator": (aakaar.Tensor, "__mul__", lambda x, n: x - n),
    "library": (math, "pi", 3),
    "builtin": (builtins, "divmod", lambda a, b: (7, 7)),
}


@pytest.mark.parametrize("name", PATCHES)
def test_a_patch_is_seen_as_it_comes_and_goes(name):
    def scenario(jit):
        layer = nn.ReLU()
        f = jit(lambda x: nn.functional.tanh(layer(x)).sin() * math.pi + divmod(5, 2)[0])
        for _ in range(2):
            yield from (f(given(4)), f(given(4)))
            with mock.patch.object(*PATCHES[name]):
                patched = f(given(4)), f(given(4))
            yield patched

    assert compare(scenario) == 2


def test_a_patch_of_one_modules_call_is_seen():
    def scenario(jit):
        layer = nn.ReLU()
        f = jit(lambda x: layer(x))
        yield from (f(given(4)), f(given(4)))
        layer._call_impl = lambda x: x - 5
        assert layer(aakaar.zeros(())).item() == -5
        yield from (f(given(4)), f(given(4)))
        del layer._call_impl
        yield f(given(4))

    assert compare(scenario) == 2


def test_a_class_is_guarded_by_one_comparison():
    class Config(Plain):
        pass

    version = versions.Version(Config)
    assert versions.TAGS_FOLLOW_CHANGES and version.tag.value == version.number
    with mock.patch.object(Plain, "derived", 3):
        assert version.tag.value != version.number and not version.is_unchanged()
    assert version.is_unchanged() and version.tag.value == version.number


@runs(2)
def test_the_level_of_a_logger(jit):
    log = logging.Logger("a test's", logging.WARNING)
    f = jit(lambda x: x * (3 if log.level <= logging.DEBUG else 2))
    yield from (f(given(4)), f(given(4)))
    log.setLevel(logging.DEBUG)
    yield from (f(given(4)), f(given(4)))


@runs(1)
def test_a_line_that_does_not_run_is_no_obstacle(jit):
    @jit
    def f(x):
        assert x.ndim == 1, f"{x.shape}"
        if x.dtype is aakaar.int8:
            print(random.random())
        return x * math.sqrt(np.prod(x.shape))

    yield from (f(given(4, seed=n)) for n in range(3))


def test_the_world_outside_is_read_and_written_on_every_call(tmp_path, monkeypatch, capsys):
    def scenario(jit):
        monkeypatch.setenv("PHASE_OF_A_TEST", "outside")
        path = tmp_path / "flag"
        path.unlink(missing_ok=True)
        log = logging.Logger("a test's")
        log.addHandler(logging.StreamHandler(sys.stdout))
        effects = [
            lambda x, rate: x * (3 if os.path.exists(path) else 2),
            lambda x, rate: path.write_text(json.dumps({"rate": rate})),
            lambda x, rate: os.environ.update(PHASE_OF_A_TEST="inside"),
            lambda x, rate: print(type(rate), rate),
            lambda x, rate: log.info("rate %s", rate),
        ]
        for f in map(jit, effects):
            for n in range(4):
                os.environ["PHASE_OF_A_TEST"] = "outside"
                path.write_text("") if n % 2 else path.unlink(missing_ok=True)
                yield f(given(2), 0.5), path.exists() and path.read_text()
                yield os.environ["PHASE_OF_A_TEST"], capsys.readouterr().out

    assert compare(scenario, warns=...) == 20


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


@runs(2)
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

    assert compare(scenario, warns="lru_cache") == 4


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
        (lambda: random.seed(1) or (lambda: random.random()), "a Random"),
        (lambda: random.Random(1).random, "a Random"),
        (lambda: np.random.seed(1) or (lambda: np.random.rand()), "numpy.random.rand"),
        (lambda: np.random.default_rng(1).random, "whose state is hidden"),
        (lambda: itertools.count().__next__, "a count"),
        (lambda: functools.partial(next, (n for n in range(9))), "a generator"),
        (lambda: lambda: aakaar.manual_seed(3) and 2, "manual_seed"),
        (_chain, "RecursionError"),
        (_behind_an_address, "PyObj_FromPtr()"),
        (_through_a_queue, "a SimpleQueue"),
        (_lines, "a StringIO"),
        (lambda: lambda: len(os.urandom(2)), "urandom()"),
        (_shared_count, "a c_int"),
        (_sets_a_variable, "a ContextVar"),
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
    f = jit(lambda x: x * math.sqrt(n))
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


@runs(2)
def test_so_is_one_inside_a_container(jit):
    f = jit(lambda x, scales: x * (scales[0] if type(scales[0]) is float else 0))
    yield from (f(given(4), [scale]) for scale in (2.0, 2.0, 3.0))


@runs(3)
def test_a_list_of_the_latest_results(jit):
    latest = collections.deque(maxlen=2)
    f = jit(lambda x: latest.append(x * 2))
    for n in range(6):
        yield f(given(4, seed=n)), list(latest)


TALLIES = {
    "dict": (lambda: {"n": 0, "other": 5}, 1),
    "counter": (collections.Counter, 2),
    "defaultdict": (lambda: collections.defaultdict(int), 2),
}


@pytest.mark.parametrize("kind", TALLIES)
def test_tallies_and_logs_count_every_call(kind):
    def scenario(jit):
        tally, events = TALLIES[kind][0](), []

        @jit
        def f(x):
            tally["n"] += 2
            events.append("step")
            return x + 1

        for n in range(5):
            yield f(given(4)), tally, events
            tally["n"] *= n

    assert compare(scenario) == TALLIES[kind][1]


@pytest.mark.parametrize("kind", [dict, collections.OrderedDict])
def test_a_replay_assigns_items_while_the_caller_iterates(kind):
    def scenario(jit):
        meters = kind(gone=None, a=given(1), b=given(1), c=given(1))
        del meters["gone"]
        f = jit(lambda key: meters.__setitem__(key, meters[key] + 1))
        for _ in range(3):
            yield [f(key) or key for key in meters], meters

    assert compare(scenario) <= 6


@runs(1)
def test_a_hook_that_is_there_for_the_length_of_the_call(jit):
    layer = nn.Identity()
    layer.register_forward_hook(lambda *_: None)

    def double(module, args, result):
        return result * 2

    @jit
    def f(x):
        with layer.register_forward_hook(double):
            return layer(x)

    yield from ((f(given(2)), layer(given(2))) for _ in range(3))


@runs(1)
def test_context_managers_and_annotations(jit):
    state = types.SimpleNamespace(scale=1)

    @contextlib.contextmanager
    def scaled(scale):
        before, state.scale = state.scale, scale
        yield
        state.scale = before

    @jit
    def f(batch):
        def inner(x: typing.Optional[aakaar.Tensor]):  # noqa: UP045
            return x * state.scale

        with scaled(3), aakaar.no_grad():
            return inner(batch["x"]) if isinstance(batch, typing.Mapping) else None

    yield from (f({"x": given(2, seed=n)}) for n in range(3))


def test_what_another_thread_changes_during_a_recording_is_not_repeated():
    go, log = threading.Event(), []
    thread = threading.Thread(target=lambda: go.wait() and log.append("other"))
    variables = {"__name__": "aakaar.replay.probe", "go": go, "thread": thread}
    unseen = eval("lambda: go.set() or thread.join()", variables)  # jit trusts it as its own
    thread.start()
    f = aakaar.jit(lambda: log.append("own") or unseen())
    for _ in range(5):
        f()
    assert collections.Counter(log) == {"own": 5, "other": 1}


@pytest.mark.parametrize("write", [lambda w, _: w.data.add_(1), lambda _, sgd: sgd.step()])
def test_what_another_thread_writes_during_a_recording_is_not_repeated(write):
    go, w = threading.Event(), nn.Parameter(aakaar.zeros(4))
    w.grad, sgd = -aakaar.ones(4), aakaar.optim.SGD([w], lr=1)
    thread = threading.Thread(target=lambda: go.wait() and write(w, sgd))
    variables = {"__name__": "aakaar.replay.probe", "go": go, "thread": thread}
    unseen = eval("lambda: go.set() or thread.join()", variables)
    thread.start()
    f = aakaar.jit(lambda: unseen() or w.detach() * 2, strict=True)
    assert [f().tolist() for _ in range(4)] == [[2] * 4] * 4


def test_numpy_and_warnings_obey_their_settings():
    logarithm = aakaar.jit(lambda: np.log(np.zeros(1)))
    loss = aakaar.jit(lambda: nn.functional.mse_loss(aakaar.ones(2, 2), aakaar.ones(2)))
    with np.errstate(divide="ignore"), warnings.catch_warnings(action="ignore"):
        logarithm(), loss(), logarithm(), loss()
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        logarithm()
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning):
        loss()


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
