"""One recording serves many sizes, and gives at each of them what the undecorated call does."""

import collections
import gc
import itertools
import json
import math
import sys
import threading
import types

import numpy as np
import pytest
from replay.twin_runs import compare, given, runs

import aakaar
from aakaar import nn
from aakaar.engine import pending
from aakaar.frontend.core.traced_scalar import TracedScalar
from aakaar.nn import functional
from support.reference import create, make

SIZES = (5, 7, 9, 6, 130, 11, 64, 8, 101, 2, 1, 16, 100, 65, 0, 3)
VARIABLES = {"aakaar": aakaar, "math": math, "np": np, "collections": collections}
VARIABLES |= {"itertools": itertools, "table": list(range(200)), "names": {7: 2, 64: 3}}


@pytest.fixture
def _interpreted(interpreted):
    """These are about which graph is run, and so need no kernels."""
    with interpreted():
        yield


def _check(source, sizes=SIZES, warns=None):
    """`x` has `n` rows, and `k` is an int argument that is one more."""

    def scenario(jit):
        f = jit(eval(f"lambda x, k: (lambda n: ({source}))(x.shape[0])", dict(VARIABLES)))
        yield from (f(given(n, 3, seed=n), n + 1) for n in sizes)

    return compare(scenario, warns)


# With the number of branches that they take at those sizes, and one for the first recording.
GENERAL = {
    "x.sum(0) / n": 3,
    "x.sum(0) * (2 if n > 100 else 3)": 4,
    "x.sum(0) + n // 2 + k % 8": 3,
    "x.sum(0) * (1 if n % 8 else 2)": 4,
    "x.sum(0) * min(n, 64)": 4,
    "x.sum(0) * (k**-0.5 + math.ceil(n / 8) + (n >> 1 & 3) + divmod(k, 3)[1])": 3,
    "(n, k, [x.shape], {'rows': x.size(0)}, x.size(), x.numel(), x.stride(), n > 8)": 4,
    "x.sum(0) + aakaar.tensor([k], device=x.device) + aakaar.tensor(n)": 3,
}


@pytest.mark.usefixtures("_interpreted")
@pytest.mark.parametrize(("source", "most"), GENERAL.items())
def test_arithmetic_and_branches_replay_at_every_size(source, most):
    assert _check(source) <= most + 1  # an empty tensor is one more


@pytest.mark.usefixtures("_interpreted")
@pytest.mark.parametrize(
    "source",
    [
        "x[: n // 2], x[n // 2 :], x[-3:], x[1::2], x[:64], x[k - 2 : k + 5], x.flip(0)",
        "x.view(-1), x.T.reshape(n * 3), x[None].expand(k, n, 3), x.T * 2, x.repeat(2, 1)",
        "aakaar.arange(k, k + n), aakaar.ones(n, k).tril(), aakaar.rand(n), aakaar.rand(2)",
        "aakaar.cat([x, x[:2]]).softmax(0) @ x.T",
        "x[aakaar.arange(n) // 2]",
    ],
)
def test_shapes_follow_the_sizes(source):
    _check(source, warns=...)
    assert _check(source, range(20, 60, 2)) == 2


@pytest.mark.usefixtures("_interpreted")
@pytest.mark.parametrize(
    "source",
    [
        "sum((x[i] for i in range(min(n, 9))), x.sum(0))",
        "x * math.sqrt(n) + float(k) + int(n / 2) + round(n / 3) + len(x) + x.size",
        "x * table[n] + names.get(n, 1) + (n in {5, 6}) + len([0] * n) + len(f'{x.shape}')",
        "x * (2 if type(n) is int and type(k) is int else 3)",
        "x * (2 if isinstance(n, int) and n.__class__ is int else 3) + n.bit_length()",
        "x * float(np.arange(n).sum() + np.ones(k).sum() + np.sqrt(n) + np.prod(x.shape))",
        "x * (len(collections.deque(range(9), maxlen=n)) + pow(2, n, 7) + math.ldexp(1, n % 4))",
        "x * len(list(itertools.islice(range(9), n))) + len('%d' % k)",
        "x * int.bit_length(n) + float.is_integer(n / 2)",
        "[row * 2 for row in x][:9], x.split(4), x.chunk(3)",
    ],
)
def test_code_that_needs_an_int_gets_one_at_every_size(source):
    _check(source, SIZES[:8] * 2)


@pytest.mark.usefixtures("_interpreted")
@pytest.mark.parametrize("source", ["x @ y.T", "x.sum() + y.sum()", "aakaar.cat([x, y]).T * 2"])
def test_sizes_that_were_equal_may_part(source):
    def scenario(jit):
        f = jit(eval(f"lambda x, y: ({source}, x.shape == y.shape)", dict(VARIABLES)))
        for n, m in ((4, 4), (5, 5), (6, 6), (5, 7), (8, 6), (7, 7), (9, 4)):
            yield f(given(n, 3), given(m, 3, seed=1))

    assert compare(scenario) == 3


@pytest.mark.usefixtures("_interpreted")
@runs(2)
def test_numpys_integers_and_shapes_as_arguments(jit):
    f = jit(lambda x, n, shape: (x[n : 2 * n] * n + x[n], aakaar.ones(shape), n + 1, shape))
    yield from (f(given(40), n, given(int(n), 2).shape) for n in np.arange(5, 12))


def test_a_size_that_does_not_fit_raises_as_it_does_undecorated():
    f = aakaar.jit(lambda x, y, i: (x + y)[i])
    for n in (4, 5, 6):
        f(given(n), given(n), n - 2)
    with pytest.raises(RuntimeError, match="cannot broadcast"):
        f(given(7), given(8), 2)
    with pytest.raises(IndexError, match="7 is out of range"):
        f(given(7), given(7), 7)


@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_bad_index_is_reported_with_the_size_that_it_met(requires_grad):
    f = aakaar.jit(lambda x, index: x[index])
    for n in (4, 5, 6):
        f(given(n, requires_grad=requires_grad), make([1, 2], "int64"))
    with pytest.raises(IndexError, match="out of range for size 7"):
        f(given(7, requires_grad=requires_grad), make([1, 9], "int64")).tolist()


@runs(3)
def test_a_training_step(jit):
    model = nn.Sequential(create(nn.Linear, 4, 16), nn.Dropout(0.2), create(nn.Linear, 16, 3))
    optimizer = aakaar.optim.Adam(model.parameters())

    @jit
    def step(x, labels):
        optimizer.zero_grad()
        loss = functional.cross_entropy(model(x), labels, reduction="sum") / x.shape[0]
        loss.backward()
        optimizer.step()
        return loss

    data = given(40, 4)
    for n in (5, 5, 7, 9, 6, 12, 7):
        yield step(data[n : 2 * n], make(np.arange(n) % 3, "int64"))
    yield [(x, x.grad) for x in model.parameters()]


@runs(2)
def test_a_backward_pass_that_comes_after_the_call(jit):
    f = jit(lambda x: x.view(x.size(0), 2, -1).tanh()[1:] * x.size(0))
    for n in (5, 7, 9, 8):
        x = given(n, 6, requires_grad=True)
        (y := f(x)).sum().backward()
        yield y, x.grad


@runs(2)
def test_a_batch_that_is_moved_inside_the_call(jit):
    weight = given(3, 4)
    f = jit(lambda x: (x.to(weight.device) @ weight).cpu()[1:] * x.shape[0])
    yield from (f(given(n, 3).cpu()) for n in (5, 7, 9, 6))


@runs(2)
def test_decoding_at_a_position_in_a_cache(jit):
    keys, mask = make(np.zeros((2, 32, 4))), make(np.tri(32))

    @jit
    def step(x, position):
        end = position + x.shape[1]
        keys[:, position:end] = x + aakaar.arange(position, end, device=x.device)[:, None]
        return (x @ keys[:, :end].mT * mask[position:end, :end]).sum(-1)

    yield from (step(given(2, 1, 4, seed=n), n) for n in range(5, 12))
    yield keys


@pytest.mark.usefixtures("_interpreted")
@runs(2)
def test_a_cache_that_grows_and_counts_its_length(jit):
    cache, state = types.SimpleNamespace(keys=given(5, 4), length=5, shapes=[]), {"last": 0}

    @jit
    def step(x):
        cache.length += 1
        cache.keys = aakaar.cat([cache.keys, x])
        cache.shapes.append(cache.keys.shape)
        state["last"] = cache.length + state["last"] % 3
        return cache.keys[-cache.length :] @ x.T / state["last"]

    for n in range(6):
        yield step(given(1, 4, seed=n)), vars(cache), state


@pytest.mark.usefixtures("_interpreted")
@runs(2)
def test_batches_that_share_an_arrays_memory(jit):
    data = np.arange(120, dtype=np.float32).reshape(40, 3)
    f = jit(lambda x, y: x.mean(0) + y[1:].sum(0))
    for n in (5, 7, 9, 6):
        data += 1
        yield f(aakaar.from_numpy(data[:n]), aakaar.from_numpy(data)[n : 3 * n])


@pytest.mark.usefixtures("_interpreted")
@runs(3, warns="it reads a tensor's value")
def test_a_recording_that_stops_halfway_goes_on_with_ints(jit):
    @jit
    def f(x, k):
        n, shape, half = x.shape[0], x.shape, x[: x.shape[0] // 2]
        total = half[1:].T * (x.sum().item() if n > 6 else 1)
        return total, half, n, shape, k, (lambda: n) if n > 6 else None

    for n in (5, 7, 9, 5):
        *results, later = f(given(n, 3), n)
        yield results, later and later()


@pytest.mark.usefixtures("_interpreted")
@pytest.mark.parametrize("numbers", [(5, 7, 9, 7, 8), (5.0, 7.0, 9.0, 7.0, 8.0)], ids=str)
def test_an_error_that_is_caught_is_tied_to_the_number_that_raised_it(numbers):
    def scaled(x, n):
        try:
            return x * (10 // (n - 7))
        except ZeroDivisionError:
            return x

    def scenario(jit):
        f = jit(scaled)
        yield from (f(given(3), n) for n in numbers)

    compare(scenario)


@pytest.mark.usefixtures("_interpreted")
@runs(3)
def test_a_size_that_is_kept_to_be_called_later(jit):
    f = jit(lambda x: x.size)
    yield from (f(given(*shape))() for shape in ((2, 6), (3, 4), (4, 3)))


@pytest.mark.usefixtures("_interpreted")
@runs(3, warns="it reads a tensor's value")
def test_a_call_that_always_stops_is_given_no_stand_ins(jit):
    f = jit(lambda x: json.dumps([x.shape[0], x.shape, x.sum().item()]))
    yield from (f(given(n)) for n in (5, 7, 9))


@pytest.mark.usefixtures("_interpreted")
@runs(2, warns="it reads a tensor's value")
def test_what_an_unfinished_line_holds_gets_ints(jit):
    @jit
    def f(x, state):
        state.count, state.shape = x.shape[0], x.shape
        return x[1:].T, x.new_ones(x.shape, requires_grad=x.shape[0] > 6 and x.sum().item() < 99)

    for n in (5, 7):
        x, state = given(n, 3, requires_grad=True), types.SimpleNamespace()
        view, ones = f(x, state)
        yield vars(state), ones, [*view.shape], aakaar.autograd.grad(view[1:].sum(), [x, view])
        assert {type(extent) for extent in (*view.shape, *ones.shape, *x._history.shape)} == {int}


@pytest.mark.usefixtures("_interpreted")
def test_an_error_holds_ints():
    f = aakaar.jit(lambda x: x * {(5,): 2}[x.shape])
    f(given(5))
    with pytest.raises(KeyError) as raised:
        f(given(7))
    assert type(raised.value.args[0][0]) is int


@pytest.mark.usefixtures("_interpreted")
@pytest.mark.parametrize("where", ["_end", "remove", "give_ints", "pin_variables", "stop"])
def test_ctrl_c_while_a_recording_ends_leaves_no_stand_in(where):
    state, x, is_ending = types.SimpleNamespace(count=1, view=None), given(7, 3), []

    @aakaar.jit
    def f(y):
        state.view = y[state.count :]

    def interrupt(frame, event, _):
        is_ending.extend([True] * (frame.f_code.co_name == "_end"))
        if is_ending and (event, frame.f_code.co_name) == ("call", where):
            raise KeyboardInterrupt

    f(given(5, 3))
    state.count = 2
    with pytest.raises(KeyboardInterrupt):
        sys.setprofile(interrupt)  # which the error takes away again
        f(x)
    assert {type(n) for n in (*x.shape, *state.view.shape, state.count)} == {int}
    assert gc.isenabled() and not pending.observers


def test_no_stand_in_outlasts_its_recording(device):
    kept = []
    f = aakaar.jit(lambda x: kept.append((y := x.T[:, 1:] * 2, y.shape)) or y[None, :, index][0])
    index = make([1, 2], "int64")
    results = [f(given(n, 3, requires_grad=True)) for n in (5, 7)]
    gc.collect()
    assert results and not any(type(x) is TracedScalar for x in gc.get_objects())


def test_another_thread_sees_ints_in_a_tensor_that_is_being_recorded():
    x, seen, variables = given(7, 3), [], {"__name__": "aakaar.replay.probe"}
    variables["thread"] = threading.Thread(target=lambda: seen.append((x.shape[0], (x * 2).sum())))
    exec("def look(n):\n    if n == 7: thread.start(); thread.join()", variables)
    look = variables["look"]
    f = aakaar.jit(lambda y: look(y.shape[0]) or y * 2)
    f(given(5, 3))
    f(x)
    assert type(seen[0][0]) is int and seen[0][1].item() == (x * 2).sum().item()


def test_a_view_that_another_thread_asks_to_record_meanwhile_keeps_its_size():
    data, variables = given(40, 3), {"__name__": "aakaar.replay.probe"}
    views = {n: data[n : 2 * n] for n in (5, 7, 9)}
    variables["thread"] = threading.Thread(target=aakaar.jit(lambda x: x + 1), args=[views[7]])
    exec("def look(n):\n    if n == 7: thread.start(); thread.join()", variables)
    look = variables["look"]
    f = aakaar.jit(lambda x: look(x.shape[0]) or x * 2)
    for n in (5, 7, 9):
        assert f(views[n]).tolist() == (data[n : 2 * n] * 2).tolist()
        assert views[n].shape == (n, 3)


@pytest.mark.usefixtures("_interpreted")
def test_a_transform_gets_real_sizes():
    _check("aakaar.func.vmap(lambda row: row * n)(x).sum(0)", SIZES[:5] * 2)
