"""Beside a large container, a call is guarded by the parts that it reads, or runs undecorated."""

import collections
import types

import numpy as np
import pytest
from replay.twin_runs import Runs, compare, given, runs

import aakaar
from aakaar.replay import excerpts, tensors

SIZE = 400_000  # so that guarding all of it would cost more than a replay saves


def _table():
    return np.arange(SIZE * 2.0).reshape(SIZE, 2)


def _set(key, value):
    return lambda data: data.__setitem__(key, value)


def _rows():
    return list(range(SIZE))


def _words():
    return dict.fromkeys(map(str, range(5000)), 1)


def _resize(data):
    data.resize((SIZE * 2, 1))


# What is made, an expression, a change that it does not see, and one that it does.
READS = [
    (_table, "float(data[0, 0])", _set((0, 1), 9), _set((0, 0), 9)),
    (_table, "float(data[i][1])", _set((4, 1), 9), _set((3, 1), 9)),
    (_table, "aakaar.tensor(data[i : i + 2]).sum()", _set(5, 0), _set(4, 0)),
    (_table, "float(data[positions].sum())", _set(2, 0), _set(7, 0)),
    (_table, "data.shape[1]", _set(0, 9), _resize),
    (_rows, "len(data)", _set(0, 9), list.pop),
    (_rows, "data[-1]", _set(0, 9), list.pop),
    (_rows, "data[(i * 7) % len(data)]", _set(0, 9), _set(21, 9)),
    (_rows, "data[state.position]", _set(0, 9), _set(5, 9)),
    (_rows, "sum(data[:3])", _set(3, 9), _set(2, 9)),
    (_rows, "2 if data else 3", list.pop, list.clear),
    (lambda: {"train": _rows()}, "data['train'][i]", _set("test", 9), _set("train", [9] * 4)),
    (_words, "sum([data[w] for w in words])", _set("3", 9), _set("2", 9)),
    (_words, "data.get('new', 5)", _set("other", 9), _set("new", 9)),
    (_words, "sum(w in data for w in words)", _set("2", 9), lambda data: data.pop("2")),
    (lambda: set(_rows()), "i in data", lambda data: data.add(-1), lambda data: data.remove(3)),
]


@pytest.mark.parametrize(("make", "source", "unseen", "seen"), READS, ids=[x[1] for x in READS])
def test_only_what_is_read_is_guarded(make, source, unseen, seen):
    def scenario(jit):
        state, positions = types.SimpleNamespace(position=5), np.array([1, 7])
        variables = {"aakaar": aakaar, "data": make(), "state": state, "positions": positions}
        f = jit(eval(f"lambda x, i: x * ({source})", variables | {"words": ["1", "2"]}))
        for change in (len, len, unseen, seen, len):
            change(variables["data"])
            yield f(given(3), 3)

    assert compare(scenario) == 2


@pytest.mark.parametrize("source", ["sum(data[-3:])", "data.append(1) or sum(data[-3:])"])
def test_ints_in_a_slice_that_keep_changing_are_never_stale(source, interpreted):
    def scenario(jit):
        data = list(range(100))
        f = jit(eval(f"lambda x: x * ({source})", {"data": data}))
        for n in range(4):
            data[-1] = n
            yield f(given(3))

    with interpreted():
        assert compare(scenario) == 4


@runs(2)
def test_in_an_attribute_and_a_closure(jit):
    class Model(aakaar.nn.Module):
        def forward(self, x):
            return x * float(self.table[1, 1]) + rows[2]

    model, rows = Model(), _rows()
    model.table = _table()
    f = jit(model)
    yield f(given(3))
    model.table, rows = _table(), _rows()
    yield f(given(3))
    model.table[1, 1] = 0
    yield f(given(3))


def test_in_an_argument():
    calls = Runs()

    @aakaar.jit
    def f(x, table):
        calls.add()
        return x * float(table[0, 1])

    x, table = given(3), _table()
    for value in (1, 1, 1, 4):
        table[0, 1], table[1] = value, table[1] + 1
        assert f(x, table).tolist() == (x * value).tolist()
    assert len(calls) == 2


@pytest.mark.parametrize("source", ["rows[order[i]]", "sum([rows[i] for i in (i, order[i])])"])
def test_in_arguments_that_are_loaded_together(source, interpreted):
    """Not by `compare`, whose wrapper would be the function that has the arguments."""

    def scenario(jit):
        rows, order = list(range(3000)), list(range(1, 3001))
        f = jit(eval(f"lambda x, rows, order, i: x * {source}"))
        for change in (len, len, _set(4, 9), _set(3, 7)):
            for data in (rows, order):
                change(data)
                yield f(given(3), rows, order, 3)

    with interpreted():
        expected, found = ([x.tolist() for x in scenario(jit)] for jit in (lambda f: f, aakaar.jit))
    assert found == expected


@pytest.mark.parametrize(
    "source", ["float(data.sum())", "float(data[abs(sum([1]))][0])", "float([data][0][1, 0])"]
)
def test_a_call_that_may_read_all_of_it_runs_undecorated_without_a_warning(source):
    def scenario(jit):
        data = _table()
        f = jit(eval(f"lambda x: x * {source}", {"data": data}))
        for n in range(3):
            data[1, 0] = n // 2
            yield f(given(3))

    assert compare(scenario) == 3


def test_a_strict_function_guards_all_of_it():
    data, calls = _table(), Runs()
    f = aakaar.jit(lambda x: calls.add() or x + float(data.max()), strict=True)
    f(given(1))
    f(given(1))
    data[5, 0] = 1e9
    assert f(aakaar.zeros(1)).item() == 1e9 and len(calls) == 2


@runs(3, warns="it changes the array")
def test_a_write_through_a_part_is_not_lost(jit):
    data = _table()

    @jit
    def f(x):
        row = data[2]
        row += 1
        return x * float(data[2, 0])

    yield from (f(given(3)) for _ in range(3))


@runs(3)
def test_a_default_that_is_added_is_added_again(jit):
    data = collections.defaultdict(int, dict.fromkeys(range(100), 1))
    f = jit(lambda x: x * data[-1])
    for _ in range(3):
        yield f(given(3)), dict(data)
        data[-len(data)] = data.pop(-1)


@runs(1)
def test_a_history_is_added_to_and_its_latest_items_read(jit):
    history = [given(3, seed=n) for n in range(100)]

    @jit
    def f(x):
        history.append(x * 2)
        return history[-1] + history[-2] * history[1] + aakaar.stack(history[-4:]).sum(0)

    yield from (f(given(3, seed=n)) for n in range(4))
    yield history[-5:], len(history)


@runs(1)
def test_a_list_that_is_added_to_and_read_on_one_line(jit):
    history = [given(3, seed=n) for n in range(100)]
    f = jit(lambda x: history.append(x * 2) or history[-2] + x)
    yield from (f(given(3, seed=n)) for n in range(3))


@runs(1)
def test_a_key_that_cannot_be_worked_out_ahead_guards_all_of_it(jit):
    rows = list(range(100))
    f = jit(lambda x: x * rows[round(2.2)])
    yield from (f(given(3, seed=n)) for n in range(3))


@runs(2)
def test_two_containers_that_become_one_are_noticed(jit):
    read, written = list(range(100)), list(range(100))

    @jit
    def f(x):
        written[0] = 7
        return x * read[0]

    yield f(given(3))
    written[0] = 0
    read = written
    yield f(given(3))


CHANGES = {
    "values": lambda x: x + 1,
    "shape": lambda x: x[:1].clone(),
    "type": lambda x: x.double(),
    "view": lambda x: x.repeat(2)[::2],
    "history": lambda x: x.clone().requires_grad_(),
    "attribute": lambda x: vars(y := x.clone()).update(clone=y.neg) or y,
}


@pytest.mark.parametrize("kind", [aakaar.Tensor.clone, aakaar.nn.Parameter])
@pytest.mark.parametrize("change", CHANGES)
def test_tensors_that_are_guarded_from_a_table(kind, change, interpreted, monkeypatch):
    def scenario(jit):
        parts = [kind(given(3, seed=n)) for n in range(3)]
        f = jit(lambda: parts[0] + parts[1] + parts[2].clone() * parts[2].stride(0))
        yield from (f(), f())
        changed = CHANGES[change](parts[2].detach())
        parts[2] = kind(changed) if kind is aakaar.nn.Parameter else changed
        yield f()

    monkeypatch.setattr(tensors, "FEW_TENSORS", 0)
    with interpreted():
        assert compare(scenario) == (1 if change == "values" else 2)


def test_the_many_small_dicts_of_an_optimizer_are_not_taken_for_data():
    state = {"step": given(1), "mean": given(1), "square": given(1), "most": given(1)}
    assert excerpts.cost_of(state, dict) == 0
