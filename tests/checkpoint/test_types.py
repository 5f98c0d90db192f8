"""A value comes back from a checkpoint as the type that it was, or is refused by name."""

import sys
import time
from collections import ChainMap, Counter, OrderedDict, UserList, defaultdict, deque, namedtuple
from pathlib import Path
from types import MappingProxyType

import numpy as np
import pytest
from checkpoint import kinds

import aakaar
from aakaar import nn
from support.reference import counting, make

# Never regenerate it: it stands for the files that users hold.
VERSION_2 = Path(__file__).parents[1] / "fixtures/version_2.safetensors"

VALUES = [
    *(kinds.Point(1, [2]), kinds.Run(3, 0.5), aakaar.Size([2, 3]), {1, "a"}, frozenset({(1, 2)})),
    *(OrderedDict(b=1, a=2), Counter("hello"), kinds.Tally("ab"), ChainMap({1: 2}, {1: 3})),
    *(defaultdict(list, a=[1]), defaultdict(None), defaultdict(Counter), deque([1, 2], 5)),
    *(MappingProxyType({"a": 1}), kinds.Sample(a=1), kinds.Frozen(a=1), UserList([1])),
    *(kinds.Phase.WARM, kinds.Level.HIGH, kinds.Split.TRAIN, kinds.Access(3), kinds.Access(0)),
    *(kinds.Steps(7), kinds.Rate(-0.0), kinds.Rate.Unit("Hz")),
    *(np.bool_(True), np.int8(-3), np.uint64(2**64 - 1), np.longlong(4), np.str_("name")),
    *(np.float16(0.1), np.float32(0.1), np.float64(0.1), np.float32("-inf")),
    {kinds.Point(1, 2): 0, kinds.Level.HIGH: 1, np.int64(3): 2},
]


def assert_same(found, value):
    assert type(found) is type(value) and found == value
    assert isinstance(value, set | kinds.Frozen) or repr(found) == repr(value)


@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
def test_a_value_keeps_its_type(reloaded, value):
    assert_same(reloaded({"value": value})["value"], value)


def test_a_version_2_file_still_opens():
    state = aakaar.load(VERSION_2)
    assert len(state["values"]) == 35
    for found, value in zip(state["values"], VALUES, strict=False):
        assert_same(found, value)
    weight, column, (largest, places) = state["weight"], state["column"], state["max"]
    column.zero_()
    assert (type(weight), weight.requires_grad, weight.tag) == (nn.Parameter, True, 2**70)
    assert (weight.tolist(), weight.stride()) == ([[0, 3], [0, 0], [2, 5]], (1, 3))
    assert (largest.tolist(), places.tolist(), state["tied"] is weight) == ([2, 5], [2, 2], True)


def test_an_integer_has_any_size(reloaded):
    assert reloaded(-(7**10_000)) + 7**10_000 == 0


def test_attributes_are_kept_and_no_method_of_the_class_runs(reloaded):
    history, weights = kinds.History("loss"), OrderedDict(w=1)
    history.append(0.5)
    weights._metadata = {"": {"version": 2}}
    kinds.calls.clear()
    found, weights, config = reloaded([history, weights, kinds.Config(lr=1)])
    assert (type(found), found, found.name, kinds.calls) == (kinds.History, [0.5], "loss", [])
    assert weights._metadata == {"": {"version": 2}}
    config["lr"] = 2
    assert config.lr == 2


def test_a_container_that_appears_twice_is_one_object(reloaded):
    shared = [1]
    for _ in range(100):  # written out in full, it would never end
        shared = (shared, shared)
    found = reloaded(shared)
    for _ in range(100):
        assert found[0] is found[1]
        found = found[0]
    assert found == [1]


def test_results_with_fields_keep_them(reloaded):
    x = make(counting(2, 3))
    largest, best, count = reloaded([x.max(1), x.topk(1), x.size])
    assert (largest.indices.tolist(), best.values.tolist(), count) == ([2, 2], [[2], [5]], 6)


@pytest.mark.parametrize(
    ("make_value", "words"),
    [
        (lambda: namedtuple("Local", "x")(1), "Local; load could not find its class"),
        (lambda: defaultdict(lambda: 0), "defaultdict; its factory is <lambda>"),
        (lambda: defaultdict(sys.exit), "defaultdict; its factory is exit"),
        (kinds.Slotted, "Slotted; its class has slots"),
        (kinds.Finalized, "Finalized; its class has slots, a __del__"),
        (time.gmtime, "struct_time; its class has"),
        (lambda: np.complex64(1), "complex64; of NumPy's scalars, only"),
        (lambda: range(3), "range; only tensors"),
        (object, "object; only tensors"),
        (nn.ParameterDict, "ParameterDict; save its state_dict"),
    ],
)
def test_what_cannot_be_kept_is_refused_by_name(path, make_value, words):
    with pytest.raises(TypeError, match=rf"save: run\.0 is a {words}"):
        aakaar.save({"run": [make_value()]}, path)
    assert not path.exists()


@pytest.mark.parametrize(
    ("value", "name", "now", "words"),
    [
        (kinds.Point(1, 2), "Point", None, "kinds:Point, and loading imports nothing"),
        (kinds.Point(1, 2), "Point", namedtuple("Point", "y x"), r"fields were \['x', 'y'\]"),
        (kinds.Point(1, 2), "Point", kinds.History, "cannot keep it as a tuple"),
        (kinds.Level.HIGH, "Level", kinds.Split, "has no member HIGH"),
    ],
)
def test_a_class_that_has_changed_is_named(path, monkeypatch, value, name, now, words):
    aakaar.save(value, path)
    monkeypatch.setattr(kinds, name, now)
    with pytest.raises(RuntimeError, match=words):
        aakaar.load(path)


def test_a_class_of_ours_is_found_under_a_former_path(path, monkeypatch):
    monkeypatch.setattr(aakaar.Size, "__module__", "aakaar.frontend.sizes")
    aakaar.save(make([1]).shape, path)
    monkeypatch.undo()
    assert b"aakaar.frontend.sizes:Size" in path.read_bytes()
    assert type(aakaar.load(path)) is aakaar.Size
