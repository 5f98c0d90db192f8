"""Deep and cyclic states, and files whose tables no release wrote."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from checkpoint import kinds

import aakaar
from support.reference import make

# Release 0.1.0 wrote it, with Python's recursion limit raised. Never regenerate it.
DEEP_VERSION_1 = Path(__file__).parents[1] / "fixtures/version_1_deep.safetensors"


def nested(depth, value):
    for level in range(depth):
        value = [{"k": value}, [value], (value,)][level % 3]
    return value


def innermost(depth, value):
    for level in reversed(range(depth)):
        assert type(value) is (dict, list, tuple)[level % 3]
        [value] = value.values() if isinstance(value, dict) else value
    return value


def write(path, structure, version="2"):
    text = structure if isinstance(structure, str) else json.dumps(structure)
    metadata = {"aakaar.version": version, "aakaar.structure": text}
    safetensors.numpy.save_file({"x": np.ones(2, "float32")}, path, metadata)


def table(*entries, **tensor):
    entries = [{"kind": "tensor", "names": ["x"], **tensor}, *entries]
    return {"state": {"entry": len(entries) - 1}, "entries": entries}


@pytest.mark.parametrize("depth", [400, 10_000])
def test_a_state_within_the_limit_comes_back(reloaded, depth):
    assert innermost(depth, reloaded(nested(depth, make([3])))).tolist() == [3]


def test_a_deep_version_1_file_still_opens():
    state = aakaar.load(DEEP_VERSION_1)
    assert innermost(1200, state["deep"]).tolist() == [1.5]
    assert state["odd"] == ['a"],\\{:', "\ud800", -3, (), {"float": "x"}]


def test_a_state_beyond_the_limit_is_refused(path):
    half = nested(5000, 0)
    for state in (nested(10_001, 0), [half, nested(5000, half)]):
        with pytest.raises(ValueError, match="save: the state is nested more than 10,000 deep"):
            aakaar.save(state, path)


def test_a_state_that_contains_itself_is_refused(path):
    state = {"runs": []}
    state["runs"].append(state)
    with pytest.raises(ValueError, match=r"save: runs\.0 is a dict that contains itself"):
        aakaar.save(state, path)


def test_a_file_beyond_the_limits_is_refused(path):
    write(path, '{"list":[' * 20_000 + '{"tensor":"x"}' + "]}" * 20_000, "1")
    with pytest.raises(RuntimeError, match="nested more than 10,000 deep"):
        aakaar.load(path)
    doubling = [{"kind": "tuple", "items": [{"entry": n}] * 2} for n in range(80)]
    write(path, table(*doubling, {"kind": "set", "items": [{"entry": 80}]}))
    with pytest.raises(RuntimeError, match="more than 100,000,000 items in its keys"):
        aakaar.load(path)
    write(path, table(strides=[2**58]))
    with pytest.raises(MemoryError, match=r"load: the tensors in .* do not fit"):
        aakaar.load(path)


@pytest.mark.parametrize(
    "structure",
    [
        pytest.param("[" * 100_000, id="brackets"),
        "null",
        {"state": 0, "entries": []},
        table(names=[]),
        table(names=["x", "x"]),
        table(strides=[-1]),
        table(strides=[1, 1]),
        table(strides=[0.5]),
        table(offset=2**70),
        table({"kind": "list", "items": [{"entry": 1}]}),
        table({"kind": "list", "items": [{"entry": -1}]}),
        table({"kind": "list", "items": [[]]}),
        table({"kind": "dict", "keys": [1], "items": []}),
        table({"kind": "list", "items": []}, {"kind": "set", "items": [{"entry": 1}]}),
        table({"kind": "defaultdict", "keys": [], "items": [], "factory": "exit"}),
        table({"kind": "numpy", "type": "void", "value": 10**12}),
        table({"kind": "numpy", "type": "int8", "value": 1000}),
        table({"kind": "extremes", "items": [1, 2]}),
        table({"kind": "function"}),
    ],
)
def test_a_table_that_makes_no_sense_is_called_damaged(path, structure):
    write(path, structure)
    with pytest.raises(RuntimeError, match=r"load: .* is damaged"):
        aakaar.load(path)


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("dict", "this:s"),  # a module that prints when it is imported
        ("object", "builtins:print"),
        ("object", "pathlib:Path"),
        ("dict", f"{kinds.__name__}:Finalized"),
        ("enum", f"{kinds.__name__}:History"),
    ],
)
def test_a_file_imports_and_calls_nothing(path, kind, name):
    write(path, table({"kind": kind, "class": name, "value": "x"}))
    calls = len(kinds.calls)
    with pytest.raises(RuntimeError, match=name):
        aakaar.load(path)
    assert "this" not in sys.modules and len(kinds.calls) == calls


def test_a_file_cannot_set_a_tensors_own_state(path):
    write(path, table(attributes={"_view": 1, "_node": 2}))
    assert (aakaar.load(path) + 1).tolist() == [2, 2]
