"""`jit` as an object, its errors, and its bounds."""

import contextlib
import copy
import cProfile
import gc
import pickle
import sys
import threading
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from replay.twin_runs import Runs, compare, given, runs

import aakaar
from aakaar import nn
from aakaar.replay import jitted
from support.reference import assert_equal, create, make, read

READS = {
    "item": lambda x: x.sum().item(),
    "numpy": lambda x: x.numpy(),
    "if": lambda x: 1 if x.sum() > 0 else 0,
    "repr": repr,
    "mask": lambda x: x[x > 0],
    "nonzero": lambda x: x.nonzero(),
    "outside": lambda x, other=aakaar.ones(1): float(other),  # noqa: B008
}


@pytest.mark.parametrize("name", READS)
def test_reading_a_value_runs_the_function_undecorated(name):
    def scenario(jit):
        f = jit(lambda x: READS[name](x.mul_(-2).realize()))
        yield from (f(given(4, seed=n)) for n in range(jitted.MOST_CREDIT + 3))

    assert compare(scenario, warns="it reads a tensor's value") == jitted.MOST_CREDIT + 3


@pytest.mark.parametrize("name", READS)
def test_reading_a_value_is_an_error_if_strict(name):
    def forward(x):
        return READS[name](x)

    f, x, tracer = aakaar.jit(forward, strict=True), given(4), sys.gettrace()
    for _ in range(jitted.MOST_CREDIT + 3):  # recorded or not
        with pytest.raises(RuntimeError, match=r"forward cannot be .* reads .*test_decorator.py"):
            f(x)
    assert (x * 0).sum().item() == 0 and sys.gettrace() is tracer


@pytest.mark.cpu_only
def test_the_warning_comes_once_and_names_the_line(capsys):
    @aakaar.jit
    def f(x, is_loud):
        if is_loud:
            print("here")
        return x + 1

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for is_loud in (False, False, True, False, True, True, True):
            f(given(2), is_loud)
    [warning] = caught
    line = f.__wrapped__.__code__.co_firstlineno + 3
    assert str(warning.message).endswith(
        f"print(), whose effects are not known (at {__file__}:{line})"
    )
    assert (warning.category, warning.filename) == (RuntimeWarning, __file__)
    assert capsys.readouterr().out == "here\n" * 4


@pytest.mark.cpu_only
def test_strict_stops_before_the_line_and_cannot_be_caught_inside(capsys):
    @aakaar.jit(strict=True)
    def f(x):
        with contextlib.suppress(RuntimeError):
            print("here")
        return x + 1

    with pytest.raises(RuntimeError, match="f cannot be replayed, because it uses print"):
        f(given(2))
    assert capsys.readouterr().out == ""


@pytest.mark.cpu_only
@pytest.mark.parametrize("argument", [int, given], ids=["value", "shape"])
def test_strict_refuses_what_keeps_changing(argument):
    f = aakaar.jit(aakaar.jit(lambda x, n: x * len(str(getattr(n, "shape", n)))), strict=True)
    with pytest.raises(RuntimeError, match="n keeps changing"):
        for n in range(2, 2 * jitted.MOST_CREDIT):
            f(given(2), argument(n))


@pytest.mark.cpu_only
def test_a_copy_of_a_strict_module_is_strict():
    model = nn.Identity()
    model.register_forward_hook(print)
    with pytest.raises(RuntimeError, match="print"):
        copy.deepcopy(aakaar.jit(model, strict=True))(given(2))


@pytest.mark.cpu_only
def test_a_jitted_function_replays_inside_one_that_cannot():
    calls = Runs()
    inner = aakaar.jit(lambda x: calls.add() or x + 1)
    outer = aakaar.jit(lambda x: (x.sum().item(), inner(x))[1])
    with pytest.warns(RuntimeWarning):
        results = [outer(given(2)) for _ in range(5)]
    assert_equal(results[-1], read(given(2) + 1))
    assert len(calls) == 1


def test_only_a_callable_can_be_jitted():
    with pytest.raises(TypeError, match="jit: expected a function or a module, not int"):
        aakaar.jit(3)


def test_a_bad_index_is_raised_by_the_call():
    f, table = aakaar.jit(lambda rows: table[rows]), given(3)
    for rows in ([5], [1], [5], [2]):
        if rows == [5]:
            with pytest.raises(IndexError, match=r"5 is out of range.*test_decorator.py"):
                f(make(rows, "int64"))
        else:
            assert_equal(f(make(rows, "int64")), read(table)[rows])


def test_an_exception_leaves_no_traced_scalar_behind():
    optimizer = aakaar.optim.Adam([given(2, requires_grad=True)], lr=0.5)
    rates = [0.25]

    def step(rates):
        optimizer.step()
        raise KeyError

    with pytest.raises(KeyError):
        aakaar.jit(step)(rates)
    [group] = optimizer.param_groups
    assert {type(x) for x in (group["lr"], *group["betas"], *rates)} == {float}


class Net(nn.Module):
    def __init__(self):
        self.layer = create(nn.Linear, 4, 2)

    @aakaar.jit
    def forward(self, x):
        """A layer."""
        return self.layer(x)


def test_a_method_serves_each_instance_and_keeps_none():
    x, first = given(4), Net()
    for net in (first, Net(), copy.deepcopy(first), first):
        assert_equal(net(x), read(net.layer(x)))
    assert Net.forward.__doc__ == "A layer." and len(Net.forward._recordings._replays) >= 1
    reference = weakref.ref(first)
    del first, net
    gc.collect()
    assert reference() is None


def test_a_jitted_module_keeps_its_methods():
    model = nn.Dropout(1.0)
    fast, x = aakaar.jit(model), given(4)
    assert not read(fast(x)).any()
    fast.eval()
    assert_equal(fast(x), read(x))
    assert_equal(copy.deepcopy(fast)(x), read(x))


@runs(1)
def test_realizing_inside_is_allowed(jit):
    f = jit(lambda x: (x * 2).realize() + 1)
    yield from (f(given(4, seed=n)) for n in range(3))


@pytest.mark.cpu_only
def test_recordings_are_bounded():
    f, x = aakaar.jit(lambda x, n: x * int(n)), make([1], "int64")
    for n in range(2 * jitted.MOST_RECORDINGS):
        assert [f(x, n).item() for _ in range(2)] == [n, n]
    assert len(f._recordings._replays) == jitted.MOST_RECORDINGS


@pytest.mark.cpu_only
def test_a_function_that_settles_down_is_replayed_again():
    calls = Runs()
    f = aakaar.jit(lambda x: calls.add() or x + 1)
    for size in range(2, 40):
        f(given(size))
    for _ in range(40):
        f(given(50))
    before = len(calls)
    assert_equal(f(given(50)), read(given(50)) + np.float32(1))
    assert len(calls) == before


def test_threads_share_a_function():
    w = given(4, 4)
    f = aakaar.jit(lambda x, scale: (x @ w) * scale)
    inputs = [given(2, 4, seed=n) for n in range(4)]
    barrier = threading.Barrier(len(inputs))

    def work(x):
        barrier.wait()
        return [read(f(x, float(n))) for n in range(20)]

    with ThreadPoolExecutor(len(inputs)) as pool:
        for x, found in zip(inputs, pool.map(work, inputs), strict=True):
            np.testing.assert_array_equal(found, [read((x @ w) * float(n)) for n in range(20)])


@runs(3, warns="lock")
def test_work_in_another_thread_is_not_replayed(jit):
    with ThreadPoolExecutor(1) as pool:
        f = jit(lambda x: pool.submit(x.exp).result())
        yield from (f(given(4, seed=n)) for n in range(3))


@pytest.mark.cpu_only
def test_a_profiler_goes_on_working():
    def after():
        pass

    with cProfile.Profile() as profile:
        aakaar.jit(aakaar.exp)(given(4))
        after()
    assert after.__code__ in [entry.code for entry in profile.getstats()]


@pytest.mark.cpu_only
@pytest.mark.filterwarnings("ignore:jit")
@pytest.mark.parametrize("function", [aakaar.exp, repr])
def test_a_debugger_goes_on_working(function):
    def trace(frame, event, _):
        seen.append(frame.f_code.co_name)

    def after():
        pass

    seen, before = [], sys.gettrace()
    sys.settrace(trace)
    try:
        aakaar.jit(function)(given(4))
        after()
    finally:
        sys.settrace(before)
    assert "after" in seen and gc.isenabled()


@pytest.mark.cpu_only
def test_garbage_is_collected_in_a_call_that_has_fallen_back():
    with pytest.warns(RuntimeWarning):
        assert aakaar.jit(lambda: gc.isenabled())()


@pytest.mark.cpu_only
def test_a_call_that_cannot_be_traced_is_not_replayed():
    def prompt(frame, event, _):  # as a debugger's, inside which nothing is traced
        sys.settrace(before)
        with pytest.warns(RuntimeWarning, match="could not be traced"):
            results.append(f(given(1)))

    scales, results, before = [2], [], sys.gettrace()
    f = aakaar.jit(lambda x: x * scales[0])
    sys.settrace(prompt)
    (lambda: None)()
    scales[0] = 3
    assert_equal(f(given(1)), read(results[0]) / 2 * 3)


@pytest.mark.parametrize("is_outer_jitted", [False, True])
def test_a_jitted_module_is_trained_moved_and_saved_with_its_parent(is_outer_jitted):
    def scenario(jit):
        aakaar.manual_seed(0)
        block = nn.Sequential(create(nn.Linear, 3, 3), create(nn.BatchNorm1d, 3))
        model = nn.Sequential(jit(block), create(nn.Linear, 3, 1)).double()
        optimizer = aakaar.optim.SGD(model.parameters(), lr=0.1)
        forward = jit(model) if is_outer_jitted else model
        for n in range(6):
            model.train(n < 4).zero_grad()
            forward(given(4, 3, seed=n).double()).square().sum().backward()
            optimizer.step()
            yield {name: read(value).tolist() for name, value in model.state_dict().items()}

    assert list(scenario(aakaar.jit)) == list(scenario(lambda module: module))


def test_an_attribute_that_is_set_on_a_jitted_callable_counts():
    @aakaar.jit
    def scaled(x):
        return x * scaled.factor

    leaky, x = aakaar.jit(nn.LeakyReLU()), -given(3).abs()
    for factor in (2, 2, 3, 3):
        scaled.factor = leaky.negative_slope = factor
        assert read(scaled(x)).tolist() == read(leaky(x)).tolist() == read(x * factor).tolist()


@pytest.mark.cpu_only
def test_a_jitted_module_stays_jitted_through_its_methods_and_copies():
    model = aakaar.jit(nn.Sequential(nn.Linear(2, 2), nn.Tanh()))
    assert model.eval().to("cpu") is model is aakaar.jit(model)
    assert isinstance(model, nn.Sequential) and list(model) == [model[0], model[len(model) - 1]]
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert type(twin) is type(model) and twin[0].weight is not model[0].weight
